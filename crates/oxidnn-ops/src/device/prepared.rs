//! A kernel's two steps: what it is asked to prepare, and what it gives back to be run.

use super::{DeviceBuffer, DeviceMemory};
use crate::device::Allocation;
use crate::kernel::{Buffer, BufferMut, Request};
use crate::{Cpu, DataType, Device, MemoryDesc, Operator, Result};
use oxidnn_primitives::{Plan, Primitive, Reorder};
use std::fmt;

/// One use of an operator, without its data.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub(crate) op: &'a dyn Operator,
    pub(crate) device: &'a Device,
    pub(crate) inputs: &'a [MemoryDesc],
    pub(crate) outputs: &'a [MemoryDesc],
    pub(crate) requests: &'a [Request],
}

impl<'a> Call<'a> {
    /// Where it will run.
    pub fn device(&self) -> &'a Device {
        self.device
    }

    /// The inputs as they lie, already checked by [`Operator::infer`]. `any` marks a constant.
    pub fn inputs(&self) -> &'a [MemoryDesc] {
        self.inputs
    }

    /// The outputs. The kernel chooses each layout that is `any`, and must keep the others.
    pub fn outputs(&self) -> &'a [MemoryDesc] {
        self.outputs
    }

    /// One for each output. The kernel must honour them, as the methods below all do.
    pub fn requests(&self) -> &'a [Request] {
        self.requests
    }

    /// Prepares a primitive whose inputs and outputs are the operator's, in order.
    pub fn primitive(&self, descriptor: &impl Primitive) -> Result<Prepared> {
        Plan::with_outputs(descriptor, self.device.engine(), self.requests, self.outputs)
            .map(Prepared::from)
    }

    /// Like [`Call::primitive`], but the operator's outputs are the primitive's at `positions`,
    /// perhaps under other dimensions or in another type.
    pub(crate) fn primitive_outputs(
        &self,
        descriptor: &impl Primitive,
        positions: &[usize],
    ) -> Result<Prepared> {
        Plan::selecting(descriptor, self.device.engine(), self.requests, self.outputs, positions)
            .map(Prepared::from)
    }

    /// Prepares a function that writes row-major outputs from row-major inputs, with `f32` in place
    /// of `f16` and `bf16`. Layouts, types and requests are dealt with around it.
    pub fn plain(
        &self,
        kernel: impl Fn(&[Buffer<'_>], &mut [BufferMut<'_>]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Prepared> {
        // The caller then widens a constant once, and not the plan on each run.
        let widened =
            |input: &MemoryDesc| match input.is_any() && input.data_type().computes_in_f32() {
                true => input.with_type(DataType::F32),
                false => input.clone(),
            };
        Plan::from_fn(
            self.op.name(),
            self.device.engine(),
            &Vec::from_iter(self.inputs.iter().map(widened)),
            self.outputs,
            self.requests,
            kernel,
        )
        .map(Prepared::from)
    }

    /// An accelerator's memory, for a kernel's own constants. If there is none left, the device gives up what it keeps for reuse.
    pub fn allocate(&self, len: usize) -> Result<Box<dyn DeviceMemory>> {
        match self.device.recycler().allocate(len)? {
            Allocation::Accelerator(memory) => Ok(memory),
            Allocation::Host(_) => {
                Err(crate::Error::invalid("kernel", "the device has no accelerator"))
            }
        }
    }

    /// Prepares an output that is a view of the only input. `view` is as [`MemoryDesc::slice`]; if
    /// it gives `None`, the input is made row-major first.
    pub fn view(
        &self,
        view: impl Fn(&MemoryDesc) -> Result<Option<(MemoryDesc, usize)>>,
    ) -> Result<Prepared> {
        let given = &self.inputs[0];
        let (input, (output, offset)) = match if given.is_any() { None } else { view(given)? } {
            Some(found) => (given.clone(), found),
            None => (
                given.row_major(),
                view(&given.row_major())?.ok_or_else(|| {
                    crate::Error::unsupported(self.op.name(), format!("{given} has no such view"))
                })?,
            ),
        };
        let (data_type, offset) = (output.data_type(), offset * output.data_type().size());
        let copy = match self.requests[0] {
            Request::Write if self.outputs[0].is_any() => {
                let work = Work::View(offset);
                return Ok(Prepared {
                    implementation: "view",
                    arithmetic: data_type.name(),
                    inputs: vec![input],
                    outputs: vec![output],
                    scratch_size: 0,
                    flops: 0,
                    work,
                });
            }
            Request::InPlace(_) => {
                return Err(crate::Error::unsupported(
                    self.op.name(),
                    "a view cannot replace its input",
                ));
            }
            _ => Plan::new(
                &Reorder::new(&output, &self.outputs[0]),
                self.device.engine(),
                self.requests,
            )?,
        };
        Ok(Prepared::new(
            copy.implementation(),
            vec![input],
            copy.output_descs().to_vec(),
            move |args| {
                let viewed = args.inputs[0].as_bytes().get(offset..).unwrap_or_default();
                copy.run(args.cpu, &[Buffer::from_bytes(data_type, viewed)?], args.outputs, None)
            },
        ))
    }
}

/// The buffers of one run on the CPU.
#[derive(Debug)]
#[non_exhaustive]
pub struct RunArgs<'a, 'b> {
    /// The threads to use.
    pub cpu: &'a Cpu,
    /// As [`Prepared::inputs`] describes them.
    pub inputs: &'a [Buffer<'b>],
    /// As [`Prepared::outputs`] describes them. One that is not wanted is empty.
    pub outputs: &'a mut [BufferMut<'b>],
}

