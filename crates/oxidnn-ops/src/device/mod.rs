//! Where tensors live and operators run.

mod accelerator;
mod cache;
mod prepared;
mod query;
mod recycler;
mod registry;

pub use accelerator::{Accelerator, DeviceBuffer, DeviceMemory};
pub use prepared::{AcceleratorArgs, Call, Prepared, RunArgs};
pub(crate) use query::Query;
pub(crate) use recycler::{Allocation, Recycler};
pub use registry::{Backend, Key, Registry};

use crate::kernel::Request;
use crate::{Cpu, Error, MemoryDesc, Operator, Precision, Result};
use cache::Cache;
use oxidnn_primitives::Lock;
use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

const DEFAULT_CACHE_BYTES: usize = 16 << 20;
/// Several times the largest activation of a network at a large batch.
const DEFAULT_SIZE_LIMIT: usize = (4usize << 20).saturating_mul(4096);

/// An engine with its kernels, its cache of prepared calls, and buffers that wait to be used again.
///
/// Clones are the same device. An operator runs on the device of its first input. All CPU devices share
/// the host's memory. One with an [`Accelerator`] has other memory, and its tensors do not mix with theirs.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    settings: Settings,
    cache: Cache,
    recycler: Arc<Recycler>,
    /// With an accelerator: the same without it.
    host: Option<Device>,
}

#[derive(Clone)]
struct Settings {
    cpu: Cpu,
    registry: Registry,
    cache_bytes: usize,
    size_limit: usize,
    attached: Option<Arc<Attached>>,
}

/// Prepares a call that an accelerator has no kernel for, and is told why.
pub(crate) type Fallback = fn(&Query<'_>, String) -> Result<Prepared>;

struct Attached {
    accelerator: Arc<dyn Accelerator>,
    /// All its devices share it, so that one's idle memory can serve another.
    recycler: Arc<Recycler>,
    fallback: Fallback,
    /// The operators that have run on the host.
    fallbacks: Lock<BTreeSet<&'static str>>,
}

impl Device {
    /// A device with the default limits.
    pub(crate) fn with_kernels(cpu: Cpu, registry: Registry) -> Device {
        let (cache_bytes, size_limit) = (DEFAULT_CACHE_BYTES, DEFAULT_SIZE_LIMIT);
        Device::build(Settings { cpu, registry, cache_bytes, size_limit, attached: None })
    }

    fn settings(&self) -> Settings {
        self.0.settings.clone()
    }

    /// A device like this one, with other kernels.
    pub fn with_registry(&self, registry: Registry) -> Device {
        Device::build(Settings { registry, ..self.settings() })
    }

    /// A device like this one, whose prepared calls take about `bytes` at most, in place of 16 MiB.
    /// The least recently used go first, and 0 turns the cache off.
    pub fn with_cache_limit(&self, bytes: usize) -> Device {
        Device::build(Settings { cache_bytes: bytes, ..self.settings() })
    }

    /// A device like this one that refuses a result, or a model's arena, of more than `bytes`, in place
    /// of 16 GiB. A few bytes of a model's file can ask for a result of any size.
    pub fn with_size_limit(&self, bytes: usize) -> Device {
        Device::build(Settings { size_limit: bytes, ..self.settings() })
    }

    /// A device like this one, on the same threads, whose convolutions and matrix products have this precision.
    pub fn with_precision(&self, precision: Precision) -> Device {
        match precision == self.engine().precision() {
            true => self.clone(),
            false => Device::build(Settings {
                cpu: self.engine().with_precision(precision),
                ..self.settings()
            }),
        }
    }

    pub(crate) fn attaching(
        &self,
        accelerator: Arc<dyn Accelerator>,
        fallback: Fallback,
    ) -> Device {
        let recycler = Recycler::on_accelerator(accelerator.clone()).into();
        let attached = Attached { accelerator, recycler, fallback, fallbacks: Lock::default() };
        Device::build(Settings { attached: Some(attached.into()), ..self.settings() })
    }

    /// The most bytes of one result or arena. A view counts with all its elements.
    pub fn size_limit(&self) -> usize {
        self.0.settings.size_limit
    }

    fn build(settings: Settings) -> Device {
        let attached = settings.attached.as_ref();
        Device(Arc::new(Inner {
            host: attached.map(|_| Device::build(Settings { attached: None, ..settings.clone() })),
            cache: Cache::new(settings.cache_bytes),
            recycler: attached.map_or_else(
                || Recycler::on_host(&settings.cpu).into(),
                |own| own.recycler.clone(),
            ),
            settings,
        }))
    }

    fn attached(&self) -> Option<&Attached> {
        self.0.settings.attached.as_deref()
    }

    /// `cpu`, or its accelerator's name.
    pub fn name(&self) -> &str {
        self.attached().map_or("cpu", |own| own.accelerator.name())
    }

    /// Whether its tensors are in the host's memory.
    pub fn is_host(&self) -> bool {
        self.0.host.is_none()
    }

    /// The device itself, or else the CPU device that does what its accelerator cannot.
    pub fn host(&self) -> &Device {
        self.0.host.as_ref().unwrap_or(self)
    }

    /// Equal for devices whose tensors may be mixed.
    pub(crate) fn memory_id(&self) -> usize {
        self.attached().map_or(0, |own| Arc::as_ptr(&own.accelerator).addr())
    }

    /// Whether moving a tensor from one to the other is free.
    pub fn shares_memory(&self, other: &Device) -> bool {
        self.memory_id() == other.memory_id()
    }

    /// Returns when all work so far is done. An accelerator may run behind the calls, so time it with this.
    /// Reading a tensor waits by itself.
    pub fn wait(&self) -> Result<()> {
        self.attached().map_or(Ok(()), |own| own.accelerator.wait())
    }

    /// The names of the operators that have run on the CPU since the last call, because its accelerator had
    /// no kernel for them. Each will warn once more.
    pub fn take_fallbacks(&self) -> Vec<&'static str> {
        self.attached().map_or_else(Vec::new, |own| {
            std::mem::take(&mut *own.fallbacks.lock()).into_iter().collect()
        })
    }

    /// Adds to those, with a warning on standard error for each new one.
    #[doc(hidden)]
    pub fn note_fallback(&self, operator: &'static str, reason: &str) {
        if self.attached().is_some_and(|own| own.fallbacks.lock().insert(operator)) {
            // A closed stream must not fail the computation.
            _ = writeln!(
                io::stderr(),
                "warning: {operator} runs on the CPU, not on {}: {reason}",
                self.name()
            );
        }
    }

    /// The threads and instruction set of CPU kernels.
    pub fn engine(&self) -> &Cpu {
        &self.0.settings.cpu
    }

    /// The kernels.
    pub fn registry(&self) -> &Registry {
        &self.0.settings.registry
    }

    /// Frees the prepared calls, and the buffers that are kept for later results.
    pub fn release_memory(&self) {
        self.0.cache.clear();
        self.0.recycler.clear();
        self.0.host.iter().for_each(Device::release_memory);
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
        let query = Query { op, device: self, inputs, requests, outputs };
        match (self.registry().prepare(&query), self.attached()) {
            (Err(Error::Unsupported { reason, .. }), Some(attached)) => {
                (attached.fallback)(&query, reason)
            }
            (answer, _) => answer,
        }
    }

    pub(crate) fn recycler(&self) -> &Arc<Recycler> {
        &self.0.recycler
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_host() { self.engine().fmt(f) } else { f.write_str(self.name()) }
    }
}
