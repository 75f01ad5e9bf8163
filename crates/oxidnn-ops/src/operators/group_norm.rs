//! Group and instance normalisation.

use super::backward::{HasBackward, hint};
use super::{Backward, Scalar, check_parameter, exactly};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{MemoryDesc, Result};
use oxidnn_primitives::{self as primitives, Primitive};

/// Normalises each group of neighbouring channels of each sample, with its own mean and biased variance.
///
/// The inputs are `[batch, channels, space...]` data, and then a scale and a shift with a value for each channel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct GroupNorm {
    /// `None` is one for each channel.
    pub groups: Option<usize>,
    /// What is added to the variance.
    pub epsilon: Scalar,
}

impl GroupNorm {
    /// In so many groups, with an epsilon of 1e-5.
    pub fn new(groups: usize) -> Self {
        GroupNorm { groups: Some(groups), ..GroupNorm::instance() }
    }

    /// Instance norm: each channel is a group.
    pub fn instance() -> Self {
        GroupNorm { groups: None, epsilon: Scalar(1e-5) }
    }

    setters! {
        /// Sets what is added to the variance.
        epsilon(epsilon: f32) = Scalar(epsilon);
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::GroupNorm> {
        let [src, scale, shift] = exactly(self, inputs)?;
        let channels = src.dims().get(1).copied().unwrap_or(1);
        let norm = primitives::GroupNorm::new(src, self.groups.unwrap_or(channels))
            .epsilon(self.epsilon.0);
        norm.infer()?;
        check_parameter(self, "scale", scale, &[channels])?;
        check_parameter(self, "shift", shift, &[channels]).map(|()| norm)
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        Ok(vec![Backward::gradient(
            "group norm backward",
            self,
            inputs,
            [0, 1].map(Saved::Input),
            [0, 1, 2],
        )])
    }
}

on_primitive!(GroupNorm, "group norm");

impl HasBackward for GroupNorm {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let forward = hint(&self.describe(&backward.inputs)?, call)?;
        call.primitive_outputs(&forward.backward(&call.inputs()[0]), &backward.of_inputs)
    }
}
