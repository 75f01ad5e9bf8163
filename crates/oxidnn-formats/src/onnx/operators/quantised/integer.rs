//! Exact sums of products of bytes.
//!
//! Our product is fastest on `u8` times `i8`, so other types are moved by 128, together with their zero
//! points. These nodes are lazy, so that happens to weights only while they are packed.

use super::spread::Spread;
use crate::onnx::node::{Node, Op, Translation};
use crate::onnx::operators::windows::Convolution;
use crate::onnx::operators::{reshaped, scalar_like};
use oxidnn_ops::DataType::{self, F32, I8, I32, U8};
use oxidnn_ops::internal::{DynamicQuantise, QuantisedFactors, QuantisedProduct};
use oxidnn_ops::ops::{Formula, Reduce, ReduceOp};
use oxidnn_ops::{Result, Tensor, compute};

/// A factor and its zero point, both in `wanted`.
fn moved_to(
    op: Op,
    wanted: DataType,
    x: &Tensor,
    zero_point: Option<&Tensor>,
) -> Result<[Tensor; 2]> {
    let zero_point = zero_point.map_or_else(|| scalar_like(x, 0), |given| Ok(given.clone()))?;
    let (own, other) = (x.data_type(), zero_point.data_type());
    if !matches!(own, U8 | I8) || own != other {
        return Err(op.invalid(format!(
            "a factor is {own} and its zero point {other}, but both should be u8 or i8"
        )));
    }
    let moved = |values: &Tensor| match own == wanted {
        true => Ok(values.clone()),
        false => values.apply(Formula::Xor, &[&scalar_like(x, 0x80)?])?.cast(wanted),
    };
    Ok([moved(x)?, moved(&zero_point)?])
}

/// A zero point that fits `weights`, as a vector with one value for each index of `axis`.
fn for_each(op: Op, zero_point: &Tensor, weights: &Tensor, axis: isize) -> Result<Tensor> {
    let len = weights.dims()[op.axis(axis, weights.rank())?];
    zero_point.reshape([-1])?.broadcast_to(&[len])
}

fn sum_along(values: &Tensor, axis: isize) -> Result<Tensor> {
    values.apply(Reduce::new(ReduceOp::Sum, [axis]), &[])
}

fn matmul_sums(
    op: Op,
    [a, b]: [&Tensor; 2],
    [a_zero, b_zero]: [Option<&Tensor>; 2],
) -> Result<Tensor> {
    // A vector is a row on the left and a column on the right, and the result lacks that axis.
    if a.rank() == 1 || b.rank() == 1 {
        let (factors, from_end) = match b.rank() {
            1 => ([a, &reshaped(b, &[b.dims()[0], 1])?], 1),
            _ => ([&reshaped(a, &[1, a.dims()[0]])?, b], 2),
        };
        let sums = matmul_sums(op, factors, [a_zero, b_zero])?;
        let mut dims = sums.dims().to_vec();
        dims.remove(dims.len() - from_end);
        return reshaped(&sums, &dims);
    }
    let ([a, a_zero], [b, b_zero]) = (moved_to(op, U8, a, a_zero)?, moved_to(op, I8, b, b_zero)?);
    let a_zero = Spread::of_rows(op).fit("zero point", &a_zero, &a)?;
    let b_zero = Spread::of_columns(op).fit("zero point", &b_zero, &b)?;
    let product = QuantisedProduct::new(QuantisedFactors::Matmul);
    if a_zero.rank() == 0 && (b_zero.rank() == 0 || b.rank() == 2) {
        let per_column = for_each(op, &b_zero, &b, -1)?;
        return a.apply(product, &[&b, &a_zero, &per_column]);
    }
    // Zero points for each row, or for each matrix, are taken out of the sums afterwards.
    let surplus = a_zero.cast(I32)?.mul(&sum_along(&b.cast(I32)?, -2)?)?;
    let sums = a.apply(product, &[&b, &scalar_like(&a, 0)?])?.sub(&surplus)?;
    let rows = sum_along(&a.cast(I32)?.sub(&a_zero.cast(I32)?)?, -1)?;
    sums.sub(&rows.mul(&b_zero.cast(I32)?)?)
}

pub(super) fn matmul(node: &mut Node<'_>) -> Result<Translation> {
    let op = node.op;
    node.is_lazy = true;
    node.compute(move |[a, b], zero_points| matmul_sums(op, [a, b], zero_points))
}

pub(in crate::onnx::operators) fn scaled_matmul(
    op: Op,
    [a, b, a_scale, b_scale]: [&Tensor; 4],
    [a_zero, b_zero, bias]: [Option<&Tensor>; 3],
) -> Result<Tensor> {
    let fitted = Spread::of_columns(op).fit("scale", b_scale, b)?;
    // A vector broadcasts as it is, and is then a fused step's plainest operand.
    let b_scale = if b_scale.rank() == 1 { b_scale.clone() } else { fitted };
    let scale = Spread::of_rows(op).fit("scale", a_scale, a)?.mul(&b_scale)?;
    let product = matmul_sums(op, [a, b], [a_zero, b_zero])?.cast(F32)?.mul(&scale)?;
    bias.map_or(Ok(product.clone()), |bias| product.add(bias))
}

pub(super) fn matmul_to_float(node: &mut Node<'_>) -> Result<Translation> {
    let op = node.op;
    node.is_lazy = true;
    node.typed_like(2).compute(move |required, optional| scaled_matmul(op, required, optional))
}

pub(super) fn dynamic_matmul(node: &mut Node<'_>) -> Result<Translation> {
    let op = node.op;
    node.is_lazy = true;
    node.compute(move |[a, b, b_scale], [b_zero, bias]| {
        let a = compute(&DynamicQuantise, &[a], &mut [])?;
        scaled_matmul(op, [&a[0], b, &a[1], b_scale], [Some(&a[2]), b_zero, bias])
    })
}

pub(super) fn conv(node: &mut Node<'_>) -> Result<Translation> {
    let (op, convolution) = (node.op, Convolution::read(node)?);
    node.is_lazy = true;
    node.compute(move |[x, weights], [x_zero, weights_zero]| {
        let conv = convolution.for_weights(weights)?;
        let [x, x_zero] = moved_to(op, U8, x, x_zero)?;
        let [weights, weights_zero] = moved_to(op, I8, weights, weights_zero)?;
        let x_zero = Spread::single(op).fit("zero point", &x_zero, &x)?;
        let weights_zero = Spread::along(op, 0).fit("zero point", &weights_zero, &weights)?;
        let per_channel = for_each(op, &weights_zero, &weights, 0)?;
        x.apply(
            QuantisedProduct::new(QuantisedFactors::Conv(conv)),
            &[&weights, &x_zero, &per_channel],
        )
    })
}
