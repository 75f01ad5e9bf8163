//! The primitive cache: prepared calls by everything that went into preparing them.

use crate::kernel::{Prepared, Request};
use crate::{MemoryDesc, Operator, Result};
use lru::LruCache;
use oxidnn_primitives::Lock;
use std::sync::Arc;

/// The operator, its inputs, its requests and the outputs that exist already. No address and no
/// tensor value is part of it, and the engine is the cache's own.
type Key = (Arc<dyn Operator>, Vec<MemoryDesc>, Vec<Request>, Vec<Option<MemoryDesc>>);

/// An estimate of an entry's bytes: descriptors, and tables that grow with the length of an axis.
fn footprint(prepared: &Prepared) -> usize {
    let descs = prepared.inputs().iter().chain(prepared.outputs());
    descs.map(|desc| 1024 + 16 * desc.dims().iter().skip(2).sum::<usize>()).sum()
}

struct Entries {
    calls: LruCache<Key, Arc<Prepared>>,
    bytes: usize,
}

pub(super) struct Cache {
    limit: usize,
    entries: Lock<Entries>,
}

impl Cache {
    pub(super) fn new(limit: usize) -> Self {
        Cache { limit, entries: Lock::new(Entries { calls: LruCache::unbounded(), bytes: 0 }) }
    }

    pub(super) fn clear(&self) {
        *self.entries.lock() = Entries { calls: LruCache::unbounded(), bytes: 0 };
    }

    /// The lock is not held while `prepare` runs, so a kernel may prepare other calls.
    pub(super) fn get_or_prepare(
        &self,
        op: &dyn Operator,
        inputs: &[MemoryDesc],
        requests: &[Request],
        outputs: &[Option<MemoryDesc>],
        prepare: impl FnOnce() -> Result<Prepared>,
    ) -> Result<Arc<Prepared>> {
        let key = (op.to_shared(), inputs.to_vec(), requests.to_vec(), outputs.to_vec());
        if let Some(prepared) = self.entries.lock().calls.get(&key) {
            return Ok(prepared.clone());
        }
        let prepared = Arc::new(prepare()?);
        let mut entries = self.entries.lock();
        entries.bytes += footprint(&prepared);
        entries.bytes -=
            entries.calls.put(key, prepared.clone()).map_or(0, |raced| footprint(&raced));
        while entries.bytes > self.limit
            && let Some((_, oldest)) = entries.calls.pop_lru()
        {
            entries.bytes -= footprint(&oldest);
        }
        Ok(prepared)
    }
}
