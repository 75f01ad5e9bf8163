//! What a primitive and its implementations supply, and what they are given.
//!
//! An implementation states the descriptors that its kernel wants and the requests that it
//! honours. The plan makes up any difference through scratch memory, so a kernel needs no code for
//! layouts, types or requests in which it would not be faster than that.

#![expect(unreachable_pub, reason = "named by the supertrait that seals `Primitive`")]

use super::staging::Inputs;
use crate::cpu::Workers;
use crate::{Cpu, DataType, Error, Isa, MemoryDesc, Precision, Request, Result, ensure};
use bytemuck::Pod;
use oxidnn_simd::MAX_LANES;
use smallvec::SmallVec;
use std::{iter, mem};

/// No primitive has more outputs.
pub(super) const MAX_OUTPUTS: usize = 6;

/// A descriptor's side of planning.
pub trait Describe {
    /// The name in errors and logs.
    const NAME: &'static str;
    /// Fastest first, and the reference last. Only the last sees arguments without elements.
    ///
    /// A list that names a closure or a generic function with a kernel in it must be a `static`. Otherwise
    /// the caller's crate compiles that kernel, and in a debug build it is forty times slower.
    const IMPLEMENTATIONS: &'static [Implementation<Self::Problem>];
    /// The validated problem, in the form that suits its implementations.
    type Problem: 'static;

    /// Validates the descriptor. Nothing that passes may make an implementation panic.
    fn describe(&self) -> Result<(Self::Problem, Signature)>;
}

