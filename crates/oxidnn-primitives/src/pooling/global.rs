//! Pooling whose one window is the whole plane, which makes it a reduction.

use super::PoolKind;
use super::geometry::Geometry;
use crate::cpu::TASK_ELEMENTS;
use crate::plan::{Args, Call, Choice, Decline, decline_unless};
use crate::reduction::Reducer;
use crate::stencil::{dense, is_planar};
use crate::{DataType, MemoryDesc, ReduceOp, Request};
use oxidnn_simd::{Simd, dispatch};

/// The reduction that the pooling is.
fn reduce_op(geometry: &Geometry, call: &Call) -> Result<ReduceOp, Decline> {
    let wide = |desc: &MemoryDesc| desc.data_type() == DataType::F32;
    decline_unless(
        geometry.axes.iter().all(|axis| axis.is_global()),
        "the window is not the plane",
    )?;
    decline_unless(call.inputs.iter().chain(&call.outputs).all(wide), "an argument is not f32")?;
    match geometry.kind {
        PoolKind::Max => Ok(ReduceOp::Max),
        PoolKind::Average | PoolKind::AverageWithPadding => Ok(ReduceOp::Mean),
        PoolKind::Sum => Ok(ReduceOp::Sum),
        PoolKind::Lp(_) | PoolKind::LpAbs(_) => Err("the pooling is a norm"),
    }
}

fn honouring_add(choice: Choice, call: &Call) -> Choice {
    if call.requests[0] == Request::Add { choice.honours_request(0) } else { choice }
}

pub(super) fn forward(geometry: &Geometry, call: &Call) -> Result<Choice, Decline> {
    let op = reduce_op(geometry, call)?;
    let [src, dst] = [&call.inputs[0], &call.outputs[0]].map(|desc| dense(desc, is_planar(call)));
    let reducer = Reducer::new(&src, op, &Vec::from_iter(2..src.rank()));
    let scratch = reducer.scratch_len();
    let kernel = move |mut args: Args<'_>| {
        let (src, dst, add) = (args.input(0), args.output(0), args.request(0) == Request::Add);
        reducer.run::<f32>(args.isa, &mut args.workers, src, dst, args.scratch, add);
    };
    Ok(honouring_add(Choice::new(kernel, vec![src], vec![dst]).shared_scratch(scratch), call))
}

pub(super) fn backward(geometry: &Geometry, call: &Call) -> Result<Choice, Decline> {
    let area: usize = geometry.axes.iter().map(|axis| axis.input).product();
    let divisor = if reduce_op(geometry, call)? == ReduceOp::Mean { area as f32 } else { 1.0 };
    decline_unless(is_planar(call), "the channels are last")?;
    let planes_per_task = TASK_ELEMENTS.div_ceil(area);
    let kernel = move |mut args: Args<'_>| {
        let (diff_dst, diff_src) = (args.input::<f32>(0), args.output::<f32>(0));
        let (isa, add) = (args.isa, args.request(0) == Request::Add);
        args.workers.for_each_chunk(diff_src, planes_per_task * area, |task, planes, _| {
            let planes = planes.chunks_mut(area).zip(&diff_dst[task * planes_per_task..]);
            dispatch!(isa, |simd| for (plane, dy) in planes {
                spread(simd, dy / divisor, plane, add);
            });
        });
    };
    let (diff_dst, diff_src) = (call.inputs[0].row_major(), call.outputs[0].row_major());
    Ok(honouring_add(Choice::new(kernel, vec![diff_dst], vec![diff_src]), call))
}

#[inline(always)]
fn spread<S: Simd>(simd: S, share: f32, plane: &mut [f32], add: bool) {
    let share = simd.splat(share);
    let mut vectors = plane.chunks_exact_mut(S::LANES);
    for lanes in &mut vectors {
        if add { share + simd.load(lanes) } else { share }.store(lanes);
    }
    let tail = vectors.into_remainder();
    if add { share + simd.load_partial(tail) } else { share }.store_partial(tail);
}
