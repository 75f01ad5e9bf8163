//! One row times the codes as they lie.
//!
//! With the row in [`shorts`], a pair of codes costs a shift, a mask and a product, and memory bounds it.
//!
//! In floats, a code costs a mask, a conversion and two multiply-adds. Taking the zero point from a block's
//! whole sum would save one of those, but an outlier in the row would then cancel the other terms.

use super::codes::{CodePanel, centred_code, code_pair, per_word, with_bits, with_constant};
use super::{Problem, shorts};
use crate::cpu::TASK_ELEMENTS;
use crate::gemm::{WORD, WordLayout, Words, even_part, panel_width};
use crate::memory::CACHE_LINE;
use crate::plan::{Args, Call, Choice, Decline, decline_unless};
use bytemuck::cast_slice;
use oxidnn_simd::{Dot, Simd, dispatch, dispatch_dot};

/// How many words the prefetching runs ahead. A panel is too short for the hardware's own to start well.
const LEAD: usize = 1024;

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let Problem { rows, columns, blocks, block_len, .. } = *problem;
    decline_unless(rows == 1, "there is more than one row")?;
    let (width, padded_depth) = (panel_width(call.isa, columns), blocks * block_len);
    let tasks = columns.div_ceil(width).min((columns * padded_depth).div_ceil(4 * TASK_ELEMENTS));
    let (owned, suits_shorts) = (problem.clone(), problem.suits_shorts(call.isa));
    let kernel = move |mut args: Args<'_>| {
        let (problem, isa, inputs) = (&owned, args.isa, args.inputs);
        let (src, codes) = match WordLayout::default().words(&problem.epilogue, &mut args) {
            Ok(Words { src, weights, .. }) => (src, weights),
            Err(error) => return args.fail(error),
        };
        let row = &mut std::mem::take(&mut args.scratch)[..padded_depth];
        let in_shorts = suits_shorts
            && with_bits!(problem.bits, BITS => dispatch!(isa, |simd| as_shorts::<_, BITS>(simd, problem, src, row)));
        if !in_shorts {
            row[..src.len()].copy_from_slice(src);
            row[src.len()..].fill(0.0);
        }
        let (row, vectors) = (&*row, width / isa.lanes());

        let destination = problem.epilogue.destination(&mut args);
        args.workers.for_each(tasks, |task, scratch| {
            let own = even_part(columns, width, tasks, task);
            let sums = &mut scratch[..own.len().next_multiple_of(width)];
            sums.fill(0.0);
            for (column, sums) in own.clone().step_by(width).zip(sums.chunks_exact_mut(width)) {
                let panel = CodePanel::new(isa, problem, inputs, codes, column);
                with_bits!(problem.bits, BITS => match in_shorts {
                    true => dispatch_dot!(isa, |dot| with_constant!(vectors, V in [1, 2, 3, 4] => add_short_products::<_, BITS, V>(dot, problem, row, &panel, sums))),
                    false => dispatch!(isa, |simd| with_constant!(vectors, V in [1, 2, 3, 4] => add_products::<_, BITS, V>(simd, problem, row, &panel, sums))),
                });
            }
            destination.add_bias(sums, own.clone());
            // SAFETY: tasks differ in their columns, and each runs once.
            unsafe { destination.deliver(isa, sums, &[own.start], own) };
        });
    };
    let task_columns = columns.div_ceil(width).div_ceil(tasks) * width;
    Ok(problem
        .choice(kernel, call, suits_shorts)?
        .shared_scratch(padded_depth)
        .thread_scratch(task_columns))
}

/// Writes the blocks of [`shorts::quantise_row`], and after them the `i32` that each block's sum starts from.
/// That takes the centre out of the codes.
#[inline(always)]
fn as_shorts<S: Simd, const BITS: usize>(
    simd: S,
    problem: &Problem,
    src: &[f32],
    row: &mut [f32],
) -> bool {
    let (words, starts) = row.split_at_mut(problem.blocks * problem.short_words());
    let fits = shorts::quantise_row::<S, BITS>(simd, problem, src, words);
    for (block, start) in words.chunks_exact(problem.short_words()).zip(starts) {
        let values: &[i16] = cast_slice(&block[..problem.block_len / 2]);
        let total: i32 = values.iter().map(|&value| i32::from(value)).sum();
        *start = f32::from_bits((-total << (BITS - 1)) as u32);
    }
    fits
}

