//! Which inputs each output is made of.

use super::Interpolation;
use super::axis::{Coordinates, ResizedAxis};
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
            let ResizedAxis { input, output, .. } = axis.sizes;
            Taps::new(input, output, Period::new(input, output), sources)
        });
        Ok([depth?, height?, width?])
    }
}

/// The resampling of one spatial axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub(super) sizes: ResizedAxis,
    pub(super) interpolation: Interpolation,
    pub(super) coordinates: Coordinates,
}

impl Axis {
    /// The one or two inputs of output `at`, with their weights. None has a weight of 0, which
    /// would turn an infinite neighbour into NaN.
    pub(super) fn sources(&self, at: usize) -> impl Iterator<Item = (usize, f64)> + use<> {
        let Axis { sizes, interpolation, coordinates } = *self;
        let (below, fraction) = match interpolation {
            Interpolation::Linear => sizes.centre(at, coordinates).within(sizes.input),
            Interpolation::Nearest(rounding) => (sizes.nearest(at, coordinates, rounding), 0.0),
        };
        [(below, 1.0 - fraction), (below + 1, fraction)].into_iter().filter(|source| source.1 > 0.0)
    }
}
