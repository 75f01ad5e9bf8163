//! Operators that repeat, pick or interleave values.

use super::{Node, Table, Translation, along_axis, counting, reshaped, scalar, scalar_like};
use crate::onnx::node::Op;
use oxidnn_ops::internal::from_either_end;
use oxidnn_ops::ops::{Border, Formula, Gather};
use oxidnn_ops::{Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("CenterCropPad", centred),
    ("DepthToSpace", depth_to_space),
    ("EyeLike", eye),
    ("Gather", gather),
    ("Pad", pad),
    ("SpaceToDepth", space_to_depth),
    ("Tile", tile),
    ("Trilu", triangle),
];

/// One index that is known gives a view.
fn gather(node: &mut Node<'_>) -> Result<Translation> {
    let (op, axis) = (node.op, node.int("axis")?.unwrap_or(0));
    node.compute(move |[x, indices], []| {
        if indices.placeholder_number().is_some() || indices.desc().element_count() != 1 {
            return x.apply(Gather::new(axis), &[indices]);
        }
        let (before, rest) = x.dims().split_at(op.axis(axis, x.rank())?);
        let (index, size) = (op.ints(indices)?[0], rest[0]);
        let start = from_either_end(index, size)
            .ok_or_else(|| op.invalid(format!("index {index} is outside an axis of {size}")))?;
        reshaped(&x.slice(axis, start..start + 1)?, &[before, indices.dims(), &rest[1..]].concat())
    })
}

fn tile(node: &mut Node<'_>) -> Result<Translation> {
    let op = node.op;
    node.compute(move |[x, repeats], []| {
        let repeats = op.sizes("repeats", &op.ints(repeats)?)?;
        if repeats.len() != x.rank() {
            return Err(
                op.invalid(format!("{repeats:?} should have a value for each axis of {x:?}"))
            );
        }
        repeats.iter().zip(0..).try_fold(x.clone(), |x, (&times, axis)| x.tile(axis, times))
    })
}

/// For each element of the matrices of `x`: its column less its row.
fn diagonals(op: Op, x: &Tensor) -> Result<Tensor> {
    let &[.., rows, columns] = x.dims() else {
        return Err(op.invalid(format!("{x:?} should have two axes or more")));
    };
    counting(op, columns, x.device())?.sub(&along_axis(&counting(op, rows, x.device())?, 0, 2)?)
}

fn eye(node: &mut Node<'_>) -> Result<Translation> {
    let (op, diagonal, own) = (node.op, node.long("k")?.unwrap_or(0), node.output_type("dtype")?);
    node.compute(move |[x], []| {
        diagonals(op, x)?
            .apply(Formula::Equal, &[&scalar(diagonal)?])?
            .cast(own.unwrap_or(x.data_type()))
    })
}

fn centred(node: &mut Node<'_>) -> Result<Translation> {
    let (op, axes) = (node.op, node.ints("axes")?);
    node.compute(move |[x, shape], []| {
        let axes = axes
            .as_ref()
            .map_or_else(|| Ok((0..x.rank()).collect()), |own| op.axes(own, x.rank()))?;
        let (sizes, zero) = (op.sizes("the shape", &op.ints(shape)?)?, scalar_like(x, 0)?);
        if sizes.len() != axes.len() {
            return Err(op.invalid(format!(
                "the shape {sizes:?} should have a size for each of the axes {axes:?}"
            )));
        }
        axes.into_iter().zip(sizes).try_fold(x.clone(), |x, (axis, size)| {
            let change = size as isize - x.dims()[axis] as isize;
            pad_or_crop(op, &x, axis, [change / 2, change - change / 2], Border::Constant(&zero))
        })
    })
}

fn triangle(node: &mut Node<'_>) -> Result<Translation> {
    let (op, is_upper) = (node.op, node.long("upper")? != Some(0));
    node.compute(move |[x], [diagonal]| {
        let diagonals = diagonals(op, x)?;
        let edge =
            diagonal.map_or_else(|| scalar_like(&diagonals, 0), |given| reshaped(given, &[]))?;
        let [low, high] = if is_upper { [&edge, &diagonals] } else { [&diagonals, &edge] };
        low.apply(Formula::LessOrEqual, &[high])?.apply(Formula::Select, &[x, &scalar_like(x, 0)?])
    })
}

