//! Operators that take parts of an array.

use super::{Attributes, Function, Inputs, function};
use oxidnn_ops::ops::{Reshape, Slice};
use oxidnn_ops::{Result, Tensor};
use oxidnn_primitives::ensure;
use std::sync::Arc;

/// Each part costs memory and time, however few elements it has.
const MAX_PARTS: usize = 1 << 16;

/// Python's `data[begin:end:step]` along one axis.
fn cut(data: &Tensor, axis: usize, bounds: [Option<isize>; 2], step: isize) -> Result<Tensor> {
    let size = data.dims()[axis].cast_signed();
    let (first, past) = if step > 0 { (0, size) } else { (size - 1, -1) };
    let within = |index: isize| {
        (if index < 0 { index + size } else { index }).clamp(first.min(past), first.max(past))
    };
    let (begin, end) = (bounds[0].map_or(first, within), bounds[1].map_or(past, within));
    let len = ((end - begin) * step.signum()).max(0).unsigned_abs().div_ceil(step.unsigned_abs());
    let start = if len == 0 { 0 } else { begin.unsigned_abs() };
    // Any step that passes the end gives the same result, and a larger one could overflow.
    let step = step.clamp(-size - 1, size + 1);
    data.apply(Slice::new(axis.cast_signed(), start, len).step(step), &[])
}

/// `len` indices from `start` on. The whole axis records nothing, so that fusion reaches across.
fn part(data: &Tensor, axis: usize, start: usize, len: usize) -> Result<Tensor> {
    if (start, len) == (0, data.dims()[axis]) {
        return Ok(data.clone());
    }
    data.apply(Slice::new(axis.cast_signed(), start, len), &[])
}

pub(super) fn slice(attributes: &mut Attributes) -> Result<Function> {
    type Bounds = Vec<Option<isize>>;
    let (begin, end): (Bounds, Bounds) =
        (attributes.required("begin")?, attributes.required("end")?);
    let step: Bounds = attributes.or("step", Vec::new())?;
    ensure!(
        begin.len() == end.len() && [0, begin.len()].contains(&step.len()),
        attributes.op,
        "begin, end and step have {}, {} and {} values",
        begin.len(),
        end.len(),
        step.len()
    );
    ensure!(!step.contains(&Some(0)), attributes.op, "a step is 0");
    function(move |inputs| {
        let ([data], count) = (inputs.exactly()?, begin.len());
        ensure!(count <= data.rank(), inputs.op, "{data:?} has fewer than {count} axes");
        (0..count).try_fold(data.clone(), |data, axis| {
            cut(
                &data,
                axis,
                [begin[axis], end[axis]],
                step.get(axis).copied().flatten().unwrap_or(1),
            )
        })
    })
}

pub(super) fn slice_axis(attributes: &mut Attributes) -> Result<Function> {
    let (axis, begin) = (attributes.required("axis")?, attributes.required::<isize>("begin")?);
    let end = attributes.optional("end")?;
    function(move |inputs| {
        let [data] = inputs.exactly()?;
        let axis = inputs.axis(axis, data.rank())?;
        let size = data.dims()[axis].cast_signed();
        let [begin, end] =
            [begin, end.unwrap_or(size)].map(|index| if index < 0 { index + size } else { index });
        let fits = 0 <= begin && begin < end && end <= size;
        ensure!(fits, inputs.op, "{begin}..{end} is no part of axis {axis} of {data:?}");
        part(data, axis, begin.unsigned_abs(), end.abs_diff(begin))
    })
}

pub(super) fn slice_like(attributes: &mut Attributes) -> Result<Function> {
    let named: Vec<isize> = attributes.or("axes", Vec::new())?;
    function(move |inputs| {
        let [data, like] = inputs.exactly()?;
        let all = 0..data.rank();
        let axes = if named.is_empty() { all.collect() } else { inputs.axes(&named, data)? };
        axes.into_iter().try_fold(data.clone(), |data, axis| {
            ensure!(axis < like.rank(), inputs.op, "{like:?} has no axis {axis}");
            part(&data, axis, 0, like.dims()[axis])
        })
    })
}

pub(super) fn crop(attributes: &mut Attributes) -> Result<Function> {
    let num_args = attributes.optional("num_args")?;
    let offset: [usize; 2] = attributes.or("offset", [0; 2])?;
    let (size, is_centred) = (attributes.or("h_w", [0; 2])?, attributes.or("center_crop", false)?);
    function(move |inputs| {
        let (data, like) = inputs.variadic(num_args)?;
        let size = match (data.rank(), &like[..]) {
            (4, []) => &size,
            (4, [like]) if like.rank() == 4 => &like.dims()[2..],
            _ => return Err(inputs.invalid("it takes images, and perhaps others for their size")),
        };
        ensure!(!size.contains(&0), inputs.op, "the size {size:?} is empty");
        [0, 1].into_iter().try_fold(data.clone(), |data, side| {
            let margin = data.dims()[2 + side].saturating_sub(size[side]);
            part(&data, 2 + side, if is_centred { margin / 2 } else { offset[side] }, size[side])
        })
    })
}

pub(super) fn split(attributes: &mut Attributes) -> Result<Function> {
    let (count, axis) = (attributes.required("num_outputs")?, attributes.or("axis", 1)?);
    let squeezes = attributes.or("squeeze_axis", false)?;
    let is_in_range = (1..=MAX_PARTS).contains(&count);
    ensure!(is_in_range, attributes.op, "num_outputs {count} should be from 1 to {MAX_PARTS}");
    Ok(Arc::new(move |inputs: Inputs<'_>| {
        let [data] = inputs.exactly()?;
        let (axis, mut dims) = (inputs.axis(axis, data.rank())?, data.dims().to_vec());
        let size = dims.remove(axis);
        let (len, fits) = (size / count, if squeezes { size == count } else { size % count == 0 });
        ensure!(fits, inputs.op, "axis {axis} of {data:?} does not give {count} such parts");
        let numbered = |number| match part(data, axis, number * len, len)? {
            part if squeezes && !dims.is_empty() => part.apply(Reshape::exactly(&dims), &[]),
            part => Ok(part),
        };
        (0..count).map(numbered).collect()
    }))
}
