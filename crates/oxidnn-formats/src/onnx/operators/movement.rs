//! Operators that move data without changing it.

use super::{Node, Table, Translation, clamp_index, reshaped, unsqueezed};
use crate::onnx::node::Op;
use oxidnn_ops::ops::{Concat, Flatten, Reshape, Slice};
use oxidnn_ops::{Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("Concat", concat),
    ("Expand", expand),
    ("Flatten", flatten),
    ("Identity", |node| node.compute(|[x], []| Ok(x.clone()))),
    ("Reshape", reshape),
    ("Slice", slice),
    ("Split", split),
    ("Squeeze", squeeze),
    ("Transpose", transpose),
    ("Unsqueeze", unsqueeze),
];

fn reshape(node: &mut Node<'_>) -> Result<Translation> {
    let (op, zero_is_a_size) = (node.op, node.flag("allowzero")?);
    node.compute(move |[x, shape], []| {
        let shape = op.ints(shape)?;
        // Leading zeros need no look at the sizes, so the same operator then serves them all.
        let kept =
            shape.iter().take(x.rank()).take_while(|&&size| size == 0 && !zero_is_a_size).count();
        let size = |(axis, size)| match size {
            0 if !zero_is_a_size => x
                .dims()
                .get(axis)
                .map(|&own| own as isize)
                .ok_or_else(|| op.invalid(format!("{:?} has no axis {axis} to copy", x.dims()))),
            _ => Ok(size),
        };
        let dims: Vec<_> =
            shape.iter().copied().enumerate().skip(kept).map(size).collect::<Result<_>>()?;
        x.apply(Reshape::new(dims).keeping([kept, 0]), &[])
    })
}

fn flatten(node: &mut Node<'_>) -> Result<Translation> {
    let axis = node.int("axis")?.unwrap_or(1);
    node.compute(move |[x], []| x.apply(Flatten::new(axis), &[]))
}

fn squeeze(node: &mut Node<'_>) -> Result<Translation> {
    let (op, axes) = (node.op, node.moved_ints("axes", 13)?);
    node.compute(move |[x], [axes_input]| {
        let (dims, all) = (x.dims(), 0..x.rank());
        let removed = match axes.get(axes_input)? {
            Some(axes) if !axes.is_empty() => op.axes(&axes, dims.len())?,
            _ => all.clone().filter(|&axis| dims[axis] == 1).collect(),
        };
        if let Some(axis) = removed.iter().find(|&&axis| dims[axis] != 1) {
            return Err(op.invalid(format!("axis {axis} of {dims:?} does not have a length of 1")));
        }
        reshaped(
            x,
            &Vec::from_iter(all.filter(|axis| !removed.contains(axis)).map(|axis| dims[axis])),
        )
    })
}

fn unsqueeze(node: &mut Node<'_>) -> Result<Translation> {
    let (op, axes) = (node.op, node.moved_ints("axes", 13)?);
    node.compute(move |[x], [axes_input]| {
        let axes = axes.get(axes_input)?.ok_or_else(|| op.invalid("it has no axes"))?;
        let mut added = op.axes(&axes, x.rank() + axes.len())?;
        added.sort_unstable();
        added.into_iter().try_fold(x.clone(), |x, axis| unsqueezed(&x, axis))
    })
}

fn transpose(node: &mut Node<'_>) -> Result<Translation> {
    let order = node.sizes("perm")?;
    node.compute(move |[x], []| {
        x.transpose(order.clone().unwrap_or_else(|| (0..x.rank()).rev().collect()))
    })
}

/// Unlike our broadcast, it keeps an axis for which the shape has a 1.
fn expand(node: &mut Node<'_>) -> Result<Translation> {
    let op = node.op;
    node.compute(move |[x, shape], []| {
        let shape = op.sizes("the shape", &op.ints(shape)?)?;
        let mut dims = [vec![1; x.rank().saturating_sub(shape.len())], shape].concat();
        for (size, &own) in dims.iter_mut().rev().zip(x.dims().iter().rev()) {
            *size = if *size == 1 { own } else { *size };
        }
        x.broadcast_to(&dims)
    })
}

