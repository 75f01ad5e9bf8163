//! Depthwise layers, one plane at a time. The lanes hold neighbouring positions of a line.

use super::patch::{MAX_TAPS, Patch, Stack, TILE_ROWS};
use super::upcoming::{Stretches, Upcoming};
use crate::conv::Problem;
use crate::conv::gradient_problems::WeightProblem;
use crate::cpu::TASK_ELEMENTS;
use crate::plan::{Args, Call, Choice, Decline};
use oxidnn_simd::{F32, Simd, dispatch};

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let (patch, channels) = (Patch::new(problem, call)?, problem.groups);
    let ([src_len, filter_len, dst_len], scratch) = (patch.lens(), patch.len());
    let per_task = share(problem.batch * channels, src_len + dst_len, call);
    let kernel = move |mut args: Args<'_>| {
        let (isa, src, weights) = (args.isa, args.input::<f32>(0), args.input::<f32>(1));
        let dst = args.output::<f32>(0);
        args.workers.for_each_chunk(dst, per_task * dst_len, |task, dst, values| {
            values.fill(0.0);
            for (dst, plane) in dst.chunks_exact_mut(dst_len).zip(task * per_task..) {
                let src = &src[plane * src_len..][..src_len];
                let filter = &weights[plane % channels * filter_len..][..filter_len];
                if filter.iter().all(|weight| weight.is_finite()) {
                    dispatch!(isa, |simd| convolve(simd, &patch, [src, filter], values, dst));
                } else {
                    dst.fill(0.0);
                    patch.for_each_product(|[from, tap, to]| dst[to] += src[from] * filter[tap]);
                }
            }
        });
    };
    Ok(Choice::plain_f32(kernel, call).thread_scratch(scratch))
}

pub(super) fn plan_weight_gradient(
    problem: &WeightProblem,
    call: &Call,
) -> Result<Choice, Decline> {
    let WeightProblem { ref conv, src_input, diff_dst_input } = *problem;
    let (patch, batch, channels) = (Patch::new(conv, call)?, conv.batch, conv.groups);
    let ([src_len, filter_len, dst_len], scratch) = (patch.lens(), patch.len());
    let per_task = share(channels, batch * (src_len + dst_len), call);
    let kernel = move |mut args: Args<'_>| {
        let (src, diff_dst) = (args.input::<f32>(src_input), args.input::<f32>(diff_dst_input));
        let (isa, filters) = (args.isa, args.output::<f32>(0));
        args.workers.for_each_chunk(filters, per_task * filter_len, |task, filters, values| {
            values.fill(0.0);
            for (filter, channel) in filters.chunks_exact_mut(filter_len).zip(task * per_task..) {
                let planes = || {
                    (0..batch).map(|image| image * channels + channel).map(|plane| {
                        [
                            &src[plane * src_len..][..src_len],
                            &diff_dst[plane * dst_len..][..dst_len],
                        ]
                    })
                };
                dispatch!(isa, |simd| correlate(
                    simd,
                    &patch,
                    (planes(), channels),
                    values,
                    filter
                ));
                if !filter.iter().all(|sum| sum.is_finite()) {
                    let mut sums = [0f64; MAX_TAPS];
                    for [src, diff_dst] in planes() {
                        patch.for_each_product(|[from, tap, to]| {
                            sums[tap] += f64::from(src[from]) * f64::from(diff_dst[to]);
                        });
                    }
                    filter.iter_mut().zip(sums).for_each(|(weight, sum)| *weight = sum as f32);
                }
            }
        });
    };
    Ok(Choice::plain_f32(kernel, call).thread_scratch(scratch))
}

/// How many of these items, each of so many values, one task takes. It clears its patch once.
fn share(items: usize, values: usize, call: &Call) -> usize {
    items.div_ceil(8 * call.threads).max(TASK_ELEMENTS.div_ceil(values))
}

#[inline(always)]
fn convolve<S: Simd>(
    simd: S,
    patch: &Patch,
    [src, filter]: [&[f32]; 2],
    values: &mut [f32],
    dst: &mut [f32],
) {
    let ahead = [Stretches::after(src, 1), Stretches::after(dst, 1)];
    let mut upcoming = Upcoming::new(ahead, patch.fetches(S::LANES));
    patch.fill(simd, src, values, &mut upcoming);
    let (&Patch { dst: [height, width], phases, pitch, .. }, values) = (patch, &*values);
    let [rows, columns] = [height.div_ceil(phases), width.div_ceil(phases)];
    for row in (0..rows).step_by(TILE_ROWS) {
        for (phase, stacks) in patch.stacks.chunks_exact(phases).enumerate() {
            let top = row * phases + phase;
            let lines =
                &mut dst[top.min(height) * width..height.min(top + TILE_ROWS * phases) * width];
            for column in (0..columns).step_by(S::LANES) {
                upcoming.fetch(simd);
                let values = (&values[row * pitch + column..], pitch);
                let (even, count) =
                    (tile(simd, values, &stacks[0], filter), width - column * phases);
                if phases == 1 {
                    store_rows(even, lines, [column, width], count);
                    continue;
                }
                let (mut low, mut high) = (even, tile(simd, values, &stacks[1], filter));
                for index in 0..TILE_ROWS {
                    [low[index], high[index]] = low[index].interleave(high[index]);
                }
                store_rows(low, lines, [2 * column, 2 * width], count);
                if count > S::LANES {
                    store_rows(high, lines, [2 * column + S::LANES, 2 * width], count - S::LANES);
                }
            }
        }
    }
}

