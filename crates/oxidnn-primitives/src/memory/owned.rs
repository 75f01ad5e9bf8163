//! Memory that oxidnn allocates.

use crate::{Buffer, BufferMut, Element, Error, MemoryDesc, Result, ensure};
use std::{fmt, ops};

pub(crate) const CACHE_LINE: usize = 64;
/// The `f32` values in a cache line.
pub(crate) const LINE_VALUES: usize = CACHE_LINE / size_of::<f32>();

const HUGE_PAGE: usize = 2 << 20;

/// Bytes that begin on a cache line, so that no vector access straddles two.
#[derive(Default)]
pub struct AlignedBytes {
    /// Aligned by hand, because only an ordinary allocation gets zeroed pages without touching them.
    allocation: Box<[u8]>,
    range: ops::Range<usize>,
}

impl AlignedBytes {
    /// Unless they are tuned, allocators map a block of this size on its own, so its pages cost nothing until they are touched.
    pub const MAPPED: usize = 32 << 20;

    /// Allocates `len` zeros. A refusal by the system is an error, not an abort.
    pub fn zeroed(len: usize) -> Result<Self> {
        // A large block begins at a huge page. The small pages before one would take hundreds of faults.
        let alignment = if len < Self::MAPPED { CACHE_LINE } else { HUGE_PAGE };
        let allocation = bytemuck::try_zeroed_slice_box::<u8>(len.saturating_add(alignment - 1));
        let allocation = allocation.map_err(|()| Error::OutOfMemory { bytes: len })?;
        advise_huge_pages(&allocation);
        Ok(AlignedBytes::within(allocation, len, alignment))
    }

    /// The same with arbitrary contents, for a [shared heap](crate::Cpu::sharing_heap).
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    pub fn arbitrary(len: usize) -> Result<Self> {
        let (mut bytes, size) = (Vec::<u8>::new(), len.saturating_add(CACHE_LINE - 1));
        bytes.try_reserve_exact(size).map_err(|_| Error::OutOfMemory { bytes: len })?;
        // SAFETY: the capacity is `size` bytes. To the compiler the assembly has written them all, so they count
        // as initialised, and any value is a valid byte.
        unsafe {
            std::arch::asm!("/* {0} */", in(reg) bytes.as_mut_ptr(), options(nostack, preserves_flags));
            bytes.set_len(size);
        }
        Ok(AlignedBytes::within(bytes.into(), len, CACHE_LINE))
    }

    /// On other processors they are zeros.
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    pub fn arbitrary(len: usize) -> Result<Self> {
        AlignedBytes::zeroed(len)
    }

    fn within(allocation: Box<[u8]>, len: usize, alignment: usize) -> Self {
        let start = allocation.as_ptr().addr().wrapping_neg() % alignment;
        AlignedBytes { allocation, range: start..start + len }
    }
}

/// Kernels walk large tensors with strides, which in small pages costs a TLB miss every few rows.
#[cfg(target_os = "linux")]
pub fn advise_huge_pages(bytes: &[u8]) {
    let aligned = bytes.get(bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE..).unwrap_or_default();
    if aligned.len() >= HUGE_PAGE {
        // SAFETY: the range is ours, and this advice changes no contents. A refusal is harmless.
        unsafe {
            libc::madvise(
                aligned.as_ptr().cast_mut().cast(),
                aligned.len() / HUGE_PAGE * HUGE_PAGE,
                libc::MADV_HUGEPAGE,
            )
        };
    }
}

/// Only Linux takes such advice.
#[cfg(not(target_os = "linux"))]
pub fn advise_huge_pages(_: &[u8]) {}

impl ops::Deref for AlignedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.allocation[self.range.clone()]
    }
}

impl ops::DerefMut for AlignedBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.allocation[self.range.clone()]
    }
}

impl fmt::Debug for AlignedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AlignedBytes({})", self.len())
    }
}

/// A descriptor together with a buffer of its own. A plan checks its layout as well as its size.
#[derive(Debug)]
pub struct Memory {
    desc: MemoryDesc,
    bytes: AlignedBytes,
}

impl Memory {
    /// Allocates zeros.
    pub fn zeroed(desc: &MemoryDesc) -> Result<Self> {
        ensure!(
            !desc.is_any(),
            "memory",
            "{desc} has no layout; use the descriptor that the plan chose"
        );
        Ok(Memory { desc: desc.clone(), bytes: AlignedBytes::zeroed(desc.size_in_bytes())? })
    }

    /// Copies `values`, which already lie as `desc` says.
    pub fn from_slice<T: Element>(desc: &MemoryDesc, values: &[T]) -> Result<Self> {
        let (values, size) = (Buffer::from(values), desc.size_in_bytes());
        values.check("memory", "the slice", desc)?;
        let mut memory = Memory::zeroed(desc)?;
        memory.bytes.copy_from_slice(&values.bytes[..size]);
        Ok(memory)
    }

    /// How the elements lie.
    pub fn desc(&self) -> &MemoryDesc {
        &self.desc
    }

    /// Lends the memory as an input.
    pub fn view(&self) -> Buffer<'_> {
        Buffer { bytes: &self.bytes, data_type: self.desc.data_type(), desc: Some(&self.desc) }
    }

    /// Lends the memory as an output.
    pub fn view_mut(&mut self) -> BufferMut<'_> {
        BufferMut {
            bytes: &mut self.bytes,
            data_type: self.desc.data_type(),
            desc: Some(&self.desc),
        }
    }
}
