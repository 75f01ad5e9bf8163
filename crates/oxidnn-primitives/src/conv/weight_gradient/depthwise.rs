//! The weight gradient of a depthwise convolution: for each tap and channel, the dot product of a
//! line of the result's gradient with a line of the source. The sums lie as `[tap][channel]`.

use super::{MIN_DEPTHWISE_PART, Positions, Tensors};
use crate::conv::gather::{Position, position_of};
use crate::conv::gradient_problems::WeightProblem;
use crate::conv::phase::Run;
use crate::gemm::MAX_PIECES;
use crate::memory::{CACHE_LINE, Dims};
use crate::plan::{Call, Choice, Decline, decline_unless};
use crate::window::AXES;
use oxidnn_simd::{Simd, dispatch};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;

/// Sums that hide each other's latency. Their channels of a few lines stay in the first cache for all taps.
const VECTORS: usize = 4;

pub(in crate::conv) fn plan(problem: &WeightProblem, call: &Call) -> Result<Choice, Decline> {
    decline_unless(problem.conv.is_depthwise(), "it is not depthwise")?;
    let mut positions = Positions::new(problem, call, MIN_DEPTHWISE_PART)?;
    positions
        .phase
        .stretches
        .iter_mut()
        .for_each(|runs| runs.sort_by_key(|run| run.shift[AXES - 1]));
    let (positions, weights) = (Arc::new(positions), &call.outputs[0]);
    let (order, shared, len) = (
        Dims::from_iter((1..weights.rank()).chain([0])),
        positions.clone(),
        weights.element_count(),
    );
    positions.parts.choice(
        &positions.problem,
        call,
        call.outputs[0].in_order(&order).f32(),
        move |tensors, workers, sums| {
            workers.for_each_chunk(sums, len, |part, sums, _| {
                sums.fill(0.0);
                let (mut rest, width) = (shared.part(part), shared.problem.conv.dst_size[AXES - 1]);
                while !rest.is_empty() {
                    let line = rest.start..rest.end.min((rest.start + 1).next_multiple_of(width));
                    rest.start = line.end;
                    dispatch!(tensors.isa, |simd| add_line(simd, &shared, tensors, line, sums));
                }
            });
        },
    )
}

/// The pairs that one tap multiplies along a line. Offsets are of the first channel.
#[derive(Clone, Copy)]
struct Tap {
    pairs: usize,
    gradient: usize,
    value: usize,
    sums: usize,
}

/// The tap of a run, if it meets the source anywhere along the line.
#[inline]
fn tap_of(
    positions: &Positions,
    run: &Run,
    line: &Range<usize>,
    [image, z, y, x]: Position,
) -> Option<Tap> {
    let (conv, axes) = (&positions.problem.conv, &positions.phase.axes);
    let read = |axis: usize, at: usize| {
        Some((at * axes[axis].src_step + run.shift[axis]).wrapping_add_signed(axes[axis].src_first))
            .filter(|&at| at < conv.src_size[axis])
    };
    let (z, y) = (read(0, z)?, read(1, y)?);
    // Almost always a step or two, which is quicker than dividing.
    let (skipped, first_x) =
        (0..line.len()).find_map(|index| Some((index, read(2, x + index)?)))?;
    let last = (0..line.len()).rfind(|index| read(2, x + index).is_some())?;
    let ([depth, height, width], channels) = (conv.src_size, conv.groups);
    let value = (((image * depth + z) * height + y) * width + first_x) * channels;
    Some(Tap {
        pairs: last + 1 - skipped,
        gradient: (line.start + skipped) * channels,
        value,
        sums: run.first_step * channels,
    })
}

/// One line's operands, and where each of the two is prefetched next.
#[derive(Clone, Copy)]
struct Line<'a> {
    tensors: Tensors<'a>,
    /// From pair to pair, in the gradient and in the source.
    strides: [usize; 2],
    ahead: [*const f32; 2],
    /// In bytes, for each pair.
    ahead_strides: [usize; 2],
}

