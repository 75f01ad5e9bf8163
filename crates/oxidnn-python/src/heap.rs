//! The extension's small allocations have a heap of their own.
//!
//! Plans are small and live long. Among a host's tensors in glibc's heap they would keep freed neighbours
//! from joining, which cost ResNet-50's training in PyTorch a twentieth of its memory. This heap has one
//! lock for all threads, which is cheap because a call allocates little and a kernel nothing.

use dlmalloc::GlobalDlmalloc;
use std::alloc::{GlobalAlloc, Layout, System};

/// From this size on a block is a buffer, which should reuse what the host has freed.
const LARGE_BYTES: usize = 64 << 10;

struct SplitHeap;

#[global_allocator]
static HEAP: SplitHeap = SplitHeap;

fn heap_for(layout: Layout) -> &'static dyn GlobalAlloc {
    if layout.size() < LARGE_BYTES { &GlobalDlmalloc } else { &System }
}

// SAFETY: each call is passed on with its caller's promises. A block is freed with the layout that it
// was allocated with, and so goes back to the heap that it came from.
unsafe impl GlobalAlloc for SplitHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { heap_for(layout).alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { heap_for(layout).alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { heap_for(layout).dealloc(block, layout) }
    }
}

/// Makes `fork` wait for the heap's lock. Call it before any `Lock` is used: handlers run in reverse order,
/// and that of the locks waits for threads that may still allocate.
pub(crate) fn guard_against_fork() {
    // SAFETY: the module is being imported, so no other thread has used this heap yet.
    unsafe { dlmalloc::enable_alloc_after_fork() };
}
