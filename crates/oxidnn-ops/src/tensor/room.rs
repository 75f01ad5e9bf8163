//! Tensors with room to grow along one axis, as a cache of keys and values has.

use super::{Content, NAME, Tensor};
use crate::{Error, MemoryDesc, Result};

impl Tensor {
    /// Makes it the only tensor of a storage that lies as `room`, which is longer along `axis`. That copies
    /// it, unless it lies so already.
    #[doc(hidden)]
    pub fn reserve(&mut self, room: &MemoryDesc, axis: usize) -> Result<()> {
        let (len, (storage, offset)) = (self.dims()[axis], self.storage()?);
        let part = room.slice(axis, 0, len, 1)?;
        let (part, _) =
            part.ok_or_else(|| Error::invalid(NAME, format!("{room} has no strides")))?;
        let has_room = offset == 0 && storage.len() >= room.size_in_bytes();
        if !(has_room && self.desc == part && self.is_exclusive()) {
            let mut whole = Tensor::zeroed(&self.device, room)?;
            whole.view_mut()?.slice(axis, 0..len)?.assign(self)?;
            *self = whole.view(&part, 0)?;
        }
        Ok(())
    }

    /// Exchanges its descriptor for another of the same storage, such as that of its room.
    ///
    /// # Panics
    /// If the storage does not hold that.
    #[doc(hidden)]
    pub fn swap_desc(&mut self, desc: &mut MemoryDesc) {
        let Content::Stored(storage, offset) = &self.content else { panic!("it has no storage") };
        assert!(
            desc.data_type() == self.data_type() && offset + desc.size_in_bytes() <= storage.len()
        );
        std::mem::swap(&mut self.desc, desc);
    }
}
