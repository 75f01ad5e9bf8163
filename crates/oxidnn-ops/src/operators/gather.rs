//! Picking indices of an axis.

use super::{Builtin, exactly, resolve_axis};
use crate::kernel::{Call, Prepared};
use crate::{MemoryDesc, Operator, Result};
use oxidnn_primitives::{self as primitives, Primitive};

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

impl Operator for Gather {
    fn name(&self) -> &'static str {
        "gather"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        self.describe(inputs)?.infer()
    }
}

impl Builtin for Gather {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        call.primitive(&self.describe(call.inputs())?)
    }
}
