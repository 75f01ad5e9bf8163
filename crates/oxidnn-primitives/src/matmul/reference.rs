//! The matrix product, straight from its definition.

use super::Problem;
use crate::plan::{Args, Call, Choice, Decline};

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let factors = problem
        .matrices(&call.inputs[0].row_major())
        .zip(problem.matrices(&call.inputs[1].row_major()));
    let epilogue = &problem.epilogue;
    let ((left, right), problem) = (factors.ok_or("the batch is too large")?, problem.clone());
    let kernel = move |mut args: Args<'_>| {
        let (src, weights, dst) =
            (args.input::<f32>(0), args.input::<f32>(1), args.output::<f32>(0));
        let Problem { rows, columns, depth, .. } = problem;
        for (offset, result) in dst.iter_mut().enumerate() {
            let (matrix, row, column) =
                (offset / columns / rows, offset / columns % rows, offset % columns);
            let row_start =
                problem.batch_offset(&left.batch_strides, matrix) + row * left.row_stride;
            let column_start =
                problem.batch_offset(&right.batch_strides, matrix) + column * right.column_stride;
            let term = |step: usize| {
                let factors = [
                    src[row_start + step * left.column_stride],
                    weights[column_start + step * right.row_stride],
                ];
                problem.epilogue.term(args.inputs, factors, column)
            };
            *result =
                problem.epilogue.reference(args.inputs, (0..depth).map(term).sum(), column, offset);
        }
    };
    Ok(epilogue.reference_choice(kernel, call))
}
