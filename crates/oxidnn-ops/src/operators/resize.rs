//! Resampling.

use super::backward::{HasBackward, hint};
use super::{Backward, Coordinates, Interpolation, Scalar, exactly};
use crate::kernel::{Call, Gradient, Prepared};
use crate::{MemoryDesc, Result};
use oxidnn_primitives::{Resampling, ResizedAxis, ensure};

/// Resamples the one to three spatial axes of `[batch, channels, space...]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Resize {
    /// The result's size on each spatial axis; empty if it follows from the scales.
    pub size: Vec<usize>,
    /// How a value between positions is found.
    pub interpolation: Interpolation,
    /// Where in the input a position of the result lies.
    pub coordinates: Coordinates,
    /// The scale of each spatial axis; empty stands for the ratio of the sizes.
    pub scales: Vec<Scalar>,
}

impl Resize {
    /// With half-pixel coordinates.
    pub fn new(size: impl Into<Vec<usize>>, interpolation: Interpolation) -> Self {
        Resize {
            size: size.into(),
            interpolation,
            coordinates: Coordinates::HalfPixel,
            scales: Vec::new(),
        }
    }

    /// Multiplies each spatial size by its scale and rounds down, as ONNX does. The coordinates are
    /// half-pixel. With [`Coordinates::AlignCorners`], the scales set the sizes and nothing else.
    pub fn by(scales: &[f32], interpolation: Interpolation) -> Self {
        Resize::new([], interpolation).scales(scales)
    }

    /// The result's size on each spatial axis, for an input of these dimensions.
    pub fn size_for(&self, dims: &[usize]) -> Vec<usize> {
        if !self.size.is_empty() {
            return self.size.clone();
        }
        let scaled = |(&size, scale): (_, &Scalar)| ResizedAxis::scaled(size, scale.0).output;
        dims.iter().skip(2).zip(&self.scales).map(scaled).collect()
    }

    /// The scale that places the results on a spatial axis, unless the ratio of the sizes does.
    #[doc(hidden)]
    pub fn scale(&self, axis: usize) -> Option<f32> {
        let only_sets_sizes = self.size.is_empty() && self.coordinates == Coordinates::AlignCorners;
        self.scales.get(axis).filter(|_| !only_sets_sizes).map(|scale| scale.0)
    }

    setters! {
        /// Sets where in the input a position of the result lies.
        coordinates(coordinates: Coordinates) = coordinates;
        /// Sets scales that differ from the ratio of the sizes.
        scales(scales: &[f32]) = scales.iter().copied().map(Scalar).collect();
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<Resampling> {
        let [src] = exactly(self, inputs)?;
        let scales: Vec<f32> = self.scales.iter().map(|scale| scale.0).collect();
        if self.size.is_empty() {
            ensure!(
                scales.len() + 2 == src.rank()
                    && scales.iter().all(|scale| *scale > 0.0 && scale.is_finite()),
                "resize",
                "scales {scales:?} should be a finite value above 0 for each spatial axis of {src}"
            );
        }
        Ok(Resampling::new(src, self.size_for(src.dims()), self.interpolation)
            .coordinates(self.coordinates)
            .scales(&Vec::from_iter((0..).map_while(|axis| self.scale(axis)))))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        Ok(vec![Backward::gradient("resize backward", self, inputs, [], [0])])
    }
}

on_primitive!(Resize, "resize");

impl HasBackward for Resize {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let forward = hint(&self.describe(&backward.inputs)?, call)?;
        call.primitive(&forward.backward().diff_dst(&call.inputs()[0]))
    }
}
