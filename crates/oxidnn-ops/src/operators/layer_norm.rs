//! Layer normalisation.

use super::backward::{HasBackward, hint};
use super::{Backward, Scalar, check_parameter, resolve_axis};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{MemoryDesc, Operator, Result};
use oxidnn_primitives::{self as primitives, ensure};

/// Normalises over a run of axes with their own mean and biased variance.
///
/// The inputs are data, perhaps a scale, and perhaps a shift after it. Those have the dimensions of the axes.
/// With a residual, that is the second input, and its sum with the data is the second output.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct LayerNorm {
    /// The first and the last of the axes.
    pub axes: [isize; 2],
    /// What is added to the variance.
    pub epsilon: Scalar,
    /// The mean and the variance are further outputs, in `f32` and with the axes at length 1.
    pub statistics: bool,
    /// It is an RMS norm: the mean counts as 0.
    pub rms: bool,
    /// It normalises the sum of the data and a residual of the same dimensions, in the same pass.
    pub residual: bool,
}

impl Default for LayerNorm {
    fn default() -> Self {
        LayerNorm {
            axes: [-1, -1],
            epsilon: Scalar(1e-5),
            statistics: false,
            rms: false,
            residual: false,
        }
    }
}

impl LayerNorm {
    /// Over the last axis, with an epsilon of 1e-5.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Sets the first and the last of the axes.
        axes(axes: [isize; 2]) = axes;
        /// Sets what is added to the variance.
        epsilon(epsilon: f32) = Scalar(epsilon);
        /// Sets whether the mean and the variance are further outputs.
        statistics(statistics: bool) = statistics;
        /// Sets whether it is an RMS norm.
        rms(rms: bool) = rms;
        /// Sets whether a residual is added first.
        residual(residual: bool) = residual;
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::LayerNorm> {
        let tensors = 1 + usize::from(self.residual);
        ensure!(
            (tensors..=tensors + 2).contains(&inputs.len()),
            self.name(),
            "it takes data{} and perhaps a scale and a shift, but got {inputs:?}",
            if self.residual { ", a residual" } else { "" }
        );
        let src = &inputs[0];
        let axes =
            resolve_axis(self, self.axes[0], src)?..resolve_axis(self, self.axes[1], src)? + 1;
        ensure!(!axes.is_empty(), self.name(), "the axes {:?} of {src} run backwards", self.axes);
        for (role, parameter) in ["scale", "shift"].into_iter().zip(&inputs[tensors..]) {
            check_parameter(self, role, parameter, &src.dims()[axes.clone()])?;
        }
        let norm = primitives::LayerNorm::new(src, axes).epsilon(self.epsilon.0);
        let norm = if self.statistics { norm.keep_statistics() } else { norm };
        let norm = if self.rms { norm.rms() } else { norm };
        let norm = if self.residual { norm.residual(&inputs[1]) } else { norm };
        Ok(match inputs.len() - tensors {
            0 => norm,
            1 => norm.scale(),
            _ => norm.scale().shift(),
        })
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        let (src, tensors) =
            if self.residual { (Saved::Output(1), 2) } else { (Saved::Input(0), 1) };
        let saved = Vec::from_iter(
            [src].into_iter().chain(inputs.get(tensors).map(|_| Saved::Input(tensors))),
        );
        let (results, all) = (Vec::from_iter(0..tensors), Vec::from_iter(0..inputs.len()));
        Ok(vec![Backward::gradient_of_outputs(
            "layer norm backward",
            self,
            inputs,
            results,
            saved,
            all,
        )])
    }
}

on_primitive!(LayerNorm, "layer norm");

impl HasBackward for LayerNorm {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let forward = hint(&self.describe(&backward.inputs)?, call)?;
        let gradient = forward.backward().diff_dst(&call.inputs()[0]);
        call.primitive_outputs(&gradient, &backward.of_inputs)
    }
}
