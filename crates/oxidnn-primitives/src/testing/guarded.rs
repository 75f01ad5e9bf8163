//! Buffers between two inaccessible pages, so that a kernel that reaches beyond one crashes its test.

use std::ops::{Deref, DerefMut};

/// The end of a buffer that touches an inaccessible page. Only whole pages could touch both.
#[derive(Clone, Copy, Debug)]
pub(super) enum Edge {
    Start,
    End,
}

#[cfg(unix)]
pub(super) struct Guarded {
    mapping: *mut u8,
    mapped: usize,
    offset: usize,
    len: usize,
}

#[cfg(unix)]
impl Guarded {
    pub(super) fn copy_of(bytes: &[u8], edge: Edge) -> Self {
        // SAFETY: the mapping is new, and the pages that are opened lie within it.
        let mut guarded = unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let open = bytes.len().next_multiple_of(page);
            let (mapped, flags) = (open + 2 * page, libc::MAP_PRIVATE | libc::MAP_ANON);
            let mapping = libc::mmap(std::ptr::null_mut(), mapped, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            let access = libc::PROT_READ | libc::PROT_WRITE;
            // qemu refuses a length of 0.
            assert!(open == 0 || libc::mprotect(mapping.byte_add(page), open, access) == 0);
            let offset = match edge {
                Edge::Start => page,
                Edge::End => page + open - bytes.len(),
            };
            Guarded { mapping: mapping.cast(), mapped, offset, len: bytes.len() }
        };
        guarded.copy_from_slice(bytes);
        guarded
    }

    fn bytes(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.mapping.wrapping_add(self.offset), self.len)
    }
}

#[cfg(unix)]
impl Deref for Guarded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes lie in the open pages, which this owns.
        unsafe { &*self.bytes() }
    }
}

#[cfg(unix)]
impl DerefMut for Guarded {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { &mut *self.bytes() }
    }
}

#[cfg(unix)]
impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: the mapping is this one's own, and no slice of it is left.
        unsafe { libc::munmap(self.mapping.cast(), self.mapped) };
    }
}

/// Without `mmap`, the tests run on ordinary memory.
#[cfg(not(unix))]
pub(super) struct Guarded(crate::AlignedBytes);

#[cfg(not(unix))]
impl Guarded {
    pub(super) fn copy_of(bytes: &[u8], _: Edge) -> Self {
        let mut copy = crate::AlignedBytes::zeroed(bytes.len()).unwrap();
        copy.copy_from_slice(bytes);
        Guarded(copy)
    }
}

#[cfg(not(unix))]
impl Deref for Guarded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(not(unix))]
impl DerefMut for Guarded {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_byte_beyond_the_edge_is_inaccessible() {
    use std::os::fd::AsRawFd;
    let (_reader, writer) = std::io::pipe().unwrap();
    // SAFETY: the system checks the address, and refuses one that cannot be read.
    let readable = |at: *const u8| unsafe { libc::write(writer.as_raw_fd(), at.cast(), 1) == 1 };
    let [first, last] = [Edge::Start, Edge::End].map(|edge| Guarded::copy_of(&[7; 100], edge));
    let (start, end) = (first.as_ptr(), last.as_ptr_range().end);
    assert_eq!([start.wrapping_sub(1), start].map(readable), [false, true]);
    assert_eq!([end.wrapping_sub(1), end].map(readable), [true, false]);
}
