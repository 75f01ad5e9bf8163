//! Batch normalisation.

use super::{Scalar, check_parameter, resolve_axis};
use crate::{MemoryDesc, Operator, Result};
use oxidnn_primitives::{self as primitives, ensure};

/// `scale * (data - mean) / √(variance + epsilon) + shift`, along one axis.
///
/// The inputs are data, scale, shift, mean and variance, and perhaps a residual that is added to the result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct BatchNorm {
    /// The axis of the channels.
    pub axis: isize,
    /// What is added to the variance.
    pub epsilon: Scalar,
    /// ReLU is the last step.
    pub relu: bool,
}

impl Default for BatchNorm {
    fn default() -> Self {
        BatchNorm { axis: 1, epsilon: Scalar(1e-5), relu: false }
    }
}

impl BatchNorm {
    /// Along axis 1, with an epsilon of 1e-5.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Sets the axis of the channels.
        axis(axis: isize) = axis;
        /// Sets what is added to the variance.
        epsilon(epsilon: f32) = Scalar(epsilon);
        /// Sets whether ReLU is the last step.
        relu(relu: bool) = relu;
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::BatchNorm> {
        ensure!(
            (5..=6).contains(&inputs.len()),
            self.name(),
            "it takes data, scale, shift, mean, variance and perhaps a residual, but got {inputs:?}"
        );
        let (src, axis) = (&inputs[0], resolve_axis(self, self.axis, &inputs[0])?);
        for (role, vector) in ["scale", "shift", "mean", "variance"].into_iter().zip(&inputs[1..]) {
            check_parameter(self, role, vector, &src.dims()[axis..=axis])?;
        }
        let norm = primitives::BatchNorm::new(src).axis(axis).epsilon(self.epsilon.0);
        let norm = inputs.get(5).into_iter().fold(norm, primitives::BatchNorm::residual);
        Ok(if self.relu { norm.relu() } else { norm })
    }
}

on_primitive!(BatchNorm, "batch norm");
