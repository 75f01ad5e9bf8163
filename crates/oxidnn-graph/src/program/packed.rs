//! Constants in the form that kernels want, shared by all of a model's programs.

use crate::graph::{Constant, ConstantKey, reshape_to};
use oxidnn_ops::ops::Convert;
use oxidnn_ops::{Device, MemoryDesc, Result, Tensor};
use std::collections::HashMap;
use std::sync::{Arc, Weak};

/// Only programs own the tensors, so each goes with the last program that uses it.
#[derive(Default)]
pub(crate) struct PackedConstants(HashMap<(Arc<ConstantKey>, MemoryDesc), Weak<Tensor>>);

impl PackedConstants {
    pub(super) fn get(
        &mut self,
        device: &Device,
        constant: &Constant,
        wanted: &MemoryDesc,
    ) -> Result<Arc<Tensor>> {
        let entry = self.0.entry((constant.key().clone(), wanted.clone())).or_default();
        if let Some(packed) = entry.upgrade() {
            return Ok(packed);
        }
        let mut tensor = constant.evaluate(device)?;
        if tensor.dims() != wanted.dims() {
            tensor = tensor.apply(reshape_to(wanted.dims()), &[])?;
        }
        if tensor.desc() != wanted {
            tensor = tensor.apply(Convert::new(wanted), &[])?;
        }
        let packed = Arc::new(tensor);
        *entry = Arc::downgrade(&packed);
        Ok(packed)
    }

    pub(super) fn forget_unused(&mut self) {
        self.0.retain(|_, packed| packed.strong_count() > 0);
    }
}
