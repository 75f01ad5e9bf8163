//! The gradient of layer normalisation.

use super::{BACKWARD_IMPLEMENTATIONS, LayerNorm};
use crate::plan::{Describe, Implementation, Signature, backward_methods};
use crate::{Buffer, BufferMut, Cpu, MemoryDesc, Plan, Result};
use smallvec::SmallVec;

/// The gradients of a [`LayerNorm`].
///
/// The inputs are `diff_dst`, `src`, and `scale` if forward has it. The outputs are `diff_src`, then
/// `diff_scale` and `diff_shift` if forward has those parameters. Forward need not keep its
/// statistics: they are found again while a line is in the cache, more exactly than it could store them.
///
/// With a residual, `diff_sum` follows `diff_dst`, `sum` takes the place of `src`, and `diff_residual`
/// follows `diff_src`.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, LayerNorm, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[2, 2], DataType::F32, Layout::RowMajor)?;
/// let plan = LayerNorm::new(&src, 1..2).shift().plan_forward(&cpu)?.backward().plan(&cpu)?;
/// let (mut diff_src, mut diff_shift) = ([0f32; 4], [0f32; 2]);
/// let (diff_dst, src) = ([1f32, 2.0, 3.0, 4.0], [0f32, 1.0, 5.0, 2.0]);
/// plan.execute(&cpu, &diff_dst, &src, None, &mut diff_src, [None, Some((&mut diff_shift).into())])?;
/// assert_eq!(diff_shift, [4.0, 6.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LayerNormBackward {
    pub(super) forward: LayerNorm,
    diff_dst: MemoryDesc,
    diff_src: MemoryDesc,
    pub(super) reads_statistics: bool,
}

impl LayerNormBackward {
    /// Adds the last inputs `mean` and `variance`, which are used in place of the source's own. An RMS norm does
    /// not read the mean. Execute such a plan with [`Plan::run`].
    pub fn given_statistics(self) -> Self {
        LayerNormBackward { reads_statistics: true, ..self }
    }
}

impl Plan<LayerNorm> {
    /// Describes the gradient, with the layouts and types of this plan.
    pub fn backward(&self) -> LayerNormBackward {
        let forward = LayerNorm { src: self.src_desc().clone(), ..self.descriptor().clone() };
        LayerNormBackward {
            forward: forward.dst(self.dst_desc()),
            diff_dst: self.dst_desc().clone(),
            diff_src: self.src_desc().compact(),
            reads_statistics: false,
        }
    }
}

impl Plan<LayerNormBackward> {
    /// Computes `diff_src`, and the gradients of those of the scale and the shift that forward has.
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        diff_dst: impl Into<Buffer<'a>>,
        src: impl Into<Buffer<'a>>,
        scale: Option<Buffer<'a>>,
        diff_src: impl Into<BufferMut<'a>>,
        [diff_scale, diff_shift]: [Option<BufferMut<'a>>; 2],
    ) -> Result<()> {
        let given = [("diff_scale", diff_scale.is_some()), ("diff_shift", diff_shift.is_some())];
        self.descriptor().forward.check_parameters(LayerNormBackward::NAME, given)?;
        let inputs: SmallVec<[_; 3]> =
            [diff_dst.into(), src.into()].into_iter().chain(scale).collect();
        let mut outputs: SmallVec<[_; 3]> =
            [diff_src.into()].into_iter().chain(diff_scale).chain(diff_shift).collect();
        self.run(cpu, &inputs, &mut outputs, None)
    }
}

backward_methods!(LayerNormBackward);

impl Describe for LayerNormBackward {
    const NAME: &'static str = "layer norm backward";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = BACKWARD_IMPLEMENTATIONS;
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let (norm, parameter) = (&self.forward, self.forward.parameter_desc()?);
        let signature = Signature::default()
            .input("diff_dst", &self.diff_dst)
            .output("diff_src", &self.diff_src);
        let mut signature = match &norm.residual {
            Some(residual) => signature
                .input("diff_sum", &norm.src.any())
                .input("sum", &norm.dst.with_type(norm.src.data_type()))
                .output("diff_residual", &residual.any()),
            None => signature.input("src", &norm.src),
        };
        if norm.scale {
            signature = signature.input("scale", &parameter).output("diff_scale", &parameter);
        }
        if norm.shift {
            signature = signature.output("diff_shift", &parameter);
        }
        if self.reads_statistics {
            let statistic = norm.statistic_desc()?;
            signature = signature.input("mean", &statistic).input("variance", &statistic);
        }
        let signature = signature
            .expect_dims(Self::NAME, "diff_dst", self.forward.dst.dims())?
            .expect_dims(Self::NAME, "diff_src", self.forward.src.dims())?;
        Ok((self.clone(), signature.floats_only(Self::NAME)?))
    }
}
