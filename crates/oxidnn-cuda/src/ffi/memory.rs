//! A GPU's memory. The device keeps blocks for reuse, so these calls are seldom.

use super::driver::check;
use super::{Address, Gpu, NAME, Queue};
use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::CUresult;
use oxidnn_ops::kernel::{Accelerator, DeviceBuffer, DeviceMemory};
use oxidnn_ops::{Error, Result};
use oxidnn_primitives::ensure;
use std::any::Any;
use std::io;

impl Address {
    /// Of `len` bytes of a buffer, from `offset` on.
    pub(crate) fn of(buffer: DeviceBuffer<'_>, offset: usize, len: usize) -> Result<Address> {
        let part = buffer.part(offset, len)?;
        let block =
            part.memory().and_then(|memory| (memory as &dyn Any).downcast_ref::<GpuMemory>());
        block
            .ok_or_else(|| Error::invalid(NAME, "a buffer is not a GPU's"))?
            .part(part.offset(), len)
    }
}

struct GpuMemory {
    gpu: &'static Gpu,
    start: Address,
    len: usize,
}

impl GpuMemory {
    fn part(&self, offset: usize, len: usize) -> Result<Address> {
        ensure!(
            offset + len <= self.len,
            NAME,
            "{len} bytes at {offset} pass the end of {}",
            self.len
        );
        Ok(self.start.after(offset))
    }
}

impl Accelerator for &'static Gpu {
    fn name(&self) -> &str {
        &self.name
    }

    fn allocate(&self, len: usize) -> Result<Box<dyn DeviceMemory>> {
        let _turn = self.queue()?;
        // SAFETY: the context is current, and the block frees what it gets.
        match unsafe { result::malloc_sync(len) } {
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => {
                let reason =
                    format!("{} is out of memory: could not allocate {len} bytes", self.name);
                Err(Error::io(NAME, io::ErrorKind::OutOfMemory, reason))
            }
            outcome => Ok(Box::new(GpuMemory { gpu: self, start: Address(check(outcome)?), len })),
        }
    }

    fn wait(&self) -> Result<()> {
        self.queue()?.wait()
    }
}

impl DeviceMemory for GpuMemory {
    fn size(&self) -> usize {
        self.len
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.gpu.queue()?.read(self.part(offset, bytes.len())?, bytes)
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let (start, queue) = (self.part(offset, bytes.len())?, self.gpu.queue()?);
        // SAFETY: the part lies within the block, and the wait keeps `bytes` borrowed until they are read.
        check(unsafe { result::memcpy_htod_async(start.0, bytes, queue.stream) })?;
        queue.wait()
    }

    fn clear(&self, offset: usize, len: usize) -> Result<()> {
        self.gpu.queue()?.clear(self.part(offset, len)?, len)
    }
}

impl Drop for GpuMemory {
    fn drop(&mut self) {
        // After a failure the context is lost, and its memory with it.
        if let Ok(queue) = self.gpu.queue()
            && queue.wait().is_ok()
        {
            // SAFETY: it was allocated so, and the work that used it has ended.
            _ = unsafe { result::free_sync(self.start.0) };
        }
    }
}

impl Queue<'_> {
    /// Waits for all that is queued.
    pub(crate) fn read(&self, start: Address, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the wait keeps `bytes` borrowed until they are written.
        check(unsafe { result::memcpy_dtoh_async(bytes, start.0, self.stream) })?;
        self.wait()
    }

    pub(crate) fn clear(&self, start: Address, len: usize) -> Result<()> {
        // SAFETY: it writes only the GPU's memory.
        check(unsafe { result::memset_d8_async(start.0, 0, len, self.stream) })
    }
}
