//! The gradient of a reduction.

use super::{Reduction, reference, spread};
use crate::plan::{Describe, Implementation, Signature, backward_methods};
use crate::{Buffer, BufferMut, Cpu, MemoryDesc, Plan, Result};

/// The gradient of a [`Reduction`].
///
/// Its inputs are `diff_dst` and, but for the sum and the mean, forward's `src`. Values that tie for
/// the maximum or minimum share the gradient evenly. A product may hold zeros, and the gradient of
/// a norm is 0 at its kink.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Layout, MemoryDesc, ReduceOp, Reduction};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[3], DataType::F32, Layout::RowMajor)?;
/// let plan = Reduction::new(&src, ReduceOp::Max, &[0]).plan_forward(&cpu)?.backward().plan(&cpu)?;
/// let mut diff_src = [0f32; 3];
/// plan.execute(&cpu, &[1f32], Some((&[7f32, 2.0, 7.0]).into()), &mut diff_src)?;
/// assert_eq!(diff_src, [0.5, 0.0, 0.5]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ReductionBackward {
    forward: Reduction,
    diff_dst: MemoryDesc,
    diff_src: MemoryDesc,
}

impl Plan<Reduction> {
    /// Describes the gradient, with the layouts and types of this plan.
    pub fn backward(&self) -> ReductionBackward {
        let forward = Reduction { src: self.src_desc().clone(), ..self.descriptor().clone() };
        ReductionBackward {
            forward: forward.dst(self.dst_desc()),
            diff_dst: self.dst_desc().clone(),
            diff_src: self.src_desc().compact(),
        }
    }
}

impl Plan<ReductionBackward> {
    /// Computes `diff_src`. `src` is `None` for the sum and the mean, and needed for the others.
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        diff_dst: impl Into<Buffer<'a>>,
        src: Option<Buffer<'a>>,
        diff_src: impl Into<BufferMut<'a>>,
    ) -> Result<()> {
        match src {
            Some(src) => self.run(cpu, &[diff_dst.into(), src], &mut [diff_src.into()], None),
            None => self.run(cpu, &[diff_dst.into()], &mut [diff_src.into()], None),
        }
    }
}

backward_methods!(ReductionBackward);

impl Describe for ReductionBackward {
    const NAME: &'static str = "reduction backward";
    const IMPLEMENTATIONS: &'static [Implementation<Reduction>] = &[
        Implementation { name: "spread", plan: spread::plan },
        Implementation { name: "reference", plan: reference::backward },
    ];
    type Problem = Reduction;

    fn describe(&self) -> Result<(Reduction, Signature)> {
        let mut signature = Signature::default()
            .input("diff_dst", &self.diff_dst)
            .output("diff_src", &self.diff_src);
        if !self.forward.op.is_linear() {
            signature = signature.input("src", &self.forward.src);
        }
        let signature = signature
            .expect_dims(Self::NAME, "diff_dst", &self.forward.dst_dims())?
            .expect_dims(Self::NAME, "diff_src", self.forward.src.dims())?;
        Ok((self.forward.clone(), signature.floats_only(Self::NAME)?))
    }
}