/// What errors call each argument.
#[derive(Clone, Debug, Default)]
pub(super) struct Roles {
    pub(super) inputs: SmallVec<[&'static str; 4]>,
    pub(super) outputs: SmallVec<[&'static str; 2]>,
}

/// One for each output.
pub(super) type Requests = SmallVec<[Request; 2]>;

/// A primitive's arguments by role, in order, as the caller described them.
#[derive(Clone, Debug)]
pub struct Signature {
    pub(super) inputs: Vec<MemoryDesc>,
    pub(super) outputs: Vec<MemoryDesc>,
    roles: Roles,
    flops: u64,
    precision: Precision,
}

impl Default for Signature {
    #[inline]
    fn default() -> Self {
        // The plan keeps these lists, and most have no need to grow.
        let (inputs, outputs) = (Vec::with_capacity(4), Vec::with_capacity(1));
        Signature { inputs, outputs, roles: Roles::default(), flops: 0, precision: Precision::F32 }
    }
}

impl Signature {
    #[inline]
    pub(crate) fn input(mut self, role: &'static str, desc: &MemoryDesc) -> Self {
        self.inputs.push(desc.clone());
        self.roles.inputs.push(role);
        self
    }

    #[inline]
    pub(crate) fn output(mut self, role: &'static str, desc: &MemoryDesc) -> Self {
        self.outputs.push(desc.clone());
        self.roles.outputs.push(role);
        self
    }

    pub(crate) fn input_desc(&self, index: usize) -> &MemoryDesc {
        &self.inputs[index]
    }

    pub(crate) fn output_desc(&self, index: usize) -> &MemoryDesc {
        &self.outputs[index]
    }

    /// The inputs and the outputs, to be changed.
    pub(crate) fn descs_mut(&mut self) -> (&mut [MemoryDesc], &mut [MemoryDesc]) {
        (&mut self.inputs, &mut self.outputs)
    }

    /// That of this primitive and then the `next`, whose first input is this one's output. Each keeps its precision to itself.
    pub(crate) fn then(mut self, next: &Signature) -> Self {
        self.inputs.extend_from_slice(&next.inputs[1..]);
        self.roles.inputs.extend_from_slice(&next.roles.inputs[1..]);
        let (outputs, flops) = (next.outputs.clone(), self.flops + next.flops);
        Signature { outputs, flops, precision: Precision::F32, ..self }
    }

    #[inline]
    pub(crate) fn flops(mut self, flops: u64) -> Self {
        self.flops = flops;
        self
    }

    #[inline]
    pub(crate) fn precision(mut self, precision: Precision) -> Self {
        self.precision = precision;
        self
    }

    /// The roles of the inputs, and those of the outputs.
    #[cfg(test)]
    pub(crate) fn roles(&self) -> [Vec<&'static str>; 2] {
        [self.roles.inputs.to_vec(), self.roles.outputs.to_vec()]
    }

    /// The first argument that `is_wrong` finds fault with.
    fn find(&self, is_wrong: impl Fn(&str, &MemoryDesc) -> bool) -> Option<(&str, &MemoryDesc)> {
        let among = |roles: &[&'static str], descs| {
            iter::zip(roles.iter().copied(), descs).find(|&(role, desc)| is_wrong(role, desc))
        };
        among(&self.roles.inputs, &self.inputs)
            .or_else(|| among(&self.roles.outputs, &self.outputs))
    }

    /// Refuses the argument in `role` unless it has these dimensions.
    pub(crate) fn expect_dims(
        self,
        operation: &'static str,
        role: &str,
        dims: &[usize],
    ) -> Result<Self> {
        if let Some((_, desc)) = self.find(|own, desc| own == role && desc.dims() != dims) {
            let reason = format!("{role} is {desc}, but should have the dimensions {dims:?}");
            return Err(Error::invalid(operation, reason));
        }
        Ok(self)
    }

    /// As [`Signature::floats_only`], but also takes arguments that all have one other type.
    pub(crate) fn floats_or_one_type(self, operation: &'static str) -> Result<Self> {
        let first = self.input_desc(0).data_type();
        let is_one = self.inputs.iter().chain(&self.outputs).all(|own| own.data_type() == first);
        if is_one { Ok(self) } else { self.floats_only(operation) }
    }

    /// Adds an input with an integer for each of `count` sequences.
    pub(crate) fn per_sequence(
        self,
        operation: &'static str,
        role: &'static str,
        desc: &MemoryDesc,
        count: usize,
    ) -> Result<Self> {
        ensure!(
            matches!(desc.data_type(), DataType::I32 | DataType::I64) && desc.dims() == [count],
            operation,
            "{role} is {desc}, but should be [{count}] in i32 or i64"
        );
        Ok(self.input(role, desc))
    }

    /// Refuses arguments whose types `f32` arithmetic does not serve.
    pub(crate) fn floats_only(self, operation: &'static str) -> Result<Self> {
        if let Some((role, desc)) = self.find(|_, desc| !desc.data_type().computes_in_f32()) {
            let reason = format!("{role} is {desc}, but should be f32, f16 or bf16");
            return Err(Error::invalid(operation, reason));
        }
        Ok(self)
    }
}

/// Refuses the values of a [`Signature::per_sequence`] input unless they are from 0 to `most`.
pub(crate) fn check_per_sequence(
    operation: &'static str,
    role: &str,
    values: &[i64],
    most: usize,
) -> Result<()> {
    match values.iter().find(|&&value| !(0..=most as i64).contains(&value)) {
        Some(value) => {
            Err(Error::invalid(operation, format!("{role} should be 0 to {most}, not {value}")))
        }
        None => Ok(()),
    }
}

/// Why an implementation does not take a problem.
pub type Decline = &'static str;

pub(crate) fn decline_unless(condition: bool, reason: Decline) -> Result<(), Decline> {
    if condition { Ok(()) } else { Err(reason) }
}

/// One entry of a primitive's list.
#[derive(Debug)]
pub struct Implementation<Problem> {
    pub(crate) name: &'static str,
    pub(crate) plan: fn(&Problem, &Call) -> Result<Choice, Decline>,
}

/// What an implementation is asked to plan for. Layouts may be `any`.
#[derive(Clone, Debug)]
pub struct Call {
    pub(super) operation: &'static str,
    pub(super) roles: Roles,
    pub(super) flops: u64,
    pub(crate) cpu: Cpu,
    pub(crate) isa: Isa,
    /// May shape the tasks, but never the order of a sum: results have the same bits at any count.
    pub(crate) threads: usize,
    pub(crate) inputs: Vec<MemoryDesc>,
    pub(crate) outputs: Vec<MemoryDesc>,
    pub(crate) requests: Requests,
    /// Floats whose layout is open take the kernel's type too, because the caller converts them once.
    pub(super) settles_types: bool,
}

impl Call {
    pub(super) fn new(
        operation: &'static str,
        cpu: &Cpu,
        signature: Signature,
        requests: &[Request],
    ) -> Result<Self> {
        let Signature { mut inputs, mut outputs, roles, flops, precision } = signature;
        ensure!(
            requests.len() <= outputs.len(),
            operation,
            "{} requests for {} outputs",
            requests.len(),
            outputs.len()
        );
        let mut requests = Requests::from_slice(requests);
        while requests.len() < outputs.len() {
            requests.push(Request::Write);
        }

        for (index, (output, role)) in outputs.iter_mut().zip(&roles.outputs).enumerate() {
            if let request @ Request::InPlace(source) = requests[index] {
                let usable = source < inputs.len() && !requests[..index].contains(&request);
                ensure!(
                    usable,
                    operation,
                    "{role} cannot replace input {source}, which is missing or already replaced"
                );
                let input = &mut inputs[source];
                if input.is_any() {
                    *input = if output.is_any() || output.any() != *input {
                        input.compact()
                    } else {
                        output.clone()
                    };
                }
                ensure!(
                    *output == *input || *output == input.any(),
                    operation,
                    "{role} {output} cannot replace {input}"
                );
                *output = input.clone();
            }
            ensure!(output.is_writable(), operation, "elements of {role} {output} overlap");
        }
        let precision = if precision == Precision::F32 { cpu.precision() } else { precision };
        let (cpu, isa, threads) = (cpu.with_precision(precision), cpu.isa(), cpu.threads());
        Ok(Call {
            operation,
            roles,
            flops,
            cpu,
            isa,
            threads,
            inputs,
            outputs,
            requests,
            settles_types: false,
        })
    }

    /// For a product: whether its factors may be `bf16`, and the CPU gains by that.
    pub(crate) fn allows_bf16(&self) -> bool {
        let are_bf16 = self.inputs[..2].iter().all(|own| own.data_type() == DataType::Bf16);
        self.isa.has_bf16() && (are_bf16 || self.cpu.precision() == Precision::Bf16)
    }

    /// Whether these are all `bf16`, and the set has kernels that take them as they are.
    pub(crate) fn has_bf16_kernels<'a>(
        &self,
        descs: impl IntoIterator<Item = &'a MemoryDesc>,
    ) -> bool {
        self.isa.lanes() == MAX_LANES
            && descs.into_iter().all(|own| own.data_type() == DataType::Bf16)
    }

    pub(crate) fn with_precision(&self, precision: Precision) -> Call {
        Call { cpu: self.cpu.with_precision(precision), ..self.clone() }
    }

    pub(crate) fn has_empty_argument(&self) -> bool {
        self.inputs.iter().chain(&self.outputs).any(MemoryDesc::is_empty)
    }
}

/// An implementation's answer when it accepts.
pub struct Choice {
    pub(super) kernel: Box<dyn Kernel>,
    pub(crate) inputs: Vec<MemoryDesc>,
    pub(crate) outputs: Vec<MemoryDesc>,
    pub(super) shared_scratch: usize,
    pub(super) thread_scratch: usize,
    pub(super) honours: [bool; MAX_OUTPUTS],
    pub(super) arithmetic: Option<&'static str>,
}

impl Choice {
    /// A kernel that wants its arguments as described, and that writes every output. One that differs
    /// from the caller's is copied into, so its elements may not overlap.
    pub(crate) fn new(
        kernel: impl Kernel + 'static,
        inputs: Vec<MemoryDesc>,
        outputs: Vec<MemoryDesc>,
    ) -> Self {
        Choice {
            kernel: Box::new(kernel),
            inputs,
            outputs,
            shared_scratch: 0,
            thread_scratch: 0,
            honours: [false; _],
            arithmetic: None,
        }
    }

