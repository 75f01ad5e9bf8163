//! Operators that are one primitive each, and have no gradient.

use super::{BinaryOp, Builtin, RegionPooling, Sampling, Total, Transform, exactly, resolve_axis};
use crate::kernel::{Call, Prepared};
use crate::{MemoryDesc, Operator, Result};
use oxidnn_primitives::{self as primitives, Primitive};
use std::ops::Range;

/// Implements an operator by its primitive. Other methods of [`Operator`] may follow.
macro_rules! forward_only {
    ($op:ident, $name:literal, |$own:pat_param, $inputs:pat_param| $describe:expr $(, $method:item)*) => {
        impl $op {
            fn describe(&self, inputs: &[MemoryDesc]) -> Result<impl Primitive> {
                let ($own, $inputs) = (self, exactly(self, inputs)?);
                Ok($describe)
            }
        }

        impl Operator for $op {
            fn name(&self) -> &'static str {
                $name
            }

            fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
                self.describe(inputs)?.infer()
            }
            $($method)*
        }

        impl Builtin for $op {
            fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
                call.primitive(&self.describe(call.inputs())?)
            }
        }
    };
}

/// Replaces some positions of each sequence in a `[batch, heads, positions, depth]` cache.
///
/// The inputs are the cache, the new positions, and an integer for each sequence that says where they go.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CacheWrite;

forward_only!(
    CacheWrite,
    "cache write",
    |_, [cache, new, starts]| primitives::CacheWrite::new(cache, new, starts),
    fn in_place_inputs(&self, _: usize) -> Range<usize> {
        0..1
    }
);

/// Replaces some indices of the first axis, or combines them with new values by this operation.
///
/// The inputs are data, integer indices, and the new values, with a row for each index.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter(pub Option<BinaryOp>);

forward_only!(
    Scatter,
    "scatter",
    |op, [src, indices, updates]| primitives::Scatter::new(op.0, src, indices, updates),
    fn in_place_inputs(&self, _: usize) -> Range<usize> {
        0..1
    }
);

/// Gives each position of this axis the total of the values up to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cumulative(pub Total, pub isize);

forward_only!(Cumulative, "running total", |op, [src]| {
    primitives::Cumulative::new(op.0, src, resolve_axis(op, op.1, src)?)
});

/// The Fourier transform of `[..., length, 1 or 2]` floats. The last axis has the real and the imaginary part.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fourier(pub Transform);

forward_only!(Fourier, "fourier transform", |op, [src]| primitives::Fourier::new(op.0, src));

/// Reads `[batch, channels, space...]` data at the points of a `[batch, points..., axes]` grid, which lists
/// each point's coordinates from the last axis to the first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GridSample(pub Sampling);

forward_only!(GridSample, "grid sample", |op, [src, grid]| primitives::GridSample::new(
    op.0, src, grid
));

/// Pools regions of images to a grid of bins. The inputs are the images, `[count, 4]` regions with left, top,
/// right and bottom, and the number of each one's image.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RoiAlign(pub RegionPooling);

forward_only!(RoiAlign, "roi align", |op, [src, regions, images]| {
    primitives::RoiAlign::new(op.0, src, regions, images)
});

/// The matrix product of two tensors of one type, which may be any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WideMatmul;

forward_only!(WideMatmul, "wide matmul", |_, [left, right]| primitives::WideMatmul::new(
    left, right
));
