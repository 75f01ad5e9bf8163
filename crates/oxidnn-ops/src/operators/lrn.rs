//! Local response normalisation.

use super::backward::{HasBackward, hint};
use super::{Backward, Scalar, exactly};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{MemoryDesc, Result};
use oxidnn_primitives as primitives;

/// `x * (bias + alpha / size * Σx²)^-beta`, summing over neighbouring channels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Lrn {
    /// How many channels are summed.
    pub size: usize,
    /// The weight of the sum.
    pub alpha: Scalar,
    /// The exponent.
    pub beta: Scalar,
    /// What is added to the weighted sum.
    pub bias: Scalar,
    /// An even window reaches further up than down, as in ONNX, and not the other way.
    pub reach_up: bool,
}

impl Lrn {
    /// With an alpha of 1e-4, a beta of 0.75 and a bias of 1.
    pub fn new(size: usize) -> Self {
        Lrn { size, alpha: Scalar(1e-4), beta: Scalar(0.75), bias: Scalar(1.0), reach_up: false }
    }

    setters! {
        /// Sets the weight of the sum.
        alpha(alpha: f32) = Scalar(alpha);
        /// Sets the exponent.
        beta(beta: f32) = Scalar(beta);
        /// Sets what is added to the weighted sum.
        bias(bias: f32) = Scalar(bias);
        /// Sets whether an even window reaches further up than down.
        reach_up(reach_up: bool) = reach_up;
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Lrn> {
        let [src] = exactly(self, inputs)?;
        let lrn = primitives::Lrn::new(src, self.size)
            .alpha(self.alpha.0)
            .beta(self.beta.0)
            .bias(self.bias.0);
        Ok(if self.reach_up { lrn.reach_up() } else { lrn })
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        Ok(vec![Backward::gradient("LRN backward", self, inputs, [Saved::Input(0)], [0])])
    }
}

on_primitive!(Lrn, "LRN");

impl HasBackward for Lrn {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let forward = hint(&self.describe(&backward.inputs)?, call)?;
        call.primitive(&forward.backward().diff_dst(&call.inputs()[0]))
    }
}