    /// A kernel that wants every argument in row-major `f32`, as most references do.
    pub(crate) fn plain_f32(kernel: impl Kernel + 'static, call: &Call) -> Self {
        let plain =
            |descs: &[MemoryDesc]| descs.iter().map(|desc| desc.row_major().f32()).collect();
        Choice::new(kernel, plain(&call.inputs), plain(&call.outputs))
    }

    /// Books this many `f32` values as [`Args::scratch`].
    pub(crate) fn shared_scratch(self, values: usize) -> Self {
        Choice { shared_scratch: values, ..self }
    }

    /// Books this many `f32` values for each thread, which its tasks receive.
    pub(crate) fn thread_scratch(self, values: usize) -> Self {
        Choice { thread_scratch: values, ..self }
    }

    /// Says that the kernel skips each output from `first` on whose request is `Null`.
    pub(crate) fn skips_unwanted(self, call: &Call, first: usize) -> Self {
        let outputs = first..call.requests.len();
        outputs.filter(|&at| call.requests[at] == Request::Null).fold(self, Choice::honours_request)
    }

    /// Sets [`Plan::arithmetic`](crate::Plan::arithmetic), where that is not the first input's type.
    pub(crate) fn arithmetic(self, name: &'static str) -> Self {
        Choice { arithmetic: Some(name), ..self }
    }

