//! Windows whose weights do not fit the registers, and those that move unlike on the two axes.
//!
//! A tile is one vector of channels at a few neighbouring positions. It takes one row of the filter at
//! a time, and reads the source where it lies. Padding is skipped, which on a small map is a third of the taps.

use super::geometry::{Geometry, MIN_TILE, Stream};
use super::kernel::{Block, Target};
use super::{MAX_LINES, Sliding};
use crate::memory::{Float, is_compiled};
use oxidnn_simd::{F32, Simd};
use std::array;
use std::ops::Range;

/// The most positions of a tile. With a row of seven weights and one value, it fills 16 registers.
const MAX_TILE: usize = 8;

/// The rows of the filter that lie within the source, for one line of the result.
#[derive(Clone, Copy)]
struct Rows {
    count: usize,
    /// Offsets of the first of them: from a tile's values, and from a filter's first tap.
    values: usize,
    weights: isize,
}

/// Some neighbouring positions, in all lines and channels of a block.
#[derive(Clone, Copy)]
struct Tiles<'a, T> {
    lines: &'a [Rows],
    /// The first channel of the first window's first column, in the image's first line. That may be padding.
    values: *const T,
    /// The columns of the windows that are not padding, as a first and an end.
    inside: [usize; 2],
    /// From the block's first panel on.
    weights: &'a [T],
    target: Target<'a>,
}