/// The buffers of one run on an accelerator.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AcceleratorArgs<'a> {
    /// Where it runs.
    pub device: &'a Device,
    /// As [`Prepared::inputs`] describes them. One that an output replaces is empty.
    pub inputs: &'a [DeviceBuffer<'a>],
    /// As [`Prepared::outputs`] describes them. One that is not wanted is empty.
    pub outputs: &'a [DeviceBuffer<'a>],
    /// [`Prepared::scratch_size`] bytes or more, with arbitrary contents.
    pub scratch: DeviceBuffer<'a>,
}

type Run = Box<dyn Fn(RunArgs<'_, '_>) -> Result<()> + Send + Sync>;
type AcceleratorRun = Box<dyn Fn(AcceleratorArgs<'_>) -> Result<()> + Send + Sync>;

enum Work {
    /// The output lies in the input's buffer, from this byte on.
    View(usize),
    /// It runs as it is, and its descriptors stand for those that are left empty.
    Plan(Plan),
    Run(Run),
    Accelerator(AcceleratorRun),
}

/// A kernel that is ready for one call's shapes. It holds no tensor data.
pub struct Prepared {
    implementation: &'static str,
    arithmetic: &'static str,
    inputs: Vec<MemoryDesc>,
    outputs: Vec<MemoryDesc>,
    scratch_size: usize,
    flops: u64,
    work: Work,
}

impl Prepared {
    /// A kernel that wants these inputs and gives these outputs, and that honours the call's requests.
    pub fn new(
        implementation: &'static str,
        inputs: Vec<MemoryDesc>,
        outputs: Vec<MemoryDesc>,
        run: impl Fn(RunArgs<'_, '_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Prepared::doing(Work::Run(Box::new(run)), implementation, inputs, outputs)
    }

    /// The same for an accelerator, with the bytes of scratch memory that it needs there.
    pub fn on_accelerator(
        implementation: &'static str,
        inputs: Vec<MemoryDesc>,
        outputs: Vec<MemoryDesc>,
        scratch_size: usize,
        run: impl Fn(AcceleratorArgs<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Prepared {
            scratch_size,
            ..Prepared::doing(Work::Accelerator(Box::new(run)), implementation, inputs, outputs)
        }
    }

    /// Says how much arithmetic a run does, for profiles.
    pub fn with_flops(self, flops: u64) -> Self {
        Prepared { flops, ..self }
    }

    fn doing(
        work: Work,
        implementation: &'static str,
        inputs: Vec<MemoryDesc>,
        outputs: Vec<MemoryDesc>,
    ) -> Self {
        Prepared {
            implementation,
            arithmetic: inputs
                .iter()
                .chain(&outputs)
                .next()
                .map_or("", |own| own.data_type().name()),
            inputs,
            outputs,
            scratch_size: 0,
            flops: 0,
            work,
        }
    }

    /// A kernel whose work is that of a plan, which `run` executes.
    pub(crate) fn around(
        plan: Plan,
        inputs: Vec<MemoryDesc>,
        outputs: Vec<MemoryDesc>,
        run: impl Fn(&Plan, RunArgs<'_, '_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Prepared {
            arithmetic: plan.arithmetic(),
            scratch_size: plan.scratch_size(),
            flops: plan.flops(),
            ..Prepared::new(plan.implementation(), inputs, outputs, move |args| run(&plan, args))
        }
    }

    /// The same kernel, for a caller to whom this input, a matrix, is its transpose.
    pub(crate) fn transposing_input(mut self, index: usize) -> Result<Self> {
        self.inputs = self.inputs().to_vec();
        self.inputs[index] = self.inputs[index].permute(&[1, 0])?;
        Ok(self)
    }

    /// The same for an output.
    pub(crate) fn transposing_output(mut self, index: usize) -> Result<Self> {
        self.outputs = self.outputs().to_vec();
        self.outputs[index] = self.outputs[index].permute(&[1, 0])?;
        Ok(self)
    }

    /// The name of the implementation.
    pub fn implementation(&self) -> &'static str {
        self.implementation
    }

    /// What the kernel computes with, as [`Plan::arithmetic`] says.
    pub fn arithmetic(&self) -> &'static str {
        self.arithmetic
    }

    /// What the kernel wants. The caller converts each input that differs, reshaping it first if
    /// the dimensions differ.
    pub fn inputs(&self) -> &[MemoryDesc] {
        match &self.work {
            Work::Plan(plan) if self.inputs.is_empty() => plan.input_descs(),
            _ => &self.inputs,
        }
    }

    /// What the kernel gives.
    pub fn outputs(&self) -> &[MemoryDesc] {
        match &self.work {
            Work::Plan(plan) if self.outputs.is_empty() => plan.output_descs(),
            _ => &self.outputs,
        }
    }

    /// The temporary bytes of one run, which the calling thread lends.
    pub fn scratch_size(&self) -> usize {
        self.scratch_size
    }

    /// The arithmetic of one run, or 0 if memory bounds the work.
    pub fn flops(&self) -> u64 {
        self.flops
    }

    /// If the output is a view, and so there is nothing to run: the byte of the input's buffer at which it begins.
    #[doc(hidden)]
    pub fn view_offset(&self) -> Option<usize> {
        match self.work {
            Work::View(offset) => Some(offset),
            _ => None,
        }
    }

    pub(crate) fn run<'b>(
        &self,
        device: &Device,
        inputs: &[Buffer<'b>],
        outputs: &mut [BufferMut<'b>],
    ) -> Result<()> {
        match &self.work {
            Work::View(_) => Ok(()),
            Work::Plan(plan) => plan.run(device.engine(), inputs, outputs, None),
            Work::Run(run) => run(RunArgs { cpu: device.engine(), inputs, outputs }),
            Work::Accelerator(_) => Err(self.misplaced(device)),
        }
    }

    pub(crate) fn run_on_accelerator(
        &self,
        device: &Device,
        inputs: &[DeviceBuffer<'_>],
        outputs: &[DeviceBuffer<'_>],
    ) -> Result<()> {
        let Work::Accelerator(run) = &self.work else { return Err(self.misplaced(device)) };
        let block = (self.scratch_size > 0)
            .then(|| device.recycler().take_scratch(self.scratch_size))
            .transpose()?;
        let scratch = block.as_ref().map(|own| own.device_buffer()).unwrap_or_default();
        let outcome = run(AcceleratorArgs { device, inputs, outputs, scratch });
        block.into_iter().for_each(|own| device.recycler().give_back(own));
        outcome
    }

    fn misplaced(&self, device: &Device) -> crate::Error {
        crate::Error::invalid(
            "kernel",
            format!("{self:?} was not made for the memory of {}", device.name()),
        )
    }
}

impl From<Plan> for Prepared {
    fn from(plan: Plan) -> Self {
        Prepared {
            implementation: plan.implementation(),
            arithmetic: plan.arithmetic(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            scratch_size: plan.scratch_size(),
            flops: plan.flops(),
            work: Work::Plan(plan),
        }
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} -> {:?}", self.implementation, self.inputs(), self.outputs())
    }
}