    /// Says that the kernel can carry out the call's request for this output by itself. It is
    /// left to it only if the caller's buffer is as the kernel wants: see [`Args::request`].
    pub(crate) fn honours_request(mut self, output: usize) -> Self {
        self.honours[output] = true;
        self
    }
}

impl std::fmt::Debug for Choice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} -> {:?}", self.inputs, self.outputs)
    }
}

/// A planned implementation.
pub(crate) trait Kernel: Send + Sync {
    /// Not called when no output is wanted or has an element. Must not allocate.
    fn run(&self, args: Args<'_>);
}

impl<F: Fn(Args<'_>) + Send + Sync> Kernel for F {
    fn run(&self, args: Args<'_>) {
        self(args);
    }
}

/// One execution's memory and threads. Each buffer has exactly the span of the descriptor that
/// the kernel asked for.
pub(crate) struct Args<'a> {
    pub(crate) isa: Isa,
    pub(crate) workers: Workers<'a>,
    pub(crate) inputs: Inputs<'a>,
    /// Its contents are arbitrary.
    pub(crate) scratch: &'a mut [f32],
    pub(crate) cpu: &'a Cpu,
    pub(super) outputs: [&'a mut [u8]; MAX_OUTPUTS],
    pub(super) requests: &'a [Request],
    /// For kernels that call other code, which may refuse its data.
    pub(super) outcome: &'a mut Result<()>,
}

impl<'a> Args<'a> {
    /// Shorthand for `self.inputs.get(index)`.
    pub(crate) fn input<T: Pod>(&self, index: usize) -> &'a [T] {
        self.inputs.get(index)
    }

    /// Takes an output's buffer, once.
    pub(crate) fn output<T: Pod>(&mut self, index: usize) -> &'a mut [T] {
        let bytes = mem::take(&mut self.outputs[index]);
        if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
    }

    /// Refuses the data. The outputs may be left partly written.
    pub(crate) fn fail(self, error: crate::Error) {
        *self.outcome = Err(error);
    }

    /// What the kernel must do with an output: `Write`, unless it said that it honours the call's
    /// request. After `Null` the output is empty, and after `InPlace` that input is.
    pub(crate) fn request(&self, output: usize) -> Request {
        self.requests[output]
    }
}
