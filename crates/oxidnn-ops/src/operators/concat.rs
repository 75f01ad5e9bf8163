//! Joining tensors.

use super::{Slice, resolve_axis};
use crate::kernel::Gradient;
use crate::{MemoryDesc, Operator, Result};
use oxidnn_primitives::{self as primitives, ensure};

/// Joins any number of inputs along one axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Concat {
    /// The axis in which the inputs may differ.
    pub axis: isize,
}

impl Concat {
    /// Joins along `axis`.
    pub fn new(axis: isize) -> Self {
        Concat { axis }
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Concat> {
        ensure!(!inputs.is_empty(), self.name(), "it has no input");
        Ok(primitives::Concat::new(inputs, resolve_axis(self, self.axis, &inputs[0])?))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        let (axis, mut end) = (resolve_axis(self, self.axis, &inputs[0])?, 0);
        let part = |(index, input): (usize, &MemoryDesc)| {
            let len = input.dims()[axis];
            end += len;
            Gradient::new(Slice::new(self.axis, end - len, len), [], [index])
        };
        Ok(inputs.iter().enumerate().map(part).collect())
    }
}

on_primitive!(Concat, "concat");
