//! Resize, and the Upsample that came before it.

use super::{Node, Table, Translation};
use crate::onnx::node::Op;
use oxidnn_ops::ops::{Coordinates, Interpolation, NearestRounding, Resize};
use oxidnn_ops::{Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("Resize", |node| if node.opset < 11 { upsample(node) } else { resize(node) }),
    ("Upsample", upsample),
];

fn is_linear(node: &mut Node<'_>) -> Result<bool> {
    node.choice("mode", &[("nearest", false), ("linear", true)])
}

fn upsample(node: &mut Node<'_>) -> Result<Translation> {
    let (op, linear) = (node.op, is_linear(node)?);
    node.compute(move |[x, scales], []| {
        let scales = op.floats(scales)?;
        let (grows, shrinks) =
            (scales.iter().any(|&scale| scale > 1.0), scales.iter().any(|&scale| scale < 1.0));
        // These opsets leave the rounding open. This is ONNX Runtime's.
        let interpolation = match (grows, shrinks) {
            _ if linear => Interpolation::Linear,
            (_, false) => Interpolation::Nearest(NearestRounding::Floor),
            (false, true) => Interpolation::Nearest(NearestRounding::Ceil),
            (true, true) => {
                return Err(op.unsupported(format!("its scales {scales:?} both grow and shrink")));
            }
        };
        let resize = by_scales(
            op,
            x,
            &per_axis(op, None, scales, vec![1.0; x.dims().len()])?,
            interpolation,
        )?;
        x.apply(resize.coordinates(Coordinates::Asymmetric), &[])
    })
}

fn resize(node: &mut Node<'_>) -> Result<Translation> {
    let coordinates = [
        ("half_pixel", Coordinates::HalfPixel),
        ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
        ("align_corners", Coordinates::AlignCorners),
        ("asymmetric", Coordinates::Asymmetric),
    ];
    let roundings = [
        ("round_prefer_floor", NearestRounding::HalfDown),
        ("round_prefer_ceil", NearestRounding::HalfUp),
        ("floor", NearestRounding::Floor),
        ("ceil", NearestRounding::Ceil),
    ];
    let coordinates = node.choice("coordinate_transformation_mode", &coordinates)?;
    let nearest = Interpolation::Nearest(node.choice("nearest_mode", &roundings)?);
    let interpolation = if is_linear(node)? { Interpolation::Linear } else { nearest };
    node.only_default("antialias", 0)?;
    node.choice("keep_aspect_ratio_policy", &[("stretch", ())])?;
    // These three, and the region of interest, change only the results of modes that are refused.
    node.float("cubic_coeff_a")?;
    node.flag("exclude_outside")?;
    node.float("extrapolation_value")?;

    let (op, axes) = (node.op, node.ints("axes")?);
    node.compute(move |[x], [_region, scales, sizes]| {
        let (axes, dims) = (axes.as_deref(), x.dims());
        let resize =
            match [scales, sizes].map(|input| input.filter(|input| !input.desc().is_empty())) {
                [Some(scales), None] => by_scales(
                    op,
                    x,
                    &per_axis(op, axes, op.floats(scales)?, vec![1.0; dims.len()])?,
                    interpolation,
                )?,
                [None, Some(sizes)] => {
                    let sizes =
                        per_axis(op, axes, op.sizes("sizes", &op.ints(sizes)?)?, dims.to_vec())?;
                    Resize::new(spatial(op, &sizes, dims)?, interpolation)
                }
                _ => return Err(op.invalid("it should have either scales or sizes")),
            };
        // With aligned corners, scales set the sizes and nothing else.
        let resize =
            if coordinates == Coordinates::AlignCorners { resize.scales(&[]) } else { resize };
        x.apply(resize.coordinates(coordinates), &[])
    })
}

fn by_scales(op: Op, x: &Tensor, scales: &[f32], interpolation: Interpolation) -> Result<Resize> {
    let scales = spatial(op, scales, &[1.0; 2])?;
    let sizes =
        x.dims()[2..].iter().zip(scales).map(|(&size, scale)| (size as f32 * scale) as usize);
    Ok(Resize::new(Vec::from_iter(sizes), interpolation).scales(scales))
}

/// Puts `given` on `axes`, or on all the axes, in place of their `defaults`.
fn per_axis<T>(
    op: Op,
    axes: Option<&[isize]>,
    given: Vec<T>,
    mut defaults: Vec<T>,
) -> Result<Vec<T>> {
    let rank = defaults.len();
    let axes = axes.map_or_else(|| Ok((0..rank).collect()), |axes| op.axes(axes, rank))?;
    if given.len() != axes.len() {
        return Err(op.invalid(format!("it has {} values for the axes {axes:?}", given.len())));
    }
    axes.into_iter().zip(given).for_each(|(axis, value)| defaults[axis] = value);
    Ok(defaults)
}

/// The values of the spatial axes, if those of the batch and the channels are as in `unchanged`.
fn spatial<'a, T: PartialEq + std::fmt::Debug>(
    op: Op,
    values: &'a [T],
    unchanged: &[T],
) -> Result<&'a [T]> {
    if values.len() > 2 && values[..2] == unchanged[..2] {
        return Ok(&values[2..]);
    }
    Err(op.unsupported(format!("only spatial axes can be resized, and {values:?} asks for others")))
}
