//! Executing a plan: check the buffers, stage the inputs, run the kernel, deliver the outputs.

use super::implementation::{
    Args, Call, Choice, Implementation, Kernel, MAX_OUTPUTS, Requests, Roles,
};
use super::scratch;
use super::staging::{Arguments, Inputs, Route};
use super::verbose;
use crate::cpu::Workers;
use crate::memory::CACHE_LINE;
use crate::{Buffer, BufferMut, Cpu, DataType, Error, Isa, Primitive, Request, Result, ensure};
use std::fmt::Debug;
use std::time::Instant;

/// A kernel with all that surrounds it, whatever its primitive.
pub(super) struct Executable {
    pub(super) operation: &'static str,
    pub(super) implementation: &'static str,
    pub(super) arithmetic: &'static str,
    /// The implementation's place in its list.
    pub(super) position: usize,
    pub(super) flops: u64,
    pub(super) requests: Requests,
    pub(super) inputs: Arguments,
    pub(super) outputs: Arguments,
    pub(super) roles: Roles,
    isa: Isa,
    threads: usize,
    kernel: Box<dyn Kernel>,
    /// The caller's requests, with `Write` for each that staging carries out.
    kernel_requests: Requests,
    /// The bytes for the kernel's threads, staged inputs, staged outputs and the kernel's shared scratch.
    /// That comes last because kernels book some for rare cases, and untouched pages cost nothing.
    scratch_parts: [usize; 4],
    /// The descriptor as text, kept only for the log.
    pub(super) problem: Option<String>,
}

impl Executable {
    /// Asks the implementations from number `first` on, and takes the first that accepts.
    pub(super) fn choose<P: Primitive>(
        descriptor: &P,
        problem: &P::Problem,
        call: Call,
        first: usize,
    ) -> Result<Self> {
        Executable::choose_among(P::IMPLEMENTATIONS, descriptor, problem, call, first)
    }

    /// The same for any list. `descriptor` is for the log.
    pub(super) fn choose_among<Problem>(
        implementations: &[Implementation<Problem>],
        descriptor: &dyn Debug,
        problem: &Problem,
        call: Call,
        first: usize,
    ) -> Result<Self> {
        let (is_empty, mut reason) =
            (call.has_empty_argument(), "there is no further implementation");
        for (position, implementation) in implementations.iter().enumerate().skip(first) {
            let name = implementation.name;
            // Fast kernels may assume that no dimension is zero.
            let answer = match is_empty && position + 1 < implementations.len() {
                true => Err("an argument is empty"),
                false => (implementation.plan)(problem, &call),
            };
            reason = match answer {
                Ok(choice) => {
                    let mut executable = Executable::new(call, choice, name, position)?;
                    executable.problem = verbose::enabled().then(|| format!("{descriptor:?}"));
                    return Ok(executable);
                }
                Err(reason) => reason,
            };
            verbose::log(format_args!(
                "declined\t{}\t{name}\t{reason}\t{descriptor:?}",
                call.operation
            ));
        }
        Err(Error::unsupported(call.operation, format!("{reason}, in {descriptor:?}")))
    }

    /// Routes each of the call's arguments to the kernel, directly or through scratch memory.
    pub(super) fn new(
        call: Call,
        choice: Choice,
        implementation: &'static str,
        position: usize,
    ) -> Result<Self> {
        let Call { operation, roles, flops, isa, threads, requests, .. } = call;
        let mut inputs = Arguments::settled(call.inputs, &choice.inputs, call.settles_types);
        let mut outputs = Arguments::settled(call.outputs, &choice.outputs, false);
        let first_type =
            choice.inputs.iter().chain(&choice.outputs).next().map(|own| own.data_type());
        let mut kernel_requests = Requests::new();

        for (index, wanted) in choice.outputs.iter().enumerate() {
            let (fits, request) = (outputs.descs[index] == *wanted, requests[index]);
            let honoured = choice.honours[index]
                && match request {
                    Request::Null => true,
                    Request::InPlace(source) => fits && *wanted == choice.inputs[source],
                    _ => fits,
                };
            kernel_requests.push(if honoured { request } else { Request::Write });
            if honoured || (fits && matches!(request, Request::Write | Request::InPlace(_))) {
                outputs.push_direct(request != Request::Null);
            } else {
                outputs.push_staged_output(wanted, request);
            }
        }
        for (index, wanted) in choice.inputs.iter().enumerate() {
            let replaced = Request::InPlace(index);
            if kernel_requests.contains(&replaced) {
                inputs.push_direct(false);
            } else if inputs.descs[index] == *wanted && !requests.contains(&replaced) {
                inputs.push_direct(true);
            } else {
                inputs.push_staged_input(wanted);
            }
        }

        let in_lines = |values: usize| {
            values.div_ceil(CACHE_LINE / size_of::<f32>()).saturating_mul(CACHE_LINE)
        };
        let thread_scratch = in_lines(choice.thread_scratch).saturating_mul(threads);
        let scratch_parts = [
            thread_scratch,
            inputs.scratch_size,
            outputs.scratch_size,
            in_lines(choice.shared_scratch),
        ];
        let bytes = scratch_parts.into_iter().fold(CACHE_LINE, usize::saturating_add);
        if isize::try_from(bytes).is_err() {
            return Err(Error::OutOfMemory { bytes });
        }
        Ok(Executable {
            operation,
            implementation,
            arithmetic: choice.arithmetic.or(first_type.map(DataType::name)).unwrap_or_default(),
            position,
            flops,
            requests,
            inputs,
            outputs,
            roles,
            isa,
            threads,
            kernel: choice.kernel,
            kernel_requests,
            scratch_parts,
            problem: None,
        })
    }

