//! Resize, and the Upsample that came before it.

mod taps;

use super::{Node, Table, Translation};
use crate::onnx::node::Op;
use oxidnn_ops::ops::{Coordinates, Interpolation, NearestRounding, Resize};
use oxidnn_ops::{DataType, Result, Tensor};
use oxidnn_primitives::ResizedAxis;
use std::cmp::Ordering;
use std::ops::Range;

pub(super) const OPERATORS: Table = &[
    ("Resize", |node| if node.opset < 11 { upsample(node) } else { resize(node) }),
    ("Upsample", upsample),
];

#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Nearest(NearestRounding),
    Linear,
    /// With the slope of the filter at a distance of 1.
    Cubic(f64),
}

/// Where in the input a position of the result lies.
#[derive(Clone, Copy, PartialEq)]
enum Mapping {
    Common(Coordinates),
    /// Within a region. What falls outside the input gets this value.
    Crop(f32),
}

#[derive(Clone, Copy)]
struct Settings {
    filter: Filter,
    mapping: Mapping,
    antialias: bool,
    exclude_outside: bool,
}

/// What happens to one axis.
#[derive(Clone, Copy)]
struct Axis {
    sizes: ResizedAxis,
    /// The part of the input that [`Mapping::Crop`] covers, from 0 to 1.
    region: [f64; 2],
}

impl Axis {
    fn whole(sizes: ResizedAxis) -> Axis {
        Axis { sizes, region: [0.0, 1.0] }
    }

    fn is_kept(&self) -> bool {
        self.sizes.is_kept() && self.region == [0.0, 1.0]
    }
}

fn upsample(node: &mut Node<'_>) -> Result<Translation> {
    let (op, linear) = (node.op, node.choice("mode", &[("nearest", false), ("linear", true)])?);
    let resize = move |x: &Tensor, scales: &Tensor| {
        let rank = x.rank();
        let scales = read_scales(op, rank, &Vec::from_iter(0..rank), scales)?;
        // These opsets leave the rounding open. This is ONNX Runtime's: up where an axis shrinks.
        let passes = [(NearestRounding::Floor, false), (NearestRounding::Ceil, true)];
        passes.into_iter().try_fold(x.clone(), |x, (rounding, shrinks)| {
            let own = |&scale: &f32| if (scale < 1.0) == shrinks { scale } else { 1.0 };
            let settings = Settings {
                filter: if linear { Filter::Linear } else { Filter::Nearest(rounding) },
                mapping: Mapping::Common(Coordinates::Asymmetric),
                antialias: false,
                exclude_outside: false,
            };
            settings.scale(op, &x, &Vec::from_iter(scales.iter().map(own)))
        })
    };
    if node.opset >= 9 {
        return node.compute(move |[x, scales], []| resize(x, scales));
    }
    let scales = node.required("scales", Node::floats)?;
    let scales = Tensor::from_slice(&[scales.len()], &scales)?;
    node.compute(move |[x], []| resize(x, &scales))
}

fn resize(node: &mut Node<'_>) -> Result<Translation> {
    let (op, settings, listed) = (node.op, Settings::read(node)?, node.ints("axes")?);
    let policies = [
        ("stretch", None),
        ("not_larger", Some(Ordering::Less)),
        ("not_smaller", Some(Ordering::Greater)),
    ];
    let policy = node.choice("keep_aspect_ratio_policy", &policies)?;
    node.compute(move |[x], inputs: [_; 3]| {
        let [region, scales, sizes] = inputs.map(|own| own.filter(|own| !own.desc().is_empty()));
        let region = region.filter(|_| matches!(settings.mapping, Mapping::Crop(_)));
        let rank = x.rank();
        let listed =
            listed.as_ref().map_or_else(|| Ok((0..rank).collect()), |own| op.axes(own, rank))?;
        let mut axes = match (scales, sizes) {
            (Some(scales), None) => {
                let scales = read_scales(op, rank, &listed, scales)?;
                if region.is_none() {
                    return settings.scale(op, x, &scales);
                }
                scaled_axes(x, &scales)
            }
            (None, Some(sizes)) => sized_axes(op, x, &listed, sizes, policy)?,
            _ => return Err(op.invalid("it should have either scales or sizes")),
        };
        if let Some(region) = region {
            let bounds = counted(op, op.floats(region)?, 2 * listed.len())?;
            for (index, &axis) in listed.iter().enumerate() {
                axes[axis].region = [index, index + listed.len()].map(|at| bounds[at].into());
            }
        }
        settings.apply(op, x, &axes)
    })
}

