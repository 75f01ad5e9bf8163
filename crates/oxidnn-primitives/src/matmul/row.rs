//! One row times packed weights, as a decoder has for each token. Memory bounds it.
//!
//! The weights lie as for [`tiled`], and each sum has the same order, so a model keeps one copy and
//! gets the same bits. But a task reads several panels at once. The hardware then prefetches each
//! as a stream of its own, which was a seventh faster than one stream on Zen 5.

use super::{Problem, tiled};
use crate::cpu::TASK_ELEMENTS;
use crate::gemm::{MAX_PANEL_WIDTH, even_part, panel_width};
use crate::plan::{Args, Call, Choice, Decline, decline_unless};
use oxidnn_simd::{Simd, dispatch};

/// The most panels that are read at once.
const STREAMS: usize = 4;

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let Problem { rows, columns, depth, .. } = *problem;
    let is_one_row = rows == 1 && problem.batch.iter().all(|&size| size == 1);
    decline_unless(is_one_row, "there is more than one row")?;
    decline_unless(call.inputs[1].strides().is_none(), "the weights are not packed")?;
    let width = panel_width(call.isa, columns);
    let (weights, _) = tiled::packed_weights(problem, &call.inputs[1], width)?;
    let descs = [call.inputs[0].row_major().f32(), weights, call.outputs[0].row_major().f32()];

    let panels = columns.div_ceil(width);
    let threads = call.threads.min((columns * depth).div_ceil(2 * TASK_ELEMENTS));
    let tasks = panels.div_ceil(STREAMS).next_multiple_of(threads).min(panels);
    let epilogue = problem.epilogue.clone();
    let kernel = move |mut args: Args<'_>| {
        let (isa, row, weights) = (args.isa, args.input::<f32>(0), args.input::<f32>(1));
        let destination = epilogue.destination(&mut args);
        args.workers.for_each(tasks, |task, _| {
            let block = even_part(columns, width, tasks, task);
            let sums = &mut [0.0; STREAMS * MAX_PANEL_WIDTH][..block.len().next_multiple_of(width)];
            if let Some(bias) = destination.bias() {
                sums[..block.len()].copy_from_slice(&bias[block.clone()]);
            }
            let panels = &weights[block.start * depth..][..sums.len() * depth];
            dispatch!(isa, |simd| select_shape(simd, row, panels, width, sums));
            // SAFETY: tasks differ in their columns, and each runs once.
            unsafe { destination.deliver(isa, sums, &[block.start], block) };
        });
    };
    Ok(problem.epilogue.choice(kernel, call, descs))
}

#[inline(always)]
fn select_shape<S: Simd>(simd: S, row: &[f32], panels: &[f32], width: usize, sums: &mut [f32]) {
    macro_rules! by_panels {
        ($vectors:literal) => {
            match sums.len() / width {
                1 => add_products::<S, 1, $vectors>(simd, row, panels, sums),
                2 => add_products::<S, 2, $vectors>(simd, row, panels, sums),
                3 => add_products::<S, 3, $vectors>(simd, row, panels, sums),
                _ => add_products::<S, STREAMS, $vectors>(simd, row, panels, sums),
            }
        };
    }
    match width / S::LANES {
        1 => by_panels!(1),
        2 => by_panels!(2),
        3 => by_panels!(3),
        _ => by_panels!(4),
    }
}

/// Adds the row's products with `P` panels of `V` vectors to `sums`.
#[inline(always)]
fn add_products<S: Simd, const P: usize, const V: usize>(
    simd: S,
    row: &[f32],
    panels: &[f32],
    sums: &mut [f32],
) {
    let width = V * S::LANES;
    assert!(sums.len() == P * width && panels.len() == sums.len() * row.len());
    let mut totals = [[simd.splat(0.0); V]; P];
    for (total, lanes) in totals.as_flattened_mut().iter_mut().zip(sums.chunks_exact(S::LANES)) {
        *total = simd.load(lanes);
    }
    for (step, &value) in row.iter().enumerate() {
        let value = simd.splat(value);
        for (panel, totals) in totals.iter_mut().enumerate() {
            for (vector, total) in totals.iter_mut().enumerate() {
                let offset = (panel * row.len() + step) * width + vector * S::LANES;
                // SAFETY: the assertion shows that each panel has `width` values for each step.
                *total = value.mul_add(unsafe { simd.read(panels.as_ptr().add(offset)) }, *total);
            }
        }
    }
    for (total, lanes) in totals.as_flattened().iter().zip(sums.chunks_exact_mut(S::LANES)) {
        total.store(lanes);
    }
}
