//! Where tensors live and operators run.

mod cache;
mod prepared;
mod query;
mod recycler;
mod registry;

pub use prepared::{Call, Prepared, RunArgs};
pub(crate) use query::Query;
pub(crate) use recycler::Recycler;
pub use registry::{Backend, Key, Registry};

use crate::kernel::Request;
use crate::{Cpu, MemoryDesc, Operator, Precision, Result};
use cache::Cache;
use std::fmt;
use std::sync::Arc;

const DEFAULT_CACHE_BYTES: usize = 16 << 20;
/// Several times the largest activation of a network at a large batch.
const DEFAULT_SIZE_LIMIT: usize = (4usize << 20).saturating_mul(4096);

/// An engine with its kernels, its cache of prepared calls, and buffers that wait to be used again.
///
/// Clones are the same device. An operator runs on the device of its first input.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    cpu: Cpu,
    registry: Registry,
    cache: Cache,
    size_limit: usize,
    recycler: Arc<Recycler>,
}

impl Device {
    /// A device with the default limits.
    pub(crate) fn with_kernels(cpu: Cpu, registry: Registry) -> Device {
        Device::build(cpu, registry, DEFAULT_CACHE_BYTES, DEFAULT_SIZE_LIMIT)
    }

    /// A device like this one, with other kernels.
    pub fn with_registry(&self, registry: Registry) -> Device {
        Device::build(self.0.cpu.clone(), registry, self.0.cache.limit(), self.0.size_limit)
    }

    /// A device like this one, whose prepared calls take about `bytes` at most, in place of 16 MiB.
    /// The least recently used go first, and 0 turns the cache off.
    pub fn with_cache_limit(&self, bytes: usize) -> Device {
        Device::build(self.0.cpu.clone(), self.0.registry.clone(), bytes, self.0.size_limit)
    }

    /// A device like this one that refuses a result, or a model's arena, of more than `bytes`, in place
    /// of 16 GiB. A few bytes of a model's file can ask for a result of any size.
    pub fn with_size_limit(&self, bytes: usize) -> Device {
        Device::build(self.0.cpu.clone(), self.0.registry.clone(), self.0.cache.limit(), bytes)
    }

    /// A device like this one, on the same threads, whose convolutions and matrix products have this precision.
    pub fn with_precision(&self, precision: Precision) -> Device {
        let Inner { cpu, registry, cache, size_limit, .. } = &*self.0;
        match precision == cpu.precision() {
            true => self.clone(),
            false => Device::build(
                cpu.with_precision(precision),
                registry.clone(),
                cache.limit(),
                *size_limit,
            ),
        }
    }

    /// The most bytes of one result or arena. A view counts with all its elements.
    pub fn size_limit(&self) -> usize {
        self.0.size_limit
    }

    fn build(cpu: Cpu, registry: Registry, cache_bytes: usize, size_limit: usize) -> Device {
        Device(Arc::new(Inner {
            cpu,
            registry,
            cache: Cache::new(cache_bytes),
            size_limit,
            recycler: Arc::default(),
        }))
    }

    /// The threads and instruction set of CPU kernels.
    pub fn engine(&self) -> &Cpu {
        &self.0.cpu
    }

    /// The kernels.
    pub fn registry(&self) -> &Registry {
        &self.0.registry
    }

    /// Frees the prepared calls, and the buffers that are kept for later results.
    pub fn release_memory(&self) {
        self.0.cache.clear();
        self.0.recycler.clear();
    }

    /// Finds a kernel for a call and prepares it, or finds the result in the cache.
    ///
    /// An input whose layout is `any` is one that the caller will convert once and keep, such as a
    /// model's weights. `outputs` has the layouts of outputs that exist already. Past the end of
    /// `requests` and `outputs`, outputs are written in the layout that the kernel prefers.
    pub fn prepare(
        &self,
        op: &dyn Operator,
        inputs: &[MemoryDesc],
        requests: &[Request],
        outputs: &[Option<MemoryDesc>],
    ) -> Result<Arc<Prepared>> {
        let prepare = || self.prepare_anew(op, inputs, requests, outputs);
        self.0.cache.get_or_prepare(op, inputs, requests, outputs, prepare)
    }

    /// [`Device::prepare`] without the cache, for a caller that keeps the result itself.
    #[doc(hidden)]
    pub fn prepare_anew(
        &self,
        op: &dyn Operator,
        inputs: &[MemoryDesc],
        requests: &[Request],
        outputs: &[Option<MemoryDesc>],
    ) -> Result<Prepared> {
        self.registry().prepare(&Query { op, device: self, inputs, requests, outputs })
    }

    pub(crate) fn recycler(&self) -> &Arc<Recycler> {
        &self.0.recycler
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.cpu.fmt(f)
    }
}
