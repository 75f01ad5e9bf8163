//! The threads that a call runs on: oxidnn's own, or those of the host's OpenMP runtime.

use crate::error::Result;
use oxidnn::Cpu;
use oxidnn_primitives::openmp::{OpenMp, Parallel};
use pyo3::prelude::*;
use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::sync::Arc;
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

    /// The same threads, for a host whose tensors come and go on the C library's heap.
    fn sharing_heap(&self) -> Self {
        Device(oxidnn::Device::new(self.0.engine().sharing_heap()))
    }

    /// A device on an OpenMP team. `address` must be that of a loaded runtime's `GOMP_parallel`.
    #[staticmethod]
    fn on_openmp(threads: u16, address: NonZeroUsize) -> Result<Self> {
        let address = ptr::with_exposed_provenance::<c_void>(address.get());
        // SAFETY: the only caller looks the address up by that name, in a library that stays loaded.
        let pool = unsafe {
            OpenMp::new(mem::transmute::<*const c_void, Parallel>(address), move || threads)
        };
        Ok(Device(oxidnn::Device::new(Cpu::new()?.with_pool(Arc::new(pool)))))
    }
}
