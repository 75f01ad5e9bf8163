//! Operators that treat each element on its own.

use super::result;
use crate::program::{Builder, Op, View};
use oxidnn_ops::kernel::Saved;
use oxidnn_ops::ops::{Backward, Binary, BinaryOp, Clip, Sum, Unary};
use oxidnn_ops::{DataType, Result};
use oxidnn_primitives::ensure;

pub(super) fn unary(builder: &mut Builder<'_>, op: &Unary) -> Result<()> {
    builder.map(&builder.floats(0)?, &[Op::Unary(op.function)], &result(builder))
}

pub(super) fn unary_backward(builder: &mut Builder<'_>, backward: &Backward<Unary>) -> Result<()> {
    let gradient = if backward.saved == [Saved::Output(0)] {
        Op::GradientAtResult
    } else {
        Op::GradientAtArgument
    };
    builder.map(
        &builder.floats(1)?,
        &[gradient(backward.forward.function, builder.floats(0)?)],
        &result(builder),
    )
}

pub(super) fn binary(builder: &mut Builder<'_>, op: &Binary) -> Result<()> {
    let ops = Vec::from_iter(
        [Op::Binary(op.op, builder.floats(1)?)].into_iter().chain(op.then.map(Op::Unary)),
    );
    builder.map(&builder.floats(0)?, &ops, &result(builder))
}

pub(super) fn binary_backward(
    builder: &mut Builder<'_>,
    backward: &Backward<Binary>,
) -> Result<()> {
    let (Binary { op, then, .. }, mut diff_dst) = (backward.forward.clone(), builder.floats(0)?);
    // A sum and a difference save nothing, and their derivatives read nothing.
    let operands = match backward.saved.is_empty() {
        true => [diff_dst.clone(), diff_dst.clone()],
        false => [builder.floats(1)?, builder.floats(2)?],
    };
    if let Some(function) = then {
        let left = operands[0].broadcast(diff_dst.dims())?;
        diff_dst = builder.mapped(
            &left,
            &[Op::Binary(op, operands[1].clone()), Op::GradientAtArgument(function, diff_dst)],
        )?;
    }
    for (index, &side) in backward.of_inputs.iter().enumerate() {
        let Some(target) = builder.target(index) else { continue };
        let ops = [Op::BinaryGradient { op, of_left: side == 0, operands: operands.clone() }];
        if target.view.dims() == diff_dst.dims() {
            builder.map(&diff_dst, &ops, &target)?;
        } else {
            let terms = builder.mapped(&diff_dst, &ops)?;
            builder.sum_into(&terms, target.view.dims(), &target)?;
        }
    }
    Ok(())
}

pub(super) fn sum(builder: &mut Builder<'_>, _: &Sum) -> Result<()> {
    let ops = (1..builder.input_count())
        .map(|index| Ok(Op::Binary(BinaryOp::Add, builder.floats(index)?)));
    builder.map(&builder.floats(0)?, &ops.collect::<Result<Vec<_>>>()?, &result(builder))
}

/// The last two inputs, as floats without axes.
fn bounds(builder: &mut Builder<'_>) -> Result<[View; 2]> {
    let pair = builder.temporary(&[2], DataType::F32)?;
    let [min, max] = [0, 1].map(|side| -> Result<View> {
        let place = builder.reshape(&pair.slice(0, side, 1, 1)?, &[])?;
        let given = builder.reshape(&builder.input(builder.input_count() - 2 + side), &[])?;
        builder.copy(&given, &place.target()).map(|()| place)
    });
    builder.check(&pair, |bounds: &[f32]| {
        let (min, max) = (bounds[0], bounds[1]);
        ensure!(min <= max, "clip", "clip's bounds {min} and {max} are not in order");
        Ok(())
    })?;
    Ok([min?, max?])
}

pub(super) fn clip(builder: &mut Builder<'_>, _: &Clip) -> Result<()> {
    let [min, max] = bounds(builder)?;
    builder.map(
        &builder.floats(0)?,
        &[Op::Binary(BinaryOp::Max, min), Op::Binary(BinaryOp::Min, max)],
        &result(builder),
    )
}

pub(super) fn clip_backward(builder: &mut Builder<'_>, _: &Backward<Clip>) -> Result<()> {
    let ([min, max], src) = (bounds(builder)?, builder.floats(1)?);
    builder.map(
        &builder.floats(0)?,
        &[[src.clone(), min], [max, src]].map(Op::KeepIfAtLeast),
        &result(builder),
    )
}
