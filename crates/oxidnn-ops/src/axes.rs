//! Axes and indices that count from the end if they are negative.

use crate::{Error, Result};

/// The position among `len` that `index` stands for.
pub fn from_either_end(index: isize, len: usize) -> Option<usize> {
    let position = if index < 0 { len.checked_add_signed(index)? } else { index.unsigned_abs() };
    (position < len).then_some(position)
}

/// The position of one of `rank` axes, or else an error in the name of `op`.
pub fn resolve_axis(op: &'static str, axis: isize, rank: usize) -> Result<usize> {
    from_either_end(axis, rank)
        .ok_or_else(|| Error::invalid(op, format!("{axis} is not one of {rank} axes")))
}
