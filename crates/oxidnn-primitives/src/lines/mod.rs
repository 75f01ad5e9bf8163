//! A dense tensor seen as lines along one axis, for the primitives that treat each line alone.
//!
//! A [`Sweep`] shares the lines out to threads and hands them to a kernel as [`Strip`]s, which look
//! the same whether vectors run along one line or across several.

mod copy;
mod strip;
mod sweep;
#[cfg(test)]
pub(crate) mod testing;

pub(crate) use strip::Strip;
pub(crate) use sweep::{StripRun, Sweep};

use std::ops::Range;

/// The values of one operand in a batch, so that a few operands stay in L1.
const BATCH_VALUES: usize = 2048;

/// A dense tensor of `outer` × `len` × `inner` values: `outer * inner` lines of `len`.
#[derive(Clone, Copy, Debug)]
pub struct Lines {
    pub(crate) outer: usize,
    pub(crate) len: usize,
    pub(crate) inner: usize,
}

impl Lines {
    /// The lines through a run of `axes` of a row-major tensor.
    pub(crate) fn new(dims: &[usize], axes: Range<usize>) -> Self {
        Lines {
            outer: dims[..axes.start].iter().product(),
            inner: dims[axes.end..].iter().product(),
            len: dims[axes].iter().product(),
        }
    }

    pub(crate) fn count(self) -> usize {
        self.outer * self.inner
    }

    /// Where a line's values lie.
    pub(crate) fn offsets(self, line: usize) -> impl Iterator<Item = usize> + Clone {
        let start = self.start(line);
        (0..self.len).map(move |position| start + position * self.inner)
    }

    fn start(self, line: usize) -> usize {
        line / self.inner * self.len * self.inner + line % self.inner
    }
}
