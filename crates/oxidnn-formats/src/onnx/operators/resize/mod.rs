//! Resize, and the Upsample that came before it.

mod taps;

use super::{Node, Table, Translation};
use crate::onnx::node::Op;
use oxidnn_ops::ops::{Coordinates, Interpolation, NearestRounding, Resize};
use oxidnn_ops::{DataType, Result, Tensor};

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
    HalfPixelSymmetric,
    HalfPixelUnshifted,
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
    input: usize,
    output: usize,
    scale: f64,
    /// The part of the input that [`Mapping::Crop`] covers, from 0 to 1.
    region: [f64; 2],
}

impl Axis {
    fn all(x: &Tensor) -> Vec<Axis> {
        let kept = |&input: &usize| Axis { input, output: input, scale: 1.0, region: [0.0, 1.0] };
        x.dims().iter().map(kept).collect()
    }

    fn is_kept(&self) -> bool {
        self.output == self.input && self.scale == 1.0 && self.region == [0.0, 1.0]
    }
}

fn upsample(node: &mut Node<'_>) -> Result<Translation> {
    let (op, linear) = (node.op, node.choice("mode", &[("nearest", false), ("linear", true)])?);
    node.compute(move |[x, scales], []| {
        let (mut axes, all) = (Axis::all(x), Vec::from_iter(0..x.dims().len()));
        set_scales(op, &mut axes, &all, scales)?;
        // These opsets leave the rounding open. This is ONNX Runtime's: up where an axis shrinks.
        let passes = [(NearestRounding::Floor, false), (NearestRounding::Ceil, true)];
        passes.into_iter().try_fold(x.clone(), |x, (rounding, shrinks)| {
            let own =
                |(&axis, kept): (&Axis, _)| if (axis.scale < 1.0) == shrinks { axis } else { kept };
            let settings = Settings {
                filter: if linear { Filter::Linear } else { Filter::Nearest(rounding) },
                mapping: Mapping::Common(Coordinates::Asymmetric),
                antialias: false,
                exclude_outside: false,
            };
            settings.apply(op, &x, &Vec::from_iter(axes.iter().zip(Axis::all(&x)).map(own)))
        })
    })
}

fn resize(node: &mut Node<'_>) -> Result<Translation> {
    let (op, settings, listed) = (node.op, Settings::read(node)?, node.ints("axes")?);
    let policies = [
        ("stretch", None),
        ("not_larger", Some(f64::min as fn(_, _) -> _)),
        ("not_smaller", Some(f64::max)),
    ];
    let policy = node.choice("keep_aspect_ratio_policy", &policies)?;
    node.compute(move |[x], inputs: [_; 3]| {
        let [region, scales, sizes] = inputs.map(|own| own.filter(|own| !own.desc().is_empty()));
        let (mut axes, rank) = (Axis::all(x), x.dims().len());
        let listed =
            listed.as_ref().map_or_else(|| Ok((0..rank).collect()), |own| op.axes(own, rank))?;
        match (scales, sizes) {
            (Some(scales), None) => set_scales(op, &mut axes, &listed, scales)?,
            (None, Some(sizes)) => set_sizes(op, &mut axes, &listed, sizes, policy)?,
            _ => return Err(op.invalid("it should have either scales or sizes")),
        }
        if let (Mapping::Crop(_), Some(region)) = (settings.mapping, region) {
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

fn set_scales(op: Op, axes: &mut [Axis], listed: &[usize], scales: &Tensor) -> Result<()> {
    for (&axis, scale) in listed.iter().zip(counted(op, op.floats(scales)?, listed.len())?) {
        if !(scale.is_normal() && scale > 0.0) {
            return Err(op.invalid(format!("a scale is {scale}, but should be above 0")));
        }
        let axis = &mut axes[axis];
        // The product is in `f32`, as in the runtimes: there, 10 times the nearest to 0.7 is 7.
        let output = if scale == 1.0 { axis.input } else { (axis.input as f32 * scale) as usize };
        (axis.output, axis.scale) = (output, scale.into());
    }
    Ok(())
}

/// `policy` picks one scale for all the listed axes.
fn set_sizes(
    op: Op,
    axes: &mut [Axis],
    listed: &[usize],
    sizes: &Tensor,
    policy: Option<fn(f64, f64) -> f64>,
) -> Result<()> {
    let sizes = counted(op, op.sizes("sizes", &op.ints(sizes)?)?, listed.len())?;
    for (&axis, size) in listed.iter().zip(sizes) {
        let axis = &mut axes[axis];
        if size != axis.input {
            (axis.output, axis.scale) = (size, size as f64 / axis.input as f64);
        }
    }
    let common = policy.and_then(|pick| listed.iter().map(|&axis| axes[axis].scale).reduce(pick));
    if let Some(scale) = common {
        for &axis in listed {
            let axis = &mut axes[axis];
            (axis.output, axis.scale) = ((axis.input as f64 * scale).round() as usize, scale);
        }
    }
    Ok(())
}

impl Settings {
    fn read(node: &mut Node<'_>) -> Result<Settings> {
        let mappings = [
            ("half_pixel", Mapping::Common(Coordinates::HalfPixel)),
            ("pytorch_half_pixel", Mapping::Common(Coordinates::PytorchHalfPixel)),
            ("align_corners", Mapping::Common(Coordinates::AlignCorners)),
            ("asymmetric", Mapping::Common(Coordinates::Asymmetric)),
            ("half_pixel_symmetric", Mapping::HalfPixelSymmetric),
            ("tf_half_pixel_for_nn", Mapping::HalfPixelUnshifted),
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

    fn apply(&self, op: Op, x: &Tensor, axes: &[Axis]) -> Result<Tensor> {
        if axes.iter().all(Axis::is_kept) {
            return Ok(x.clone());
        }
        match self.as_operator(x, axes) {
            Some(resize) => x.apply(resize, &[]),
            None => taps::resize(op, self, x, axes),
        }
    }

    /// The operator, if it covers this call. It is much faster than the general way.
    fn as_operator(&self, x: &Tensor, axes: &[Axis]) -> Option<Resize> {
        let (leading, spatial) = axes.split_at_checked(2)?;
        let interpolation = match self.filter {
            Filter::Nearest(rounding) => Interpolation::Nearest(rounding),
            Filter::Linear if !self.antialias => Interpolation::Linear,
            _ => return None,
        };
        let Mapping::Common(coordinates) = self.mapping else { return None };
        let fits = leading.iter().all(Axis::is_kept)
            && spatial.len() <= 3
            && spatial.iter().all(|axis| axis.output > 0)
            && (x.data_type().computes_in_f32()
                || matches!(x.data_type(), DataType::I8 | DataType::U8));
        let sizes = Vec::from_iter(spatial.iter().map(|axis| axis.output));
        // With aligned corners, scales set the sizes and nothing else.
        let scaled = spatial.iter().filter(|_| coordinates != Coordinates::AlignCorners);
        let scales = Vec::from_iter(scaled.map(|axis| axis.scale as f32));
        fits.then(|| Resize::new(sizes, interpolation).coordinates(coordinates).scales(&scales))
    }
}
