//! Any resizing, one axis at a time: each output is a weighted sum of gathered inputs.

use super::{Axis, Filter, Mapping, Settings};
use crate::onnx::node::Op;
use crate::onnx::operators::{along_axis, reshaped, scalar_like};
use oxidnn_ops::ops::{Coordinates, Formula, Gather, NearestRounding, Reduce, ReduceOp};
use oxidnn_ops::{DataType, Result, Tensor};

pub(super) fn resize(op: Op, settings: &Settings, x: &Tensor, axes: &[Axis]) -> Result<Tensor> {
    let (own_type, is_nearest) = (x.data_type(), matches!(settings.filter, Filter::Nearest(_)));
    let mut x = match own_type {
        _ if is_nearest => x.clone(),
        DataType::F64 | DataType::I64 | DataType::I32 => x.cast(DataType::F64)?,
        _ => x.cast(DataType::F32)?,
    };
    let mut outside = Vec::new();
    for (position, axis) in axes.iter().enumerate().filter(|(_, axis)| !axis.is_kept()) {
        if axis.input == 0 && axis.output > 0 {
            return Err(op.invalid(format!("axis {position} of {x:?} has no values to resize")));
        }
        let centres = (0..op.table_len(axis.output)?).map(|at| settings.centre(axis, at as f64));
        let (centres, last) = (Vec::from_iter(centres), axis.input as f64 - 1.0);
        if let Mapping::Crop(value) = settings.mapping {
            let is_outside = Vec::from_iter(centres.iter().map(|&at| at < 0.0 || at > last));
            let is_outside = Tensor::from_slice(&[axis.output], &is_outside)?.to(x.device())?;
            outside.push((along_axis(&is_outside, position, axes.len())?, value));
        }
        x = match settings.filter {
            Filter::Nearest(rounding) => {
                let nearest =
                    centres.iter().map(|&at| round(at, rounding).min(last) as usize as i64);
                let indices = Tensor::from_slice(&[axis.output], &Vec::from_iter(nearest))?;
                x.apply(Gather::new(position as isize), &[&indices])?
            }
            _ => settings.blend(op, &x, position, axis, &centres)?,
        };
    }
    for (is_outside, value) in outside {
        x = is_outside.apply(Formula::Select, &[&scalar_like(&x, value)?, &x])?;
    }
    if x.data_type() != own_type && !own_type.is_float() {
        x = x.apply(Formula::Round, &[])?;
    }
    x.cast(own_type)
}

fn round(at: f64, rounding: NearestRounding) -> f64 {
    match rounding {
        NearestRounding::Floor => at.floor(),
        NearestRounding::Ceil => at.ceil(),
        NearestRounding::HalfDown => (at - 0.5).ceil(),
        _ => (at + 0.5).floor(),
    }
}

impl Settings {
    /// Where in the input output `at` lies.
    fn centre(&self, axis: &Axis, at: f64) -> f64 {
        use Coordinates::{AlignCorners, Asymmetric, PytorchHalfPixel};
        let (input, output, scale) = (axis.input as f64, axis.output as f64, axis.scale);
        let ([start, end], half_pixel) = (axis.region, (at + 0.5) / scale - 0.5);
        match self.mapping {
            Mapping::Common(AlignCorners | PytorchHalfPixel) if axis.output == 1 => 0.0,
            Mapping::Common(AlignCorners) => at * (input - 1.0) / (output - 1.0),
            Mapping::Common(Asymmetric) => at / scale,
            Mapping::Common(_) => half_pixel,
            Mapping::HalfPixelSymmetric => half_pixel + (input - output / scale) / 2.0,
            Mapping::HalfPixelUnshifted => (at + 0.5) / scale,
            Mapping::Crop(_) if axis.output == 1 => (start + end) / 2.0 * (input - 1.0),
            Mapping::Crop(_) => (start + at * (end - start) / (output - 1.0)) * (input - 1.0),
        }
    }

    /// The filter's value at this distance from the centre.
    fn weight(&self, distance: f64) -> f64 {
        match (self.filter, distance) {
            (Filter::Cubic(a), d @ ..=1.0) => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            (Filter::Cubic(a), d @ ..2.0) => a * (((d - 5.0) * d + 8.0) * d - 4.0),
            _ => (1.0 - distance).max(0.0),
        }
    }

    fn blend(
        &self,
        op: Op,
        x: &Tensor,
        position: usize,
        axis: &Axis,
        centres: &[f64],
    ) -> Result<Tensor> {
        // Antialiasing widens the filter as much as the axis shrinks.
        let stretch =
            if self.antialias && axis.output > 0 { axis.scale.recip().max(1.0) } else { 1.0 };
        let reach = (stretch * if self.filter == Filter::Linear { 1.0 } else { 2.0 }).ceil();
        let (taps, last) = ((2.0 * reach) as usize, axis.input as f64 - 1.0);
        op.table_len(taps.saturating_mul(centres.len()))?;

        let (mut indices, mut weights) = (Vec::new(), Vec::new());
        for &centre in centres {
            let sources = (1..=taps).map(|tap| centre.floor() - reach + tap as f64);
            let weight = |source: f64| match self.exclude_outside && !(0.0..=last).contains(&source)
            {
                true => 0.0,
                false => self.weight((source - centre).abs() / stretch),
            };
            let total: f64 = sources.clone().map(weight).sum();
            indices.extend(sources.clone().map(|source| source.min(last) as usize as i64));
            weights.extend(
                sources.map(|source| if total == 0.0 { 0.0 } else { weight(source) / total }),
            );
        }
        let mut dims = vec![1; x.dims().len() - position + 1];
        dims[..2].copy_from_slice(&[centres.len(), taps]);
        let weights = Tensor::from_slice(&dims, &weights)?.cast(x.data_type())?;
        let sources =
            x.apply(Gather::new(position as isize), &[&Tensor::from_slice(&dims[..2], &indices)?])?;
        let sums = sources
            .mul(&weights)?
            .apply(Reduce::new(ReduceOp::Sum, [position as isize + 1]), &[])?;
        let mut dims = x.dims().to_vec();
        dims[position] = centres.len();
        reshaped(&sums, &dims)
    }
}
