//! The product of one row, as a decoder has for each token. The weights lie as for [`tiled`], so a model
//! keeps one copy.

use super::{Problem, tiled};
use crate::gemm::{Factors, panel_width};
use crate::memory::Dims;
use crate::plan::{Call, Choice, Decline, decline_unless};

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let is_one_row = problem.rows == 1 && problem.batch.iter().all(|&size| size == 1);
    decline_unless(is_one_row, "there is more than one row")?;
    decline_unless(call.inputs[1].strides().is_none(), "the weights are not packed")?;
    let mut problem = problem.with_packed_factors(call);
    if problem.epilogue.factors == Factors::Rounded {
        problem.epilogue.factors = Factors::Bf16;
    }
    let (factors, width) = (problem.epilogue.factors, panel_width(call.isa, problem.columns));
    let (weights, _) = tiled::packed_weights(&problem, &call.inputs[1], width)?;
    let src = factors.left(&call.inputs[0], &Dims::from_iter(0..call.inputs[0].rank()))?;

    let descs = [src, weights, call.outputs[0].row_major().f32()];
    Ok(problem.epilogue.choice_for_one_row(call, descs, [problem.depth, problem.columns]))
}
