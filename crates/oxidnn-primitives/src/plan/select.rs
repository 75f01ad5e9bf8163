//! A plan whose outputs are some of a primitive's, perhaps under other dimensions or in other types.
//!
//! The primitive is planned for what it can write directly. That plan is then the kernel of an outer
//! one, whose staging makes up the rest.

use super::execute::Executable;
use super::implementation::{Args, Call, Choice, MAX_OUTPUTS, Signature};
use crate::{Buffer, BufferMut, Cpu, MemoryDesc, Plan, Primitive, Request, Result};
use smallvec::SmallVec;
use std::sync::Arc;

impl Plan {
    /// Plans `descriptor` so that `outputs[i]` gets its output number `positions[i]`, which has as
    /// many elements, as `requests[i]` says. Its other outputs are not computed.
    #[doc(hidden)]
    pub fn selecting<P: Primitive>(
        descriptor: &P,
        cpu: &Cpu,
        requests: &[Request],
        outputs: &[MemoryDesc],
        positions: &[usize],
    ) -> Result<Plan> {
        let (problem, mut signature) = descriptor.describe()?;
        let mut inner_requests = vec![Request::Null; signature.outputs.len()];
        // The caller's outputs, and for each that the primitive cannot write, what it writes instead.
        let (mut outputs, mut staged) = (outputs.to_vec(), vec![None; outputs.len()]);
        for (index, (output, &position)) in outputs.iter_mut().zip(positions).enumerate() {
            let (own, request) = (&mut signature.outputs[position], requests[index]);
            if output.is_any() && *output != own.any() {
                *output = output.row_major();
            }
            inner_requests[position] = request;
            match output.reshape(own.dims())?.filter(|view| view.any() == own.any()) {
                Some(view) if view.is_any() => {}
                Some(view) => *own = view,
                None if request == Request::Null => {}
                None => {
                    let dense = output.compact().with_type(own.data_type());
                    let (dense, view) = match dense.reshape(own.dims())? {
                        Some(view) => (dense, view),
                        None => (dense.row_major(), own.row_major()),
                    };
                    (*own, staged[index], inner_requests[position]) =
                        (view, Some(dense), Request::Write);
                }
            }
        }
        let call =
            Call { settles_types: true, ..Call::new(P::NAME, cpu, signature, &inner_requests)? };
        let inner = Executable::choose(descriptor, &problem, call, 0)?;

        let mut signature = Signature::default().flops(inner.flops);
        for (role, desc) in inner.roles.inputs.iter().zip(&inner.inputs.descs) {
            signature = signature.input(role, desc);
        }
        let mut written = Vec::new();
        for ((output, &position), staged) in outputs.iter().zip(positions).zip(&staged) {
            let output = if output.is_any() { &inner.outputs.descs[position] } else { output };
            signature = signature.output(inner.roles.outputs[position], output);
            written.push(staged.as_ref().unwrap_or(output).clone());
        }
        if signature.outputs == inner.outputs.descs
            && positions.is_sorted()
            && staged.iter().all(Option::is_none)
        {
            return Ok(Plan { descriptor: (), executable: Arc::new(inner) });
        }
        let call = Call::new(P::NAME, cpu, signature, requests)?;

        let (name, arithmetic, scratch) =
            (inner.implementation, inner.arithmetic, inner.scratch_size());
        let (read, positions) = (inner.inputs.descs.clone(), positions.to_vec());
        let kernel = move |mut args: Args<'_>| *args.outcome = run(&inner, &positions, &mut args);
        let choice = Choice::new(kernel, read, written)
            .arithmetic(arithmetic)
            .shared_scratch(scratch.div_ceil(size_of::<f32>()));
        let direct = (0..outputs.len()).filter(|&index| staged[index].is_none());
        let outer = Executable::new(call, direct.fold(choice, Choice::honours_request), name, 0)?;
        Ok(Plan { descriptor: (), executable: Arc::new(outer) })
    }
}

fn run(inner: &Executable, positions: &[usize], args: &mut Args<'_>) -> Result<()> {
    let input =
        |(index, desc): (_, &MemoryDesc)| Buffer::from_bytes(desc.data_type(), args.input(index));
    let inputs: SmallVec<[_; 8]> =
        inner.inputs.descs.iter().enumerate().map(input).collect::<Result<_>>()?;
    let output = |(position, desc): (_, &MemoryDesc)| {
        let index = positions.iter().position(|&selected| selected == position);
        BufferMut::from_bytes(desc.data_type(), index.map_or(&mut [], |index| args.output(index)))
    };
    let mut outputs: SmallVec<[_; MAX_OUTPUTS]> =
        inner.outputs.descs.iter().enumerate().map(output).collect::<Result<_>>()?;
    inner.run(args.cpu, &inputs, &mut outputs, Some(bytemuck::cast_slice_mut(args.scratch)))
}
