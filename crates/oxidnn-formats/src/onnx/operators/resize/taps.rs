//! Any resizing, one axis at a time: each output is a weighted sum of gathered inputs.

use super::{Axis, Filter, Mapping, Settings};
use crate::onnx::node::Op;
use crate::onnx::operators::{along_axis, reshaped, scalar_like};
use oxidnn_ops::ops::{Coordinates, Eltwise, Formula, Gather, NearestRounding, Reduce, ReduceOp};
use oxidnn_ops::{DataType, Result, Tensor};
use oxidnn_primitives::{AxisPosition, ResizedAxis};

pub(super) fn resize(op: Op, settings: &Settings, x: &Tensor, axes: &[Axis]) -> Result<Tensor> {
    let (own_type, is_nearest) = (x.data_type(), matches!(settings.filter, Filter::Nearest(_)));
    let mut x = match own_type {
        _ if is_nearest => x.clone(),
        DataType::F64 | DataType::I64 | DataType::I32 => x.cast(DataType::F64)?,
        _ => x.cast(DataType::F32)?,
    };
    let mut outside = Vec::new();
    for (position, axis) in axes.iter().enumerate().filter(|(_, axis)| !axis.is_kept()) {
        let ResizedAxis { input, output, .. } = axis.sizes;
        if input == 0 && output > 0 {
            return Err(op.invalid(format!("axis {position} of {x:?} has no values to resize")));
        }
        let outputs = 0..op.table_len(output)?;
        let centres = Vec::from_iter(outputs.clone().map(|at| settings.centre(axis, at)));
        if let Mapping::Crop(value) = settings.mapping {
            let inside = 0.0..=input as f64 - 1.0;
            let is_outside = Vec::from_iter(centres.iter().map(|at| !inside.contains(at)));
            let is_outside = Tensor::from_slice(&[output], &is_outside)?.to(x.device())?;
            outside.push((along_axis(&is_outside, position, axes.len())?, value));
        }
        x = match settings.filter {
            Filter::Nearest(rounding) => {
                let nearest = outputs.map(|at| settings.nearest(axis, at, rounding) as i64);
                let indices = Tensor::from_slice(&[output], &Vec::from_iter(nearest))?;
                x.apply(Gather::new(position as isize), &[&indices])?
            }
            _ => settings.blend(op, &x, position, &axis.sizes, &centres)?,
        };
    }
    for (is_outside, value) in outside {
        x = is_outside.apply(Formula::Select, &[&scalar_like(&x, value)?, &x])?;
    }
    if x.data_type() != own_type && !own_type.is_float() {
        x = x.map(Eltwise::Round)?;
    }
    x.cast(own_type)
}

impl Axis {
    /// Where output `at` lies within the region.
    fn cropped(&self, at: usize) -> f64 {
        let ([start, end], ResizedAxis { input, output, .. }) = (self.region, self.sizes);
        let part = if output == 1 { 0.5 } else { at as f64 / (output - 1) as f64 };
        (start + part * (end - start)) * (input as f64 - 1.0)
    }

    /// With aligned corners, scales set the sizes and nothing else.
    fn sizes_for(&self, coordinates: Coordinates) -> ResizedAxis {
        match coordinates {
            Coordinates::AlignCorners => ResizedAxis::sized(self.sizes.input, self.sizes.output),
            _ => self.sizes,
        }
    }
}

impl Settings {
    /// Where in the input output `at` lies.
    fn centre(&self, axis: &Axis, at: usize) -> f64 {
        match self.mapping {
            Mapping::Common(own) => axis.sizes_for(own).centre(at, own).value(),
            Mapping::Crop(_) => axis.cropped(at),
        }
    }

    /// The input that output `at` copies.
    fn nearest(&self, axis: &Axis, at: usize, rounding: NearestRounding) -> usize {
        match self.mapping {
            Mapping::Common(own) => axis.sizes_for(own).nearest(at, own, rounding),
            // The region is in `f32`, so only at that precision is 0.4 of 5 a whole number.
            Mapping::Crop(_) => {
                AxisPosition::inexact(axis.cropped(at) as f32).nearest(rounding, axis.sizes.input)
            }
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
        axis: &ResizedAxis,
        centres: &[f64],
    ) -> Result<Tensor> {
        // Antialiasing widens the filter as much as the axis shrinks.
        let stretch = if self.antialias && axis.output > 0 {
            axis.scale.value().recip().max(1.0)
        } else {
            1.0
        };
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
        let mut dims = vec![1; x.rank() - position + 1];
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
