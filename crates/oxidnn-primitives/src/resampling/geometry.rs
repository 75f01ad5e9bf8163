//! Which inputs each output is made of.

use super::{Coordinates, Interpolation, NearestRounding};
use crate::plan::Decline;
use crate::stencil::{Period, Taps};
use crate::window::AXES;

/// A validated resampling.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub(super) batch: usize,
    pub(super) channels: usize,
    pub(super) axes: [Axis; AXES],
}

impl Geometry {
    pub(super) fn taps(&self) -> Result<[Taps; AXES], Decline> {
        let [depth, height, width] = self.axes.map(|axis| {
            let sources = |at| axis.sources(at).map(|(index, weight)| (index, weight as f32));
            Taps::new(axis.input, axis.output, Period::new(axis.input, axis.output), sources)
        });
        Ok([depth?, height?, width?])
    }
}

/// The resampling of one spatial axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub(super) input: usize,
    pub(super) output: usize,
    /// `None` where it is `output / input`.
    scale: Option<f32>,
    interpolation: Interpolation,
    coordinates: Coordinates,
}

impl Axis {
    pub(super) fn new(
        input: usize,
        output: usize,
        scale: Option<f32>,
        interpolation: Interpolation,
        coordinates: Coordinates,
    ) -> Self {
        let scale = scale.filter(|&scale| scale != (output as f64 / input as f64) as f32);
        Axis { input, output, scale, interpolation, coordinates }
    }

    /// The one or two inputs of output `at`, with their weights. None has a weight of 0, which
    /// would turn an infinite neighbour into NaN.
    pub(super) fn sources(&self, at: usize) -> impl Iterator<Item = (usize, f64)> + use<> {
        let (below, fraction) = self.coordinate(at);
        let upper_weight = match self.interpolation {
            Interpolation::Linear => fraction,
            Interpolation::Nearest(rounding) => f64::from(match rounding {
                NearestRounding::Floor => false,
                NearestRounding::Ceil => fraction > 0.0,
                NearestRounding::HalfDown => fraction > 0.5,
                NearestRounding::HalfUp => fraction >= 0.5,
            }),
        };
        [(below, 1.0 - upper_weight), (below + 1, upper_weight)]
            .into_iter()
            .filter(|source| source.1 > 0.0)
    }

    /// Where output `at` lies within the input: the whole part and the fraction.
    fn coordinate(&self, at: usize) -> (usize, f64) {
        use Coordinates::*;
        if self.output == 1 && matches!(self.coordinates, AlignCorners | PytorchHalfPixel) {
            return (0, 0.0);
        }
        let Some(scale) = self.scale else {
            let (o, n, m) = (at as u128, self.input as u128, self.output as u128);
            let (numerator, denominator) = match self.coordinates {
                HalfPixel | PytorchHalfPixel => (((2 * o + 1) * n).saturating_sub(m), 2 * m),
                AlignCorners => (o * (n - 1), m - 1),
                Asymmetric => (o * n, m),
            };
            let numerator = numerator.min((n - 1) * denominator);
            let fraction = (numerator % denominator) as f64 / denominator as f64;
            return ((numerator / denominator) as usize, fraction);
        };
        // In `f32`, as in the frameworks: there, 1 over the scale nearest to ⅓ is 3, not just below.
        let (o, n) = (at as f32, self.input as f32);
        let coordinate = match self.coordinates {
            HalfPixel | PytorchHalfPixel => (o + 0.5) / scale - 0.5,
            AlignCorners => o * (n - 1.0) / (scale * n - 1.0),
            Asymmetric => o / scale,
        };
        // `max` also turns the NaN of 0/0 into 0.
        let coordinate = f64::from(coordinate.max(0.0)).min((self.input - 1) as f64);
        (coordinate as usize, coordinate.fract())
    }
}
