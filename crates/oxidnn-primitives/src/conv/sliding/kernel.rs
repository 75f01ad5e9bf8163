//! Sliding one vector of channels after another along a block.

use super::Sliding;
use super::geometry::{Geometry, Stream};
use crate::gemm::{Activation, LongActivation};
use crate::memory::{Float, is_compiled};
use oxidnn_simd::{F32, Simd};
use std::ops::Range;
use std::ptr;

/// A part of the result, of one or two lines.
#[derive(Clone)]
pub(super) struct Block {
    pub(super) image: usize,
    pub(super) lines: Range<usize>,
    pub(super) positions: Range<usize>,
    pub(super) channels: Range<usize>,
}

/// Where a block is written. Strides are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) start: *mut u8,
    /// Only a kernel that reads `bf16` can write it.
    pub(super) is_bf16: bool,
    pub(super) line_stride: usize,
    pub(super) position_stride: usize,
    pub(super) bias: Option<&'a [f32]>,
    pub(super) activation: Activation,
    pub(super) long_activation: Option<LongActivation>,
}

impl Target<'_> {
    /// The size of an element, for a kernel that reads `T`.
    #[inline(always)]
    pub(super) fn size<T>(&self) -> usize {
        if self.is_bf16 { size_of::<T>() } else { size_of::<f32>() }
    }

    /// Finishes some sums, which lie `stride` apart.
    ///
    /// # Safety
    /// A vector must be writable at each of those places.
    #[inline(always)]
    pub(super) unsafe fn write<S: Simd, T: Float, const N: usize>(
        &self,
        sums: &mut [F32<S>; N],
        mut to: *mut u8,
        stride: usize,
    ) {
        match self.long_activation {
            Some(own) if const { S::REGISTERS >= LongActivation::REGISTERS } => own.apply(sums),
            _ => self.activation.apply(sums[0].simd(), sums),
        }
        for &sum in &*sums {
            // SAFETY: the caller vouches for this place.
            unsafe {
                if self.is_bf16 { T::write(sum, to.cast(), S::LANES) } else { sum.write(to.cast()) }
            };
            to = to.wrapping_add(stride);
        }
    }
}

