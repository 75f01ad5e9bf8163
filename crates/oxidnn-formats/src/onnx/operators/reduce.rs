//! The Reduce family, and running sums.

use super::arithmetic::{fold, mapped};
use super::{Node, Table, Translation, in_floats, reshaped, scalar_like};
use oxidnn_ops::ops::{BinaryOp, Border, Eltwise, Reduce, ReduceOp};
use oxidnn_ops::{DataType, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("CumSum", running_sum),
    ("ReduceL1", |node| plain(node, ReduceOp::L1)),
    ("ReduceL2", |node| plain(node, ReduceOp::L2)),
    ("ReduceLogSum", |node| reduction(node, 18, log_sum)),
    ("ReduceLogSumExp", |node| reduction(node, 18, log_sum_exp)),
    ("ReduceMax", |node| plain(node, ReduceOp::Max)),
    ("ReduceMean", |node| plain(node, ReduceOp::Mean)),
    ("ReduceMin", |node| plain(node, ReduceOp::Min)),
    ("ReduceProd", |node| plain(node, ReduceOp::Product)),
    ("ReduceSum", |node| plain(node, ReduceOp::Sum)),
    ("ReduceSumSquare", |node| plain(node, ReduceOp::SumOfSquares)),
];

fn plain(node: &mut Node<'_>, op: ReduceOp) -> Result<Translation> {
    let axes_input_since = if op == ReduceOp::Sum { 13 } else { 18 };
    reduction(node, axes_input_since, move |x, axes| x.apply(Reduce::new(op, axes), &[]))
}

fn log_sum(x: &Tensor, axes: &[isize]) -> Result<Tensor> {
    in_floats(x, |x| mapped(&x.apply(Reduce::new(ReduceOp::Sum, axes), &[])?, Eltwise::Log))
}

/// Subtracting the greatest value avoids overflow. An infinite one would make the difference NaN.
fn log_sum_exp(x: &Tensor, axes: &[isize]) -> Result<Tensor> {
    in_floats(x, |x| {
        let most = if x.data_type() == DataType::F64 { f64::MAX } else { f32::MAX.into() };
        let greatest = x.apply(Reduce::new(ReduceOp::Max, axes), &[])?;
        let finite = fold(BinaryOp::Min, &greatest, &[&scalar_like(x, most)?])?;
        let finite = fold(BinaryOp::Max, &finite, &[&scalar_like(x, -most)?])?;
        log_sum(&mapped(&x.sub(&finite)?, Eltwise::Exp)?, axes)?.add(&finite)
    })
}

/// `reduce` leaves its axes with a length of 1.
fn reduction(
    node: &mut Node<'_>,
    axes_input_since: i64,
    reduce: impl Fn(&Tensor, &[isize]) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Translation> {
    let (op, axes) = (node.op, node.moved_ints("axes", axes_input_since)?);
    let (keep_dims, empty_means_none) =
        (node.long("keepdims")? != Some(0), node.flag("noop_with_empty_axes")?);
    node.compute(move |[x], [axes_input]| {
        let (rank, mut axes) = (x.rank(), axes.get(axes_input)?.unwrap_or_default());
        if axes.is_empty() && !empty_means_none {
            axes.extend(0..rank as isize);
        }
        let (reduced, result) = (op.axes(&axes, rank)?, reduce(x, &axes)?);
        if keep_dims {
            return Ok(result);
        }
        let kept = (0..rank).filter(|axis| !reduced.contains(axis));
        reshaped(&result, &Vec::from_iter(kept.map(|axis| result.dims()[axis])))
    })
}

/// Each step doubles the number of values that a sum spans.
fn running_sum(node: &mut Node<'_>) -> Result<Translation> {
    let (op, exclusive, reverse) = (node.op, node.flag("exclusive")?, node.flag("reverse")?);
    node.compute(move |[x, axis], []| {
        let [axis] = op.ints(axis)?[..] else {
            return Err(op.invalid(format!("the axis is {axis:?}, but should be one value")));
        };
        let (len, zero) = (x.dims()[op.axis(axis, x.rank())?], scalar_like(x, 0)?);
        let shifted = |x: &Tensor, by: usize| {
            let (kept, added) = if reverse { (by..len, [0, by]) } else { (0..len - by, [by, 0]) };
            x.slice(axis, kept)?.pad(axis, added, Border::Constant(&zero))
        };
        let first = if exclusive && len > 0 { shifted(x, 1)? } else { x.clone() };
        let mut spans = (0..usize::BITS).map(|power| 1 << power).take_while(|&span| span < len);
        spans.try_fold(first, |sums, span| sums.add(&shifted(&sums, span)?))
    })
}
