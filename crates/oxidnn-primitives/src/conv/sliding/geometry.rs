//! What the sliding kernels know of a problem.

use crate::conv::{Problem, streamed_values};
use crate::memory::{CACHE_LINE, LINE_VALUES};
use crate::plan::{Call, Decline, decline_unless};
use oxidnn_simd::Simd;

/// The widths of the other windows than 3 × 3 that have a kernel, and the fewest positions of its tiles.
const WIDTHS: [usize; 3] = [3, 5, 7];
pub(super) const MIN_TILE: usize = 4;

/// The sizes of a problem, with its layers counted as images.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub(super) images: usize,
    pub(super) channels: usize,
    /// Whether it is a deconvolution at stride 2, whose result is larger than its source.
    pub(super) spreads: bool,
    /// Each down and across.
    pub(super) window: [usize; 2],
    pub(super) strides: [usize; 2],
    pub(super) src: [usize; 2],
    pub(super) dst: [usize; 2],
    corner: [isize; 2],
    /// Whether the source and the result are prefetched.
    pub(super) streamed: bool,
}

impl Geometry {
    pub(super) fn new(problem: &Problem, call: &Call) -> Result<Self, Decline> {
        let ([_, src @ ..], [layers, dst @ ..]) = (problem.src_size, problem.dst_size);
        let [_, axes @ ..] = problem.window;
        let (window, strides) = (axes.map(|axis| axis.kernel), axes.map(|axis| axis.stride));
        let is_plain = problem.is_planar() && axes.iter().all(|axis| axis.dilation == 1);
        decline_unless(problem.is_depthwise() && is_plain, "it is not depthwise, or has gaps")?;
        decline_unless(problem.groups >= call.isa.lanes(), "the channels fill no vector")?;
        let (images, corner) = (problem.batch * layers, problem.first_window());
        let values = images * problem.groups * (src[0] * src[1] + dst[0] * dst[1]);
        let geometry = Geometry {
            images,
            channels: problem.groups,
            window,
            strides,
            spreads: problem.transposed && strides != [1; 2],
            src,
            dst,
            corner,
            streamed: values > streamed_values(call.isa),
        };
        let middles =
            [0, dst[1] - 1].map(|at| geometry.window_start(1, at).wrapping_add(window[1] / 2));
        let is_wide = WIDTHS.contains(&window[1])
            && strides[1] <= 2
            && !geometry.spreads
            && dst[1] >= MIN_TILE
            && middles.iter().all(|&middle| middle < src[1]);
        decline_unless(geometry.is_3x3() || is_wide, "its window has no kernel")?;
        Ok(geometry)
    }

    /// For the kernels that serve nothing else.
    pub(super) fn check_3x3(&self) -> Result<(), Decline> {
        decline_unless(self.is_3x3(), "the window is not 3 x 3")
    }

    /// Whether the window is 3 × 3, and has a stride of 1 or 2 on both axes.
    pub(super) fn is_3x3(&self) -> bool {
        self.window == [3; 2] && matches!(self.strides, [1, 1] | [2, 2])
    }

    /// Whether an image is one line, as in speech.
    pub(super) fn is_one_line(&self) -> bool {
        [self.src[0], self.dst[0], self.window[0]] == [1; 3]
    }

    /// Where the window of a position begins on an axis. It wraps around in the padding.
    #[inline(always)]
    pub(super) fn window_start(&self, axis: usize, position: usize) -> usize {
        (position * self.strides[axis]).wrapping_add_signed(self.corner[axis])
    }

    /// A position of a deconvolution's result, counted as if no padding had been cut from it.
    #[inline(always)]
    pub(super) fn uncut(&self, axis: usize, position: usize) -> usize {
        position.wrapping_add_signed(self.corner[axis] + 2)
    }

    /// The values in a line of the source, and in one of the result.
    #[inline]
    pub(super) fn line_lens(&self) -> [usize; 2] {
        [self.src, self.dst].map(|[_, width]| width * self.channels)
    }

    /// Prefetchers for the source and the result, from the first memory that the result's `line`
    /// needs and the lines before it do not. Each tensor is its start and the size of an element.
    pub(super) fn streams(
        &self,
        tensors: [(*const u8, usize); 2],
        image: usize,
        line: usize,
    ) -> [Stream; 2] {
        let src_line = match self.spreads {
            true => self.uncut(0, line) / 2,
            false => self.window_start(0, line - 1).wrapping_add(self.window[0]),
        };
        let lines = [src_line.wrapping_add(image * self.src[0]), image * self.dst[0] + line];
        [0, 1].map(|side| {
            let (start, size) = tensors[side];
            Stream(start.wrapping_add(lines[side].wrapping_mul(self.line_lens()[side] * size)))
        })
    }

    /// The same from a position of the result, in an image that [is one line](Geometry::is_one_line).
    pub(super) fn streams_along_line(
        &self,
        tensors: [(*const u8, usize); 2],
        image: usize,
        position: usize,
    ) -> [Stream; 2] {
        let positions =
            [image * self.src[1] + position * self.strides[1], image * self.dst[1] + position];
        [0, 1].map(|side| {
            let (start, size) = tensors[side];
            Stream(start.wrapping_add(positions[side] * self.channels * size))
        })
    }
}

/// Fetches memory in order, at the pace at which a kernel uses it. The hardware does not, because
/// the kernel comes back to each line of an image once for each vector.
#[derive(Clone, Copy)]
pub(super) struct Stream(*const u8);

impl Stream {
    /// Fetches so many vectors of elements of this size.
    #[inline(always)]
    pub(super) fn fetch<S: Simd>(&mut self, simd: S, vectors: usize, size: usize) {
        // In `f32`, so that the loop has a constant length.
        for line in 0..(vectors * S::LANES).div_ceil(LINE_VALUES) {
            if line * CACHE_LINE < vectors * S::LANES * size {
                simd.prefetch(self.0.wrapping_add(line * CACHE_LINE).cast());
            }
        }
        self.0 = self.0.wrapping_add(vectors * S::LANES * size);
    }
}

/// A tensor as [`Geometry::streams`] takes it.
pub(super) fn memory_of<T>(values: &[T]) -> (*const u8, usize) {
    (values.as_ptr().cast(), size_of::<T>())
}
