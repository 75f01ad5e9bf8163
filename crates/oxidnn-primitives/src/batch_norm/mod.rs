//! Batch normalisation.

mod backward;
mod forward;
mod gradient;
mod reference;
mod schedule;
mod sweep;
#[cfg(test)]
mod tests;

pub use backward::BatchNormBackward;

use crate::plan::{Describe, Implementation, Signature};
use crate::{Buffer, BufferMut, Cpu, DataType, Eltwise, Layout, MemoryDesc};
use crate::{Plan, Request, Result, Scalar, ensure};
use smallvec::SmallVec;

const VECTOR_ROLES: [&str; 4] = ["scale", "shift", "mean", "variance"];

/// Normalises each channel: `dst = scale * (src - mean) / √(variance + epsilon) + shift`.
///
/// The tensors are `f32`, `f16` or `bf16`, and the four vectors hold one `f32` for each channel.
/// The inputs are src, scale, shift, mean, variance and any residual. The output is dst.
///
/// ```
/// use oxidnn_primitives::{BatchNorm, Cpu, DataType, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[3, 1], DataType::F32, Layout::RowMajor)?;
/// let plan = BatchNorm::new(&src).epsilon(0.0).relu().plan_forward(&cpu)?;
/// let (scale, shift, mean, variance) = ([3.0], [1.0], [2.0], [4.0]);
/// let mut dst = [0.0f32; 3];
/// plan.execute(&cpu, &[0.0f32, 2.0, 4.0], [&scale, &shift, &mean, &variance], None, &mut dst)?;
/// assert_eq!(dst, [0.0, 1.0, 4.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BatchNorm {
    src: MemoryDesc,
    dst: MemoryDesc,
    residual: Option<MemoryDesc>,
    axis: usize,
    epsilon: Scalar,
    /// ReLU or ReLU6.
    activation: Option<Eltwise>,
    training: bool,
}

impl BatchNorm {
    /// Normalises `src` with given statistics. The result has the source's type and dense layout.
    pub fn new(src: &MemoryDesc) -> Self {
        BatchNorm {
            src: src.clone(),
            dst: src.any(),
            residual: None,
            axis: 1,
            epsilon: Scalar(1e-5),
            activation: None,
            training: false,
        }
    }

    /// Normalises with the batch's own mean and biased variance. They are then no longer inputs,
    /// but outputs after dst. Those of an empty batch are 0.
    pub fn training(self) -> Self {
        BatchNorm { training: true, ..self }
    }

    /// Sets the axis of the channels, in place of 1.
    pub fn axis(self, axis: usize) -> Self {
        BatchNorm { axis, ..self }
    }

    /// Sets what is added to the variance, in place of 1e-5.
    pub fn epsilon(self, epsilon: f32) -> Self {
        BatchNorm { epsilon: Scalar(epsilon), ..self }
    }

    /// Adds a tensor of the source's dimensions after normalising. It is the last input.
    pub fn residual(self, residual: &MemoryDesc) -> Self {
        BatchNorm { residual: Some(residual.clone()), ..self }
    }

    /// Applies ReLU as the last step.
    pub fn relu(self) -> Self {
        BatchNorm { activation: Some(Eltwise::Relu), ..self }
    }

    /// Applies ReLU6 as the last step.
    pub fn relu6(self) -> Self {
        BatchNorm { activation: Some(Eltwise::Relu6), ..self }
    }

