//! Reductions.

use super::result;
use crate::lack;
use crate::program::{Builder, Op, View};
use oxidnn_ops::Result;
use oxidnn_ops::ops::{Backward, BinaryOp, Broadcast, Eltwise, Reduce, ReduceOp};

fn divide_by_count(builder: &mut Builder<'_>, all: &View, results: &[usize]) -> Result<Op> {
    let count = all.desc.element_count() / results.iter().product::<usize>();
    Ok(Op::Binary(BinaryOp::Div, builder.constant(count as f32)?))
}

/// The totals, and the steps that finish them.
pub(super) fn totals(
    builder: &mut Builder<'_>,
    op: ReduceOp,
    src: &View,
    dims: &[usize],
) -> Result<(View, Vec<Op>)> {
    let (before, combine, after) = match op {
        ReduceOp::Sum => (None, BinaryOp::Add, None),
        ReduceOp::Mean => (None, BinaryOp::Add, Some(divide_by_count(builder, src, dims)?)),
        ReduceOp::Max => (None, BinaryOp::Max, None),
        ReduceOp::Min => (None, BinaryOp::Min, None),
        ReduceOp::Product => (None, BinaryOp::Mul, None),
        ReduceOp::L1 => (Some(Eltwise::Abs), BinaryOp::Add, None),
        ReduceOp::L2 => (Some(Eltwise::Square), BinaryOp::Add, Some(Op::Unary(Eltwise::Sqrt))),
        ReduceOp::SumOfSquares => (Some(Eltwise::Square), BinaryOp::Add, None),
        other => return Err(lack(format!("no kernel has {other:?}"))),
    };
    let terms = builder.mapped(src, before.map(Op::Unary).as_slice())?;
    Ok((builder.reduced(combine, &terms, dims)?, Vec::from_iter(after)))
}

/// Reduces the first input to the first output.
pub(super) fn apply(builder: &mut Builder<'_>, op: ReduceOp) -> Result<()> {
    let target = result(builder);
    let (totals, ops) = totals(builder, op, &builder.floats(0)?, target.view.dims())?;
    builder.map(&totals, &ops, &target)
}

/// The same for its gradient.
pub(super) fn differentiate(builder: &mut Builder<'_>, op: ReduceOp) -> Result<()> {
    let (diff_dst, target) = (builder.floats(0)?, result(builder));
    let dims = diff_dst.dims();
    if op == ReduceOp::Mean {
        let share = divide_by_count(builder, &target.view, dims)?;
        return builder.map(&diff_dst, &[share], &target);
    }
    let src = builder.floats(1)?;
    let mut found_again =
        || totals(builder, op, &src, dims).and_then(|(totals, ops)| builder.mapped(&totals, &ops));
    let ops = match op {
        ReduceOp::L1 => {
            return builder.map(&src, &[Op::GradientAtArgument(Eltwise::Abs, diff_dst)], &target);
        }
        ReduceOp::SumOfSquares => {
            return builder.map(
                &src,
                &[Op::GradientAtArgument(Eltwise::Square, diff_dst)],
                &target,
            );
        }
        ReduceOp::L2 => {
            // The gradient is 0 at the kink.
            let (norm, least) = (found_again()?, builder.constant(f32::MIN_POSITIVE)?);
            let divisor = builder.mapped(&norm, &[Op::Binary(BinaryOp::Max, least.clone())])?;
            vec![
                Op::KeepIfAtLeast([norm, least]),
                Op::Binary(BinaryOp::Mul, src),
                Op::Binary(BinaryOp::Div, divisor),
            ]
        }
        ReduceOp::Max | ReduceOp::Min => {
            let extreme = found_again()?;
            let wins = Op::KeepIfAtLeast(if op == ReduceOp::Max {
                [src, extreme]
            } else {
                [extreme, src]
            });
            let ones = builder.constant(1.0)?.broadcast(target.view.dims())?;
            let winners = builder.mapped(&ones, std::slice::from_ref(&wins))?;
            vec![wins, Op::Binary(BinaryOp::Div, builder.reduced(BinaryOp::Add, &winners, dims)?)]
        }
        other => return Err(lack(format!("no kernel has the gradient of {other:?}"))),
    };
    builder.map(&diff_dst, &ops, &target)
}

pub(super) fn forward(builder: &mut Builder<'_>, op: &Reduce) -> Result<()> {
    apply(builder, op.op)
}

pub(super) fn backward(builder: &mut Builder<'_>, backward: &Backward<Reduce>) -> Result<()> {
    differentiate(builder, backward.forward.op)
}

pub(super) fn broadcast_backward(builder: &mut Builder<'_>, _: &Backward<Broadcast>) -> Result<()> {
    apply(builder, ReduceOp::Sum)
}
