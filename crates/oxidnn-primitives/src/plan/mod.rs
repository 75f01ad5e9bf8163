//! Planning and executing, the same way for every primitive.

mod chain;
mod custom;
mod execute;
mod implementation;
mod methods;
mod scratch;
mod select;
mod slices;
mod staging;
mod verbose;

pub(crate) use chain::Chain;
pub(crate) use implementation::{
    Args, Call, Choice, Decline, Describe, Implementation, Kernel, Signature, check_per_sequence,
    decline_unless,
};
pub(crate) use methods::{backward_methods, forward_methods, list_methods};
pub use scratch::Scratch;
pub(crate) use slices::Slices;
pub(crate) use staging::Inputs;

use crate::{Buffer, BufferMut, Cpu, MemoryDesc, Result, ensure};
use execute::Executable;
use smallvec::SmallVec;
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
        Ok(self.describe()?.1.outputs)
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
    executable: Arc<Executable>,
}

impl<P: Primitive> Plan<P> {
    /// Plans `descriptor` with the first implementation that accepts it. There is one request for
    /// each output; outputs past the end of `requests` are written.
    pub fn new(descriptor: &P, cpu: &Cpu, requests: &[Request]) -> Result<Self> {
        Self::from_position(descriptor, cpu, requests, 0)
    }

    /// The same problem with the next implementation that accepts it. The last is the reference.
    pub fn next_implementation(&self, cpu: &Cpu) -> Result<Self> {
        Self::from_position(
            &self.descriptor,
            cpu,
            &self.executable.requests,
            self.executable.position + 1,
        )
    }

    /// What was planned.
    pub fn descriptor(&self) -> &P {
        &self.descriptor
    }

    /// The same plan without its kind, for code that holds plans of many kinds.
    pub fn erase(self) -> Plan {
        Plan { descriptor: (), executable: self.executable }
    }

    fn from_position(
        descriptor: &P,
        cpu: &Cpu,
        requests: &[Request],
        first: usize,
    ) -> Result<Self> {
        let (problem, signature) = descriptor.describe()?;
        let call = Call::new(P::NAME, cpu, signature, requests)?;
        let executable = Arc::new(Executable::choose(descriptor, &problem, call, first)?);
        Ok(Plan { descriptor: descriptor.clone(), executable })
    }
}

impl Plan {
    /// Like [`Plan::new`], for code that treats all primitives alike: each of `outputs` that has a
    /// layout sets that of the output in its position.
    #[doc(hidden)]
    pub fn with_outputs<P: Primitive>(
        descriptor: &P,
        cpu: &Cpu,
        requests: &[Request],
        outputs: &[MemoryDesc],
    ) -> Result<Plan> {
        Plan::checking_outputs(descriptor, cpu, requests, |own| {
            for (own, given) in own.iter_mut().zip(outputs) {
                ensure!(
                    given.any() == own.any(),
                    P::NAME,
                    "an output is {given}, but should be {}",
                    own.any()
                );
                if !given.is_any() {
                    *own = given.clone();
                }
            }
            Ok(())
        })
    }

    /// Does the work of [`Primitive::infer`] and [`Plan::new`] in one pass. Between the two, `check`
    /// may refuse the outputs or set their layouts. It must keep their dimensions and types.
    #[doc(hidden)]
    pub fn checking_outputs<P: Primitive>(
        descriptor: &P,
        cpu: &Cpu,
        requests: &[Request],
        check: impl FnOnce(&mut [MemoryDesc]) -> Result<()>,
    ) -> Result<Plan> {
        let (problem, mut signature) = descriptor.describe()?;
        let inferred: SmallVec<[_; 2]> = signature.outputs.iter().map(MemoryDesc::any).collect();
        check(&mut signature.outputs)?;
        // Kernels rely on what `describe` checked.
        assert!(
            signature.outputs.iter().zip(&inferred).all(|(own, inferred)| own.any() == *inferred)
        );
        let call = Call { settles_types: true, ..Call::new(P::NAME, cpu, signature, requests)? };
        let executable = Arc::new(Executable::choose(descriptor, &problem, call, 0)?);
        Ok(Plan { descriptor: (), executable })
    }

    /// Plans a part of a call, which one of its tasks will run alone.
    pub(crate) fn for_one_thread<Problem>(
        whole: &Call,
        implementations: &[Implementation<Problem>],
        problem: &Problem,
        signature: Signature,
    ) -> Result<Plan> {
        let call = Call::new(whole.operation, &whole.cpu, signature, &[])?;
        let call = Call { threads: 1, settles_types: true, ..call };
        let executable = Executable::choose_among(implementations, &"a part", problem, call, 0)?;
        Ok(Plan { descriptor: (), executable: Arc::new(executable) })
    }
}

impl<P> Plan<P> {
    /// The implementation's name. That of the plain loops is `reference`.
    pub fn implementation(&self) -> &'static str {
        self.executable.implementation
    }

    /// What the kernel computes with, such as `f32`, `bf16`, `u8*i8` or `i16*4bit`. For a product
    /// these are the factors; its sums have 32 bits.
    pub fn arithmetic(&self) -> &'static str {
        self.executable.arithmetic
    }

    /// The inputs in the order that [`Plan::run`] takes them, with their layouts settled.
    pub fn input_descs(&self) -> &[MemoryDesc] {
        &self.executable.inputs.descs
    }

    /// The outputs in the order that [`Plan::run`] takes them, with their layouts settled.
    pub fn output_descs(&self) -> &[MemoryDesc] {
        &self.executable.outputs.descs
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
        self.executable.scratch_size()
    }

    /// The multiplications and additions of the direct algorithm, or 0 if memory bounds the work.
    pub fn flops(&self) -> u64 {
        self.executable.flops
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
        self.executable.run(cpu, inputs, outputs, scratch)
    }
}

impl<P> fmt::Debug for Plan<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} {:?} -> {:?}",
            self.executable.operation,
            self.implementation(),
            self.input_descs(),
            self.output_descs()
        )
    }
}
