//! Operators that are one primitive each, and have no gradient.

use super::{BinaryOp, RegionPooling, Sampling, Total, Transform, exactly, resolve_axis};
use crate::{MemoryDesc, Result};
use oxidnn_primitives::{self as primitives, Primitive};
use std::ops::Range;

/// Replaces some positions of each sequence in a `[batch, heads, positions, depth]` cache.
///
/// The inputs are the cache, the new positions, and an integer for each sequence that says where they go.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CacheWrite;

impl CacheWrite {
    fn describe(&self, inputs: &[MemoryDesc]) -> Result<impl Primitive> {
        let [cache, new, starts] = exactly(self, inputs)?;
        Ok(primitives::CacheWrite::new(cache, new, starts))
    }
}

on_primitive!(forward CacheWrite, "cache write",
    fn in_place_inputs(&self, _: usize) -> Range<usize> {
        0..1
    }
);

/// Replaces some indices of the first axis, or combines them with new values by this operation.
///
/// The inputs are data, integer indices, and the new values, with a row for each index.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter(pub Option<BinaryOp>);

impl Scatter {
    fn describe(&self, inputs: &[MemoryDesc]) -> Result<impl Primitive> {
        let [src, indices, updates] = exactly(self, inputs)?;
        Ok(primitives::Scatter::new(self.0, src, indices, updates))
    }
}

on_primitive!(forward Scatter, "scatter",
    fn in_place_inputs(&self, _: usize) -> Range<usize> {
        0..1
    }
);

/// Gives each position of this axis the total of the values up to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cumulative(pub Total, pub isize);

impl Cumulative {
    fn describe(&self, inputs: &[MemoryDesc]) -> Result<impl Primitive> {
        let [src] = exactly(self, inputs)?;
        Ok(primitives::Cumulative::new(self.0, src, resolve_axis(self, self.1, src)?))
    }
}

on_primitive!(forward Cumulative, "running total");

/// The Fourier transform of `[..., length, 1 or 2]` floats. The last axis has the real and the imaginary part.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fourier(pub Transform);

impl Fourier {
    fn describe(&self, inputs: &[MemoryDesc]) -> Result<impl Primitive> {
        let [src] = exactly(self, inputs)?;
        Ok(primitives::Fourier::new(self.0, src))
    }
}

on_primitive!(forward Fourier, "fourier transform");

/// Reads `[batch, channels, space...]` data at the points of a `[batch, points..., axes]` grid, which lists
/// each point's coordinates from the last axis to the first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GridSample(pub Sampling);

impl GridSample {
    fn describe(&self, inputs: &[MemoryDesc]) -> Result<impl Primitive> {
        let [src, grid] = exactly(self, inputs)?;
        Ok(primitives::GridSample::new(self.0, src, grid))
    }
}

on_primitive!(forward GridSample, "grid sample");

/// Pools regions of images to a grid of bins. The inputs are the images, `[count, 4]` regions with left, top,
/// right and bottom, and the number of each one's image.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RoiAlign(pub RegionPooling);

impl RoiAlign {
    fn describe(&self, inputs: &[MemoryDesc]) -> Result<impl Primitive> {
        let [src, regions, images] = exactly(self, inputs)?;
        Ok(primitives::RoiAlign::new(self.0, src, regions, images))
    }
}

on_primitive!(forward RoiAlign, "roi align");

/// The matrix product of two tensors of one type, which may be any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WideMatmul;

impl WideMatmul {
    fn describe(&self, inputs: &[MemoryDesc]) -> Result<impl Primitive> {
        let [left, right] = exactly(self, inputs)?;
        Ok(primitives::WideMatmul::new(left, right))
    }
}

on_primitive!(forward WideMatmul, "wide matmul");
