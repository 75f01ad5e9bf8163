//! The Reduce family.

use super::{Node, Table, Translation, reshaped};
use oxidnn_ops::ops::{Eltwise, Reduce, ReduceOp};
use oxidnn_ops::{DataType, Result, Tensor};

pub(super) const OPERATORS: Table = &[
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
    // The sum can overflow `f16` where its logarithm does not.
    let wide = if x.data_type() == DataType::F16 { DataType::F32 } else { x.data_type() };
    let sum = x.cast(wide)?.apply(Reduce::new(ReduceOp::Sum, axes), &[])?;
    sum.map(Eltwise::Log)?.cast(x.data_type())
}

/// Subtracting the greatest value avoids overflow. An infinite one would make the difference NaN.
fn log_sum_exp(x: &Tensor, axes: &[isize]) -> Result<Tensor> {
    let greatest = x.apply(Reduce::new(ReduceOp::Max, axes), &[])?;
    let finite = greatest.map(Eltwise::Clip { min: f32::MIN, max: f32::MAX })?;
    log_sum(&x.sub(&finite)?.map(Eltwise::Exp)?, axes)?.add(&finite)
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
        let (rank, mut axes) = (x.dims().len(), axes.get(axes_input)?.unwrap_or_default());
        if axes.is_empty() && !empty_means_none {
            axes.extend(0..rank as isize);
        }
        let (reduced, result) = (op.axes(&axes, rank)?, reduce(x, &axes)?);
        let kept = (0..rank).filter(|axis| keep_dims || !reduced.contains(axis));
        reshaped(&result, &Vec::from_iter(kept.map(|axis| result.dims()[axis])))
    })
}
