//! Operators that read an image at positions which a tensor gives.

use super::products::matmul;
use super::windows::{Convolution, tap_positions};
use super::{
    Node, Table, Translation, along_axis, counting, in_floats, reshaped, scalar, scalar_like,
    unsqueezed,
};
use oxidnn_ops::ops::{
    Concat, Filter, GridSample, GridUnits, Outside, RegionPooling, RoiAlign, Sampling, Scalar,
    Slice,
};
use oxidnn_ops::{DataType, Precision, Result, Tensor, compute};

pub(super) const OPERATORS: Table = &[
    ("AffineGrid", affine_grid),
    ("DeformConv", deformable_conv),
    ("GridSample", grid_sample),
    ("RoiAlign", roi_align),
];

fn grid_sample(node: &mut Node<'_>) -> Result<Translation> {
    let [linear, cubic] =
        if node.opset < 20 { ["bilinear", "bicubic"] } else { ["linear", "cubic"] };
    let borders = [
        ("zeros", Outside::Zeros),
        ("border", Outside::Border),
        ("reflection", Outside::Reflection),
    ];
    let sampling = Sampling {
        filter: node.choice(
            "mode",
            &[(linear, Filter::Linear), ("nearest", Filter::Nearest), (cubic, Filter::Cubic)],
        )?,
        outside: node.choice("padding_mode", &borders)?,
        units: if node.flag("align_corners")? { GridUnits::Centres } else { GridUnits::Edges },
    };
    node.compute(move |[x, grid], []| in_floats(x, |x| x.apply(GridSample(sampling), &[grid])))
}

fn roi_align(node: &mut Node<'_>) -> Result<Translation> {
    let mut side = |name| Ok(node.size(name)?.unwrap_or(1));
    let bins = [side("output_height")?, side("output_width")?];
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let pooling = RegionPooling {
        bins,
        scale: Scalar(node.float("spatial_scale")?.unwrap_or(1.0)),
        samples: node.size("sampling_ratio")?.filter(|&count| count > 0),
        is_aligned: node.opset >= 16 && node.choice("coordinate_transformation_mode", &modes)?,
        is_max: node.choice("mode", &[("avg", false), ("max", true)])?,
    };
    node.compute(move |[x, regions, images], []| x.apply(RoiAlign(pooling), &[regions, images]))
}

/// Joins tensors that broadcast to `dims`, along a new last axis.
fn stacked(parts: &[Tensor], dims: &[usize]) -> Result<Tensor> {
    let parts: Vec<_> = parts
        .iter()
        .map(|own| unsqueezed(&own.broadcast_to(dims)?, dims.len()))
        .collect::<Result<_>>()?;
    Ok(compute(&Concat::new(-1), &Vec::from_iter(&parts), &mut [])?.remove(0))
}

fn affine_grid(node: &mut Node<'_>) -> Result<Translation> {
    let (op, is_aligned) = (node.op, node.flag("align_corners")?);
    node.compute(move |[theta, size], []| {
        let size = op.sizes("size", &op.ints(size)?)?;
        let ([batch, _, space @ ..], axes @ 2..=3) = (&size[..], size.len().saturating_sub(2))
        else {
            return Err(
                op.invalid(format!("the size {size:?} should have two or three spatial axes"))
            );
        };
        let along = |(axis, &len): (usize, &usize)| {
            let step = 2.0 / (len as f64 - f64::from(is_aligned)).max(1.0);
            let first = if is_aligned { -1.0 } else { step / 2.0 - 1.0 };
            let steps = counting(op, len, theta.device())?.cast(DataType::F64)?;
            along_axis(
                &steps.mul(&scalar(step)?)?.add(&scalar(first)?)?.cast(theta.data_type())?,
                axis,
                axes,
            )
        };
        let parts: Vec<_> = space
            .iter()
            .enumerate()
            .rev()
            .map(along)
            .chain([scalar_like(theta, 1)])
            .collect::<Result<_>>()?;
        let points = stacked(&parts, space)?;
        let points = reshaped(&points, &[space.iter().product(), axes + 1])?;
        let moved = matmul(
            Precision::F32,
            &points,
            &reshaped(theta, &[*batch, axes, axes + 1])?.transpose([0, 2, 1])?,
        )?;
        reshaped(&moved, &[&[*batch], space, &[axes]].concat())
    })
}

/// It samples what each tap meets, and multiplies that matrix by the weights.
fn deformable_conv(node: &mut Node<'_>) -> Result<Translation> {
    let (op, convolution, shifts) =
        (node.op, Convolution::read(node)?, node.size("offset_group")?.unwrap_or(1));
    node.compute(move |[x, weights, offsets], [bias, mask]| {
        let conv = convolution.for_weights(weights)?;
        let singles = [x, weights].map(|own| own.desc().any().with_type(DataType::F32));
        let dims = oxidnn_ops::Operator::infer(&conv, &singles)?[0].dims().to_vec();
        let ((&[batch, channels], space), kernel) =
            (x.dims().split_first_chunk().expect("it was checked"), &weights.dims()[2..]);
        let (taps, points, axes) =
            (kernel.iter().product::<usize>(), dims[2..].iter().product(), space.len());
        if shifts == 0 || shifts > channels || !channels.is_multiple_of(shifts) {
            return Err(op.invalid(format!(
                "{channels} channels do not fall into {shifts} groups of offsets"
            )));
        }
        for (given, per_tap) in [(offsets, axes)].into_iter().chain(mask.map(|own| (own, 1))) {
            let wanted = [&[batch, shifts * taps * per_tap], &dims[2..]].concat();
            if given.dims() != wanted {
                return Err(op.invalid(format!("{given:?} should have the dimensions {wanted:?}")));
            }
        }
        let regular = tap_positions(op, &conv.window, space, kernel, x.device())?;
        let unpadded = |(own, &before): (&Tensor, &usize)| {
            own.sub(&scalar(before as i64)?)?.cast(x.data_type())
        };
        let parts: Vec<_> =
            regular.by_axis.iter().zip(&regular.before).map(unpadded).collect::<Result<_>>()?;
        let regular =
            reshaped(&stacked(&parts, &[kernel, &dims[2..]].concat())?, &[taps, points, axes])?;
        let images = batch * shifts;
        let grid = reshaped(offsets, &[images, taps, axes, points])?
            .transpose([0, 1, 3, 2])?
            .add(&regular)?;
        let sampling =
            Sampling { filter: Filter::Linear, outside: Outside::Zeros, units: GridUnits::Pixels };
        let grid = grid.apply(Slice::new(3, axes - 1, axes).step(-1), &[])?;
        let mut samples = reshaped(x, &[&[images, channels / shifts], space].concat())?
            .apply(GridSample(sampling), &[&grid])?;
        if let Some(mask) = mask {
            samples = samples.mul(&reshaped(mask, &[images, 1, taps, points])?)?;
        }
        let (groups, depth) = (conv.groups, channels / conv.groups * taps);
        let weights = reshaped(weights, &[groups, dims[1] / groups, depth])?;
        let result = reshaped(
            &matmul(
                conv.precision,
                &weights,
                &reshaped(&samples, &[batch, groups, depth, points])?,
            )?,
            &dims,
        )?;
        bias.map_or(Ok(result.clone()), |bias| result.add(&along_axis(bias, 1, dims.len())?))
    })
}
