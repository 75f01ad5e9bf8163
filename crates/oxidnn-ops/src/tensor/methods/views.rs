//! Methods whose result shares the tensor's storage.

use crate::axes::resolve_axis;
use crate::operators::{Broadcast, Flatten, Reshape, Slice, Transpose};
use crate::{Error, Result, Tensor};
use std::ops::Range;

impl Tensor {
    /// The [`Reshape`] to `dims`, of which one may be -1.
    pub fn reshape(&self, dims: impl Into<Vec<isize>>) -> Result<Tensor> {
        self.apply(Reshape::new(dims), &[])
    }

    /// A matrix with one row for each index of the first axis.
    pub fn flatten(&self) -> Result<Tensor> {
        self.apply(Flatten::new(1), &[])
    }

    /// The view whose axis `i` is this tensor's axis `axes[i]`.
    pub fn transpose(&self, axes: impl Into<Vec<usize>>) -> Result<Tensor> {
        self.apply(Transpose::new(axes), &[])
    }

    /// The view in which one axis has moved, and the others keep their order. From -1 to 1, it
    /// turns `[batch, space..., channels]` into the order that operators take.
    pub fn move_axis(&self, from: isize, to: isize) -> Result<Tensor> {
        let mut op = Transpose::new(Vec::from_iter(0..self.rank()));
        let (from, to) = (
            resolve_axis("transpose", from, self.rank())?,
            resolve_axis("transpose", to, self.rank())?,
        );
        if from == to {
            return Ok(self.clone());
        }
        op.axes.remove(from);
        op.axes.insert(to, from);
        self.apply(op, &[])
    }

    /// The view of a range of one axis.
    pub fn slice(&self, axis: isize, range: Range<usize>) -> Result<Tensor> {
        let len = range.end.checked_sub(range.start).ok_or_else(|| {
            Error::invalid("slice", format!("the range {range:?} runs backwards"))
        })?;
        self.apply(Slice::new(axis, range.start, len), &[])
    }

    /// The view that repeats this tensor to fill `dims`.
    pub fn broadcast_to(&self, dims: &[usize]) -> Result<Tensor> {
        self.apply(Broadcast::new(dims), &[])
    }
}

/// A vector as a tensor of this rank, in which it runs along `axis`.
pub fn along_axis(vector: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
    let size = |own| if own == axis { vector.desc().element_count() } else { 1 };
    vector.apply(Reshape::exactly(&Vec::from_iter((0..rank).map(size))), &[])
}
