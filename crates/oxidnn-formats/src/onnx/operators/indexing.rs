//! Operators that pick single values or rows. Each is a Gather from the flattened data.

use super::{Node, Op, Table, Translation, along_axis, counting, flat, reshaped, scalar};
use oxidnn_ops::ops::Gather;
use oxidnn_ops::{Device, Result, Tensor};

pub(super) const OPERATORS: Table = &[("GatherElements", gather_elements), ("GatherND", gather_nd)];

/// Row-major positions within `dims`, from the indices along each axis. Where those are `None`,
/// they count along the same axis of `result`.
pub(super) fn positions(
    op: Op,
    dims: &[usize],
    indices: impl Fn(usize) -> Result<Option<Tensor>>,
    result: &[usize],
    device: &Device,
) -> Result<Tensor> {
    let (mut counted, mut given) = (scalar(0i64)?.to(device)?, Vec::new());
    for (axis, &size) in dims.iter().enumerate() {
        let stride = scalar(dims[axis + 1..].iter().product::<usize>() as i64)?;
        // Picking from a table checks each index, and turns a negative one round.
        let table = counting(op, size, device)?.mul(&stride)?;
        match indices(axis)? {
            Some(indices) => given.push(table.apply(Gather::new(0), &[&indices])?),
            None => {
                let own = table.slice(0, 0..result[axis])?;
                counted = counted.add(&along_axis(&own, axis, result.len())?)?;
            }
        }
    }
    given.iter().try_fold(counted, |sum, part| sum.add(part))?.broadcast_to(result)
}

/// The positions in the flattened `x` of the elements that `indices` name along an axis.
pub(super) fn element_positions(
    op: Op,
    x: &Tensor,
    indices: &Tensor,
    axis: isize,
) -> Result<Tensor> {
    let axis = op.axis(axis, x.rank())?;
    if indices.rank() != x.rank() {
        return Err(op.invalid(format!("{x:?} and {indices:?} should have equally many axes")));
    }
    let along = |own| Ok((own == axis).then(|| indices.clone()));
    positions(op, x.dims(), along, indices.dims(), x.device())
}

fn gather_elements(node: &mut Node<'_>) -> Result<Translation> {
    let (op, axis) = (node.op, node.int("axis")?.unwrap_or(0));
    node.compute(move |[x, indices], []| {
        flat(x)?.apply(Gather::new(0), &[&element_positions(op, x, indices, axis)?])
    })
}

/// `x` with the axes that are addressed merged into one, and the position along that of each tuple
/// in the last axis of `indices`. The two have their first `batch` axes in common.
pub(super) fn rows(op: Op, x: &Tensor, indices: &Tensor, batch: usize) -> Result<[Tensor; 2]> {
    let split = indices.dims().split_last().and_then(|(&len, tuples)| {
        let (addressed, row) = x.dims().split_at_checked(batch.checked_add(len)?)?;
        (tuples.get(..batch)? == &addressed[..batch]).then_some((tuples, addressed, row))
    });
    let (tuples, addressed, row) =
        split.ok_or_else(|| op.invalid(format!("{indices:?} does not address {x:?}")))?;
    let along = |axis: usize| {
        let part = |at| reshaped(&indices.slice(-1, at..at + 1)?, tuples);
        axis.checked_sub(batch).map(part).transpose()
    };
    let merged = reshaped(x, &[&[addressed.iter().product()], row].concat())?;
    Ok([merged, positions(op, addressed, along, tuples, x.device())?])
}

fn gather_nd(node: &mut Node<'_>) -> Result<Translation> {
    let (op, batch) = (node.op, node.size("batch_dims")?.unwrap_or(0));
    node.compute(move |[x, indices], []| {
        let [rows, positions] = rows(op, x, indices, batch)?;
        rows.apply(Gather::new(0), &[&positions])
    })
}
