//! Reducing axes.

use super::{ReduceOp, exactly, resolve_axis};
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
}

on_primitive!(Reduce, "reduction");

impl Tensor {
    /// Combines all the values into a tensor without axes.
    pub fn reduce_all(&self, op: ReduceOp) -> Result<Tensor> {
        self.apply(Reduce::new(op, Vec::from_iter(0..self.dims().len() as isize)), &[])?.reshape([])
    }
}
