//! Reducing axes.

use super::backward::{HasBackward, hint};
use super::{Backward, Broadcast, ReduceOp, exactly, resolve_axis};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{MemoryDesc, Result};
use oxidnn_primitives::Reduction;

/// Reduces some axes to length 1. It takes any type; integers wrap around, and round toward zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Reduce {
    /// How the values are combined.
    pub op: ReduceOp,
    /// Which axes are reduced.
    pub axes: Vec<isize>,
}

impl Reduce {
    /// Combines the values along `axes` with `op`.
    pub fn new(op: ReduceOp, axes: impl Into<Vec<isize>>) -> Self {
        Reduce { op, axes: axes.into() }
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<Reduction> {
        let [src] = exactly(self, inputs)?;
        let axes = self.axes.iter().map(|&axis| resolve_axis(self, axis, src));
        Ok(Reduction::new(src, self.op, &axes.collect::<Result<Vec<_>>>()?))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        let saved: &[Saved] = match self.op {
            ReduceOp::Sum => {
                return Ok(vec![Gradient::new(Broadcast::new(inputs[0].dims()), [], [0])]);
            }
            ReduceOp::Mean => &[],
            _ => &[Saved::Input(0)],
        };
        Ok(vec![Backward::gradient("reduction backward", self, inputs, saved, [0])])
    }
}

on_primitive!(Reduce, "reduction");

impl HasBackward for Reduce {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let forward = hint(&self.describe(&backward.inputs)?, call)?;
        call.primitive(&forward.backward().diff_dst(&call.inputs()[0]))
    }
}
