//! The memory behind tensors.

use crate::device::{Allocation, DeviceBuffer, Recycler};
use crate::{MemoryDesc, Result};
use oxidnn_primitives::{AlignedBytes, Lock};
use std::mem;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A few algorithms may each want their own form of some weights; more is a sign of churn.
const MAX_PACKED_FORMS: usize = 4;

/// Identifies a state of a tensor's buffer. Unlike an address, it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    generation: u64,
    offset: usize,
}

fn next_generation() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Which view of the storage was packed, and how.
#[derive(PartialEq)]
pub(super) struct Packing {
    pub(super) offset: usize,
    pub(super) from: MemoryDesc,
    pub(super) to: MemoryDesc,
    /// Of the device that has the packed form.
    pub(super) memory_id: usize,
}

enum Bytes {
    /// With the recycler that they go back to, if they came from one.
    Own(Allocation, Option<Arc<Recycler>>),
    /// Someone else's, which are never written.
    Lent(Box<dyn Deref<Target = [u8]> + Send + Sync>),
}

pub(super) struct Storage {
    bytes: Bytes,
    generation: u64,
    /// They live and die with these very contents, so they cannot go stale.
    packed: Lock<Vec<(Packing, Arc<Storage>)>>,
}

impl Storage {
    fn new(bytes: Bytes) -> Self {
        Storage { bytes, generation: next_generation(), packed: Lock::default() }
    }

    pub(super) fn zeroed(len: usize) -> Result<Self> {
        Ok(Storage::new(Bytes::Own(Allocation::Host(AlignedBytes::zeroed(len)?), None)))
    }

    pub(super) fn recycled(recycler: &Arc<Recycler>, len: usize) -> Result<Self> {
        Ok(Storage::new(Bytes::Own(recycler.take(len)?, Some(recycler.clone()))))
    }

    pub(super) fn copied(values: &[u8]) -> Result<Self> {
        let mut bytes = AlignedBytes::zeroed(values.len())?;
        bytes.copy_from_slice(values);
        Ok(Storage::new(Bytes::Own(Allocation::Host(bytes), None)))
    }

    pub(super) fn lent(owner: impl Deref<Target = [u8]> + Send + Sync + 'static) -> Self {
        Storage::new(Bytes::Lent(Box::new(owner)))
    }

    pub(super) fn is_lent(&self) -> bool {
        matches!(self.bytes, Bytes::Lent(_))
    }

    pub(super) fn len(&self) -> usize {
        match &self.bytes {
            Bytes::Own(block, _) => block.len(),
            Bytes::Lent(owner) => owner.len(),
        }
    }

    /// `None` if they are an accelerator's.
    pub(super) fn bytes(&self) -> Option<&[u8]> {
        match &self.bytes {
            Bytes::Own(Allocation::Host(bytes), _) => Some(bytes),
            Bytes::Own(Allocation::Accelerator(_), _) => None,
            Bytes::Lent(owner) => Some(owner),
        }
    }

    /// It is empty unless they are.
    pub(super) fn device_buffer(&self) -> DeviceBuffer<'_> {
        match &self.bytes {
            Bytes::Own(block, _) => block.device_buffer(),
            Bytes::Lent(_) => DeviceBuffer::default(),
        }
    }

    /// For writing. `None` if they are lent.
    pub(super) fn block_mut(&mut self) -> Option<&mut Allocation> {
        let Bytes::Own(block, _) = &mut self.bytes else { return None };
        (self.generation, self.packed) = (next_generation(), Lock::default());
        Some(block)
    }

    pub(super) fn version(&self, offset: usize) -> Version {
        Version { generation: self.generation, offset }
    }

    pub(super) fn drop_packed(&self) {
        self.packed.lock().clear();
    }

    /// The packed form, which is made at most once however many threads ask.
    pub(super) fn packed(
        &self,
        packing: Packing,
        pack: impl FnOnce() -> Result<Arc<Storage>>,
    ) -> Result<Arc<Storage>> {
        let mut forms = self.packed.lock();
        if let Some((_, form)) = forms.iter().find(|form| form.0 == packing) {
            return Ok(form.clone());
        }
        let form = pack()?;
        forms.insert(0, (packing, form.clone()));
        forms.truncate(MAX_PACKED_FORMS);
        Ok(form)
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Bytes::Own(bytes, Some(recycler)) = &mut self.bytes {
            recycler.give_back(mem::take(bytes));
        }
    }
}
