//! Gated activations.

use super::backward::{HasBackward, hint};
use super::{Backward, Eltwise, exactly};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{MemoryDesc, Result};
use oxidnn_primitives as primitives;

/// `value · function(gate)` in one pass: SwiGLU with [`Eltwise::Silu`], GeGLU with [`Eltwise::Gelu`] and
/// GLU with [`Eltwise::Sigmoid`]. The inputs are the value and the gate, with equal dimensions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Gated {
    /// What is applied to the gate.
    pub function: Eltwise,
}

impl Gated {
    /// Applies `function` to the gate.
    pub fn new(function: Eltwise) -> Self {
        Gated { function }
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Gated> {
        let [value, gate] = exactly(self, inputs)?;
        Ok(primitives::Gated::new(self.function, value, gate))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        let of_gate =
            Backward::gradient("gated backward", self, inputs, [0, 1].map(Saved::Input), [1]);
        Ok(vec![Gradient::new(self.clone(), [Saved::Input(1)], [0]), of_gate])
    }
}

on_primitive!(Gated, "gated");

impl HasBackward for Gated {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        call.primitive(&hint(&self.describe(&backward.inputs)?, call)?.backward(&call.inputs()[0]))
    }
}
