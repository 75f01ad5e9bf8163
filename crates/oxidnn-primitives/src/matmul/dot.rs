//! A few rows times a matrix whose columns are contiguous, as plain weights of a linear layer are.
//! Each weight is used about once, so packing them would cost more than the product.

use super::Problem;
use crate::DataType;
use crate::cpu::TASK_ELEMENTS;
use crate::plan::{Args, Call, Choice, Decline, decline_unless};
use oxidnn_simd::{Simd, dispatch};
use std::array;

const MAX_ROWS: usize = 4;
/// Columns that share each load of the row, and whose sums hide each other's latency.
const COLUMNS: usize = 4;

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let Problem { rows, columns, depth, .. } = *problem;
    problem.epilogue.factors.floats_only()?;
    decline_unless(rows <= MAX_ROWS || columns < COLUMNS, "there are many rows")?;
    decline_unless(depth >= 4 * call.isa.lanes(), "the sums are short")?;
    let weights = &call.inputs[1];
    let right = problem
        .matrices(weights)
        .filter(|right| right.row_stride == 1 && weights.data_type() == DataType::F32);
    let right = right.ok_or("the weights' columns are not contiguous")?;
    let (src, left) = problem.contiguous_left(&call.inputs[0])?;
    let descs = [src, weights.clone(), call.outputs[0].row_major().f32()];

    let width = (4 * TASK_ELEMENTS / depth).clamp(1, columns).next_multiple_of(COLUMNS);
    let height = (TASK_ELEMENTS / depth).max(MAX_ROWS);
    let (row_blocks, column_blocks) = (rows.div_ceil(height), columns.div_ceil(width));
    let tasks = problem.batch.iter().product::<usize>() * row_blocks * column_blocks;
    let owned = problem.clone();
    let kernel = move |mut args: Args<'_>| {
        let (problem, isa, src, weights) =
            (&owned, args.isa, args.input::<f32>(0), args.input::<f32>(1));
        let destination = problem.epilogue.destination(&mut args);
        args.workers.for_each(tasks, |task, scratch| {
            let (matrix, first_row) =
                (task / column_blocks / row_blocks, task / column_blocks % row_blocks * height);
            let block =
                task % column_blocks * width..columns.min((task % column_blocks + 1) * width);
            let weights = &weights[problem.batch_offset(&right.batch_strides, matrix)
                + block.start * right.column_stride..];
            let sums = &mut scratch[..block.len()];
            for row in first_row..rows.min(first_row + height) {
                match destination.bias() {
                    Some(bias) => sums.copy_from_slice(&bias[block.clone()]),
                    None => sums.fill(0.0),
                }
                let values = &src
                    [problem.batch_offset(&left.batch_strides, matrix) + row * left.row_stride..]
                    [..depth];
                dispatch!(isa, |simd| add_dot_products(
                    simd,
                    values,
                    weights,
                    right.column_stride,
                    sums
                ));
                // SAFETY: tasks differ in their matrix, rows or columns, and each runs once.
                unsafe {
                    destination.deliver(
                        isa,
                        sums,
                        &[(matrix * rows + row) * columns + block.start],
                        block.clone(),
                    )
                };
            }
        });
    };
    Ok(problem.epilogue.choice(kernel, call, descs).thread_scratch(width))
}

#[inline(always)]
fn add_dot_products<S: Simd>(
    simd: S,
    row: &[f32],
    weights: &[f32],
    column_stride: usize,
    sums: &mut [f32],
) {
    for (index, sums) in sums.chunks_mut(COLUMNS).enumerate() {
        // A ragged group repeats its last column.
        let columns: [&[f32]; COLUMNS] = array::from_fn(|column| {
            &weights[(index * COLUMNS + column.min(sums.len() - 1)) * column_stride..][..row.len()]
        });
        let whole = row.len() / S::LANES * S::LANES;
        let mut totals = [simd.splat(0.0); COLUMNS];
        for step in (0..whole).step_by(S::LANES) {
            let values = simd.load(&row[step..]);
            for (total, column) in totals.iter_mut().zip(columns) {
                *total = values.mul_add(simd.load(&column[step..]), *total);
            }
        }
        let values = simd.load_partial(&row[whole..]);
        for ((sum, total), column) in sums.iter_mut().zip(totals).zip(columns) {
            *sum += values.mul_add(simd.load_partial(&column[whole..]), total).sum();
        }
    }
}