fn counted<T>(op: Op, values: Vec<T>, count: usize) -> Result<Vec<T>> {
    match values.len() {
        len if len == count => Ok(values),
        len => Err(op.invalid(format!("an input has {len} values, where its axes take {count}"))),
    }
}

/// One scale for each axis, which is 1 for those that are not listed.
fn read_scales(op: Op, rank: usize, listed: &[usize], given: &Tensor) -> Result<Vec<f32>> {
    let mut scales = vec![1.0; rank];
    for (&axis, scale) in listed.iter().zip(counted(op, op.floats(given)?, listed.len())?) {
        if !(scale.is_normal() && scale > 0.0) {
            return Err(op.invalid(format!("a scale is {scale}, but should be above 0")));
        }
        scales[axis] = scale;
    }
    Ok(scales)
}

fn scaled_axes(x: &Tensor, scales: &[f32]) -> Vec<Axis> {
    let scaled = |(&input, &scale)| Axis::whole(ResizedAxis::scaled(input, scale));
    x.dims().iter().zip(scales).map(scaled).collect()
}

/// With a `policy`, all the listed axes take the least or the greatest of their scales.
fn sized_axes(
    op: Op,
    x: &Tensor,
    listed: &[usize],
    sizes: &Tensor,
    policy: Option<Ordering>,
) -> Result<Vec<Axis>> {
    let mut axes = Vec::from_iter(x.dims().iter().map(|&input| ResizedAxis::sized(input, input)));
    let sizes = counted(op, op.sizes("sizes", &op.ints(sizes)?)?, listed.len())?;
    for (&axis, size) in listed.iter().zip(sizes) {
        axes[axis] = ResizedAxis::sized(axes[axis].input, size);
    }
    let ratios = listed.iter().map(|&axis| axes[axis]).filter(|axis| axis.input > 0);
    let common = policy.and_then(|wanted| {
        let cross = |a: ResizedAxis, b: ResizedAxis| a.output as u128 * b.input as u128;
        ratios.reduce(|a, b| if cross(a, b).cmp(&cross(b, a)) == wanted { a } else { b })
    });
    if let Some(ResizedAxis { input, output, scale }) = common {
        for &axis in listed {
            let doubled = 2 * axes[axis].input as u128 * output as u128 / input as u128;
            axes[axis].output = doubled.div_ceil(2).try_into().unwrap_or(usize::MAX);
            axes[axis].scale = scale;
        }
    }
    Ok(axes.into_iter().map(Axis::whole).collect())
}

impl Settings {
    fn read(node: &mut Node<'_>) -> Result<Settings> {
        let mappings = [
            ("half_pixel", Mapping::Common(Coordinates::HalfPixel)),
            ("pytorch_half_pixel", Mapping::Common(Coordinates::PytorchHalfPixel)),
            ("align_corners", Mapping::Common(Coordinates::AlignCorners)),
            ("asymmetric", Mapping::Common(Coordinates::Asymmetric)),
            ("half_pixel_symmetric", Mapping::Common(Coordinates::HalfPixelSymmetric)),
            ("tf_half_pixel_for_nn", Mapping::Common(Coordinates::HalfPixelUnshifted)),
            (
                "tf_crop_and_resize",
                Mapping::Crop(node.float("extrapolation_value")?.unwrap_or(0.0)),
            ),
        ];
        let roundings = [
            ("round_prefer_floor", NearestRounding::HalfDown),
            ("round_prefer_ceil", NearestRounding::HalfUp),
            ("floor", NearestRounding::Floor),
            ("ceil", NearestRounding::Ceil),
        ];
        let filters = [
            ("nearest", Filter::Nearest(node.choice("nearest_mode", &roundings)?)),
            ("linear", Filter::Linear),
            ("cubic", Filter::Cubic(node.float("cubic_coeff_a")?.unwrap_or(-0.75).into())),
        ];
        Ok(Settings {
            filter: node.choice("mode", &filters)?,
            mapping: node.choice("coordinate_transformation_mode", &mappings)?,
            antialias: node.flag("antialias")?,
            exclude_outside: node.flag("exclude_outside")?,
        })
    }