impl Sliding {
    /// # Safety
    /// The block must be writable in `target`.
    #[inline(always)]
    pub(super) unsafe fn slide_wide<S: Simd, T: Float>(
        &self,
        simd: S,
        block: &Block,
        [src, weights]: [&[T]; 2],
        target: Target<'_>,
        streams: &mut [Stream; 2],
    ) {
        if const { !is_compiled::<S, T>() } {
            unreachable!("it was planned for another set");
        }
        let (geometry, positions) = (&self.geometry, block.positions.len());
        let Geometry { channels, window, src: [height, width], .. } = *geometry;
        let size = positions.div_ceil(positions.div_ceil(MAX_TILE));
        macro_rules! by_size {
            ($taps:literal, $stride:literal) => { by_size!($taps, $stride: 4 5 6 7 8) };
            ($taps:literal, $stride:literal: $($size:literal)*) => {
                match size {
                    $($size => Self::tiles::<S, T, $taps, $stride, $size>,)*
                    _ => unreachable!("a line has {MIN_TILE} positions or more"),
                }
            };
        }
        let kernel: unsafe fn(&Self, S, Tiles<'_, T>, Range<usize>, &mut [Stream; 2]) =
            match (window[1], geometry.strides[1]) {
                (3, 1) => by_size!(3, 1),
                (3, 2) => by_size!(3, 2),
                (5, 1) => by_size!(5, 1),
                (5, 2) => by_size!(5, 2),
                (7, 1) => by_size!(7, 1),
                (7, 2) => by_size!(7, 2),
                _ => unreachable!("its geometry was refused"),
            };

        let image = &src[block.image * height * width * channels..][..height * width * channels];
        let lines: [_; MAX_LINES] = array::from_fn(|line| self.rows(block.lines.start + line));
        let first_panel = block.channels.start / self.panel_width * self.panel_width;
        for first in (0..positions).step_by(size) {
            // The last tile may overlap the one before.
            let first = first.min(positions - size);
            let left = geometry.window_start(1, block.positions.start + first).cast_signed();
            let start = target.start.wrapping_add(first * target.position_stride);
            let tiles = Tiles {
                lines: &lines[..block.lines.len()],
                values: image[block.channels.start..]
                    .as_ptr()
                    .wrapping_offset(left * channels as isize),
                inside: [0, width].map(|at| at.saturating_add_signed(-left)),
                weights: &weights[window[0] * window[1] * first_panel..],
                target: Target { start, ..target },
            };
            // SAFETY: these tiles are within the block, for which the caller vouches.
            unsafe { kernel(self, simd, tiles, block.channels.clone(), streams) };
        }
    }

    /// From one tap to the next. A deconvolution mirrors its filters.
    fn tap_stride(&self) -> isize {
        self.panel_width as isize * if self.problem.transposed { -1 } else { 1 }
    }

    fn rows(&self, line: usize) -> Rows {
        let geometry @ Geometry { window, src: [height, _], .. } = self.geometry;
        let top = geometry.window_start(0, line).cast_signed();
        let [first, end] = [0, height].map(|at| at.saturating_add_signed(-top).min(window[0]));
        Rows {
            count: end - first,
            values: first.wrapping_add_signed(top).wrapping_mul(geometry.line_lens()[0]),
            weights: (first * window[1]) as isize * self.tap_stride(),
        }
    }

    /// Each shape is a function of its own, so that it has all the registers to itself.
    ///
    /// # Safety
    /// The tiles must be as [`Sliding::slide_wide`] makes them, for these channels, and writable in their target.
    #[inline(never)]
    unsafe fn tiles<S: Simd, T: Float, const TAPS: usize, const STRIDE: usize, const M: usize>(
        &self,
        simd: S,
        Tiles { lines, mut values, inside, weights, target }: Tiles<'_, T>,
        channels: Range<usize>,
        streams: &mut [Stream; 2],
    ) {
        let Geometry { channels: value_stride, window, strides, streamed, .. } = self.geometry;
        let ([line_len, _], panel_width) = (self.geometry.line_lens(), self.panel_width);
        let (taps, tap_stride) = (window[0] * TAPS, self.tap_stride());
        let mut column = channels.start % panel_width;
        let panels = &weights[..taps * (column + channels.len()).next_multiple_of(panel_width)];
        let first_tap = if tap_stride < 0 { (taps - 1) * panel_width } else { 0 };
        let (mut filter, mut start) =
            (panels.as_ptr().wrapping_add(first_tap + column), target.start);
        simd.enter(
            #[inline(always)]
            move || {
                let [mut src_ahead, mut dst_ahead] = *streams;
                for channel in channels.step_by(S::LANES) {
                    let bias = match target.bias {
                        Some(bias) => simd.load(&bias[channel..]),
                        None => simd.splat(0.0),
                    };
                    for (line, rows) in lines.iter().enumerate() {
                        if streamed {
                            src_ahead.fetch(simd, strides[0] * STRIDE * M, size_of::<T>());
                            dst_ahead.fetch(simd, M, target.size::<T>());
                        }
                        let (mut sums, mut from) = ([bias; M], values.wrapping_add(rows.values));
                        let mut row = filter.wrapping_offset(rows.weights);
                        for _ in 0..rows.count {
                            let (values, weights) = ((from, value_stride), (row, tap_stride));
                            // SAFETY: the row is within the image, whose channels are whole vectors. Its
                            // geometry has no more padding than is tested for, and the panels hold every tap.
                            unsafe {
                                add_row::<S, T, TAPS, STRIDE, M>(&mut sums, values, inside, weights)
                            };
                            from = from.wrapping_add(line_len);
                            row = row.wrapping_offset(TAPS as isize * tap_stride);
                        }
                        let to = start.wrapping_add(line * target.line_stride);
                        // SAFETY: the caller vouches for these places.
                        unsafe { target.write::<S, T, _>(&mut sums, to, target.position_stride) };
                    }
                    (values, start) = (
                        values.wrapping_add(S::LANES),
                        start.wrapping_add(S::LANES * target.size::<T>()),
                    );
                    (filter, column) = (filter.wrapping_add(S::LANES), column + S::LANES);
                    if column == panel_width {
                        (filter, column) = (filter.wrapping_add((taps - 1) * panel_width), 0);
                    }
                }
                *streams = [src_ahead, dst_ahead];
            },
        );
    }
}

/// Adds one row of the filter to a tile. The values and the weights each come with their stride.
///
/// # Safety
/// The weights must be readable. So must the values from `first` to `end`, and all but `TAPS / 2` at each side.
#[inline(always)]
unsafe fn add_row<S: Simd, T: Float, const TAPS: usize, const STRIDE: usize, const M: usize>(
    sums: &mut [F32<S>; M],
    (mut values, value_stride): (*const T, usize),
    [first, end]: [usize; 2],
    (weights, tap_stride): (*const T, isize),
) {
    let (simd, mut taps) = (sums[0].simd(), [sums[0]; TAPS]);
    for (index, tap) in (0..).zip(&mut taps) {
        // SAFETY: the caller vouches for the weights.
        *tap = unsafe { T::read(simd, weights.offset(index * tap_stride), S::LANES) };
    }
    // A loop this long would not be unrolled, and would put the tile in memory.
    macro_rules! for_columns {
        ($($column:literal)*) => {$(if const { $column < (M - 1) * STRIDE + TAPS } {
            let (column, last): (usize, _) = ($column, (M - 1) * STRIDE + TAPS / 2);
            if column >= first.min(TAPS / 2) && (column <= last || column < end) {
                // SAFETY: the caller vouches for this value.
                let value = unsafe { T::read(simd, values, S::LANES) };
                for tap in 0..TAPS {
                    let start = column.wrapping_sub(tap);
                    if start % STRIDE == 0 && let Some(sum) = sums.get_mut(start / STRIDE) {
                        *sum = value.mul_add(taps[tap], *sum);
                    }
                }
            }
            values = values.wrapping_add(value_stride);
        })*};
    }
    for_columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20);
    _ = values;
}
