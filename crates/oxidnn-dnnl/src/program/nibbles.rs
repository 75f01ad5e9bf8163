//! Arguments of 4 bits. Steps see them as bytes, in a temporary.

use super::{Builder, TensorId};
use crate::ffi::supported;
use oxidnn_primitives::{DataType, Layout, MemoryDesc, Plan, Result};

impl Builder<'_> {
    /// The bytes that hold the elements of `desc` two by two, and those that hold them one by one.
    fn byte_runs(&self, desc: &MemoryDesc) -> Result<[MemoryDesc; 2]> {
        supported!(!desc.has_gaps(), self.name, "elements of 4 bits with gaps");
        let run = |len| MemoryDesc::new(&[len], DataType::U8, Layout::RowMajor);
        Ok([run(desc.span().div_ceil(2))?, run(desc.span())?])
    }

    /// The bytes of the last argument that was declared.
    pub(super) fn nibble_pairs(&mut self, desc: &MemoryDesc) -> Result<TensorId> {
        let [pairs, _] = self.byte_runs(desc)?;
        Ok(self.last_argument(pairs))
    }

    /// Appends the step that fills `bytes`, with the low half of each pair first.
    pub(super) fn unpack(&mut self, pairs: TensorId, bytes: TensorId) -> Result<()> {
        let ([from, to], is_signed) =
            (self.byte_runs(&self[bytes])?, self[bytes].data_type() == DataType::I8);
        let sign = if is_signed { 8 } else { 0 };
        let plan = Plan::from_fn(
            "unpack",
            &self.cpu,
            &[from],
            std::slice::from_ref(&to),
            &[],
            move |inputs, outputs| {
                let bytes = outputs[0].reborrow().into_slice::<u8>()?;
                for (two, pair) in bytes.chunks_mut(2).zip(inputs[0].as_slice::<u8>()?) {
                    for (byte, half) in two.iter_mut().zip([pair & 15, pair >> 4]) {
                        *byte = (half ^ sign).wrapping_sub(sign);
                    }
                }
                Ok(())
            },
        )?;
        let run = self.view(bytes, to);
        self.push_plan(plan, pairs, run);
        Ok(())
    }

    /// The reverse, which saturates.
    pub(super) fn pack(&mut self, bytes: TensorId, pairs: TensorId) -> Result<()> {
        let ([to, from], is_signed) =
            (self.byte_runs(&self[bytes])?, self[bytes].data_type() == DataType::I8);
        let half = move |&byte: &u8| match is_signed {
            true => byte.cast_signed().clamp(-8, 7).cast_unsigned() & 15,
            false => byte.min(15),
        };
        let plan = Plan::from_fn(
            "pack",
            &self.cpu,
            std::slice::from_ref(&from),
            &[to],
            &[],
            move |inputs, outputs| {
                let pairs = outputs[0].reborrow().into_slice::<u8>()?;
                for (pair, two) in pairs.iter_mut().zip(inputs[0].as_slice::<u8>()?.chunks(2)) {
                    *pair = half(&two[0]) | two.get(1).map_or(0, half) << 4;
                }
                Ok(())
            },
        )?;
        let run = self.view(bytes, from);
        self.push_plan(plan, run, pairs);
        Ok(())
    }
}