    /// Leaves room to align a caller's buffer.
    pub(super) fn scratch_size(&self) -> usize {
        match self.scratch_parts.iter().sum() {
            0 => 0,
            size => size + CACHE_LINE - 1,
        }
    }

    pub(super) fn run(
        &self,
        cpu: &Cpu,
        inputs: &[Buffer<'_>],
        outputs: &mut [BufferMut<'_>],
        scratch: Option<&mut [u8]>,
    ) -> Result<()> {
        self.check(inputs, outputs)?;
        if self
            .outputs
            .descs
            .iter()
            .zip(&self.requests)
            .all(|(desc, &request)| desc.is_empty() || request == Request::Null)
        {
            return Ok(());
        }
        let started = self.problem.as_ref().map(|problem| (problem, Instant::now()));
        let size = self.scratch_size();
        if let Some(scratch) = scratch {
            ensure!(
                scratch.len() >= size,
                self.operation,
                "scratch needs {size} bytes but holds {}",
                scratch.len()
            );
            self.execute(cpu, inputs, outputs, scratch)?;
        } else {
            scratch::lend(cpu, size, |lent| self.execute(cpu, inputs, outputs, lent))?;
        }
        if let Some((problem, started)) = started {
            let ms = started.elapsed().as_secs_f64() * 1e3;
            verbose::log(format_args!(
                "ran\t{}\t{}:{}\t{ms:.4} ms\t{problem}",
                self.operation, self.implementation, self.isa
            ));
        }
        Ok(())
    }

    fn check(&self, inputs: &[Buffer<'_>], outputs: &[BufferMut<'_>]) -> Result<()> {
        let (operation, input_roles, output_roles) =
            (self.operation, &self.roles.inputs, &self.roles.outputs);
        ensure!(
            inputs.len() == input_roles.len(),
            operation,
            "the inputs are {input_roles:?}, but {} were given",
            inputs.len()
        );
        ensure!(
            outputs.len() == output_roles.len(),
            operation,
            "the outputs are {output_roles:?}, but {} were given",
            outputs.len()
        );
        for (index, (input, role)) in inputs.iter().zip(input_roles).enumerate() {
            if self.requests.contains(&Request::InPlace(index)) {
                ensure!(
                    input.bytes.is_empty(),
                    operation,
                    "{role} was planned in place, but has a buffer of its own"
                );
            } else if !self.inputs.plainly_fits(index, input) {
                input.check(operation, role, &self.inputs.descs[index])?;
            }
        }
        for (index, (output, role)) in outputs.iter().zip(output_roles).enumerate() {
            if self.requests[index] != Request::Null
                && !self.outputs.plainly_fits(index, &output.as_buffer())
            {
                output.as_buffer().check(operation, role, &self.outputs.descs[index])?;
            }
        }
        Ok(())
    }

    fn execute(
        &self,
        cpu: &Cpu,
        inputs: &[Buffer<'_>],
        outputs: &mut [BufferMut<'_>],
        scratch: &mut [u8],
    ) -> Result<()> {
        let misalignment = (scratch.as_ptr().addr().wrapping_neg() % CACHE_LINE).min(scratch.len());
        let mut rest = &mut scratch[misalignment..];
        let [thread_scratch, staged_inputs, staged_outputs, shared_scratch] =
            self.scratch_parts.map(|size| split_off(&mut rest, size));
        let copiers = || Workers::new(cpu, self.threads, &mut []);

        for (index, route) in self.inputs.routes.iter().enumerate() {
            if let Route::Staged(range, Some(copy)) = route {
                let replaced_by =
                    self.requests.iter().position(|&request| request == Request::InPlace(index));
                let source =
                    replaced_by.map_or(inputs[index].bytes, |output| &*outputs[output].bytes);
                copy.run(self.isa, &mut copiers(), source, &mut staged_inputs[range.clone()]);
            }
        }

        let mut kernel_outputs: [&mut [u8]; MAX_OUTPUTS] = Default::default();
        let mut unassigned = &mut *staged_outputs;
        for ((slot, route), output) in
            kernel_outputs.iter_mut().zip(&self.outputs.routes).zip(&mut *outputs)
        {
            *slot = match route {
                Route::Direct(size) => &mut output.bytes[..*size],
                Route::Staged(range, _) => {
                    &mut split_off(&mut unassigned, range.len().next_multiple_of(CACHE_LINE))
                        [..range.len()]
                }
            };
        }
        let mut outcome = Ok(());
        self.kernel.run(Args {
            isa: self.isa,
            workers: Workers::new(cpu, self.threads, as_floats(thread_scratch)),
            inputs: Inputs { routes: &self.inputs.routes, given: inputs, staged: staged_inputs },
            scratch: as_floats(shared_scratch),
            cpu,
            outputs: kernel_outputs,
            requests: &self.kernel_requests,
            outcome: &mut outcome,
        });
        outcome?;

        for (route, output) in self.outputs.routes.iter().zip(outputs) {
            if let Route::Staged(range, Some(copy)) = route {
                copy.run(self.isa, &mut copiers(), &staged_outputs[range.clone()], output.bytes);
            }
        }
        Ok(())
    }
}

fn split_off<'a>(bytes: &mut &'a mut [u8], len: usize) -> &'a mut [u8] {
    bytes.split_off_mut(..len).expect("the scratch size was checked")
}

fn as_floats(bytes: &mut [u8]) -> &mut [f32] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}
