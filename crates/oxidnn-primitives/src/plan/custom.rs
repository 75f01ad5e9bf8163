//! Plans around a caller's own kernel.

use super::execute::Executable;
use super::implementation::{Args, Call, Choice, MAX_OUTPUTS, Signature};
use super::verbose;
use crate::{Buffer, BufferMut, Cpu, MemoryDesc, Plan, Request, Result, ensure};
use smallvec::SmallVec;
use std::sync::Arc;

impl Plan {
    /// Plans a kernel that knows only row-major buffers, no 16-bit floats, and no request but to
    /// write. The plan converts from and to the descriptors given, with `f32` for `f16` and `bf16`.
    #[doc(hidden)]
    pub fn from_fn(
        name: &'static str,
        cpu: &Cpu,
        inputs: &[MemoryDesc],
        outputs: &[MemoryDesc],
        requests: &[Request],
        kernel: impl Fn(&[Buffer<'_>], &mut [BufferMut<'_>]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Plan> {
        let counts_fit = !inputs.is_empty() && (1..=MAX_OUTPUTS).contains(&outputs.len());
        ensure!(
            counts_fit,
            name,
            "a kernel needs an input and 1 to {MAX_OUTPUTS} outputs, not {inputs:?} and {outputs:?}"
        );
        let signature =
            inputs.iter().fold(Signature::default(), |all, desc| all.input("an input", desc));
        let signature = outputs.iter().fold(signature, |all, desc| all.output("an output", desc));
        let call = Call::new(name, cpu, signature, requests)?;

        let plain = |desc: &MemoryDesc| {
            if desc.data_type().computes_in_f32() {
                desc.row_major().f32()
            } else {
                desc.row_major()
            }
        };
        let [inputs, outputs] =
            [inputs, outputs].map(|descs| descs.iter().map(plain).collect::<Vec<_>>());
        let [input_types, output_types] = [&inputs, &outputs]
            .map(|descs| descs.iter().map(MemoryDesc::data_type).collect::<Vec<_>>());
        let call_kernel = move |args: &mut Args<'_>| {
            let input = |(index, &data_type)| Buffer::from_bytes(data_type, args.input(index));
            let inputs: SmallVec<[_; 8]> =
                input_types.iter().enumerate().map(input).collect::<Result<_>>()?;
            let output = |(index, &data_type)| BufferMut::from_bytes(data_type, args.output(index));
            let mut outputs: SmallVec<[_; MAX_OUTPUTS]> =
                output_types.iter().enumerate().map(output).collect::<Result<_>>()?;
            kernel(&inputs, &mut outputs)
        };
        let problem =
            verbose::enabled().then(|| format!("{:?} -> {:?}", call.inputs, call.outputs));
        let choice = Choice::new(
            move |mut args: Args<'_>| *args.outcome = call_kernel(&mut args),
            inputs,
            outputs,
        );
        let mut executable = Executable::new(call, choice, "plain", 0)?;
        executable.problem = problem;
        Ok(Plan { descriptor: (), executable: Arc::new(executable) })
    }
}
