//! Planning and executing, the same way for every primitive.

mod chain;
mod custom;
mod execute;
mod implementation;
mod methods;
mod staging;
mod verbose;

pub(crate) use chain::Chain;
pub(crate) use implementation::{
    Args, Call, Choice, Decline, Describe, Implementation, Kernel, Signature, decline_unless,
};
pub(crate) use methods::{backward_methods, forward_methods};
pub(crate) use staging::Inputs;

use crate::{Buffer, BufferMut, Cpu, Error, MemoryDesc, Result, ensure};
use execute::Program;
use std::{fmt, hash::Hash, sync::Arc};

/// What to do with an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Request {
    /// Leave it alone. Its buffer may be empty.
    Null,
    /// Replace its contents, which are never read.
    Write,
    /// Replace its contents, which on entry are the input with this index. The two must have the
    /// same descriptor, and [`Buffer::IN_PLACE`] stands in for the input.
    InPlace(usize),
    /// Add the result to its contents.
    Add,
}

/// A descriptor of a primitive: plain data that a [`Plan`] can be made from.
pub trait Primitive: Describe + Clone + fmt::Debug + Eq + Hash + Send + Sync + 'static {
    /// Validates the descriptor and gives its outputs' descriptors, with layouts left open
    /// unless the descriptor sets them.
    fn infer(&self) -> Result<Vec<MemoryDesc>> {
        Ok(self.describe()?.1.outputs.into_iter().map(|(_, desc)| desc).collect())
    }
}

impl<P: Describe + Clone + fmt::Debug + Eq + Hash + Send + Sync + 'static> Primitive for P {}

/// A primitive with its implementation and layouts settled.
///
/// A plan holds no tensor data and never changes, so many threads can execute it at once. Each
/// kind of plan has a typed `execute` method; [`Plan::run`] takes the arguments by position.
#[derive(Clone)]
pub struct Plan<P = ()> {
    descriptor: P,
    program: Arc<Program>,
}

impl<P: Primitive> Plan<P> {
    /// Plans `descriptor` with the first implementation that accepts it. There is one request for
    /// each output; outputs past the end of `requests` are written.
    pub fn new(descriptor: &P, cpu: &Cpu, requests: &[Request]) -> Result<Self> {
        Self::from_position(descriptor, cpu, requests, &[], 0)
    }

    /// The same problem with the next implementation that accepts it. The last is the reference.
    pub fn next_implementation(&self, cpu: &Cpu) -> Result<Self> {
        Self::from_position(
            &self.descriptor,
            cpu,
            &self.program.requests,
            &[],
            self.program.position + 1,
        )
    }

    /// What was planned.
    pub fn descriptor(&self) -> &P {
        &self.descriptor
    }

    /// The same plan without its kind, for code that holds plans of many kinds.
    pub fn erase(self) -> Plan {
        Plan { descriptor: (), program: self.program }
    }

    fn from_position(
        descriptor: &P,
        cpu: &Cpu,
        requests: &[Request],
        layouts: &[MemoryDesc],
        first: usize,
    ) -> Result<Self> {
        let (problem, mut signature) = descriptor.describe()?;
        for ((role, output), layout) in signature.outputs.iter_mut().zip(layouts) {
            ensure!(
                layout.any() == output.any(),
                P::NAME,
                "{role} is {layout}, but should be {}",
                output.any()
            );
            if !layout.is_any() {
                *output = layout.clone();
            }
        }

        let call = Call::new(P::NAME, cpu, signature, requests)?;
        let mut reasons = Vec::new();
        for (position, implementation) in P::IMPLEMENTATIONS.iter().enumerate().skip(first) {
            // Fast kernels may assume that no dimension is zero.
            let answer = match call.has_empty_argument() && position + 1 < P::IMPLEMENTATIONS.len()
            {
                true => Err("an argument is empty"),
                false => (implementation.plan)(&problem, &call),
            };
            match answer {
                Ok(choice) => {
                    let problem = verbose::enabled().then(|| format!("{descriptor:?}"));
                    let program =
                        Program::new(call, choice, implementation.name, position, problem)?;
                    return Ok(Plan { descriptor: descriptor.clone(), program: Arc::new(program) });
                }
                Err(reason) => {
                    verbose::log(format_args!(
                        "declined\t{}\t{}\t{reason}\t{descriptor:?}",
                        P::NAME,
                        implementation.name
                    ));
                    reasons.push(reason);
                }
            }
        }
        let reason = reasons.last().copied().unwrap_or("there is no further implementation");
        Err(Error::unsupported(P::NAME, format!("{reason}, in {descriptor:?}")))
    }
}

impl Plan {
    /// Like [`Plan::new`], for code that treats all primitives alike: each of `outputs` that has a
    /// layout sets that of the output in its position.
    #[doc(hidden)]
    pub fn with_outputs(
        descriptor: &impl Primitive,
        cpu: &Cpu,
        requests: &[Request],
        outputs: &[MemoryDesc],
    ) -> Result<Plan> {
        Plan::from_position(descriptor, cpu, requests, outputs, 0).map(Plan::erase)
    }
}

impl<P> Plan<P> {
    /// The implementation's name. That of the plain loops is `reference`.
    pub fn implementation(&self) -> &'static str {
        self.program.implementation
    }

    /// The inputs in the order that [`Plan::run`] takes them, with their layouts settled.
    pub fn input_descs(&self) -> &[MemoryDesc] {
        &self.program.inputs.descs
    }

    /// The outputs in the order that [`Plan::run`] takes them, with their layouts settled.
    pub fn output_descs(&self) -> &[MemoryDesc] {
        &self.program.outputs.descs
    }

    /// The first input, with its layout settled.
    pub fn src_desc(&self) -> &MemoryDesc {
        &self.input_descs()[0]
    }

    /// The first output, with its layout settled.
    pub fn dst_desc(&self) -> &MemoryDesc {
        &self.output_descs()[0]
    }

    /// The bytes of temporary memory that one execution needs.
    pub fn scratch_size(&self) -> usize {
        self.program.scratch_size()
    }

    /// The multiplications and additions of the direct algorithm, or 0 if memory bounds the work.
    pub fn flops(&self) -> u64 {
        self.program.flops
    }

    /// Executes the plan, after checking each buffer's type and length.
    ///
    /// `scratch` needs [`Plan::scratch_size`] bytes. Without it, a buffer is lent that belongs to
    /// the calling thread and grows to the largest size that it has needed.
    pub fn run(
        &self,
        cpu: &Cpu,
        inputs: &[Buffer<'_>],
        outputs: &mut [BufferMut<'_>],
        scratch: Option<&mut [u8]>,
    ) -> Result<()> {
        self.program.run(cpu, inputs, outputs, scratch)
    }
}

impl<P> fmt::Debug for Plan<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} {:?} -> {:?}",
            self.program.operation,
            self.implementation(),
            self.input_descs(),
            self.output_descs()
        )
    }
}
