//! Preparing a primitive whose outputs are not quite the operator's.

use crate::kernel::{Buffer, BufferMut, Call, Prepared, Request, RunArgs};
use crate::{Error, MemoryDesc, Result};
use oxidnn_primitives::{AlignedBytes, Plan, Primitive, Reorder};
use smallvec::SmallVec;

/// What becomes of one of the primitive's outputs.
enum Route {
    Unwanted,
    /// It is the buffer of the call's output with this index.
    Direct(usize),
    /// It is a temporary, which the plan copies to the call's output with this index.
    Copied(usize, Plan),
}

impl Call<'_> {
    /// Like [`Call::primitive`], but the operator's outputs are the primitive's at `positions`,
    /// perhaps under other dimensions or in another type.
    pub(crate) fn primitive_outputs(
        &self,
        descriptor: &impl Primitive,
        positions: &[usize],
    ) -> Result<Prepared> {
        let cpu = self.device.engine();
        let mut own: Vec<MemoryDesc> = descriptor.infer()?.iter().map(MemoryDesc::any).collect();
        let (mut requests, mut outputs) = (vec![Request::Null; own.len()], self.outputs.to_vec());
        let mut routes: Vec<Route> = own.iter().map(|_| Route::Unwanted).collect();
        for (index, (output, &position)) in outputs.iter_mut().zip(positions).enumerate() {
            let (own, request) = (&mut own[position], self.requests[index]);
            if output.is_any() && *output != *own {
                *output = output.row_major();
            }
            let view = output.reshape(own.dims())?.filter(|view| view.any() == *own);
            (*own, requests[position], routes[position]) = match (view, request) {
                (Some(view), _) => (view, request, Route::Direct(index)),
                (None, Request::Null) => continue,
                (None, Request::InPlace(_)) => {
                    let reason = format!("{output} cannot be computed in place");
                    return Err(Error::unsupported(self.op.name(), reason));
                }
                (None, _) => {
                    let temporary = output.row_major().with_type(own.data_type());
                    let copy = Plan::new(&Reorder::new(&temporary, output), cpu, &[request])?;
                    (own.row_major(), Request::Write, Route::Copied(index, copy.erase()))
                }
            };
        }
        let plan = Plan::with_outputs(descriptor, cpu, &requests, &own)?;
        for (output, &position) in outputs.iter_mut().zip(positions) {
            if output.is_any() {
                *output = plan.output_descs()[position].clone();
            }
        }
        let inputs = plan.input_descs().to_vec();
        Ok(Prepared::around(plan, inputs, outputs, move |plan, args| run(plan, &routes, args)))
    }
}

fn run(plan: &Plan, routes: &[Route], args: RunArgs<'_, '_>) -> Result<()> {
    let temporary = |(route, desc): (&Route, &MemoryDesc)| match route {
        Route::Copied(..) => AlignedBytes::zeroed(desc.size_in_bytes()),
        _ => Ok(AlignedBytes::default()),
    };
    let own = || routes.iter().zip(plan.output_descs());
    let mut temporaries: SmallVec<[_; 4]> = own().map(temporary).collect::<Result<_>>()?;
    {
        let buffer =
            |(bytes, desc): (_, &MemoryDesc)| BufferMut::from_bytes(desc.data_type(), bytes);
        let spare = temporaries.iter_mut().map(|bytes| &mut bytes[..]).zip(plan.output_descs());
        let mut buffers: SmallVec<[_; 4]> = spare.map(buffer).collect::<Result<_>>()?;
        for (index, output) in args.outputs.iter_mut().enumerate() {
            let leads_here = |route: &Route| matches!(route, Route::Direct(to) if *to == index);
            if let Some(position) = routes.iter().position(leads_here) {
                buffers[position] = output.reborrow();
            }
        }
        plan.run(args.cpu, args.inputs, &mut buffers, None)?;
    }
    for ((route, desc), bytes) in own().zip(&temporaries) {
        if let Route::Copied(index, copy) = route {
            let values = Buffer::from_bytes(desc.data_type(), bytes)?;
            copy.run(args.cpu, &[values], &mut args.outputs[*index..=*index], None)?;
        }
    }
    Ok(())
}
