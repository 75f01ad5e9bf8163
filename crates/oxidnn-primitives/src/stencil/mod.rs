//! The engine of pooling and resampling, forward and backward.
//!
//! In all four, each output pixel is made from a few input pixels, channel by channel. [`Taps`] say
//! from which, axis by axis, and a [`Fold`] says how. The one kernel has channels in its lanes and
//! works on `f32`. Other types, and planes, reach it tile by tile through the thread's scratch.
//!
//! A plan is one or two passes. A pass is cut into tiles, which threads share, and a tile into
//! sweeps: grids of outputs whose taps lie alike, so that the kernel has a single list of offsets.

mod arguments;
mod fold;
mod kernel;
mod operand;
mod pass;
mod taps;
mod tile;
mod tiling;

pub(crate) use arguments::{
    Indexer, dense, forward_signature, gradient_signature, is_planar, reference_choice,
    spatial_dims, writable,
};
pub(crate) use fold::{Fold, Pair, WeightedSum};
pub(crate) use taps::{Period, Taps};

use crate::plan::{Args, Call, Choice, Decline, decline_unless};
use crate::window::AXES;
use crate::{DataType, MemoryDesc, Request};
use pass::Pass;
use tiling::Shape;

/// Larger windows are folded in two passes, which share out better and lose less to rounding.
const LARGE_WINDOW: usize = 256;

/// Plans `fold` over `taps` for the call's arguments.
pub(crate) fn plan<F: Fold>(call: &Call, fold: F, taps: [Taps; AXES]) -> Result<Choice, Decline> {
    let planar = is_planar(call);
    let (batch, channels) = (call.inputs[0].dims()[0], call.inputs[0].dims()[1]);
    let [inputs, outputs] = [&call.inputs, &call.outputs]
        .map(|descs| descs.iter().map(|desc| dense(desc, planar)).collect::<Vec<_>>());
    let [input_types, output_types] = [&inputs, &outputs]
        .map(|descs| descs.iter().map(MemoryDesc::data_type).collect::<Vec<_>>());
    let shape = Shape::new(batch, channels, planar, taps);

    // Dividing twice would move a mean off the tie between two integers.
    let separable =
        F::SEPARABLE && (output_types[0].is_float() || !shape.taps.iter().any(Taps::divides));
    let choice = if separable && gains_from_two_passes(&shape, call.isa.lanes()) {
        let (across_rows, along_rows) = separate(shape)?;
        let between = along_rows.images * along_rows.input().iter().product::<usize>();
        let first = Pass::new(call, fold, across_rows, &input_types, &[DataType::F32])?;
        let second = Pass::new(call, fold, along_rows, &[DataType::F32], &output_types)?;
        let thread_scratch = first.scratch_len().max(second.scratch_len());
        let kernel = move |mut args: Args<'_>| {
            let (dst, add) = (args.output(0), args.request(0) == Request::Add);
            let rows = bytemuck::cast_slice_mut(&mut args.scratch[..between]);
            first.run(&mut args.workers, &[args.inputs.get(0)], [rows, &mut []], false);
            second.run(&mut args.workers, &[rows], [dst, &mut []], add);
        };
        Choice::new(kernel, inputs, outputs).shared_scratch(between).thread_scratch(thread_scratch)
    } else {
        let pass = Pass::new(call, fold, shape, &input_types, &output_types)?;
        let (thread_scratch, input_count) = (pass.scratch_len(), inputs.len());
        let kernel = move |mut args: Args<'_>| {
            let inputs =
                [0, 1, 2].map(|index| if index < input_count { args.input(index) } else { &[] });
            let (outputs, add) =
                ([args.output(0), args.output(1)], args.request(0) == Request::Add);
            pass.run(&mut args.workers, &inputs, outputs, add);
        };
        Choice::new(kernel, inputs, outputs).thread_scratch(thread_scratch)
    };
    let adds = call.requests[0] == Request::Add && output_types[0].is_float();
    Ok(if adds { choice.honours_request(0) } else { choice })
}

/// Plans `fold` over the transposes of the forward pass's `taps`.
pub(crate) fn plan_backward<F: Fold>(
    call: &Call,
    fold: F,
    taps: [Taps; AXES],
) -> Result<Choice, Decline> {
    let [depth, height, width] = taps.map(Taps::transposed);
    plan(call, fold, [depth?, height?, width?])
}

fn gains_from_two_passes(shape: &Shape, lanes: usize) -> bool {
    let [depth, height, width] = &shape.taps;
    if depth.input() * height.input() == 1 {
        return false;
    }
    let row_taps = depth.len() as f64 * height.len() as f64;
    let rows = depth.output() as f64 * height.output() as f64;
    let in_one_pass = row_taps * width.len() as f64;
    let in_two_passes = row_taps * width.input() as f64 + rows * width.len() as f64;
    // In two passes, the lanes hold parts of rows and not whole planes.
    let few_planes = shape.planar && shape.channels < lanes;
    // Without runs, each output has taps of its own, which cost more to lay out than to fold.
    let irregular = height.run_len() * width.run_len() == 1 && rows > 1.0;
    few_planes || irregular || shape.window() > LARGE_WINDOW || in_one_pass > 3.0 * in_two_passes
}

/// A pass that folds whole rows into each other, as if each were one pixel of many channels, and
/// a pass along the rows that result.
fn separate(shape: Shape) -> Result<(Shape, Shape), Decline> {
    let Shape { images, channels, planar, taps: [depth, height, width] } = shape;
    let (images, channels) = if planar { (channels, 1) } else { (images, channels) };
    let (layers, rows, row_len) =
        (images * depth.output(), height.output(), width.input() * channels);
    let fits = (layers * rows).saturating_mul(row_len) <= MemoryDesc::MAX_ELEMENTS;
    decline_unless(fits, "the rows between two passes are too large")?;
    let across_rows = Shape::new(images, row_len, false, [Taps::identity(1)?, depth, height]);

    // Planar rows go in the lanes as planes of their own.
    let (batch, rows) = if planar { (layers * rows, 1) } else { (layers, rows) };
    let taps = [Taps::identity(1)?, Taps::identity(rows)?, width];
    Ok((across_rows, Shape::new(batch, channels, planar, taps)))
}
