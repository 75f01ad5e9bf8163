//! One row times the codes as they lie.
//!
//! A code costs a mask, a conversion and two multiply-adds. Taking the zero point from a block's whole sum
//! would save one of those, but an outlier in the row would then cancel the other terms.

use super::Problem;
use super::codes::{CodePanel, centred_code, per_word, with_bits};
use crate::cpu::TASK_ELEMENTS;
use crate::gemm::{MAX_PANEL_WIDTH, WordLayout, Words, even_part, panel_width};
use crate::plan::{Args, Call, Choice, Decline, decline_unless};
use oxidnn_simd::{Simd, dispatch};

/// How many words the prefetching runs ahead. A panel is too short for the hardware's own to start well.
const LEAD: usize = 1024;

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let Problem { rows, columns, blocks, block_len, .. } = *problem;
    decline_unless(rows == 1, "there is more than one row")?;
    let (width, padded_depth) = (panel_width(call.isa, columns), blocks * block_len);
    let tasks = columns.div_ceil(width).min((columns * padded_depth).div_ceil(2 * TASK_ELEMENTS));
    let owned = problem.clone();
    let kernel = move |mut args: Args<'_>| {
        let (problem, isa, inputs) = (&owned, args.isa, args.inputs);
        let (row, codes) = match WordLayout::default().words(&problem.epilogue, &mut args) {
            Ok(Words { src, weights, .. }) => (src, weights),
            Err(error) => return args.fail(error),
        };
        let filled = &mut std::mem::take(&mut args.scratch)[..padded_depth];
        filled[..row.len()].copy_from_slice(row);
        filled[row.len()..].fill(0.0);
        let row = &*filled;

        let destination = problem.epilogue.destination(&mut args);
        args.workers.for_each(tasks, |task, _| {
            for column in even_part(columns, width, tasks, task).step_by(width) {
                let (own, sums) = (column..columns.min(column + width), &mut [0.0; MAX_PANEL_WIDTH][..width]);
                if let Some(bias) = destination.bias() {
                    sums[..own.len()].copy_from_slice(&bias[own.clone()]);
                }
                let panel = CodePanel::new(isa, problem, inputs, codes, column);
                with_bits!(problem.bits, BITS => dispatch!(isa, |simd| select_width::<_, BITS>(simd, row, block_len, &panel, sums)));
                // SAFETY: tasks differ in their columns, and each runs once.
                unsafe { destination.deliver(isa, sums, &[column], own) };
            }
        });
    };
    Ok(problem.choice(kernel, call, false)?.shared_scratch(padded_depth))
}

#[inline(always)]
fn select_width<S: Simd, const BITS: usize>(
    simd: S,
    row: &[f32],
    block_len: usize,
    panel: &CodePanel<'_>,
    sums: &mut [f32],
) {
    match panel.width / S::LANES {
        1 => add_products::<S, BITS, 1>(simd, row, block_len, panel, sums),
        2 => add_products::<S, BITS, 2>(simd, row, block_len, panel, sums),
        3 => add_products::<S, BITS, 3>(simd, row, block_len, panel, sums),
        _ => add_products::<S, BITS, 4>(simd, row, block_len, panel, sums),
    }
}

#[inline(always)]
fn add_products<S: Simd, const BITS: usize, const V: usize>(
    simd: S,
    row: &[f32],
    block_len: usize,
    panel: &CodePanel<'_>,
    sums: &mut [f32],
) {
    let (width, zero) = (V * S::LANES, simd.splat(0.0));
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
