//! A primitive that is other primitives, run one after another on views of its arguments.

use super::{Args, Call, Choice, Decline, Primitive};
use crate::{Buffer, BufferMut, MemoryDesc, Plan, Request, Result};
use bytemuck::cast_slice_mut;
use smallvec::SmallVec;

/// Plans the steps of a chain, each with its fastest implementation or each with its reference.
pub(crate) struct Chain<'a> {
    call: &'a Call,
    /// How the last step leaves the call's output: dense.
    result: MemoryDesc,
    reference: bool,
}

impl<'a> Chain<'a> {
    pub(crate) fn new(call: &'a Call, result: MemoryDesc, reference: bool) -> Self {
        Chain { call, result, reference }
    }

    /// The last step delivers the result, and so adds it if that is asked.
    pub(crate) fn step(&self, descriptor: &impl Primitive, last: bool) -> Result<Plan> {
        let (cpu, add) = (&self.call.cpu, last && self.adds());
        let mut plan =
            Plan::new(descriptor, cpu, &[if add { Request::Add } else { Request::Write }])?;
        while self.reference && plan.implementation() != "reference" {
            plan = plan.next_implementation(cpu)?;
        }
        Ok(plan.erase())
    }

    /// Only if the caller's buffer is what [`Chain::choice`] asks for does the request reach the kernel.
    fn adds(&self) -> bool {
        self.call.requests[0] == Request::Add && self.call.outputs[0] == self.result
    }

    /// `first` reads the call's inputs, which lie as `inputs` says, in `order`. `second` reads the
    /// result of `first`, which is `f32`.
    pub(crate) fn choice(
        &self,
        inputs: Vec<MemoryDesc>,
        order: &'static [usize],
        steps: Result<(Plan, Option<Plan>)>,
    ) -> Result<Choice, Decline> {
        let (first, second) = steps.map_err(|_| "an intermediate result is too large")?;
        let between = second.as_ref().map_or(0, |_| first.dst_desc().span());
        let own_scratch =
            second.iter().fold(first.scratch_size(), |size, plan| size.max(plan.scratch_size()));
        let (arithmetic, result_type) = (first.arithmetic(), self.result.data_type());
        let run = move |args: &mut Args<'_>| {
            let input = |(&index, desc): (_, &MemoryDesc)| {
                Buffer::from_bytes(desc.data_type(), args.input(index))
            };
            let inputs: SmallVec<[_; 2]> =
                order.iter().zip(first.input_descs()).map(input).collect::<Result<_>>()?;
            let (cpu, dst) = (args.cpu, BufferMut::from_bytes(result_type, args.output(0))?);
            let (middle, scratch) = args.scratch.split_at_mut(between);
            let Some(second) = &second else {
                return first.run(cpu, &inputs, &mut [dst], Some(cast_slice_mut(scratch)));
            };
            first.run(cpu, &inputs, &mut [(&mut *middle).into()], Some(cast_slice_mut(scratch)))?;
            second.run(cpu, &[(&*middle).into()], &mut [dst], Some(cast_slice_mut(scratch)))
        };
        let choice = Choice::new(
            move |mut args: Args<'_>| *args.outcome = run(&mut args),
            inputs,
            vec![self.result.clone()],
        );
        let choice = choice
            .arithmetic(arithmetic)
            .shared_scratch(between + own_scratch.div_ceil(size_of::<f32>()));
        Ok(if self.adds() { choice.honours_request(0) } else { choice })
    }
}
