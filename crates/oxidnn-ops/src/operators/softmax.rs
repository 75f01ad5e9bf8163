//! Softmax and its logarithm.

use super::backward::{HasBackward, hint};
use super::{Backward, Scalar, exactly, resolve_axis};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{MemoryDesc, Result};
use oxidnn_primitives as primitives;

/// Softmax along one axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Softmax {
    /// The axis along which the results add up to 1.
    pub axis: isize,
    /// The result is the logarithm.
    pub log: bool,
    /// What the data is divided by first.
    pub temperature: Scalar,
}

impl Softmax {
    /// At a temperature of 1.
    pub fn new(axis: isize) -> Self {
        Softmax { axis, log: false, temperature: Scalar(1.0) }
    }

    setters! {
        /// Sets whether the result is the logarithm.
        log(log: bool) = log;
        /// Sets what the data is divided by first.
        temperature(temperature: f32) = Scalar(temperature);
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Softmax> {
        let [src] = exactly(self, inputs)?;
        let softmax = primitives::Softmax::new(src, resolve_axis(self, self.axis, src)?)
            .temperature(self.temperature.0);
        Ok(if self.log { softmax.log() } else { softmax })
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        Ok(vec![Backward::gradient("softmax backward", self, inputs, [Saved::Output(0)], [0])])
    }
}

on_primitive!(Softmax, "softmax");

impl HasBackward for Softmax {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let forward = hint(&self.describe(&backward.inputs)?, call)?;
        call.primitive(&forward.backward().diff_dst(&call.inputs()[0]))
    }
}