fn concat(node: &mut Node<'_>) -> Result<Translation> {
    let (op, axis) = (node.op, node.required("axis", Node::int)?);
    node.compute_variadic(move |first, others| match others {
        [] => op.axis(axis, first.rank()).map(|_| first.clone()),
        _ => first.apply(Concat::new(axis), others),
    })
}

fn split(node: &mut Node<'_>) -> Result<Translation> {
    let (op, count, axis) = (node.op, node.output_count(), node.int("axis")?.unwrap_or(0));
    let (lengths, stated_count) = (node.moved_ints("split", 13)?, node.size("num_outputs")?);
    if let Some(stated) = stated_count.filter(|&stated| stated != count) {
        return Err(op.invalid(format!("num_outputs is {stated}, but it has {count} outputs")));
    }
    node.compute_all(count, move |[x], [lengths_input]| {
        let size = x.dims()[op.axis(axis, x.rank())?];
        let lengths = match lengths.get(lengths_input)? {
            Some(lengths) => op.sizes("split", &lengths)?,
            // With `num_outputs`, the last part may be shorter.
            None if stated_count.is_some() => {
                let len = size.div_ceil(count);
                (0..count).map(|part| len.min(size.saturating_sub(part * len))).collect()
            }
            None => vec![size / count; count],
        };
        if lengths.len() != count {
            return Err(op.invalid(format!(
                "{lengths:?} does not split an axis of {size} into {count} parts"
            )));
        }
        split_into(op, x, axis, &lengths)
    })
}

pub(super) fn split_into(
    op: Op,
    x: &Tensor,
    axis: isize,
    lengths: &[usize],
) -> Result<Vec<Tensor>> {
    let (size, count) = (x.dims()[op.axis(axis, x.rank())?], lengths.len());
    if lengths.iter().copied().fold(0, usize::saturating_add) != size {
        return Err(
            op.invalid(format!("{lengths:?} does not split an axis of {size} into {count} parts"))
        );
    }
    let starts = lengths.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len)));
    starts.zip(lengths).map(|(start, len)| x.slice(axis, start..start + len)).collect()
}

fn slice(node: &mut Node<'_>) -> Result<Translation> {
    let op = node.op;
    if node.opset < 10 {
        let (starts, ends) =
            (node.required("starts", Node::ints)?, node.required("ends", Node::ints)?);
        let axes = node.ints("axes")?;
        return node.compute(move |[x], []| sliced(op, x, &starts, &ends, axes.clone(), None));
    }
    node.compute(move |[x, starts, ends], [axes, steps]| {
        let [axes, steps] =
            [axes, steps].map(|input| input.map(|input| op.ints(input)).transpose());
        sliced(op, x, &op.ints(starts)?, &op.ints(ends)?, axes?, steps?)
    })
}

fn sliced(
    op: Op,
    x: &Tensor,
    starts: &[isize],
    ends: &[isize],
    axes: Option<Vec<isize>>,
    steps: Option<Vec<isize>>,
) -> Result<Tensor> {
    let count = starts.len();
    let axes = op.axes(&axes.unwrap_or_else(|| (0..count as isize).collect()), x.rank())?;
    let steps = steps.unwrap_or_else(|| vec![1; count]);
    if [ends.len(), axes.len(), steps.len()] != [count; 3] || steps.contains(&0) {
        return Err(op.invalid(format!(
            "starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} should be equally many, with no step of 0"
        )));
    }
    (0..count).try_fold(x.clone(), |x, index| {
        let (size, step) = (x.dims()[axes[index]], steps[index]);
        let (start, end) = (clamp_index(starts[index], size), clamp_index(ends[index], size));
        let (start, distance) = if step > 0 {
            (start, end.saturating_sub(start))
        } else {
            // Going backwards, an end before the first element takes that element in.
            let lowest = if ends[index] < -(size as isize) { 0 } else { end + 1 };
            (start.min(size.saturating_sub(1)), (start + 1).min(size).saturating_sub(lowest))
        };
        let len = distance.div_ceil(step.unsigned_abs());
        x.apply(Slice::new(axes[index] as isize, start, len).step(step), &[])
    })
}