fn pad(node: &mut Node<'_>) -> Result<Translation> {
    let modes = [
        ("constant", None),
        ("edge", Some(Border::Edge)),
        ("reflect", Some(Border::Reflect)),
        ("wrap", Some(Border::Wrap)),
    ];
    let (op, mode) = (node.op, node.choice("mode", &modes)?);
    let default = scalar(if node.opset < 11 { node.float("value")?.unwrap_or(0.0) } else { 0.0 })?;
    let pads = node.moved_ints("pads", 11)?;
    node.compute(move |[x], [pads_input, value, axes]| {
        let pads = pads.get(pads_input)?.ok_or_else(|| op.invalid("it has no pads"))?;
        let value = value.filter(|value| !value.desc().is_empty()).unwrap_or(&default);
        let axes = match axes {
            Some(axes) => op.axes(&op.ints(axes)?, x.rank())?,
            None => (0..x.rank()).collect(),
        };
        if pads.len() != 2 * axes.len() {
            return Err(
                op.invalid(format!("pads {pads:?} should be two for each of the axes {axes:?}"))
            );
        }
        axes.iter().enumerate().try_fold(x.clone(), |x, (index, &axis)| {
            let amounts = [pads[index], pads[index + axes.len()]];
            pad_or_crop(op, &x, axis, amounts, mode.unwrap_or(Border::Constant(value)))
        })
    })
}

/// A negative amount removes indices.
fn pad_or_crop(
    op: Op,
    x: &Tensor,
    axis: usize,
    amounts: [isize; 2],
    border: Border<'_>,
) -> Result<Tensor> {
    let added @ [before, after] = amounts.map(|amount| amount.max(0).unsigned_abs());
    let [start, cut] = amounts.map(|amount| amount.min(0).unsigned_abs());
    if [start, cut] == [0, 0] {
        return x.pad(axis as isize, added, border);
    }
    let size = x.dims()[axis];
    let longer = size.saturating_add(before).saturating_add(after);
    match (start.saturating_add(cut), axis as isize) {
        (removed, axis) if removed <= size => {
            x.slice(axis, start..size - cut)?.pad(axis, added, border)
        }
        (removed, axis) if removed <= longer && matches!(border, Border::Constant(_)) => {
            x.pad(axis, added, border)?.slice(axis, start..longer - cut)
        }
        _ => Err(op.invalid(format!("pads {amounts:?} remove more than an axis of {size}"))),
    }
}

/// The side of a block, and whether a block's place is the outer part of a channel's index.
fn blocks(node: &mut Node<'_>) -> Result<(usize, bool)> {
    match node.required("blocksize", Node::size)? {
        side @ 1..=0xffff => Ok((side, node.choice("mode", &[("DCR", true), ("CRD", false)])?)),
        side => Err(node.refuse("blocksize", &side)),
    }
}

fn image_dims(op: Op, x: &Tensor) -> Result<[usize; 4]> {
    x.dims().try_into().map_err(|_| op.invalid(format!("{x:?} should have four axes")))
}

fn depth_to_space(node: &mut Node<'_>) -> Result<Translation> {
    let (op, (side, blocks_outside)) = (node.op, blocks(node)?);
    node.compute(move |[x], []| {
        let [batch, depth, height, width] = image_dims(op, x)?;
        let channels = depth / (side * side);
        let (split, order) = match blocks_outside {
            true => ([batch, side, side, channels, height, width], [0, 3, 4, 1, 5, 2]),
            false => ([batch, channels, side, side, height, width], [0, 1, 4, 2, 5, 3]),
        };
        let moved = reshaped(x, &split)?.transpose(order)?;
        reshaped(&moved, &[batch, channels, height * side, width * side])
    })
}

fn space_to_depth(node: &mut Node<'_>) -> Result<Translation> {
    let (op, (side, blocks_outside)) = (node.op, blocks(node)?);
    node.compute(move |[x], []| {
        let [batch, channels, height, width] = image_dims(op, x)?;
        let (rows, columns) = (height / side, width / side);
        let order = if blocks_outside { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
        let moved = reshaped(x, &[batch, channels, rows, side, columns, side])?.transpose(order)?;
        reshaped(&moved, &[batch, channels * side * side, rows, columns])
    })
}
