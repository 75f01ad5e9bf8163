//! The product of one row, as a decoder has for each token. The weights lie as for [`tiled`], so a model
//! keeps one copy.

use super::{Problem, tiled};
use crate::cpu::TASK_ELEMENTS;
use crate::gemm::{
    Factors, MAX_PANEL_WIDTH, RowProduct, STREAMS, WORD, WordLayout, Words, even_part, panel_width,
};
use crate::memory::Dims;
use crate::plan::{Args, Call, Choice, Decline, decline_unless};
use bytemuck::cast_slice;

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let is_one_row = problem.rows == 1 && problem.batch.iter().all(|&size| size == 1);
    decline_unless(is_one_row, "there is more than one row")?;
    decline_unless(call.inputs[1].strides().is_none(), "the weights are not packed")?;
    let mut problem = problem.with_packed_factors(call);
    if problem.epilogue.factors == Factors::Rounded {
        problem.epilogue.factors = Factors::Bf16;
    }
    let (Problem { columns, depth, .. }, factors) = (&problem, problem.epilogue.factors);
    let (columns, depth, width) = (*columns, *depth, panel_width(call.isa, *columns));
    let (weights, right) = tiled::packed_weights(&problem, &call.inputs[1], width)?;
    let src = factors.left(&call.inputs[0], &Dims::from_iter(0..call.inputs[0].rank()))?;

    let (panels, panel_bytes) = (columns.div_ceil(width), right.column_stride * WORD);
    let threads = call.threads.min((panels * right.column_stride).div_ceil(TASK_ELEMENTS));
    let tasks = panels.div_ceil(STREAMS).next_multiple_of(threads).min(panels);
    let (epilogue, layout) =
        (problem.epilogue.clone(), WordLayout { terms: depth, ..WordLayout::default() });
    let scratch = layout.scratch(&epilogue, &src, &weights);
    let kernel = move |mut args: Args<'_>| {
        let (isa, words) = (args.isa, layout.words(&epilogue, &mut args));
        let &Words { src: row, weights, ref zero_points, .. } = match &words {
            Ok(words) => words,
            Err(error) => return args.fail(error.clone()),
        };
        let weights = if weights.is_empty() { args.input(1) } else { cast_slice(weights) };
        let zero_point = zero_points.as_ref().map_or(0, |own| own.of_src);
        let destination = epilogue.destination(&mut args);
        args.workers.for_each(tasks, |task, _| {
            let block = even_part(columns, width, tasks, task);
            let sums = &mut [0.0; STREAMS * MAX_PANEL_WIDTH][..block.len().next_multiple_of(width)];
            if let Some(bias) = destination.bias() {
                sums[..block.len()].copy_from_slice(&bias[block.clone()]);
            }
            let panels =
                &weights[block.start / width * panel_bytes..][..sums.len() / width * panel_bytes];
            RowProduct { row, panels, width, zero_point }.add_to(isa, factors, sums);
            if let Some(zero_points) = zero_points {
                zero_points.correct_row(isa, [cast_slice(row)].into_iter(), &block, sums);
            }
            // SAFETY: tasks differ in their columns, and each runs once.
            unsafe { destination.deliver(isa, sums, &[block.start], block) };
        });
    };
    let descs = [src, weights, call.outputs[0].row_major().f32()];
    Ok(problem.epilogue.choice(kernel, call, descs).shared_scratch(scratch))
}
