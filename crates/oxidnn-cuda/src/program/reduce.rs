//! Reducing axes, in rounds of short runs. That keeps long sums accurate, and their order fixed.

use super::{Builder, Target, View};
use crate::int;
use crate::kernels::{Operation, ReduceJob, Walk};
use oxidnn_ops::ops::BinaryOp;
use oxidnn_ops::{DataType, Result};

/// The most elements that one thread combines.
const RUN: usize = 64;

impl Builder<'_> {
    /// Combines the elements of `src` that broadcasting from `dims` would make equal.
    pub(crate) fn reduced(&mut self, op: BinaryOp, src: &View, dims: &[usize]) -> Result<View> {
        let (all, results) = (src.dims(), dims.iter().product::<usize>());
        if results == src.desc.element_count() {
            return self.reshape(src, dims);
        }
        let parts = (src.desc.element_count() / results).div_ceil(RUN);
        let totals = self.temporary(&[&[parts], dims].concat(), DataType::F32)?;
        let first = totals.slice(0, 0, 1, 1).and_then(|first| self.reshape(&first, dims))?;
        let spread = first.broadcast(all)?;
        let axes = |is_kept: bool| {
            (0..all.len()).filter(move |&axis| {
                is_kept
                    == (axis + dims.len()).checked_sub(all.len()).is_some_and(|own| dims[own] != 1)
            })
        };
        let kept = Walk::new(all, axes(true), &[spread.strides(), src.strides()])?;
        let along = Walk::new(all, axes(false), &[src.strides()])?;
        let neutral = match op {
            BinaryOp::Mul => 1.0,
            BinaryOp::Max => f32::NEG_INFINITY,
            BinaryOp::Min => f32::INFINITY,
            _ => 0.0,
        };
        let (parts_are_neighbours, operation) =
            (along.strides[0][0].abs() == 1, Operation::of(op)? as i32);
        let job =
            ReduceJob { kept, along, parts: int(parts)?, parts_are_neighbours, operation, neutral };
        self.launch(c"reduce", int(results * parts)?, 1, &[Some(&totals), Some(src)], job)?;
        self.reduced(op, &totals, dims)
    }

    /// Writes the sums that have these dimensions to a target of as many elements.
    pub(crate) fn sum_into(&mut self, src: &View, dims: &[usize], target: &Target) -> Result<()> {
        let sums = self.reduced(BinaryOp::Add, src, dims)?;
        let sums = self.reshape(&sums, target.view.dims())?;
        self.map(&sums, &[], target)
    }
}
