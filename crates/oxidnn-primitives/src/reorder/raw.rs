//! Copying a tensor whose gaps are not ours.

use super::{Conversion, StridedCopy};
use crate::cpu::Workers;
use crate::{Cpu, MemoryDesc, Result, ensure};
use std::sync::atomic::{AtomicPtr, Ordering};

/// A copy between two layouts that touches only their elements, and makes no slice of either span.
///
/// The gaps of a strided tensor from C or Python may be the elements of another, which another thread
/// is writing. A Rust slice over them would be undefined behaviour even if nothing read them. So such
/// a tensor is copied to or from a dense one, and plans see only that.
pub struct RawCopy {
    copy: StridedCopy,
    element_size: usize,
}

impl RawCopy {
    /// Both have the same dimensions and type, and `dst` is writable.
    pub fn new(src: &MemoryDesc, dst: &MemoryDesc) -> Result<Self> {
        ensure!(src.any() == dst.any(), "copy", "{src} cannot be copied to {dst}");
        ensure!(!src.is_any() && !dst.is_any(), "copy", "{src} or {dst} has no layout");
        ensure!(dst.is_writable(), "copy", "elements of {dst} overlap");
        let copy = StridedCopy::new(src, dst, Conversion::Nearest, false);
        Ok(RawCopy { copy, element_size: src.data_type().size() })
    }

    /// Each address is the lowest of its span.
    ///
    /// # Safety
    /// The elements at `src` are readable, and nothing writes them meanwhile. Those at `dst`, with
    /// any filler, are writable, and nothing else accesses them meanwhile.
    pub unsafe fn run(&self, cpu: &Cpu, src: *const u8, dst: *mut u8) -> Result<()> {
        let size = self.element_size;
        let aligned = src.addr().is_multiple_of(size) && dst.addr().is_multiple_of(size);
        ensure!(aligned, "copy", "{src:p} or {dst:p} is not aligned for elements of {size} bytes");
        let shared = [src.cast_mut(), dst].map(AtomicPtr::new);
        Workers::new(cpu, cpu.threads(), &mut []).for_each(self.copy.tasks(), |task, _| {
            let [src, dst] = shared.each_ref().map(|address| address.load(Ordering::Relaxed));
            // SAFETY: the caller's promise is passed on, and each task runs once.
            unsafe { self.copy.run_task_at(cpu.isa(), task, src, dst) }
        });
        Ok(())
    }
}

impl std::fmt::Debug for RawCopy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RawCopy").finish_non_exhaustive()
    }
}