/// Adds the products of a row that [`as_shorts`] wrote and a panel of `V` vectors to `sums`.
#[inline(always)]
fn add_short_products<D: Dot, const BITS: usize, const V: usize>(
    dot: D,
    problem: &Problem,
    row: &[f32],
    panel: &CodePanel<'_>,
    sums: &mut [f32],
) {
    if const { !D::HAS_SHORTS } {
        unreachable!("it was planned for another set");
    }
    let (simd, lanes) = (dot.simd(), D::Simd::LANES);
    // So many words of codes meet one vector of pairs.
    let (width, group) = (V * lanes, 2 * lanes / per_word(BITS));
    let (words, starts) = row.split_at(problem.blocks * problem.short_words());
    let mut totals = [simd.splat(0.0); V];
    let mut groups = panel.words.chunks_exact(group * width);
    for (block, &start) in starts[..problem.blocks].iter().enumerate() {
        let (pairs, factors) =
            words[block * problem.short_words()..].split_at(problem.block_len / 2);
        let mut partial = [[simd.splat(start), simd.splat(0.0)]; V];
        for (pairs, codes) in pairs.chunks_exact(lanes).zip(&mut groups) {
            for (word, codes) in codes.chunks_exact(width).enumerate() {
                for (vector, partial) in partial.iter_mut().enumerate() {
                    if (vector * lanes * WORD).is_multiple_of(CACHE_LINE) {
                        simd.prefetch(codes.as_ptr().wrapping_add(LEAD + vector * lanes));
                    }
                    let codes = simd.load(&codes[vector * lanes..]);
                    for index in 0..per_word(BITS) / 2 {
                        let values = simd.splat(pairs[index * group + word]);
                        partial[index % 2] = dot.add_shorts(
                            partial[index % 2],
                            values,
                            code_pair::<_, BITS>(codes, index),
                        );
                    }
                }
            }
        }
        for (vector, total) in totals.iter_mut().enumerate() {
            let ([even, odd], index) = (partial[vector], block * width + vector * lanes);
            simd.prefetch(panel.scales.as_ptr().wrapping_add(index + LEAD / 4));
            let scales = simd.load(&panel.scales[index..]);
            *total = (even.wrapping_add(odd).integer_value() * factors[0]).mul_add(scales, *total);
            if problem.has_zero_points {
                let distance =
                    simd.splat(problem.default_zero_point()) - panel.zero_points(simd, index);
                *total = simd.splat(factors[1]).mul_add(distance * scales, *total);
            }
        }
    }
    for (total, lanes) in totals.into_iter().zip(sums.chunks_exact_mut(lanes)) {
        (total + simd.load(lanes)).store(lanes);
    }
}

/// The same for a row of floats.
#[inline(always)]
fn add_products<S: Simd, const BITS: usize, const V: usize>(
    simd: S,
    problem: &Problem,
    row: &[f32],
    panel: &CodePanel<'_>,
    sums: &mut [f32],
) {
    let (width, block_len, zero) = (V * S::LANES, problem.block_len, simd.splat(0.0));
    let blocks = row
        .chunks_exact(block_len)
        .zip(panel.words.chunks_exact(block_len / per_word(BITS) * width));
    let mut totals = [zero; V];
    for (block, (values, words)) in blocks.enumerate() {
        // Two sums for each vector hide the latency of its multiply-adds.
        let (mut partial, mut negated_zeros) = ([[zero; 2]; V], [zero; V]);
        for (vector, negated) in negated_zeros.iter_mut().enumerate() {
            *negated = -panel.zero_points(simd, block * width + vector * S::LANES);
        }
        for (values, words) in values.chunks_exact(per_word(BITS)).zip(words.chunks_exact(width)) {
            for (vector, partial) in partial.iter_mut().enumerate() {
                simd.prefetch(words.as_ptr().wrapping_add(LEAD + vector * S::LANES));
                let words = simd.load(&words[vector * S::LANES..]);
                for index in 0..per_word(BITS) {
                    let code = centred_code::<S, BITS>(words, index, negated_zeros[vector]);
                    partial[index % 2] =
                        code.mul_add(simd.splat(values[index]), partial[index % 2]);
                }
            }
        }
        for (vector, total) in totals.iter_mut().enumerate() {
            let ([even, odd], index) = (partial[vector], block * width + vector * S::LANES);
            simd.prefetch(panel.scales.as_ptr().wrapping_add(index + LEAD / 4));
            *total = (even + odd).mul_add(simd.load(&panel.scales[index..]), *total);
        }
    }
    for (total, lanes) in totals.into_iter().zip(sums.chunks_exact_mut(S::LANES)) {
        (total + simd.load(lanes)).store(lanes);
    }
}
