//! Group normalisation, and instance normalisation as a case of it.

mod by_channel;
mod reference;
#[cfg(test)]
mod tests;

use crate::plan::{Describe, Implementation, Signature, forward_methods, list_methods};
use crate::{DataType, Layout, MemoryDesc, Plan, Result, Scalar, ensure};

/// `scale · (src − mean) / √(variance + epsilon) + shift`, with the mean and the biased variance of each
/// group of neighbouring channels of each sample. With a group for each channel, it is instance norm.
///
/// The inputs are `src`, which is `[batch, channels, space...]`, and then `scale` and `shift`, which have
/// an `f32` for each channel. A row-major or channels-last source is read as it lies.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, GroupNorm, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let src = MemoryDesc::new(&[1, 4], DataType::F32, Layout::RowMajor)?;
/// let plan = GroupNorm::new(&src, 2).epsilon(0.0).plan_forward(&cpu)?;
/// let (values, scale, shift, mut dst) = ([1f32, 3.0, 8.0, 4.0], [2f32; 4], [0f32; 4], [0f32; 4]);
/// plan.execute(&cpu, &[(&values).into(), (&scale).into(), (&shift).into()], &mut dst)?;
/// assert_eq!(dst, [-2.0, 2.0, 2.0, -2.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GroupNorm {
    src: MemoryDesc,
    groups: usize,
    epsilon: Scalar,
}

impl GroupNorm {
    /// Normalises `src` in so many groups.
    pub fn new(src: &MemoryDesc, groups: usize) -> Self {
        GroupNorm { src: src.clone(), groups, epsilon: Scalar(1e-5) }
    }

    /// Sets what is added to the variance. The default is 1e-5.
    pub fn epsilon(self, epsilon: f32) -> Self {
        GroupNorm { epsilon: Scalar(epsilon), ..self }
    }

    /// The problem, and the descriptor of a vector with a value for each channel.
    fn validate(&self) -> Result<(Problem, MemoryDesc)> {
        let &GroupNorm { ref src, groups, epsilon: Scalar(epsilon) } = self;
        let channels = src.dims().get(1).filter(|channels| channels.is_multiple_of(groups));
        ensure!(
            channels.is_some(),
            Self::NAME,
            "the channels of {src} do not fall into {groups} groups"
        );
        ensure!(
            epsilon.is_finite() && epsilon >= 0.0,
            Self::NAME,
            "epsilon should be finite and not negative, but is {epsilon}"
        );
        let (batch, channels, positions) =
            (src.dims()[0], src.dims()[1], src.dims()[2..].iter().product());
        let group_len = channels.checked_div(groups).unwrap_or(0).max(1);
        let vector = MemoryDesc::new(&[channels], DataType::F32, Layout::RowMajor)?;
        Ok((Problem { batch, channels, positions, group_len, epsilon }, vector))
    }
}

forward_methods!(GroupNorm:
    /// Writes the result to `dst`. `srcs` are the source, the scale and the shift.
    srcs
);

/// A validated normalisation.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    batch: usize,
    channels: usize,
    positions: usize,
    /// The channels of one group.
    group_len: usize,
    epsilon: f32,
}

impl Describe for GroupNorm {
    const NAME: &'static str = "group norm";
    const IMPLEMENTATIONS: &'static [Implementation<Problem>] = &[
        Implementation { name: "by channel", plan: by_channel::forward },
        Implementation { name: "reference", plan: reference::forward },
    ];
    type Problem = Problem;

    fn describe(&self) -> Result<(Problem, Signature)> {
        let (problem, vector) = self.validate()?;
        let signature = Signature::default()
            .input("src", &self.src)
            .input("scale", &vector)
            .input("shift", &vector);
        Ok((problem, signature.output("dst", &self.src.any()).floats_only(Self::NAME)?))
    }
}

/// The gradients of a [`GroupNorm`]. The inputs are `diff_dst`, `src` and `scale`, and the outputs are
/// `diff_src`, `diff_scale` and `diff_shift`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GroupNormBackward {
    forward: GroupNorm,
    diff_dst: MemoryDesc,
}

impl Plan<GroupNorm> {
    /// Describes the gradients, with this plan's layouts and types.
    pub fn backward(&self, diff_dst: &MemoryDesc) -> GroupNormBackward {
        let forward = GroupNorm { src: self.src_desc().clone(), ..self.descriptor().clone() };
        GroupNormBackward { forward, diff_dst: diff_dst.clone() }
    }
}

list_methods!(GroupNormBackward, plan);

impl Describe for GroupNormBackward {
    const NAME: &'static str = "group norm backward";
    const IMPLEMENTATIONS: &'static [Implementation<Problem>] = &[
        Implementation { name: "by channel", plan: by_channel::backward },
        Implementation { name: "reference", plan: reference::backward },
    ];
    type Problem = Problem;

    fn describe(&self) -> Result<(Problem, Signature)> {
        let ((problem, vector), src) = (self.forward.validate()?, &self.forward.src);
        let signature = Signature::default()
            .input("diff_dst", &self.diff_dst)
            .input("src", src)
            .input("scale", &vector)
            .output("diff_src", &src.any())
            .output("diff_scale", &vector)
            .output("diff_shift", &vector)
            .expect_dims(Self::NAME, "diff_dst", src.dims())?;
        Ok((problem, signature.floats_only(Self::NAME)?))
    }
}
