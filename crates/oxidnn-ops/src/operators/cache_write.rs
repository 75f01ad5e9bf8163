//! Writing new positions into a cache of keys or values.

use super::{Builtin, exactly};
use crate::kernel::{Call, Prepared};
use crate::{MemoryDesc, Operator, Result};
use oxidnn_primitives::{self as primitives, Primitive};
use std::ops::Range;

/// Replaces some positions of each sequence in a `[batch, heads, positions, depth]` cache.
///
/// The inputs are the cache, the new positions, and an integer for each sequence that says where they
/// go. It has no gradient.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CacheWrite;

impl CacheWrite {
    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::CacheWrite> {
        let [cache, new, starts] = exactly(self, inputs)?;
        Ok(primitives::CacheWrite::new(cache, new, starts))
    }
}

impl Operator for CacheWrite {
    fn name(&self) -> &'static str {
        "cache write"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        self.describe(inputs)?.infer()
    }

    fn in_place_inputs(&self, _: usize) -> Range<usize> {
        0..1
    }
}

impl Builtin for CacheWrite {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        call.primitive(&self.describe(call.inputs())?)
    }
}
