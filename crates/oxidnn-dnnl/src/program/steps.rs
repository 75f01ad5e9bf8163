//! Planning a program's steps.

use super::{Builder, Home, Operand, Step, TensorId};
use crate::constants::arg;
use crate::desc::Desc;
use oxidnn_primitives::{DataType, MemoryDesc, Plan, Primitive, Reorder, Request, Result};

impl Builder<'_> {
    /// Appends the step that names the implementation, and that the caller can ask to replace.
    pub(crate) fn main(
        &mut self,
        descriptor: &impl Primitive,
        inputs: &[TensorId],
        outputs: &[TensorId],
    ) -> Result<()> {
        let skip = std::mem::take(&mut self.skip);
        self.program.implementation = self.append(descriptor, inputs, outputs, skip)?;
        Ok(())
    }

    pub(crate) fn step(
        &mut self,
        descriptor: &impl Primitive,
        inputs: &[TensorId],
        outputs: &[TensorId],
    ) -> Result<()> {
        let implementation = self.append(descriptor, inputs, outputs, 0)?;
        if self.program.implementation.is_empty() {
            self.program.implementation = implementation;
        }
        Ok(())
    }

    pub(crate) fn copy(&mut self, from: TensorId, to: TensorId) -> Result<()> {
        self.step(&Reorder::new(&self[from], &self[to]), &[from], &[to])
    }

    /// The tensor itself if it is as `wanted`, and else a copy that is.
    pub(crate) fn converted(&mut self, tensor: TensorId, wanted: MemoryDesc) -> Result<TensorId> {
        self.settle(tensor, wanted.clone());
        // A plan's own layout for weights differs from the same one by a mark.
        if (self[tensor].any(), self[tensor].split_blocks())
            == (wanted.any(), wanted.split_blocks())
        {
            return Ok(if self[tensor] == wanted { tensor } else { self.view(tensor, wanted) });
        }
        let copy = self.temporary(wanted);
        self.copy(tensor, copy).map(|()| copy)
    }

    /// The tensor itself if arithmetic can read it, and else a copy in `f32`.
    pub(crate) fn widened(&mut self, tensor: TensorId) -> Result<TensorId> {
        if self[tensor].data_type().computes_in_f32() {
            return Ok(tensor);
        }
        self.in_type(tensor, DataType::F32)
    }

    /// The tensor itself if it has this type, and else a copy that has.
    pub(crate) fn in_type(&mut self, tensor: TensorId, data_type: DataType) -> Result<TensorId> {
        if self[tensor].data_type() == data_type {
            return Ok(tensor);
        }
        self.converted(tensor, self[tensor].compact().with_type(data_type))
    }

    /// Appends a plan with one input and one output, which lie as it wants.
    pub(super) fn push_plan(&mut self, plan: Plan, input: TensorId, output: TensorId) {
        let [inputs, outputs] = [input, output].map(|own| vec![self.operand_of(own, &self[own])]);
        self.program.steps.push(Step { plan, in_place: None, inputs, outputs });
    }

    /// Declares an input for arithmetic. An open layout becomes row-major.
    pub(crate) fn source(&mut self, number: i32, desc: &Desc) -> Result<TensorId> {
        let input = self.input(number, desc)?;
        self.settle(input, self[input].row_major());
        self.widened(input)
    }

    /// Declares an output that has the layout of `leader` unless it has one of its own.
    pub(crate) fn result(
        &mut self,
        number: i32,
        desc: &Desc,
        leader: TensorId,
    ) -> Result<TensorId> {
        let output = self.output(number, desc)?;
        self.follow(output, leader);
        Ok(output)
    }

    /// Declares the two gradients of a primitive that keeps the shape of `data`. Open layouts follow it.
    pub(crate) fn gradients(
        &mut self,
        data: TensorId,
        diff_dst: &Desc,
        diff_src: &Desc,
    ) -> Result<[TensorId; 2]> {
        let diff_dst = self.input(arg::diff_dst, diff_dst)?;
        self.follow(diff_dst, data);
        Ok([diff_dst, self.result(arg::diff_src, diff_src, diff_dst)?])
    }

    /// Where a plan fixes the layout or type of a buffer, as that of a bias, copies bridge the difference.
    fn append<P: Primitive>(
        &mut self,
        descriptor: &P,
        inputs: &[TensorId],
        outputs: &[TensorId],
        skip: usize,
    ) -> Result<&'static str> {
        let cpu = &self.cpu.clone();
        let request = |&output: &TensorId| {
            if self.is_wanted(output) { Request::Write } else { Request::Null }
        };
        let mut requests: Vec<Request> = outputs.iter().map(request).collect();
        let plan_for = |requests: &[Request]| {
            let first = Plan::new(descriptor, cpu, requests)?;
            (0..skip).try_fold(first, |plan, _| plan.next_implementation(cpu)).map(Plan::erase)
        };
        let plan = plan_for(&requests)?;

        let (mut read, mut written, mut deliveries) = (Vec::new(), Vec::new(), Vec::new());
        for (&input, wanted) in inputs.iter().zip(plan.input_descs()) {
            let input = self.converted(input, wanted.clone())?;
            read.push(self.operand_of(input, wanted));
        }
        for (&output, produced) in outputs.iter().zip(plan.output_descs()) {
            self.settle(output, produced.clone());
            let direct = self[output] == *produced || !self.is_wanted(output);
            let target = if direct { output } else { self.temporary(produced.clone()) };
            written.push(self.operand_of(target, produced));
            deliveries.extend((!direct).then_some((target, output)));
        }

        // oneDNN lets the first input be the result, except in products.
        let may_be_result = |input: &Operand| {
            let outer = |operand: &Operand| matches!(operand.home, Home::Argument(_));
            plan.flops() == 0 && outer(input) && outer(&written[0])
        };
        let replaced = read
            .iter()
            .position(|input| (input.home, input.offset) == (written[0].home, written[0].offset));
        let replaced = replaced.or(may_be_result(&read[0]).then_some(0));
        let in_place = replaced.filter(|&input| plan.input_descs()[input] == *plan.dst_desc());
        let in_place = in_place.and_then(|input| {
            requests[0] = Request::InPlace(input);
            let alike = |other: &Plan| {
                other.input_descs() == plan.input_descs()
                    && other.output_descs() == plan.output_descs()
            };
            Some((input, plan_for(&requests).ok().filter(alike)?))
        });

        let implementation = plan.implementation();
        self.program.steps.push(Step { plan, in_place, inputs: read, outputs: written });
        deliveries.into_iter().try_for_each(|(from, to)| self.copy(from, to))?;
        Ok(implementation)
    }

    fn operand_of(&self, tensor: TensorId, desc: &MemoryDesc) -> Operand {
        let bytes = if self.is_wanted(tensor) { desc.size_in_bytes() } else { 0 };
        Operand {
            home: self.home(tensor),
            offset: self.offset(tensor),
            bytes,
            data_type: desc.data_type(),
        }
    }
}
