//! Memory that the host cannot read, and the hardware that has it.

use crate::{Error, Result};
use std::any::Any;
use std::fmt;

/// Hardware with memory of its own, such as a GPU. [`Device::with_accelerator`](crate::Device::with_accelerator)
/// makes a device of it, and its kernels are registered for [`Backend::Accelerator`](crate::kernel::Backend).
///
/// Kernels and transfers may return before their work is done, but must take effect in the order of their calls.
pub trait Accelerator: Send + Sync {
    /// The name in errors, such as `cuda:0`.
    fn name(&self) -> &str;

    /// `len` bytes with arbitrary contents. The device keeps them for reuse, so this may be slow.
    fn allocate(&self, len: usize) -> Result<Box<dyn DeviceMemory>>;

    /// Returns when all work so far is done.
    fn wait(&self) -> Result<()>;
}

/// One allocation of an [`Accelerator`], which dropping it frees. Offsets and lengths are in bytes.
pub trait DeviceMemory: Any + Send + Sync {
    /// The bytes that it holds.
    fn size(&self) -> usize;

    /// Copies a part to the host.
    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()>;

    /// Copies a part from the host.
    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Sets a part to zeros.
    fn clear(&self, offset: usize, len: usize) -> Result<()> {
        self.write(offset, &vec![0; len])
    }
}

/// The part of a [`DeviceMemory`] that holds a tensor. The default is empty.
#[derive(Clone, Copy, Default)]
pub struct DeviceBuffer<'a> {
    memory: Option<&'a dyn DeviceMemory>,
    offset: usize,
    len: usize,
}

impl<'a> DeviceBuffer<'a> {
    /// All of an allocation.
    pub fn new(memory: &'a dyn DeviceMemory) -> Self {
        DeviceBuffer { memory: Some(memory), offset: 0, len: memory.size() }
    }

    /// Its allocation, which an empty one may lack.
    pub fn memory(&self) -> Option<&'a dyn DeviceMemory> {
        self.memory
    }

    /// The bytes of the allocation before it.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Its own bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// `len` of its bytes, from `offset` on.
    pub fn part(self, offset: usize, len: usize) -> Result<Self> {
        match offset.checked_add(len) {
            _ if len == 0 => Ok(DeviceBuffer::default()),
            Some(end) if end <= self.len => {
                Ok(DeviceBuffer { offset: self.offset + offset, len, ..self })
            }
            _ => Err(Error::invalid(
                "buffer",
                format!("{len} bytes at {offset} pass the end of {}", self.len),
            )),
        }
    }

    /// Copies its first bytes to the host.
    pub fn read(self, bytes: &mut [u8]) -> Result<()> {
        self.part(0, bytes.len())?.memory.map_or(Ok(()), |memory| memory.read(self.offset, bytes))
    }

    /// Copies its first bytes from the host.
    pub fn write(self, bytes: &[u8]) -> Result<()> {
        self.part(0, bytes.len())?.memory.map_or(Ok(()), |memory| memory.write(self.offset, bytes))
    }
}

impl fmt::Debug for DeviceBuffer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceBuffer({} bytes at {})", self.len, self.offset)
    }
}
