//! Reading bits as another type.

use super::{Builtin, exactly};
use crate::kernel::{Call, Prepared};
use crate::{DataType, MemoryDesc, Operator, Result};
use oxidnn_primitives::ensure;

/// Reads each element's bits as this type, which is as wide and is neither `f16` nor `bf16`. As a `bool`, any
/// byte but 0 is true.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BitCast(pub DataType);

impl Operator for BitCast {
    fn name(&self) -> &'static str {
        "bit cast"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        let ([src], to) = (exactly(self, inputs)?, self.0);
        let is_plain = |own: DataType| own == DataType::F32 || !own.computes_in_f32();
        let fits = src.data_type().size() == to.size() && is_plain(src.data_type()) && is_plain(to);
        ensure!(fits, self.name(), "the bits of {src} cannot be read as {to}");
        Ok(vec![src.any().with_type(to)])
    }
}

impl Builtin for BitCast {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        let (is_bool, len) =
            (self.0 == DataType::Bool, call.outputs()[0].row_major().size_in_bytes());
        call.plain(move |inputs, outputs| {
            let dst = &mut outputs[0].reborrow().into_bytes()[..len];
            dst.copy_from_slice(&inputs[0].as_bytes()[..len]);
            dst.iter_mut().filter(|_| is_bool).for_each(|byte| *byte = u8::from(*byte != 0));
            Ok(())
        })
    }
}
