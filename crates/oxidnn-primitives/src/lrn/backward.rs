//! The gradient of local response normalisation.

use super::{BACKWARD_IMPLEMENTATIONS, Lrn};
use crate::plan::{Describe, Implementation, Signature, backward_methods};
use crate::{Buffer, BufferMut, Cpu, MemoryDesc, Plan, Result};

/// The gradient of an [`Lrn`]. Its inputs are `diff_dst` and forward's `src`; it needs no workspace.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Layout, Lrn, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[1, 1], DataType::F32, Layout::RowMajor)?;
/// let plan = Lrn::new(&src, 1).alpha(1.0).bias(0.0).plan_forward(&cpu)?.backward().plan(&cpu)?;
/// let mut diff_src = [0f32];
/// plan.execute(&cpu, &[1f32], &[4f32], &mut diff_src)?;
/// assert_eq!(diff_src, [-0.0625]); // The slope of 1/√x at 4.
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LrnBackward {
    pub(super) forward: Lrn,
    diff_dst: MemoryDesc,
    diff_src: MemoryDesc,
}

impl Plan<Lrn> {
    /// Describes the gradient, with the layouts and types of this plan.
    pub fn backward(&self) -> LrnBackward {
        let forward = Lrn { src: self.src_desc().clone(), ..self.descriptor().clone() };
        LrnBackward {
            forward: forward.dst(self.dst_desc()),
            diff_dst: self.dst_desc().clone(),
            diff_src: self.src_desc().compact(),
        }
    }
}

impl Plan<LrnBackward> {
    /// Computes `diff_src` from `diff_dst` and forward's `src`.
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        diff_dst: impl Into<Buffer<'a>>,
        src: impl Into<Buffer<'a>>,
        diff_src: impl Into<BufferMut<'a>>,
    ) -> Result<()> {
        self.run(cpu, &[diff_dst.into(), src.into()], &mut [diff_src.into()], None)
    }
}

backward_methods!(LrnBackward);

impl Describe for LrnBackward {
    const NAME: &'static str = "lrn backward";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = BACKWARD_IMPLEMENTATIONS;
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let signature = Signature::default()
            .input("diff_dst", &self.diff_dst)
            .input("src", &self.forward.src)
            .output("diff_src", &self.diff_src);
        let signature = signature
            .expect_dims(Self::NAME, "diff_dst", self.forward.dst.dims())?
            .expect_dims(Self::NAME, "diff_src", self.forward.src.dims())?;
        Ok((self.clone(), signature.floats_only(Self::NAME)?))
    }
}
