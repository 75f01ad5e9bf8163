//! Operators that give the same elements other dimensions, or the axes another order.

use super::{Attributes, Function, function, unary};
use oxidnn_ops::Result;
use oxidnn_ops::ops::{Flatten, Reshape};
use oxidnn_primitives::ensure;

pub(super) fn flatten(_: &mut Attributes) -> Result<Function> {
    unary(Flatten::new(1))
}

pub(super) fn reshape(attributes: &mut Attributes) -> Result<Function> {
    let mut codes: Vec<isize> = attributes.or("shape", Vec::new())?;
    let mut reverse = attributes.or("reverse", false)?;
    let target: Vec<isize> = attributes.or("target_shape", Vec::new())?;
    let keep_highest = attributes.or("keep_highest", false)?;
    if codes.is_empty() {
        ensure!(!target.is_empty(), attributes.op, "the attribute shape is required");
        // In the older spelling, 0 stands for whatever is left.
        codes = target.iter().map(|&size| if size == 0 { -1 } else { size }).collect();
        codes[0] = if keep_highest { 0 } else { codes[0] };
        reverse = false;
    }
    function(move |inputs| {
        let [data] = inputs.exactly()?;
        let ordered = |mut sizes: Vec<isize>| {
            if reverse {
                sizes.reverse();
            }
            sizes
        };
        let own = Reshape::exactly(data.dims()).dims;
        let dims = decode(&ordered(codes.clone()), &ordered(own))
            .ok_or_else(|| inputs.invalid(format!("shape = {codes:?} does not fit {data:?}")))?;
        data.reshape(ordered(dims))
    })
}

/// Replaces the codes that refer to the input's sizes: 0 copies one, -2 copies the rest, -3 merges
/// two, and -4 splits one into the two values that follow. -1 stays, for [`Reshape`] to work out.
fn decode(codes: &[isize], own: &[isize]) -> Option<Vec<isize>> {
    let (mut codes, mut own, mut dims) = (codes.iter().copied(), own.iter().copied(), Vec::new());
    while let Some(code) = codes.next() {
        match code {
            0 => dims.push(own.next()?),
            -2 => dims.extend(&mut own),
            -3 => dims.push(own.next()? * own.next()?),
            -4 => {
                let whole = own.next()?;
                let parts = match (codes.next()?, codes.next()?) {
                    (-1, right @ 1..) => [whole / right, right],
                    (left @ 1.., -1) => [left, whole / left],
                    (left @ 1.., right @ 1..) => [left, right],
                    _ => return None,
                };
                dims.extend((parts[0].checked_mul(parts[1])? == whole).then_some(parts)?);
            }
            -1.. => {
                own.next();
                dims.push(code);
            }
            _ => return None,
        }
    }
    Some(dims)
}

pub(super) fn expand_dims(attributes: &mut Attributes) -> Result<Function> {
    let axis = attributes.required("axis")?;
    function(move |inputs| {
        let [data] = inputs.exactly()?;
        let mut dims = data.dims().to_vec();
        dims.insert(inputs.axis(axis, dims.len() + 1)?, 1);
        data.apply(Reshape::exactly(&dims), &[])
    })
}

pub(super) fn squeeze(attributes: &mut Attributes) -> Result<Function> {
    let named: Option<Vec<isize>> = attributes.optional("axis")?;
    function(move |inputs| {
        let [data] = inputs.exactly()?;
        let named = named.as_ref().map(|named| inputs.axes(named, data)).transpose()?;
        let mut dims = Vec::new();
        for (axis, &size) in data.dims().iter().enumerate() {
            let goes = named.as_ref().map_or(size == 1, |named| named.contains(&axis));
            ensure!(!goes || size == 1, inputs.op, "axis {axis} of {data:?} is not of size 1");
            dims.extend((!goes).then_some(size));
        }
        // MXNet has no array without axes.
        data.apply(Reshape::exactly(if dims.is_empty() { &[1] } else { &dims }), &[])
    })
}

pub(super) fn transpose(attributes: &mut Attributes) -> Result<Function> {
    let axes: Vec<isize> = attributes.or("axes", Vec::new())?;
    function(move |inputs| {
        let [data] = inputs.exactly()?;
        let reversed = (0..data.rank()).rev();
        data.transpose(if axes.is_empty() {
            reversed.collect()
        } else {
            inputs.axes(&axes, data)?
        })
    })
}

pub(super) fn swap_axes(attributes: &mut Attributes) -> Result<Function> {
    let pair = [attributes.or("dim1", 0)?, attributes.or("dim2", 0)?];
    function(move |inputs| {
        let [data] = inputs.exactly()?;
        let (pair, mut axes) = (inputs.axes(&pair, data)?, Vec::from_iter(0..data.rank()));
        axes.swap(pair[0], pair[1]);
        data.transpose(axes)
    })
}
