//! The weight gradient of a depthwise convolution. The sums are `[tap][channel]` and stay in the
//! first cache, while a few positions at a time stream past them.

use super::{Positions, Tensors};
use crate::conv::backward::WeightProblem;
use crate::gemm::{MAX_DEPTH, ROWS, Segment, TileRows, ZEROS};
use crate::memory::Dims;
use crate::plan::{Call, Choice, Decline, decline_unless};
use oxidnn_simd::{Simd, dispatch};
use std::array;
use std::sync::Arc;

pub(in crate::conv) fn plan(problem: &WeightProblem, call: &Call) -> Result<Choice, Decline> {
    decline_unless(problem.conv.is_depthwise(), "it is not depthwise")?;
    let (positions, weights) =
        (Arc::new(Positions::new(problem, call, 16 * ROWS)?), &call.outputs[0]);
    let (order, shared, len) = (
        Dims::from_iter((1..weights.rank()).chain([0])),
        positions.clone(),
        weights.element_count(),
    );
    positions.choice(call, &order, move |tensors, workers, sums| {
        workers.for_each_chunk(sums, len, |part, sums, _| sum_part(&shared, part, tensors, sums))
    })
}

fn sum_part(positions: &Positions, part: usize, tensors: Tensors<'_>, sums: &mut [f32]) {
    let (part, channels, mut tile) =
        (positions.part(part), positions.problem.conv.groups, TileRows::default());
    sums.fill(0.0);
    // The zeros that stand for padding are only so long.
    for channel in (0..channels).step_by(MAX_DEPTH) {
        let width = MAX_DEPTH.min(channels - channel);
        for runs in &positions.phase.stretches {
            let mut gather = positions.gather(tensors.src, channel, part.start);
            for first in part.clone().step_by(ROWS) {
                let count = ROWS.min(part.end - first);
                gather.next_tile(runs, count, &mut tile);
                if count < ROWS {
                    tile.segments
                        .iter_mut()
                        .for_each(|segment| segment.rows[count..].fill(ZEROS.as_ptr()));
                }
                let gradient = |row: usize| {
                    if row < count {
                        &tensors.diff_dst[(first + row) * channels + channel..][..width]
                    } else {
                        &ZEROS[..width]
                    }
                };
                let (gradients, sums) = (array::from_fn(gradient), &mut sums[channel..]);
                // SAFETY: `Gather` points each row at a position's channels from `channel` on, or at the zeros.
                dispatch!(tensors.isa, |simd| unsafe {
                    add_tile(simd, gradients, &tile.segments, sums, channels)
                });
            }
        }
    }
}

/// # Safety
/// Each segment's rows must be as long as those of `gradients`.
#[inline(always)]
unsafe fn add_tile<S: Simd>(
    simd: S,
    gradients: [&[f32]; ROWS],
    segments: &[Segment],
    sums: &mut [f32],
    tap_stride: usize,
) {
    let width = gradients[0].len();
    let whole = width / S::LANES * S::LANES;
    // SAFETY: the columns are within the width, for which the caller vouches.
    unsafe {
        for column in (0..whole).step_by(S::LANES) {
            add_lanes(simd, gradients, segments, sums, tap_stride, column, S::LANES);
        }
        if whole < width {
            add_lanes(simd, gradients, segments, sums, tap_stride, whole, width - whole);
        }
    }
}

/// # Safety
/// Each segment's rows must hold `lanes` values from `column` on, and `lanes` must fit a vector.
#[inline(always)]
unsafe fn add_lanes<S: Simd>(
    simd: S,
    gradients: [&[f32]; ROWS],
    segments: &[Segment],
    sums: &mut [f32],
    tap_stride: usize,
    column: usize,
    lanes: usize,
) {
    let mut factors = [simd.splat(0.0); ROWS];
    for (factor, row) in factors.iter_mut().zip(gradients) {
        *factor = simd.load_partial(&row[column..][..lanes]);
    }
    for segment in segments {
        let sums = &mut sums[segment.first_step * tap_stride + column..][..lanes];
        let mut sum = simd.load_partial(sums);
        for (factor, row) in factors.iter().zip(&segment.rows) {
            // SAFETY: the caller vouches for these lanes.
            sum = unsafe { simd.read_partial(row.add(column), lanes) }.mul_add(*factor, sum);
        }
        sum.store_partial(sums);
    }
}