impl Sliding {
    /// Computes a block of `LINES` lines, whose windows cover `SPAN` lines of the source. With
    /// `PADDED`, some of those may be padding, and are skipped.
    ///
    /// # Safety
    /// The block must be writable in `target`.
    #[inline(always)]
    pub(super) unsafe fn slide<
        S: Simd,
        T: Float,
        const STRIDE: usize,
        const LINES: usize,
        const SPAN: usize,
        const PADDED: bool,
        const STREAMED: bool,
    >(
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
        let Target { start, position_stride, .. } = target;
        let (geometry, zero) = (&self.geometry, simd.splat(0.0));
        let (Geometry { src: [height, width], channels, .. }, [line_len, _]) =
            (*geometry, geometry.line_lens());
        let (mut lines, mut inside) = ([ptr::null::<T>(); SPAN], [!PADDED; SPAN]);
        for row in 0..SPAN {
            let line = geometry.window_start(0, block.lines.start).wrapping_add(row);
            if !PADDED || line < height {
                lines[row] = src[(block.image * height + line) * line_len..][..line_len].as_ptr();
                inside[row] = true;
            }
        }

        let [mut src_ahead, mut dst_ahead] = *streams;
        let (panel_width, first_x) =
            (self.panel_width, geometry.window_start(1, block.positions.start));
        let (panel, mut column) =
            (block.channels.start / panel_width, block.channels.start % panel_width);
        let panels =
            &weights[9 * panel * panel_width..9 * block.channels.end.next_multiple_of(panel_width)];
        let (mut taps, tap_stride) = match self.problem.transposed {
            true => {
                (panels.as_ptr().wrapping_add(8 * panel_width + column), -(panel_width as isize))
            }
            false => (panels.as_ptr().wrapping_add(column), panel_width as isize),
        };
        for line in &mut lines {
            *line = line
                .wrapping_add(first_x.wrapping_mul(channels).wrapping_add(block.channels.start));
        }

        for channel in block.channels.clone().step_by(S::LANES) {
            let mut filter = [zero; 9];
            for (tap, weight) in (0..).zip(&mut filter) {
                // SAFETY: the panels were cut above to hold every tap of the block's channels.
                *weight = unsafe { T::read(simd, taps.offset(tap * tap_stride), S::LANES) };
            }
            let first_value =
                if let Some(bias) = target.bias { simd.load(&bias[channel..]) } else { zero };
            let fresh = [first_value; LINES];
            let (mut x, mut from) = (first_x, lines);
            // Adds the next column of the source to the sums, each with the given column of the filter.
            macro_rules! take_column {
                ($is_inside:expr; $($sums:ident = $old:ident + $column:literal),*) => {
                    $($sums = $old;)*
                    if $is_inside || x < width {
                        for row in 0..SPAN {
                            if inside[row] {
                                // SAFETY: the position is within the line, and the channels are whole vectors.
                                let value = unsafe { T::read(simd, from[row], S::LANES) };
                                $(add_value::<S, STRIDE, LINES>(&mut $sums, value, row, &filter, $column);)*
                            }
                        }
                    }
                    for row in 0..SPAN {
                        from[row] = from[row].wrapping_add(channels);
                    }
                    x = x.wrapping_add(1);
                };
            }

            // Of the windows that have begun, `older` lacks one column and `newer` two.
            let mut older = fresh;
            let mut newer;
            take_column!(false; newer = fresh + 0);
            if STRIDE == 1 {
                take_column!(false; older = newer + 1, newer = fresh + 0);
            }
            let mut to = start.wrapping_add((channel - block.channels.start) * target.size::<T>());
            macro_rules! next_position {
                ($is_inside:expr) => {
                    if STREAMED {
                        src_ahead.fetch(simd, STRIDE * STRIDE * LINES, size_of::<T>());
                        dst_ahead.fetch(simd, LINES, target.size::<T>());
                    }
                    if STRIDE == 2 {
                        take_column!($is_inside; older = newer + 1);
                    }
                    let mut whole;
                    take_column!($is_inside; whole = older + 2, older = newer + 1, newer = fresh + 0);
                    // SAFETY: the caller vouches for this place.
                    unsafe { target.write::<S, T, _>(&mut whole, to, target.line_stride) };
                    to = to.wrapping_add(position_stride);
                };
            }
            let end = x.wrapping_add(block.positions.len() * STRIDE);
            let inner_end =
                end.cast_signed().clamp(0, (width + 1 - STRIDE).cast_signed()).cast_unsigned();
            loop {
                while x < inner_end {
                    next_position!(true);
                }
                if x == end {
                    break;
                }
                next_position!(false);
            }

            for line in &mut lines {
                *line = line.wrapping_add(S::LANES);
            }
            (taps, column) = (taps.wrapping_add(S::LANES), column + S::LANES);
            if column == panel_width {
                (taps, column) = (taps.wrapping_add(8 * panel_width), 0);
            }
        }
        *streams = [src_ahead, dst_ahead];
    }
}

/// Adds a value from line `row` of the source, times its tap in one column of the filter, to the sum
/// of each line whose window holds it.
#[inline(always)]
fn add_value<S: Simd, const STRIDE: usize, const LINES: usize>(
    sums: &mut [F32<S>; LINES],
    value: F32<S>,
    row: usize,
    filter: &[F32<S>; 9],
    column: usize,
) {
    for (line, sum) in sums.iter_mut().enumerate() {
        if (STRIDE * line..STRIDE * line + 3).contains(&row) {
            *sum = value.mul_add(filter[3 * (row - STRIDE * line) + column], *sum);
        }
    }
}
