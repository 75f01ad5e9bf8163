//! The threads that a call runs on: oxidnn's own, or those of the host's OpenMP runtime.

use crate::error::Result;
use oxidnn::Cpu;
use oxidnn::primitives::ThreadPool;
use pyo3::prelude::*;
use std::any::Any;
use std::ffi::{c_uint, c_void};
use std::num::NonZeroUsize;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

/// Threads, with the plans and spare buffers of the calls that ran on them.
#[pyclass(frozen, module = "oxidnn._native")]
pub(crate) struct Device(pub(crate) oxidnn::Device);

#[pymethods]
impl Device {
    /// The process's shared device, or a new one with this many threads.
    #[new]
    #[pyo3(signature = (threads=None))]
    fn new(threads: Option<usize>) -> Result<Self> {
        Ok(Device(match threads {
            Some(threads) => oxidnn::Device::new(Cpu::new()?.with_threads(threads)?),
            None => oxidnn::Device::cpu()?,
        }))
    }

    /// The same threads, with the precision `f32` or `bf16`.
    fn with_precision(&self, precision: &str) -> Result<Self> {
        Ok(Device(self.0.with_precision(precision.parse()?)))
    }

    /// A device on an OpenMP team. `address` must be that of a loaded runtime's `GOMP_parallel`.
    #[staticmethod]
    fn on_openmp(threads: u16, address: NonZeroUsize) -> Result<Self> {
        let address = ptr::with_exposed_provenance::<c_void>(address.get());
        // SAFETY: the only caller looks the address up by that name, in a library that stays loaded.
        let parallel = unsafe { mem::transmute::<*const c_void, Parallel>(address) };
        let pool = Arc::new(OpenMp { threads, parallel });
        Ok(Device(oxidnn::Device::new(Cpu::new()?.with_pool(pool))))
    }
}

/// `GOMP_parallel(body, data, threads, flags)`, which the GNU, LLVM and Intel runtimes all export.
type Parallel =
    unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

struct OpenMp {
    threads: u16,
    parallel: Parallel,
}

struct Region<'a> {
    work: &'a (dyn Fn() + Sync),
    helpers: usize,
    arrivals: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// # Safety
/// `region` points to a [`Region`] that outlives the call.
unsafe extern "C" fn enter(region: *mut c_void) {
    // SAFETY: the caller promises it.
    let region = unsafe { &*region.cast::<Region<'_>>() };
    if region.arrivals.fetch_add(1, Ordering::Relaxed) <= region.helpers
        && let Err(payload) = panic::catch_unwind(AssertUnwindSafe(region.work))
        && let Ok(mut slot) = region.panic.lock()
    {
        slot.get_or_insert(payload);
    }
}

impl ThreadPool for OpenMp {
    fn threads(&self) -> usize {
        self.threads.into()
    }

    /// The team is always whole, because GNU's runtime ends the threads that a smaller one leaves out.
    fn broadcast(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        let region =
            Region { work, helpers, arrivals: AtomicUsize::new(0), panic: Mutex::new(None) };
        let data = ptr::from_ref(&region).cast_mut().cast();
        // SAFETY: a parallel region ends only when every thread has returned from `enter`.
        unsafe { (self.parallel)(enter, data, self.threads.into(), 0) };
        if let Ok(Some(payload)) = region.panic.into_inner() {
            panic::resume_unwind(payload);
        }
    }
}
