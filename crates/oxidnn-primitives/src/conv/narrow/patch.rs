//! Copying the source under a region, as its [`geometry`](super::geometry) says.

use super::geometry::{Geometry, Region};
use crate::gemm::WORD;
use crate::memory::Float;
use half::bf16;
use oxidnn_simd::{F32, Simd};
use smallvec::SmallVec;
use std::ops::Range;
use std::slice;

/// A channels-last source.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Floats(&'a [f32]),
    Bf16(&'a [bf16]),
    /// With their zero point. Each position is filled up to whole words.
    Bytes(&'a [u8], f32),
}

impl Source<'_> {
    /// Its start and the size of an element.
    pub(super) fn memory(self) -> (*const u8, usize) {
        match self {
            Source::Floats(values) => (values.as_ptr().cast(), size_of::<f32>()),
            Source::Bf16(values) => (values.as_ptr().cast(), size_of::<bf16>()),
            Source::Bytes(values, _) => (values.as_ptr(), 1),
        }
    }
}

/// A region's patch, which holds one unit of channels at a time.
pub(super) struct Patch<'a> {
    geometry: &'a Geometry,
    region: &'a Region,
    /// For each strand: the indices that are not padding, and the position of the first of them.
    inside: SmallVec<[(Range<usize>, usize); 4]>,
    pub(super) values: &'a mut [f32],
}

impl<'a> Patch<'a> {
    /// Writes the padding, which is the same for all units.
    #[inline(always)]
    pub(super) fn new<S: Simd>(
        simd: S,
        geometry: &'a Geometry,
        region: &'a Region,
        scratch: &'a mut [f32],
    ) -> Self {
        let (step, width) = (geometry.src_step, geometry.problem.src_size[2]);
        let len = region.steps.len() + geometry.reach;
        let inside: SmallVec<[_; 4]> = SmallVec::from_iter(geometry.strands.iter().map(|strand| {
            let first = strand + (region.steps.start * step) as isize;
            let index_at = |at: isize| (at - first).max(0).unsigned_abs().div_ceil(step).min(len);
            let indices = index_at(0)..index_at(width as isize);
            (indices.clone(), (indices.start * step).wrapping_add_signed(first))
        }));
        let lines = region.src[0].len() * region.src[1].len();
        let values = &mut scratch[..lines * geometry.line_len()];
        let strands = values.chunks_exact_mut(geometry.strand_len());
        for (strand, (indices, _)) in strands.zip(inside.iter().cycle()) {
            for index in (0..indices.start).chain(indices.end..len) {
                simd.splat(0.0).store(&mut strand[index * S::LANES..]);
            }
        }
        Patch { geometry, region, inside, values }
    }

    #[inline(always)]
    pub(super) fn fill<S: Simd>(&mut self, simd: S, source: Source<'_>, unit: usize) {
        let channels = self.geometry.channels;
        for plane in 0..channels.planes() {
            let (sources, shuffle) = (channels.sources(unit, plane), channels.shuffle(plane));
            let (count, order) = (sources.len(), simd.load(&shuffle.unwrap_or_default()));
            macro_rules! copy {
                ($src:expr, |$from:ident| $value:expr) => {
                    self.copy(
                        $src,
                        plane,
                        sources,
                        #[inline(always)]
                        |$from| {
                            // SAFETY: `copy` gives each closure the address of `count` elements.
                            unsafe { $value }
                        },
                    )
                };
            }
            match (source, count == S::LANES, shuffle.is_some()) {
                (Source::Floats(src), true, false) => copy!(src, |from| simd.read(from)),
                (Source::Floats(src), true, true) => copy!(src, |from| simd.read(from).pick(order)),
                (Source::Floats(src), false, false) => {
                    copy!(src, |from| simd.read_partial(from, count))
                }
                (Source::Floats(src), false, true) => {
                    copy!(src, |from| simd.read_partial(from, count).pick(order))
                }
                (Source::Bf16(src), true, false) => {
                    copy!(src, |from| bf16::read(simd, from, S::LANES))
                }
                (Source::Bf16(src), _, is_shuffled) => copy!(src, |from| {
                    let values = F32::read_bf16_partial(simd, from.cast(), count);
                    if is_shuffled { values.pick(order) } else { values }
                }),
                (Source::Bytes(src, zero), true, false) => {
                    copy!(src, |from| F32::read_bytes(simd, from) - zero)
                }
                (Source::Bytes(src, zero), _, is_shuffled) => copy!(src, |from| {
                    let values = F32::load_bytes(simd, slice::from_raw_parts(from, count)) - zero;
                    if is_shuffled { values.pick(order) } else { values }
                }),
            }
        }
    }

    /// Fills a plane with what `read` makes of these channels at each position.
    #[inline(always)]
    fn copy<S: Simd, T>(
        &mut self,
        src: &[T],
        plane: usize,
        channels: Range<usize>,
        read: impl Fn(*const T) -> F32<S>,
    ) {
        let (geometry, region) = (self.geometry, self.region);
        let (problem, [depth, height, width]) = (&geometry.problem, geometry.problem.src_size);
        let unit = if size_of::<T>() == 1 { WORD } else { 1 };
        let position_len = (problem.groups * problem.src_channels).next_multiple_of(unit);
        let (stride, line_len) = (geometry.src_step * position_len, geometry.line_len());
        for (strand, (indices, position)) in self.inside.iter().enumerate() {
            let Some(last) = indices.len().checked_sub(1) else { continue };
            let mut at = plane * geometry.plane_len()
                + strand * geometry.strand_len()
                + indices.start * S::LANES;
            for layer in region.src[0].clone() {
                for line in region.src[1].clone() {
                    let line = (region.image * depth + layer) * height + line;
                    let first = (line * width + position) * position_len + channels.start;
                    let mut from = src[first..first + last * stride + channels.len()].as_ptr();
                    let to = &mut self.values[at..at + indices.len() * S::LANES];
                    for to in to.chunks_exact_mut(S::LANES) {
                        read(from).store(to);
                        from = from.wrapping_add(stride);
                    }
                    at += line_len;
                }
            }
        }
    }
}
