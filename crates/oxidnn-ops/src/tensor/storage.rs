//! The memory behind tensors.

use crate::device::Recycler;
use crate::{MemoryDesc, Result};
use oxidnn_primitives::AlignedBytes;
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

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
}

pub(super) struct Storage {
    bytes: AlignedBytes,
    generation: u64,
    /// They live and die with these very contents, so they cannot go stale.
    packed: Mutex<Vec<(Packing, Arc<Storage>)>>,
    recycler: Option<Arc<Recycler>>,
}

impl Storage {
    fn new(bytes: AlignedBytes, recycler: Option<Arc<Recycler>>) -> Self {
        Storage { bytes, generation: next_generation(), packed: Mutex::default(), recycler }
    }

    pub(super) fn zeroed(len: usize) -> Result<Self> {
        Ok(Storage::new(AlignedBytes::zeroed(len)?, None))
    }

    pub(super) fn recycled(recycler: &Arc<Recycler>, len: usize) -> Result<Self> {
        Ok(Storage::new(recycler.take(len)?, Some(recycler.clone())))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        (self.generation, self.packed) = (next_generation(), Mutex::default());
        &mut self.bytes
    }

    pub(super) fn version(&self, offset: usize) -> Version {
        Version { generation: self.generation, offset }
    }

    pub(super) fn drop_packed(&self) {
        self.packed.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// The packed form, which is made at most once however many threads ask.
    pub(super) fn packed(
        &self,
        packing: Packing,
        pack: impl FnOnce() -> Result<Arc<Storage>>,
    ) -> Result<Arc<Storage>> {
        let mut forms = self.packed.lock().unwrap_or_else(PoisonError::into_inner);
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
        if let Some(recycler) = &self.recycler {
            recycler.give_back(mem::take(&mut self.bytes));
        }
    }
}
