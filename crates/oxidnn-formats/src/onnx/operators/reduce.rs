//! The Reduce family, and running totals.

use super::arithmetic::{fold, mapped};
use super::{Node, Table, Translation, in_floats, reshaped, scalar_like};
use oxidnn_ops::ops::{BinaryOp, Border, Cumulative, Eltwise, Reduce, ReduceOp, Slice, Total};
use oxidnn_ops::{DataType, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("CumProd", |node| running(node, Total::Product, 1)),
    ("CumSum", |node| running(node, Total::Sum, 0)),
    ("LogCumSumExp", |node| {
        let op = Cumulative(Total::LogSumExp, node.int("axis")?.unwrap_or(0));
        node.compute(move |[x], []| x.apply(op.clone(), &[]))
    }),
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

/// `nothing` is the total of no values.
fn running(node: &mut Node<'_>, total: Total, nothing: i32) -> Result<Translation> {
    let (op, exclusive, reverse) = (node.op, node.flag("exclusive")?, node.flag("reverse")?);
    node.compute(move |[x, axis], []| {
        let axis = op.int("the axis", axis)?;
        let position = op.axis(axis, x.rank())?;
        let in_order = |x: &Tensor| match reverse.then(|| x.dims()[position]) {
            Some(len @ 1..) => x.apply(Slice::new(axis, len - 1, len).step(-1), &[]),
            _ => Ok(x.clone()),
        };
        let mut terms = in_order(x)?;
        if exclusive {
            let longer = terms.pad(axis, [1, 0], Border::Constant(&scalar_like(x, nothing)?))?;
            terms = longer.slice(axis, 0..x.dims()[position])?;
        }
        in_order(&terms.apply(Cumulative(total, axis), &[])?)
    })
}
