//! The bias that hides padding from attention.

use super::{Builtin, Scalar, exactly, floats_mut};
use crate::kernel::{Call, Prepared};
use crate::{DataType, Layout, MemoryDesc, Operator, Result};
use oxidnn_primitives::ensure;

/// Gives a `[batch, 1, 1, keys]` bias that is 0 from each sequence's start to its end, and `fill` elsewhere.
///
/// The first input is an `i32` vector of the ends, which as many starts may follow. The second has the
/// dimensions `[batch, _, keys, _]`, and its values do not matter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyPadding {
    /// The bias of padding.
    pub fill: Scalar,
}

impl Operator for KeyPadding {
    fn name(&self) -> &'static str {
        "key padding"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        let [bounds, keys] = exactly(self, inputs)?;
        let [batch, _, count, _] = keys.dims().try_into().unwrap_or([0; 4]);
        ensure!(
            keys.rank() == 4
                && bounds.data_type() == DataType::I32
                && [[batch], [2 * batch]].iter().any(|own| own == bounds.dims()),
            self.name(),
            "{bounds} should be an i32 end for each of {batch} sequences, and then perhaps as many starts"
        );
        Ok(vec![MemoryDesc::new(&[batch, 1, 1, count], DataType::F32, Layout::Any)?])
    }
}

impl Builtin for KeyPadding {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        let (fill, dims) = (self.fill.0, call.outputs()[0].dims());
        let (batch, keys) = (dims[0], dims[3]);
        call.plain(move |inputs, outputs| {
            let bounds: &[i32] = inputs[0].as_slice()?;
            for (sequence, row) in floats_mut(&mut outputs[0])?.chunks_exact_mut(keys).enumerate() {
                let bound = |at: usize| bounds.get(at).map_or(0, |&own| own.max(0) as usize);
                let end = bound(sequence).min(keys);
                row.fill(fill);
                row[bound(batch + sequence).min(end)..end].fill(0.0);
            }
            Ok(())
        })
    }
}
