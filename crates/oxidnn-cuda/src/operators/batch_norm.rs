//! Batch norm, on cuDNN. A residual and an activation take one more pass.

use super::{along, index_of};
use crate::program::{Builder, Op, Target, View};
use crate::{arguments, ffi};
use oxidnn_ops::ops::{Backward, BatchNorm, BinaryOp, Eltwise};
use oxidnn_ops::{DataType, Result};

/// The problem, and the dimensions with which its vectors broadcast to the data.
fn describe(op: &BatchNorm, src: &View) -> Result<(arguments::BatchNorm, Vec<usize>)> {
    let axis = index_of(op.axis, src.desc.rank());
    Ok((arguments::BatchNorm::new(src.dims(), axis, op.epsilon.0)?, along(axis, src.dims())))
}

fn vector(builder: &mut Builder<'_>, index: usize, dims: &[usize]) -> Result<View> {
    builder.dense(&builder.floats(index)?).and_then(|dense| builder.reshape(&dense, dims))
}

/// The target of an output that cuDNN writes whether it is wanted or not.
fn any_target(builder: &mut Builder<'_>, index: usize, dims: &[usize]) -> Result<Target> {
    builder.target(index).map_or_else(|| Ok(builder.temporary(dims, DataType::F32)?.target()), Ok)
}

pub(super) fn forward(builder: &mut Builder<'_>, op: &BatchNorm) -> Result<()> {
    let src = builder.dense(&builder.floats(0)?)?;
    let (problem, dims) = describe(op, &src)?;
    let (norm, target) = (ffi::BatchNorm::new(&problem)?, any_target(builder, 0, src.dims())?);
    let (scale, shift) = (vector(builder, 1, &dims)?, vector(builder, 2, &dims)?);
    let residuals =
        (if op.training { 3 } else { 5 }..builder.input_count()).map(|index| builder.floats(index));
    let mut ops =
        residuals.map(|own| Ok(Op::Binary(BinaryOp::Add, own?))).collect::<Result<Vec<_>>>()?;
    ops.extend(op.activation.map(Op::Unary));
    builder.implementation = "cudnn";

    if !op.training {
        let (mean, variance) = (vector(builder, 3, &dims)?, vector(builder, 4, &dims)?);
        return builder.write_then(&ops, &target, |builder, &Target { ref view, adds }| {
            builder.call(
                1,
                [view, &src, &scale, &shift, &mean, &variance],
                move |queue, buffers| norm.infer(queue, buffers, adds),
            );
            Ok(())
        });
    }
    let (bias_factor, mean, variance) =
        (problem.bias_factor()?, builder.zeros(&dims[..1])?, builder.zeros(&dims[..1])?);
    builder.write_then(&ops, &target, |builder, &Target { ref view, adds }| {
        builder.call(3, [view, &mean, &variance, &src, &scale, &shift], move |queue, buffers| {
            norm.train(queue, buffers, adds)
        });
        Ok(())
    })?;
    builder.deliver(&mean, 1)?;
    builder
        .target(2)
        .map_or(Ok(()), |target| builder.map(&variance, &[Op::scale(bias_factor)], &target))
}

pub(super) fn backward(
    builder: &mut Builder<'_>,
    Backward { forward: op, of_inputs, .. }: &Backward<BatchNorm>,
) -> Result<()> {
    let (mut diff_dst, src) = (builder.floats(0)?, builder.dense(&builder.floats(1)?)?);
    let (problem, dims) = describe(op, &src)?;
    let [scale, shift, mean, variance] = [2, 3, 4, 5].map(|index| vector(builder, index, &dims));
    let (scale, mean) = (scale?, mean?);
    let steps =
        [Eltwise::Linear { scale: 1.0, shift: op.epsilon.0 }, Eltwise::Sqrt, Eltwise::Reciprocal];
    let inverse_deviation = builder.mapped(&variance?, &steps.map(Op::Unary))?;
    let standardise = [
        Op::Binary(BinaryOp::Sub, mean.clone()),
        Op::Binary(BinaryOp::Mul, inverse_deviation.clone()),
    ];

    // The result is saved only with a residual. Without one it is found again.
    diff_dst = match op.activation {
        None => builder.dense(&diff_dst)?,
        Some(function) if of_inputs.len() > 3 => {
            builder.mapped(&builder.floats(6)?, &[Op::GradientAtResult(function, diff_dst)])?
        }
        Some(function) => {
            let rest = [
                Op::Binary(BinaryOp::Mul, scale.clone()),
                Op::Binary(BinaryOp::Add, shift?),
                Op::GradientAtArgument(function, diff_dst),
            ];
            builder.mapped(&src, &[&standardise[..], &rest].concat())?
        }
    };
    builder.deliver(&diff_dst, 3)?;

    if !op.training {
        if let Some(target) = builder.target(1) {
            let terms = builder.mapped(
                &src,
                &[&standardise[..], &[Op::Binary(BinaryOp::Mul, diff_dst.clone())]].concat(),
            )?;
            builder.sum_into(&terms, &dims, &target)?;
        }
        builder.target(2).map_or(Ok(()), |target| builder.sum_into(&diff_dst, &dims, &target))?;
        let ops = [scale, inverse_deviation].map(|factor| Op::Binary(BinaryOp::Mul, factor));
        return builder.target(0).map_or(Ok(()), |target| builder.map(&diff_dst, &ops, &target));
    }
    let (norm, target) = (ffi::BatchNorm::new(&problem)?, any_target(builder, 0, src.dims())?);
    let (diff_scale, diff_shift) = (builder.dense_floats(1)?, builder.dense_floats(2)?);
    builder.implementation = "cudnn";
    builder.write_then(&[], &target, |builder, &Target { ref view, adds }| {
        let operands =
            [view, &diff_scale, &diff_shift, &diff_dst, &src, &scale, &mean, &inverse_deviation];
        builder.call(3, operands, move |queue, buffers| norm.backward(queue, buffers, adds));
        Ok(())
    })?;
    builder.deliver(&diff_scale, 1)?;
    builder.deliver(&diff_shift, 2)
}
