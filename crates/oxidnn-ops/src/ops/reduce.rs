//! Reducing axes.

use super::backward::{HasBackward, hint};
use super::{Backward, Broadcast, ReduceOp, exactly, resolve_axis};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{MemoryDesc, Result, Tensor};
use oxidnn_primitives::Reduction;

/// Reduces some axes to length 1.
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
        let axes: Vec<usize> =
            self.axes.iter().map(|&axis| resolve_axis(self, axis, src)).collect::<Result<_>>()?;
        Ok(Reduction::new(src, self.op, &axes))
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

impl Tensor {
    /// Combines all the values into a tensor without axes.
    pub fn reduce_all(&self, op: ReduceOp) -> Result<Tensor> {
        self.apply(Reduce::new(op, Vec::from_iter(0..self.dims().len() as isize)), &[])?.reshape([])
    }
}
