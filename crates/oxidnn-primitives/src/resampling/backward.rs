//! The gradient of resampling.

use super::geometry::Geometry;
use super::{Resampling, reference};
use crate::plan::{Describe, Implementation, Signature, backward_methods};
use crate::stencil::{self, WeightedSum, gradient_signature};
use crate::{Buffer, BufferMut, Cpu, MemoryDesc, Plan, Primitive, Result};

/// The gradient of a [`Resampling`], in `f32`, `f16` or `bf16`. Its one input is `diff_dst`.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Interpolation, Layout, MemoryDesc, Resampling};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[1, 1, 2], DataType::F32, Layout::RowMajor)?;
/// let forward = Resampling::new(&src, [4], Interpolation::Linear).plan_forward(&cpu)?;
/// let mut diff_src = [0f32; 2];
/// forward.backward().plan(&cpu)?.execute(&cpu, &[1f32, 4.0, 0.0, 0.0], &mut diff_src)?;
/// assert_eq!(diff_src, [4.0, 1.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ResamplingBackward {
    forward: Resampling,
    diff_dst: MemoryDesc,
    diff_src: MemoryDesc,
}

impl Plan<Resampling> {
    /// Describes the gradient, with this plan's layouts and types.
    pub fn backward(&self) -> ResamplingBackward {
        ResamplingBackward {
            forward: self.descriptor().clone(),
            diff_dst: self.dst_desc().clone(),
            diff_src: stencil::writable(self.src_desc()),
        }
    }
}

impl Plan<ResamplingBackward> {
    /// Computes `diff_src` from `diff_dst`.
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        diff_dst: impl Into<Buffer<'a>>,
        diff_src: impl Into<BufferMut<'a>>,
    ) -> Result<()> {
        self.run(cpu, &[diff_dst.into()], &mut [diff_src.into()], None)
    }
}

backward_methods!(ResamplingBackward);

static IMPLEMENTATIONS: [Implementation<Geometry>; 2] = [
    Implementation {
        name: "stencil",
        plan: |geometry, call| stencil::plan_backward(call, WeightedSum, geometry.taps()?),
    },
    Implementation { name: "reference", plan: reference::backward },
];

impl Describe for ResamplingBackward {
    const NAME: &'static str = "resampling backward";
    const IMPLEMENTATIONS: &'static [Implementation<Geometry>] = &IMPLEMENTATIONS;
    type Problem = Geometry;

    fn describe(&self) -> Result<(Geometry, Signature)> {
        let ResamplingBackward { forward, diff_dst, diff_src } = self;
        let signature = gradient_signature(
            Self::NAME,
            (diff_dst, &forward.infer()?[0]),
            (diff_src, &forward.src),
        )?;
        Ok((forward.describe()?.0, signature))
    }
}
