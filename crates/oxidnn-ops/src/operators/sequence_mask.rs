//! Blanking the ends of sequences that differ in length.

use super::{Builtin, Scalar, exactly, floats_mut, resolve_axis};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{DataType, MemoryDesc, Operator, Result};
use oxidnn_primitives::ensure;

/// Replaces the elements of each line along an axis, from that line's length on.
///
/// The inputs are data, and `i64` lengths with the data's dimensions less that axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SequenceMask {
    /// The axis along which the lengths count.
    pub axis: isize,
    /// What the elements beyond a length become.
    pub value: Scalar,
}

impl SequenceMask {
    /// Fills with `value` along `axis`.
    pub fn new(axis: isize, value: f32) -> Self {
        SequenceMask { axis, value: Scalar(value) }
    }
}

impl Operator for SequenceMask {
    fn name(&self) -> &'static str {
        "sequence mask"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        let [src, lengths] = exactly(self, inputs)?;
        let mut lines = src.dims().to_vec();
        lines.remove(resolve_axis(self, self.axis, src)?);
        let fits = src.data_type().computes_in_f32()
            && (lengths.data_type(), lengths.dims()) == (DataType::I64, &lines);
        ensure!(
            fits,
            self.name(),
            "data {src} and lengths {lengths} should be floats and i64{lines:?}"
        );
        Ok(vec![src.any()])
    }

    fn gradients(&self, _: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        Ok(vec![Gradient::new(SequenceMask::new(self.axis, 0.0), [Saved::Input(1)], [0])])
    }
}

impl Builtin for SequenceMask {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        let (src, Scalar(fill)) = (&call.inputs()[0], self.value);
        let axis = resolve_axis(self, self.axis, src)?;
        let (size, inner) = (src.dims()[axis], src.dims()[axis + 1..].iter().product::<usize>());
        call.plain(move |inputs, outputs| {
            let (src, lengths) = (inputs[0].as_slice::<f32>()?, inputs[1].as_slice::<i64>()?);
            let results = floats_mut(&mut outputs[0])?.chunks_exact_mut(size * inner);
            let blocks = results.zip(src.chunks_exact(size * inner));
            for ((results, src), lengths) in blocks.zip(lengths.chunks_exact(inner)) {
                let rows = results.chunks_exact_mut(inner).zip(src.chunks_exact(inner));
                for (position, (results, src)) in (0..).zip(rows) {
                    for ((result, &value), &length) in results.iter_mut().zip(src).zip(lengths) {
                        *result = if position < length { value } else { fill };
                    }
                }
            }
            Ok(())
        })
    }
}
