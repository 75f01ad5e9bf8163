//! Prefetching the parts of planes that a kernel needs next. They are too many streams for the hardware.

use crate::memory::LINE_VALUES;
use oxidnn_simd::Simd;

/// The same positions in some planes. They may lie past the end of their tensor.
#[derive(Clone, Copy)]
pub(super) struct Stretches {
    pub(super) start: *const f32,
    pub(super) len: usize,
    pub(super) count: usize,
    pub(super) stride: usize,
}

impl Stretches {
    /// The plane that lies `distance` planes after this one.
    #[inline(always)]
    pub(super) fn after(plane: &[f32], distance: usize) -> Self {
        let start = plane.as_ptr().wrapping_add(distance * plane.len());
        Stretches { start, len: plane.len(), count: 1, stride: 0 }
    }
}

/// Fetches those of one tensor and then those of another, a little at a time.
pub(super) struct Upcoming {
    /// The first is under way, and its `start` is that of the present stretch.
    tensors: [Stretches; 2],
    offset: usize,
    lines_per_call: usize,
}

impl Upcoming {
    /// For so many calls of [`Upcoming::fetch`].
    #[inline(always)]
    pub(super) fn new(tensors: [Stretches; 2], calls: usize) -> Self {
        let lines: usize =
            tensors.iter().map(|own| own.count * own.len.div_ceil(LINE_VALUES)).sum();
        Upcoming { tensors, offset: 0, lines_per_call: lines.div_ceil(calls) }
    }

    #[inline(always)]
    pub(super) fn fetch<S: Simd>(&mut self, simd: S) {
        let [own, next] = &mut self.tensors;
        for _ in 0..self.lines_per_call {
            simd.prefetch(own.start.wrapping_add(self.offset));
            self.offset += LINE_VALUES;
            if self.offset < own.len {
                continue;
            }
            (own.start, own.count) = (own.start.wrapping_add(own.stride), own.count - 1);
            self.offset = 0;
            if own.count == 0 {
                (*own, next.count) = (*next, 0);
            }
            if own.count == 0 {
                self.lines_per_call = 0;
                return;
            }
        }
    }
}