    /// Sets the result's layout and type.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        BatchNorm { dst: dst.clone(), ..self }
    }

    /// Plans to write the result to a buffer of its own.
    pub fn plan_forward(&self, cpu: &Cpu) -> Result<Plan<Self>> {
        Plan::new(self, cpu, &[])
    }

    /// Plans to replace the source by the result.
    pub fn plan_in_place(&self, cpu: &Cpu) -> Result<Plan<Self>> {
        Plan::new(self, cpu, &[Request::InPlace(0)])
    }

    /// What the result is clamped to.
    fn bounds(&self) -> [f32; 2] {
        self.activation.and_then(Eltwise::as_clamp).unwrap_or([f32::NEG_INFINITY, f32::INFINITY])
    }

    /// The greatest result that passes a gradient on. ReLU6 passes none at its kink.
    fn highest_passing(&self) -> f32 {
        if self.activation == Some(Eltwise::Relu6) { 6f32.next_down() } else { f32::INFINITY }
    }

    /// The descriptor of a vector with one value for each channel.
    fn per_channel(&self) -> Result<MemoryDesc> {
        MemoryDesc::new(&[self.src.dims()[self.axis]], DataType::F32, Layout::RowMajor)
    }
}

impl Plan<BatchNorm> {
    /// Normalises `src` into `dst`. The vectors are scale, shift, mean and variance.
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        src: impl Into<Buffer<'a>>,
        vectors: [&'a [f32]; 4],
        residual: Option<Buffer<'a>>,
        dst: impl Into<BufferMut<'a>>,
    ) -> Result<()> {
        self.run(cpu, &inputs(&[src.into()], &vectors, residual), &mut [dst.into()], None)
    }

    /// Executes a plan from [`BatchNorm::plan_in_place`].
    pub fn execute_in_place<'a>(
        &self,
        cpu: &Cpu,
        values: impl Into<BufferMut<'a>>,
        vectors: [&'a [f32]; 4],
        residual: Option<Buffer<'a>>,
    ) -> Result<()> {
        self.execute(cpu, Buffer::IN_PLACE, vectors, residual, values)
    }

    /// Executes a plan for [`BatchNorm::training`]. The vectors are scale and shift, and the
    /// statistics are mean and variance.
    pub fn execute_training<'a>(
        &self,
        cpu: &Cpu,
        src: impl Into<Buffer<'a>>,
        vectors: [&'a [f32]; 2],
        residual: Option<Buffer<'a>>,
        dst: impl Into<BufferMut<'a>>,
        statistics: [&'a mut [f32]; 2],
    ) -> Result<()> {
        let [mean, variance] = statistics.map(BufferMut::from);
        let inputs = inputs(&[src.into()], &vectors, residual);
        self.run(cpu, &inputs, &mut [dst.into(), mean, variance], None)
    }
}

fn inputs<'a>(
    tensors: &[Buffer<'a>],
    vectors: &[&'a [f32]],
    last: Option<Buffer<'a>>,
) -> SmallVec<[Buffer<'a>; 8]> {
    tensors.iter().copied().chain(vectors.iter().map(|&vector| vector.into())).chain(last).collect()
}

const BACKWARD_IMPLEMENTATIONS: &[Implementation<BatchNormBackward>] = &[
    Implementation { name: "vector", plan: gradient::plan },
    Implementation { name: "reference", plan: reference::plan_backward },
];

impl Describe for BatchNorm {
    const NAME: &'static str = "batch norm";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation { name: "vector", plan: forward::plan },
        Implementation { name: "reference", plan: reference::plan_forward },
    ];
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let BatchNorm { src, dst, axis, epsilon: Scalar(epsilon), .. } = self;
        ensure!(*axis < src.rank(), Self::NAME, "src {src} has no axis {axis}");
        ensure!(*epsilon >= 0.0, Self::NAME, "epsilon should be 0 or more, got {epsilon}");
        let vector = self.per_channel()?;
        let mut signature = Signature::default().input("src", src).output("dst", dst);
        for role in VECTOR_ROLES {
            signature = match (role, self.training) {
                ("mean" | "variance", true) => signature.output(role, &vector),
                _ => signature.input(role, &vector),
            };
        }
        if let Some(residual) = &self.residual {
            signature = signature.input("residual", residual);
        }
        for role in ["dst", "residual"] {
            signature = signature.expect_dims(Self::NAME, role, src.dims())?;
        }
        Ok((self.clone(), signature.floats_only(Self::NAME)?))
    }
}
