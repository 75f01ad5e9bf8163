//! Picking indices of an axis.

use super::{exactly, resolve_axis};
use crate::{MemoryDesc, Result};
use oxidnn_primitives as primitives;

/// Picks indices of one axis, as an embedding picks rows of its table.
///
/// The inputs are data of any type, and indices as `i64` or `i32`, whose axes take the place of that
/// axis. A negative index counts from the end, and one outside the axis is an error. It has no gradient.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Gather {
    /// The axis of the data that is indexed.
    pub axis: isize,
}

impl Gather {
    /// Picks along `axis`.
    pub fn new(axis: isize) -> Self {
        Gather { axis }
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Gather> {
        let [src, indices] = exactly(self, inputs)?;
        Ok(primitives::Gather::new(src, indices, resolve_axis(self, self.axis, src)?))
    }
}

on_primitive!(forward Gather, "gather");
