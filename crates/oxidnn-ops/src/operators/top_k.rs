//! The greatest or least values along an axis.

use super::{exactly, resolve_axis};
use crate::{MemoryDesc, Result};
use oxidnn_primitives as primitives;

/// Gives the `count` greatest values along an axis, in order, and their indices as `i64`.
///
/// It takes any type. NaN counts as greater than any number, and the first of equal values comes
/// before the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TopK {
    /// The axis that is searched.
    pub axis: isize,
    /// How many values are kept.
    pub count: usize,
    /// The least values are kept instead.
    pub least: bool,
    /// NaN comes first among the least values too, as in NumPy's `argmin`.
    pub nan_first: bool,
}

impl TopK {
    /// Keeps the `count` greatest values along `axis`.
    pub fn new(axis: isize, count: usize) -> Self {
        TopK { axis, count, least: false, nan_first: false }
    }

    setters! {
        /// Sets whether the least values are kept instead.
        least(least: bool) = least;
        /// Sets whether NaN comes first among the least values too.
        nan_first(nan_first: bool) = nan_first;
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::TopK> {
        let [src] = exactly(self, inputs)?;
        let top = primitives::TopK::new(src, resolve_axis(self, self.axis, src)?, self.count);
        Ok(top.least(self.least).nan_first(self.nan_first))
    }
}

on_primitive!(forward TopK, "top k");
