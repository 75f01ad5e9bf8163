//! Batch normalisation.

use super::backward::{HasBackward, hint};
use super::{Backward, Eltwise, Scalar, check_parameter, resolve_axis};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{Error, MemoryDesc, Operator, Result};
use oxidnn_primitives::{self as primitives, ensure};

/// `scale * (data - mean) / √(variance + epsilon) + shift`, along one axis.
///
/// The inputs are data, scale, shift, mean and variance, and perhaps a residual that is added to the result.
/// In training, mean and variance are not inputs: the batch's own are used, and are further outputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct BatchNorm {
    /// The axis of the channels.
    pub axis: isize,
    /// What is added to the variance.
    pub epsilon: Scalar,
    /// The last step: nothing, [`Eltwise::Relu`] or [`Eltwise::Relu6`].
    pub activation: Option<Eltwise>,
    /// It normalises with the batch's mean and biased variance.
    pub training: bool,
}

impl Default for BatchNorm {
    fn default() -> Self {
        BatchNorm { axis: 1, epsilon: Scalar(1e-5), activation: None, training: false }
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
        /// Sets the last step.
        activation(activation: Option<Eltwise>) = activation;
        /// Sets whether it normalises with the batch's own statistics.
        training(training: bool) = training;
    }

    /// The inputs between the data and the residual.
    fn vectors(&self) -> &'static [&'static str] {
        if self.training { &["scale", "shift"] } else { &["scale", "shift", "mean", "variance"] }
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::BatchNorm> {
        let vectors = self.vectors();
        ensure!(
            (vectors.len() + 1..=vectors.len() + 2).contains(&inputs.len()),
            self.name(),
            "it takes data, {} and perhaps a residual, but got {inputs:?}",
            vectors.join(", ")
        );
        let (src, axis) = (&inputs[0], resolve_axis(self, self.axis, &inputs[0])?);
        for (role, vector) in vectors.iter().zip(&inputs[1..]) {
            check_parameter(self, role, vector, &src.dims()[axis..=axis])?;
        }
        let norm = primitives::BatchNorm::new(src).axis(axis).epsilon(self.epsilon.0);
        let norm = inputs[vectors.len() + 1..].iter().fold(norm, primitives::BatchNorm::residual);
        let norm = if self.training { norm.training() } else { norm };
        match self.activation {
            None => Ok(norm),
            Some(Eltwise::Relu) => Ok(norm.relu()),
            Some(Eltwise::Relu6) => Ok(norm.relu6()),
            Some(other) => Err(Error::unsupported(
                self.name(),
                format!("it can end with ReLU or ReLU6, but not {other:?}"),
            )),
        }
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        use Saved::{Input, Output};
        let (mean, variance) =
            if self.training { (Output(1), Output(2)) } else { (Input(3), Input(4)) };
        let mut saved = vec![Input(0), Input(1), Input(2), mean, variance];
        let mut of_inputs = vec![0, 1, 2];
        let residual = self.vectors().len() + 1;
        if residual < inputs.len() {
            of_inputs.push(residual);
            saved.extend(self.activation.map(|_| Output(0)));
        }
        Ok(vec![
            Backward::gradient("batch norm backward", self, inputs, saved, of_inputs).in_place(),
        ])
    }
}

on_primitive!(
    BatchNorm,
    "batch norm",
    fn in_place_inputs(&self, count: usize) -> std::ops::Range<usize> {
        0..count
    }
);

impl HasBackward for BatchNorm {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let forward = hint(&self.describe(&backward.inputs)?, call)?;
        let gradient = forward.backward().diff_dst(&call.inputs()[0]);
        call.primitive_outputs(&gradient, &Vec::from_iter(0..call.outputs().len()))
    }
}
