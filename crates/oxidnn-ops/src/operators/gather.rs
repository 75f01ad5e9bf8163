//! Picking indices of an axis.

use super::wide::{self, CHUNK};
use super::{Builtin, exactly, resolve_axis};
use crate::kernel::{Call, Prepared};
use crate::{DataType, Layout, MemoryDesc, Operator, Result};
use oxidnn_primitives::ensure;

const NAME: &str = "gather";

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
}

impl Operator for Gather {
    fn name(&self) -> &'static str {
        NAME
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        let [src, indices] = exactly(self, inputs)?;
        let is_index = matches!(indices.data_type(), DataType::I64 | DataType::I32);
        ensure!(is_index, NAME, "the indices {indices} should be i64 or i32");
        let (before, rest) = src.dims().split_at(resolve_axis(self, self.axis, src)?);
        let dims = [before, indices.dims(), &rest[1..]].concat();
        Ok(vec![MemoryDesc::new(&dims, src.data_type(), Layout::Any)?])
    }
}

impl Builtin for Gather {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        let (src, count) = (&call.inputs()[0], call.inputs()[1].element_count());
        let axis = resolve_axis(self, self.axis, src)?;
        let (size, inner) = (src.dims()[axis], src.dims()[axis + 1..].iter().product::<usize>());
        call.plain(move |inputs, outputs| {
            let (src, dst) = (inputs[0].as_bytes(), outputs[0].reborrow().into_bytes());
            let (row, mut chunk) = (inner * inputs[0].data_type().size(), [0i64; CHUNK]);
            for start in (0..count).step_by(CHUNK) {
                let indices = &mut chunk[..CHUNK.min(count - start)];
                wide::load(inputs[1], start, indices);
                for index in indices.iter_mut() {
                    let fits = (-(size as i64)..size as i64).contains(index);
                    ensure!(fits, NAME, "index {index} is outside an axis of {size}");
                    *index += if *index < 0 { size as i64 } else { 0 };
                }
                let tables = src.chunks_exact(size * row).zip(dst.chunks_exact_mut(count * row));
                for (table, picked) in tables {
                    for (to, &index) in picked[start * row..].chunks_exact_mut(row).zip(&*indices) {
                        to.copy_from_slice(&table[index as usize * row..][..row]);
                    }
                }
            }
            Ok(())
        })
    }
}
