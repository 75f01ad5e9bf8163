//! The descriptor of batch normalisation's gradients.

use super::{BACKWARD_IMPLEMENTATIONS, BatchNorm, VECTOR_ROLES, inputs};
use crate::plan::{Describe, Implementation, Signature, backward_methods};
use crate::{Buffer, BufferMut, Cpu, MemoryDesc, Plan, Result, ensure};

/// The gradients of a [`BatchNorm`], through its activation and its residual too.
///
/// The inputs are diff_dst, src, scale, shift, mean and variance, and then dst if the forward
/// step had both a residual and an activation. Mean and variance are those that it used: the batch's in
/// training, and otherwise the given ones, which count as constants. The outputs are diff_src,
/// diff_scale, diff_shift and, with a residual, diff_residual.
///
/// ```
/// use oxidnn_primitives::{BatchNorm, Cpu, DataType, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let desc = MemoryDesc::new(&[2, 1], DataType::F32, Layout::RowMajor)?;
/// let forward = BatchNorm::new(&desc).training().epsilon(0.0).plan_forward(&cpu)?;
/// let (src, scale, shift) = ([1.0f32, 5.0], [1.0], [0.0]);
/// let (mut dst, mut mean, mut variance) = ([0.0f32; 2], [0.0], [0.0]);
/// forward.execute_training(&cpu, &src, [&scale, &shift], None, &mut dst, [&mut mean, &mut variance])?;
/// assert_eq!((dst, mean, variance), ([-1.0, 1.0], [3.0], [4.0]));
///
/// let (mut diff_src, mut diff_scale, mut diff_shift) = ([0.0f32; 2], [0.0f32], [0.0f32]);
/// let gradients = &mut [(&mut diff_src).into(), (&mut diff_scale).into(), (&mut diff_shift).into()];
/// let vectors = [&scale[..], &shift, &mean, &variance];
/// forward.backward().plan(&cpu)?.execute(&cpu, &[1.0f32, 4.0], &src, vectors, None, gradients)?;
/// assert_eq!((diff_scale, diff_shift), ([3.0], [5.0]));
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BatchNormBackward {
    /// With its layouts settled.
    pub(super) forward: BatchNorm,
    diff_dst: MemoryDesc,
    diff_src: MemoryDesc,
    diff_residual: Option<MemoryDesc>,
}

impl Plan<BatchNorm> {
    /// Describes the gradients, with this plan's layouts and types.
    pub fn backward(&self) -> BatchNormBackward {
        let (src, dst) = (self.src_desc().clone(), self.dst_desc().clone());
        let residual = self.descriptor().residual.as_ref().and(self.input_descs().last());
        BatchNormBackward {
            diff_dst: dst.clone(),
            diff_src: src.compact(),
            diff_residual: residual.map(MemoryDesc::compact),
            forward: BatchNorm { src, dst, ..self.descriptor().clone() },
        }
    }
}

impl BatchNormBackward {
    /// Sets the layout and type of the residual's gradient.
    pub fn diff_residual(self, diff_residual: &MemoryDesc) -> Self {
        BatchNormBackward { diff_residual: Some(diff_residual.clone()), ..self }
    }
}

impl Plan<BatchNormBackward> {
    /// Computes the `gradients`. The vectors are scale, shift, mean and variance.
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        diff_dst: impl Into<Buffer<'a>>,
        src: impl Into<Buffer<'a>>,
        vectors: [&'a [f32]; 4],
        dst: Option<Buffer<'a>>,
        gradients: &mut [BufferMut<'_>],
    ) -> Result<()> {
        self.run(cpu, &inputs(&[diff_dst.into(), src.into()], &vectors, dst), gradients, None)
    }
}

backward_methods!(BatchNormBackward);

impl Describe for BatchNormBackward {
    const NAME: &'static str = "batch norm backward";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = BACKWARD_IMPLEMENTATIONS;
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let (forward, vector) = (&self.forward, self.forward.per_channel()?);
        let mut signature = Signature::default()
            .input("diff_dst", &self.diff_dst)
            .input("src", &forward.src)
            .output("diff_src", &self.diff_src)
            .output("diff_scale", &vector)
            .output("diff_shift", &vector);
        for role in VECTOR_ROLES {
            signature = signature.input(role, &vector);
        }
        if let Some(diff_residual) = &self.diff_residual {
            ensure!(
                forward.residual.is_some(),
                Self::NAME,
                "diff_residual is {diff_residual}, but the forward step had no residual"
            );
            signature = signature.output("diff_residual", diff_residual);
            if forward.activation.is_some() {
                signature = signature.input("dst", &forward.dst);
            }
        }
        for role in ["diff_dst", "diff_src", "diff_residual"] {
            signature = signature.expect_dims(Self::NAME, role, forward.src.dims())?;
        }
        Ok((self.clone(), signature.floats_only(Self::NAME)?))
    }
}