/// Stores up to `count` lanes of each vector, from `first` on and `stride` apart, as far as `lines` reaches.
#[inline(always)]
fn store_rows<S: Simd>(
    rows: [F32<S>; TILE_ROWS],
    lines: &mut [f32],
    [first, stride]: [usize; 2],
    count: usize,
) {
    let count = count.min(S::LANES);
    for (index, row) in rows.into_iter().enumerate() {
        let start = first + index * stride;
        if let Some(lanes) = lines.get_mut(start..start + count) {
            row.store_partial(lanes);
        }
    }
}

/// One vector of results in each of [`TILE_ROWS`] rows of a phase. The values come with their pitch.
#[inline(always)]
fn tile<S: Simd>(
    simd: S,
    (values, pitch): (&[f32], usize),
    stacks: &[Stack],
    filter: &[f32],
) -> [F32<S>; TILE_ROWS] {
    let mut sums = [simd.splat(0.0); TILE_ROWS];
    for Stack { offset, weights } in stacks {
        let values = (&values[*offset..], pitch);
        match weights[..] {
            [a, b, c] => add_stack(simd, &mut sums, values, [filter[a], filter[b], filter[c]]),
            [a, b] => add_stack(simd, &mut sums, values, [filter[a], filter[b]]),
            _ => add_stack(simd, &mut sums, values, [filter[weights[0]]]),
        }
    }
    sums
}

#[inline(always)]
fn add_stack<S: Simd, const TAPS: usize>(
    simd: S,
    sums: &mut [F32<S>; TILE_ROWS],
    values: (&[f32], usize),
    weights: [f32; TAPS],
) {
    for_each_meeting::<S, TAPS>(
        simd,
        values,
        #[inline(always)]
        |value, tap, row| sums[row] = value.mul_add(simd.splat(weights[tap]), sums[row]),
    );
}

/// Writes the gradient of one channel's filter, from its planes of the source and of the result's gradient.
/// Those of one image lie `channels` planes after the last.
#[inline(always)]
fn correlate<'a, S: Simd>(
    simd: S,
    patch: &Patch,
    (planes, channels): (impl Iterator<Item = [&'a [f32]; 2]>, usize),
    values: &mut [f32],
    filter: &mut [f32],
) {
    let (&Patch { dst: [height, width], pitch, .. }, zero) = (patch, simd.splat(0.0));
    let (mut totals, fetches) = ([zero; MAX_TAPS], patch.fetches(S::LANES));
    for [src, diff_dst] in planes {
        let ahead = [Stretches::after(src, channels), Stretches::after(diff_dst, channels)];
        let mut upcoming = Upcoming::new(ahead, fetches);
        patch.fill(simd, src, values, &mut upcoming);
        for row in (0..height).step_by(TILE_ROWS) {
            for column in (0..width).step_by(S::LANES) {
                upcoming.fetch(simd);
                let (mut gradients, count) = ([zero; TILE_ROWS], S::LANES.min(width - column));
                for (index, gradient) in gradients.iter_mut().enumerate() {
                    let start = (row + index) * width + column;
                    if let Some(lanes) = diff_dst.get(start..start + count) {
                        *gradient = simd.load_partial(lanes);
                    }
                }
                for Stack { offset, weights } in &patch.stacks[0] {
                    let values = (&values[row * pitch + column + offset..], pitch);
                    match weights[..] {
                        [a, b, c] => {
                            add_gradients(simd, &mut totals, [a, b, c], values, &gradients)
                        }
                        [a, b] => add_gradients(simd, &mut totals, [a, b], values, &gradients),
                        _ => add_gradients(simd, &mut totals, [weights[0]], values, &gradients),
                    }
                }
            }
        }
    }
    for (weight, total) in filter.iter_mut().zip(&totals) {
        *weight = total.sum();
    }
}

/// Adds a tile's products to the totals of one stack's `weights`.
#[inline(always)]
fn add_gradients<S: Simd, const TAPS: usize>(
    simd: S,
    totals: &mut [F32<S>; MAX_TAPS],
    weights: [usize; TAPS],
    values: (&[f32], usize),
    gradients: &[F32<S>; TILE_ROWS],
) {
    let mut sums = [simd.splat(0.0); TAPS];
    for_each_meeting::<S, TAPS>(
        simd,
        values,
        #[inline(always)]
        |value, tap, row| sums[tap] = value.mul_add(gradients[row], sums[tap]),
    );
    for (weight, sum) in weights.into_iter().zip(sums) {
        totals[weight] += sum;
    }
}

/// Gives `visit` each value that a stack meets in a tile, with the tap and the tile's row. The values come with their pitch.
#[inline(always)]
fn for_each_meeting<S: Simd, const TAPS: usize>(
    simd: S,
    (values, pitch): (&[f32], usize),
    mut visit: impl FnMut(F32<S>, usize, usize),
) {
    let mut start = values[..(TILE_ROWS + TAPS - 2) * pitch + S::LANES].as_ptr();
    for row in 0..TILE_ROWS + TAPS - 1 {
        // SAFETY: `values` was cut to hold a vector of each row.
        let value = unsafe { simd.read(start) };
        for tap in 0..TAPS {
            if row.wrapping_sub(tap) < TILE_ROWS {
                visit(value, tap, row - tap);
            }
        }
        start = start.wrapping_add(pitch);
    }
}
