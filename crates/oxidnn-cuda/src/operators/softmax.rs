//! Softmax, on cuDNN.

use super::{index_of, result};
use crate::program::{Builder, Op, Target, View};
use crate::{arguments, ffi};
use oxidnn_ops::Result;
use oxidnn_ops::ops::{Backward, BinaryOp, Softmax};

fn describe(builder: &mut Builder<'_>, op: &Softmax, dims: &[usize]) -> Result<ffi::Softmax> {
    builder.implementation = "cudnn";
    ffi::Softmax::new(&arguments::Softmax::new(dims, index_of(op.axis, dims.len()), op.log)?)
}

fn cooling(builder: &mut Builder<'_>, op: &Softmax) -> Result<Vec<Op>> {
    let temperature =
        (op.temperature.0 != 1.0).then(|| builder.constant(op.temperature.0)).transpose()?;
    Ok(Vec::from_iter(temperature.map(|own| Op::Binary(BinaryOp::Div, own))))
}

pub(super) fn apply(
    builder: &mut Builder<'_>,
    op: &Softmax,
    src: &View,
    target: &Target,
) -> Result<()> {
    let (softmax, ops) = (describe(builder, op, src.dims())?, cooling(builder, op)?);
    let src = builder.mapped(src, &ops).and_then(|cooled| builder.dense(&cooled))?;
    builder.write_then(&[], target, |builder, &Target { ref view, adds }| {
        builder.call(1, [view, &src], move |queue, buffers| softmax.forward(queue, buffers, adds));
        Ok(())
    })
}

pub(super) fn forward(builder: &mut Builder<'_>, op: &Softmax) -> Result<()> {
    apply(builder, op, &builder.floats(0)?, &result(builder))
}

pub(super) fn backward(
    builder: &mut Builder<'_>,
    Backward { forward: op, .. }: &Backward<Softmax>,
) -> Result<()> {
    let (diff_dst, dst) =
        (builder.dense(&builder.floats(0)?)?, builder.dense(&builder.floats(1)?)?);
    let (softmax, ops) = (describe(builder, op, dst.dims())?, cooling(builder, op)?);
    builder.write_then(&ops, &result(builder), |builder, &Target { ref view, adds }| {
        builder.call(1, [view, &diff_dst, &dst], move |queue, buffers| {
            softmax.backward(queue, buffers, adds)
        });
        Ok(())
    })
}