#[inline(always)]
fn add_line<S: Simd>(
    simd: S,
    positions: &Positions,
    tensors: Tensors<'_>,
    line: Range<usize>,
    sums: &mut [f32],
) {
    let (conv, axes, chunk) = (&positions.problem.conv, &positions.phase.axes, VECTORS * S::LANES);
    let (channels, position) = (conv.groups, position_of(&positions.phase, line.start));
    let per_position = [channels, tensors.src.len() / positions.count];
    let window_lines = axes[1].reach.wrapping_mul(conv.src_size[2] * channels);
    let mut operands = Line {
        tensors,
        strides: [channels, axes[2].src_step * channels],
        ahead: [
            tensors.diff_dst.as_ptr().wrapping_add(line.end * channels),
            tensors
                .src
                .as_ptr()
                .wrapping_add(line.end * per_position[1])
                .wrapping_add(window_lines),
        ],
        ahead_strides: per_position.map(|values| {
            (values * size_of::<f32>())
                .div_ceil(channels.div_ceil(chunk) * conv.taps())
                .min(CACHE_LINE)
        }),
    };
    for runs in &positions.phase.stretches {
        let taps = runs.iter().filter_map(|run| tap_of(positions, run, &line, position));
        let taps: SmallVec<[Tap; MAX_PIECES]> = taps.collect();
        let whole = channels / chunk * chunk;
        for first in (0..whole).step_by(chunk) {
            add_taps::<S, VECTORS>(simd, &mut operands, &taps, first, S::LANES, sums);
        }
        for first in (whole..channels).step_by(S::LANES) {
            add_taps::<S, 1>(
                simd,
                &mut operands,
                &taps,
                first,
                S::LANES.min(channels - first),
                sums,
            );
        }
    }
}

/// Adds to `V` vectors of `lanes` channels each, from channel `first` on. Taps that lie above each
/// other meet the same gradients, and so share their loads.
#[inline(always)]
fn add_taps<S: Simd, const V: usize>(
    simd: S,
    line: &mut Line<'_>,
    mut taps: &[Tap],
    first: usize,
    lanes: usize,
    sums: &mut [f32],
) {
    let alike = |a: &Tap, b: &Tap| (a.gradient, a.pairs) == (b.gradient, b.pairs);
    while let [a, rest @ ..] = taps {
        taps = match rest {
            [b, c, rest @ ..] if alike(a, b) && alike(a, c) => {
                add_products::<S, V, 3>(simd, line, [a, b, c], first, lanes, sums);
                rest
            }
            [b, rest @ ..] if alike(a, b) => {
                add_products::<S, V, 2>(simd, line, [a, b], first, lanes, sums);
                rest
            }
            _ => {
                add_products::<S, V, 1>(simd, line, [a], first, lanes, sums);
                rest
            }
        };
    }
}

#[inline(always)]
fn add_products<S: Simd, const V: usize, const T: usize>(
    simd: S,
    line: &mut Line<'_>,
    taps: [&Tap; T],
    first: usize,
    lanes: usize,
    sums: &mut [f32],
) {
    let (Line { tensors, strides, mut ahead, ahead_strides }, pairs) = (*line, taps[0].pairs);
    let mut gradients = tensors.diff_dst[taps[0].gradient + first..]
        [..(pairs - 1) * strides[0] + V * lanes]
        .as_ptr();
    let mut values = [gradients; T];
    for (values, tap) in values.iter_mut().zip(taps) {
        *values = tensors.src[tap.value + first..][..(pairs - 1) * strides[1] + V * lanes].as_ptr();
    }
    let mut totals = [[simd.splat(0.0); V]; T];
    for pair in 0..pairs {
        simd.prefetch(ahead[0]);
        ahead[0] = ahead[0].wrapping_byte_add(T * ahead_strides[0]);
        // A source as large as the gradient needs no more prefetches than that, and they are not free.
        if T * ahead_strides[1] <= CACHE_LINE {
            simd.prefetch(ahead[1]);
            ahead[1] = ahead[1].wrapping_byte_add(T * ahead_strides[1]);
        } else {
            for _ in 0..T {
                simd.prefetch(ahead[1]);
                ahead[1] = ahead[1].wrapping_byte_add(ahead_strides[1]);
            }
        }
        for vector in 0..V {
            // SAFETY: every slice was cut above to reach the last channel of the last pair.
            unsafe {
                let gradient = simd.read_partial(gradients.add(vector * lanes), lanes);
                for (totals, values) in totals.iter_mut().zip(values) {
                    let value =
                        simd.read_partial(values.add(pair * strides[1] + vector * lanes), lanes);
                    totals[vector] = value.mul_add(gradient, totals[vector]);
                }
            }
        }
        gradients = gradients.wrapping_add(strides[0]);
    }
    for (tap, totals) in taps.into_iter().zip(totals) {
        let sums = &mut sums[tap.sums + first..][..V * lanes];
        for (vector, total) in totals.into_iter().enumerate() {
            let sums = &mut sums[vector * lanes..][..lanes];
            (simd.load_partial(sums) + total).store_partial(sums);
        }
    }
    line.ahead = ahead;
}
