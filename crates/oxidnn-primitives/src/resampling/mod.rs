//! Resizing by nearest-neighbour or linear interpolation.

mod axis;
mod backward;
mod geometry;
mod reference;
#[cfg(test)]
mod tests;

pub use axis::{AxisPosition, AxisScale, Coordinates, NearestRounding, ResizedAxis};
pub use backward::ResamplingBackward;

use crate::plan::{Describe, Implementation, Signature, forward_methods};
use crate::stencil::{self, WeightedSum, forward_signature, spatial_dims};
use crate::window::{AXES, PerAxis};
use crate::{MemoryDesc, Result, Scalar, ensure};
use geometry::{Axis, Geometry};
use smallvec::SmallVec;

/// How a value is found between the source's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// It is the element at the rounded coordinate.
    Nearest(NearestRounding),
    /// It is a blend of the two neighbours on each axis: linear, bilinear or trilinear.
    Linear,
}

/// Resizes a tensor with a batch, channels and one to three spatial axes.
///
/// The types are `f32`, `f16`, `bf16`, `i8` and `u8`. Arithmetic is in `f32`, and integer results
/// round to nearest, ties to even, and saturate.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Interpolation, Layout, MemoryDesc, Resampling};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[1, 1, 2], DataType::F32, Layout::RowMajor)?;
/// let plan = Resampling::new(&src, [4], Interpolation::Linear).plan_forward(&cpu)?;
/// let mut dst = [0f32; 4];
/// plan.execute(&cpu, &[0f32, 4.0], &mut dst)?;
/// assert_eq!(dst, [0.0, 1.0, 3.0, 4.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resampling {
    src: MemoryDesc,
    dst: Option<MemoryDesc>,
    output: PerAxis,
    interpolation: Interpolation,
    coordinates: Coordinates,
    scales: SmallVec<[Scalar; AXES]>,
}

impl Resampling {
    /// Resizes the spatial axes of `src` to `output`.
    pub fn new(
        src: &MemoryDesc,
        output: impl AsRef<[usize]>,
        interpolation: Interpolation,
    ) -> Self {
        Resampling {
            src: src.clone(),
            dst: None,
            output: output.as_ref().into(),
            interpolation,
            coordinates: Coordinates::HalfPixel,
            scales: SmallVec::new(),
        }
    }

    /// Sets where the outputs lie among the inputs. The default is [`Coordinates::HalfPixel`].
    pub fn coordinates(self, coordinates: Coordinates) -> Self {
        Resampling { coordinates, ..self }
    }

    /// Sets each spatial axis's scale, where the output size was rounded from one. By default the
    /// scale is the output size over the input size, and coordinates are exact.
    pub fn scales(self, scales: &[f32]) -> Self {
        Resampling { scales: scales.iter().copied().map(Scalar).collect(), ..self }
    }

    /// Sets the result's layout and type. The default is the source's type and dense layout.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        Resampling { dst: Some(dst.clone()), ..self }
    }
}

forward_methods!(Resampling:
    /// Resizes `src` into `dst`.
    src
);

static IMPLEMENTATIONS: [Implementation<Geometry>; 2] = [
    Implementation {
        name: "stencil",
        plan: |geometry, call| stencil::plan(call, WeightedSum, geometry.taps()?),
    },
    Implementation { name: "reference", plan: reference::forward },
];

impl Describe for Resampling {
    const NAME: &'static str = "resampling";
    const IMPLEMENTATIONS: &'static [Implementation<Geometry>] = &IMPLEMENTATIONS;
    type Problem = Geometry;

    fn describe(&self) -> Result<(Geometry, Signature)> {
        let Resampling { src, output, scales, .. } = self;
        let input = spatial_dims(Self::NAME, src, Some(("output", output)))?;
        let (signature, dst) = forward_signature(Self::NAME, src, output, self.dst.as_ref())?;
        ensure!(dst.is_empty() || !src.is_empty(), Self::NAME, "{src} has nothing to fill {dst}");
        ensure!(
            (scales.is_empty() || scales.len() == input.len())
                && scales.iter().all(|scale| scale.0 > 0.0 && scale.0.is_finite()),
            Self::NAME,
            "scales {scales:?} should be {} finite values above 0",
            input.len()
        );
        let axis = |input, output, scale: Option<&Scalar>| {
            let mut sizes = ResizedAxis::sized(input, output);
            sizes.scale = scale.map_or(sizes.scale, |scale| AxisScale::Given(scale.0));
            Axis { sizes, interpolation: self.interpolation, coordinates: self.coordinates }
        };
        let mut axes = [axis(1, 1, None); AXES];
        for (index, slot) in axes[AXES - input.len()..].iter_mut().enumerate() {
            *slot = axis(input[index], output[index], scales.get(index));
        }
        let geometry = Geometry { batch: src.dims()[0], channels: src.dims()[1], axes };
        Ok((geometry, signature))
    }
}
