//! Rotary position embedding.

use super::{Rotation, exactly};
use crate::kernel::{Gradient, Saved};
use crate::{MemoryDesc, Result};
use oxidnn_primitives as primitives;

/// Turns each pair `(a, b)` of the last axis into `(a · cos − b · sin, b · cos + a · sin)`.
///
/// The inputs are data, with up to four axes, and the tables of cosines and sines, which get no gradient.
/// A table's last axis has a value for each pair, or one for each value that turns. Its other axes broadcast.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Rotary {
    /// Which values turn, and in which pairs.
    pub rotation: Rotation,
}

impl Rotary {
    /// Turns by `rotation`.
    pub fn new(rotation: Rotation) -> Self {
        Rotary { rotation }
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Rotary> {
        let [src, cos, sin] = exactly(self, inputs)?;
        Ok(primitives::Rotary::new(self.rotation, src, cos, sin))
    }

    fn differentiate(&self, _: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        Ok(vec![Gradient::new(
            Rotary::new(self.rotation.backward()),
            [1, 2].map(Saved::Input),
            [0],
        )])
    }
}

on_primitive!(Rotary, "rotary embedding");
