//! Layer normalisation.

use super::backward::{HasBackward, hint};
use super::{Backward, Scalar, check_parameter, resolve_axis};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{MemoryDesc, Operator, Result};
use oxidnn_primitives::{self as primitives, ensure};

/// Normalises over a run of axes with their own mean and biased variance.
///
/// The inputs are data, perhaps a scale, and perhaps a shift after it. Those have the dimensions of the axes.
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
}

impl Default for LayerNorm {
    fn default() -> Self {
        LayerNorm { axes: [-1, -1], epsilon: Scalar(1e-5), statistics: false, rms: false }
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
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::LayerNorm> {
        ensure!(
            (1..=3).contains(&inputs.len()),
            self.name(),
            "it takes data and perhaps a scale and a shift, but got {inputs:?}"
        );
        let src = &inputs[0];
        let axes =
            resolve_axis(self, self.axes[0], src)?..resolve_axis(self, self.axes[1], src)? + 1;
        ensure!(!axes.is_empty(), self.name(), "the axes {:?} of {src} run backwards", self.axes);
        for (role, parameter) in ["scale", "shift"].into_iter().zip(&inputs[1..]) {
            check_parameter(self, role, parameter, &src.dims()[axes.clone()])?;
        }
        let norm = primitives::LayerNorm::new(src, axes).epsilon(self.epsilon.0);
        let norm = if self.statistics { norm.keep_statistics() } else { norm };
        let norm = if self.rms { norm.rms() } else { norm };
        Ok(match inputs.len() {
            1 => norm,
            2 => norm.scale(),
            _ => norm.scale().shift(),
        })
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        let saved = Vec::from_iter((0..inputs.len().min(2)).map(Saved::Input));
        let all = Vec::from_iter(0..inputs.len());
        Ok(vec![Backward::gradient("layer norm backward", self, inputs, saved, all)])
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
