//! Matmul and the fully connected layer, on cuBLAS.

use super::fused::after_product;
use super::result;
use crate::arguments::{Gemm, Matrix};
use crate::program::{Builder, Target, View};
use oxidnn_ops::ops::{Backward, Linear, Matmul};
use oxidnn_ops::{DataType, Result};

fn split(dims: &[usize]) -> (&[usize], [usize; 2]) {
    let (batch, &matrix) = dims.split_last_chunk().expect("a factor has two axes or more");
    (batch, matrix)
}

/// With a batch of these dimensions, and as cuBLAS can read it.
fn factor(builder: &mut Builder<'_>, view: &View, batch: &[usize]) -> Result<(View, Matrix)> {
    let dims = [batch, &split(view.dims()).1].concat();
    let mut whole = view.broadcast(&dims)?;
    if Matrix::of(&whole.desc).is_none() {
        whole = builder.dense(view)?.broadcast(&dims)?;
    }
    if Matrix::of(&whole.desc).is_none() {
        whole = builder.dense(&whole)?;
    }
    let matrix = Matrix::of(&whole.desc).expect("it is row-major");
    Ok((whole, matrix))
}

/// Writes the products of a batch to a target of as many elements.
fn multiply(
    builder: &mut Builder<'_>,
    [left, right]: [&View; 2],
    batch: &[usize],
    target: &Target,
) -> Result<()> {
    let ([rows, depth], [_, columns]) = (split(left.dims()).1, split(right.dims()).1);
    let ((left, a), (right, b)) = (factor(builder, left, batch)?, factor(builder, right, batch)?);
    let sizes = [batch.iter().product(), rows, depth, columns];
    let gemm = Gemm::new(sizes, [a, b])?;
    (builder.implementation, builder.flops) =
        ("cublas", 2 * sizes.iter().map(|&size| size as u64).product::<u64>());
    builder.write_then(&[], target, |builder, &Target { ref view, adds }| {
        builder.call(1, [view, &left, &right], move |queue, buffers| {
            queue.multiply(&gemm, buffers, adds)
        });
        Ok(())
    })
}

/// As one matrix with rows of this length.
fn as_rows(builder: &mut Builder<'_>, index: usize, len: usize) -> Result<View> {
    let view = builder.floats(index)?;
    builder.reshape(&view, &[view.desc.element_count() / len, len])
}

fn columns(view: &View) -> usize {
    view.dims()[view.dims().len() - 1]
}

pub(super) fn linear(builder: &mut Builder<'_>, op: &Linear) -> Result<()> {
    let (weights, target) = (builder.floats(1)?, result(builder));
    let rows = as_rows(builder, 0, columns(&weights))?;
    let ops = after_product(builder, &op.fused, &[columns(&target.view)])?;
    builder.write_then(&ops, &target, |builder, sums| {
        multiply(builder, [&rows, &weights.transposed()?], &[], sums)
    })
}

pub(super) fn linear_backward(
    builder: &mut Builder<'_>,
    backward: &Backward<Linear>,
) -> Result<()> {
    let ([outputs, inputs], target) = (split(backward.inputs[1].dims()).1, result(builder));
    let diff_dst = as_rows(builder, 0, outputs)?;
    match backward.of_inputs[0] {
        0 => multiply(builder, [&diff_dst, &builder.floats(1)?], &[], &target),
        1 => as_rows(builder, 1, inputs)
            .and_then(|src| multiply(builder, [&diff_dst.transposed()?, &src], &[], &target)),
        _ => builder.sum_into(&diff_dst, &[outputs], &target),
    }
}

pub(super) fn forward(builder: &mut Builder<'_>, op: &Matmul) -> Result<()> {
    let (mut left, right, target) = (builder.floats(0)?, builder.floats(1)?, result(builder));
    let mut batch = split(target.view.dims()).0;
    // One tall product is faster than many with the same weights.
    if right.desc.rank() == 2 {
        (left, batch) = (as_rows(builder, 0, columns(&left))?, &[]);
    }
    let ops = after_product(builder, &op.fused, &[columns(&right)])?;
    builder
        .write_then(&ops, &target, |builder, sums| multiply(builder, [&left, &right], batch, sums))
}

pub(super) fn backward(builder: &mut Builder<'_>, backward: &Backward<Matmul>) -> Result<()> {
    let (diff_dst, target) = (builder.floats(0)?, result(builder));
    let (batch, own) = (split(diff_dst.dims()).0, target.view.dims());
    let [left, right] = match backward.of_inputs[0] {
        0 => [diff_dst.clone(), builder.floats(1)?.transposed()?],
        1 if own.len() == 2 => {
            let (src, rows) = (as_rows(builder, 1, own[0])?, as_rows(builder, 0, own[1])?);
            return multiply(builder, [&src.transposed()?, &rows], &[], &target);
        }
        1 => [builder.floats(1)?.transposed()?, diff_dst.clone()],
        _ => return builder.sum_into(&diff_dst, &[columns(&diff_dst)], &target),
    };
    let dims = [batch, &split(own).1].concat();
    if dims.iter().product::<usize>() == target.view.desc.element_count() {
        return multiply(builder, [&left, &right], batch, &target);
    }
    let terms = builder.temporary(&dims, DataType::F32)?;
    multiply(builder, [&left, &right], batch, &terms.target())?;
    builder.sum_into(&terms, own, &target)
}