    /// Resizes by a scale for each axis. Where the operator covers the call, the sizes of `x` are
    /// not read, so one graph serves them all.
    fn scale(&self, op: Op, x: &Tensor, scales: &[f32]) -> Result<Tensor> {
        let kept = Vec::from_iter(scales.iter().map(|&scale| scale == 1.0));
        if !kept.contains(&false) {
            return Ok(x.clone());
        }
        match self.as_operator(x).zip(spatial_axes(&kept)) {
            Some(((interpolation, coordinates), spatial)) => {
                let resize = Resize::by(&scales[spatial.clone()], interpolation);
                apply_to_axes(x, resize.coordinates(coordinates), spatial)
            }
            None => taps::resize(op, self, x, &scaled_axes(x, scales)),
        }
    }

    fn apply(&self, op: Op, x: &Tensor, axes: &[Axis]) -> Result<Tensor> {
        let kept = Vec::from_iter(axes.iter().map(Axis::is_kept));
        if !kept.contains(&false) {
            return Ok(x.clone());
        }
        let Some(((interpolation, coordinates), spatial)) =
            self.as_operator(x).zip(spatial_axes(&kept))
        else {
            return taps::resize(op, self, x, axes);
        };
        let sizes = || axes[spatial.clone()].iter().map(|axis| axis.sizes);
        let mut resize = Resize::new(Vec::from_iter(sizes().map(|own| own.output)), interpolation);
        if coordinates != Coordinates::AlignCorners && !sizes().all(|own| own.has_own_ratio()) {
            // The operator takes another axis's ratio only as an `f32`, which could miss a tie.
            if interpolation != Interpolation::Linear {
                return taps::resize(op, self, x, axes);
            }
            let value =
                |own: ResizedAxis| if own.is_kept() { 1.0 } else { own.scale.value() as f32 };
            resize = resize.scales(&Vec::from_iter(sizes().map(value)));
        }
        apply_to_axes(x, resize.coordinates(coordinates), spatial)
    }

    /// The operator's settings, if it covers this call. It is much faster than the general way.
    fn as_operator(&self, x: &Tensor) -> Option<(Interpolation, Coordinates)> {
        let interpolation = match self.filter {
            Filter::Nearest(rounding) => Interpolation::Nearest(rounding),
            Filter::Linear if !self.antialias => Interpolation::Linear,
            _ => return None,
        };
        let Mapping::Common(coordinates) = self.mapping else { return None };
        let fits =
            x.data_type().computes_in_f32() || matches!(x.data_type(), DataType::I8 | DataType::U8);
        fits.then_some((interpolation, coordinates))
    }
}

/// The spatial axes, if only they change and the channels come before or after them.
fn spatial_axes(kept: &[bool]) -> Option<Range<usize>> {
    match kept {
        _ if !(3..=5).contains(&kept.len()) => None,
        [true, true, ..] => Some(2..kept.len()),
        [true, .., true] => Some(1..kept.len() - 1),
        _ => None,
    }
}

fn apply_to_axes(x: &Tensor, resize: Resize, spatial: Range<usize>) -> Result<Tensor> {
    match spatial.start {
        1 => x.move_axis(-1, 1)?.apply(resize, &[])?.move_axis(1, -1),
        _ => x.apply(resize, &[]),
    }
}
