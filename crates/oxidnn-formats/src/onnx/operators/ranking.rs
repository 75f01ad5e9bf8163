//! Operators that look for the greatest or the least values.

use super::{Node, Table, Translation, along_axis, counting, on_rows, reshaped, scalar_like};
use oxidnn_ops::ops::{Formula, Slice, TopK};
use oxidnn_ops::{Result, Tensor, compute};

pub(super) const OPERATORS: Table = &[
    ("ArgMax", |node| arg_extreme(node, false)),
    ("ArgMin", |node| arg_extreme(node, true)),
    ("Hardmax", hardmax),
    ("TopK", top_k),
];

fn top_k(node: &mut Node<'_>) -> Result<Translation> {
    let (op, axis) = (node.op, node.int("axis")?.unwrap_or(-1));
    let least = node.long("largest")? == Some(0);
    // Any order will do then, and so will this one.
    node.flag("sorted")?;
    let top = move |x: &Tensor, count| compute(&TopK::new(axis, count).least(least), &[x], &mut []);
    if node.opset < 10 {
        let count = node.required("k", Node::size)?;
        return node.compute_all(2, move |[x], []| top(x, count));
    }
    node.compute_all(2, move |[x, count], []| top(x, op.size("K", count)?))
}

/// NaN wins in both directions, as in NumPy, which ONNX's reference calls, and in PyTorch.
fn index_of_first(x: &Tensor, axis: isize, least: bool) -> Result<Tensor> {
    Ok(compute(&TopK::new(axis, 1).least(least).nan_first(true), &[x], &mut [])?.remove(1))
}

fn arg_extreme(node: &mut Node<'_>, least: bool) -> Result<Translation> {
    let (op, axis) = (node.op, node.int("axis")?.unwrap_or(0));
    let (keep_dims, last_wins) =
        (node.long("keepdims")? != Some(0), node.flag("select_last_index")?);
    node.compute(move |[x], []| {
        let position = op.axis(axis, x.rank())?;
        let indices = match x.dims()[position] {
            len @ 1.. if last_wins => {
                let backwards = x.apply(Slice::new(axis, len - 1, len).step(-1), &[])?;
                let from_end = index_of_first(&backwards, axis, least)?;
                scalar_like(&from_end, len as i64 - 1)?.sub(&from_end)?
            }
            _ => index_of_first(x, axis, least)?,
        };
        let mut dims = indices.dims().to_vec();
        if !keep_dims {
            dims.remove(position);
        }
        reshaped(&indices, &dims)
    })
}

fn hardmax(node: &mut Node<'_>) -> Result<Translation> {
    let op = node.op;
    on_rows(node, move |x, axis| {
        let (rank, position) = (x.rank(), op.axis(axis, x.rank())?);
        if x.dims()[position] == 0 {
            return Ok(x.clone());
        }
        let indices = along_axis(&counting(op, x.dims()[position], x.device())?, position, rank)?;
        index_of_first(x, axis, false)?.apply(Formula::Equal, &[&indices])?.cast(x.data_type())
    })
}
