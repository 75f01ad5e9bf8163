//! The gradient of softmax.

use super::{BACKWARD_IMPLEMENTATIONS, Softmax};
use crate::plan::{Describe, Implementation, Signature, backward_methods};
use crate::{Buffer, BufferMut, Cpu, MemoryDesc, Plan, Result};

/// The gradient of a [`Softmax`] of either form. Its inputs are `diff_dst` and forward's `dst`.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Layout, MemoryDesc, Softmax};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[2], DataType::F32, Layout::RowMajor)?;
/// let plan = Softmax::new(&src, 0).plan_forward(&cpu)?.backward().plan(&cpu)?;
/// let mut diff_src = [0f32; 2];
/// plan.execute(&cpu, &[1f32, 0.0], &[0.5f32, 0.5], &mut diff_src)?;
/// assert_eq!(diff_src, [0.25, -0.25]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SoftmaxBackward {
    pub(super) forward: Softmax,
    diff_dst: MemoryDesc,
    diff_src: MemoryDesc,
}

impl Plan<Softmax> {
    /// Describes the gradient, with the layouts and types of this plan.
    pub fn backward(&self) -> SoftmaxBackward {
        let forward = Softmax { src: self.src_desc().clone(), ..self.descriptor().clone() };
        SoftmaxBackward {
            forward: forward.dst(self.dst_desc()),
            diff_dst: self.dst_desc().clone(),
            diff_src: self.src_desc().compact(),
        }
    }
}

impl Plan<SoftmaxBackward> {
    /// Computes `diff_src` from `diff_dst` and forward's `dst`.
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        diff_dst: impl Into<Buffer<'a>>,
        dst: impl Into<Buffer<'a>>,
        diff_src: impl Into<BufferMut<'a>>,
    ) -> Result<()> {
        self.run(cpu, &[diff_dst.into(), dst.into()], &mut [diff_src.into()], None)
    }
}

backward_methods!(SoftmaxBackward);

impl Describe for SoftmaxBackward {
    const NAME: &'static str = "softmax backward";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = BACKWARD_IMPLEMENTATIONS;
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let signature = Signature::default()
            .input("diff_dst", &self.diff_dst)
            .input("dst", &self.forward.dst)
            .output("diff_src", &self.diff_src);
        let signature = signature
            .expect_dims(Self::NAME, "diff_dst", self.forward.dst.dims())?
            .expect_dims(Self::NAME, "diff_src", self.forward.src.dims())?;
        Ok((self.clone(), signature.floats_only(Self::NAME)?))
    }
}
