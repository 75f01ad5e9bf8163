//! Sliding one vector of channels after another along a block.

use super::Sliding;
use super::geometry::{Geometry, Stream};
use crate::gemm::{Activation, ZEROS};
use oxidnn_simd::{F32, Simd};
use std::ops::Range;

/// A part of the result, of one or two lines.
pub(super) struct Block {
    pub(super) image: usize,
    pub(super) lines: Range<usize>,
    pub(super) positions: Range<usize>,
    pub(super) channels: Range<usize>,
}

/// Where a block is written.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub(super) start: *mut f32,
    /// From line to line, and from position to position.
    pub(super) strides: [usize; 2],
    pub(super) activation: Activation,
}

impl Sliding {
    /// Computes a block of `LINES` lines, whose windows cover `SPAN` lines of the source.
    ///
    /// # Safety
    /// The block must be writable in `target`.
    #[inline(always)]
    pub(super) unsafe fn slide<
        S: Simd,
        const STRIDE: usize,
        const LINES: usize,
        const SPAN: usize,
        const STREAMED: bool,
    >(
        &self,
        simd: S,
        block: &Block,
        (src, weights, bias): (&[f32], &[f32], Option<&[f32]>),
        target: Target,
        streams: &mut [Stream; 2],
    ) {
        let (geometry, zero) = (&self.geometry, simd.splat(0.0));
        let (Geometry { src: [height, width], channels, .. }, [line_len, _]) =
            (*geometry, geometry.line_lens());
        // A line of padding reads the same zeros at every position and channel.
        let (mut lines, mut steps) = ([ZEROS.as_ptr(); SPAN], [[0; 2]; SPAN]);
        for row in 0..SPAN {
            let line = geometry.window_start(0, block.lines.start).wrapping_add(row);
            if line < height {
                lines[row] = src[(block.image * height + line) * line_len..][..line_len].as_ptr();
                steps[row] = [channels, 1];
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
        for (line, [position, next]) in lines.iter_mut().zip(steps) {
            *line = line.wrapping_add(
                first_x.wrapping_mul(position).wrapping_add(block.channels.start * next),
            );
        }

        for channel in block.channels.clone().step_by(S::LANES) {
            let mut filter = [zero; 9];
            for (tap, weight) in (0..).zip(&mut filter) {
                // SAFETY: the panels were cut above to hold every tap of the block's channels.
                *weight = unsafe { simd.read(taps.offset(tap * tap_stride)) };
            }
            let fresh =
                [if let Some(bias) = bias { simd.load(&bias[channel..]) } else { zero }; LINES];
            let (mut x, mut from) = (first_x, lines);
            // Adds the next column of the source to the sums, each with the given column of the filter.
            macro_rules! take_column {
                ($($sums:ident = $old:ident + $column:literal),*) => {
                    if x < width {
                        let mut values = [zero; SPAN];
                        for row in 0..SPAN {
                            // SAFETY: the position is within the line, and the channels are whole vectors.
                            values[row] = unsafe { simd.read(from[row]) };
                        }
                        $($sums = add_column($old, values, &filter, $column);)*
                    } else {
                        $($sums = $old;)*
                    }
                    for row in 0..SPAN {
                        from[row] = from[row].wrapping_add(steps[row][0]);
                    }
                    x = x.wrapping_add(1);
                };
            }

            // Of the windows that have begun, `older` lacks one column and `newer` two.
            let mut older = fresh;
            let mut newer;
            take_column!(newer = fresh + 0);
            if STRIDE == 1 {
                take_column!(older = newer + 1, newer = fresh + 0);
            }
            let mut to = target.start.wrapping_add(channel - block.channels.start);
            for _ in block.positions.clone() {
                if STREAMED {
                    src_ahead.fetch(simd, STRIDE * STRIDE * LINES);
                    dst_ahead.fetch(simd, LINES);
                }
                if STRIDE == 2 {
                    take_column!(older = newer + 1);
                }
                let mut whole;
                take_column!(whole = older + 2, older = newer + 1, newer = fresh + 0);
                target.activation.apply(simd, &mut whole);
                for (line, sum) in whole.into_iter().enumerate() {
                    // SAFETY: the caller vouches for this place.
                    unsafe { sum.write(to.add(line * target.strides[0])) };
                }
                to = to.wrapping_add(target.strides[1]);
            }

            for (line, [_, next]) in lines.iter_mut().zip(steps) {
                *line = line.wrapping_add(S::LANES * next);
            }
            (taps, column) = (taps.wrapping_add(S::LANES), column + S::LANES);
            if column == panel_width {
                (taps, column) = (taps.wrapping_add(8 * panel_width), 0);
            }
        }
        *streams = [src_ahead, dst_ahead];
    }
}

/// Adds one column of the filter times one of the source, to the sum of each line.
#[inline(always)]
fn add_column<S: Simd, const LINES: usize, const SPAN: usize>(
    mut sums: [F32<S>; LINES],
    values: [F32<S>; SPAN],
    filter: &[F32<S>; 9],
    column: usize,
) -> [F32<S>; LINES] {
    for (line, sum) in sums.iter_mut().enumerate() {
        for row in 0..3 {
            *sum = values[line + row].mul_add(filter[3 * row + column], *sum);
        }
    }
    sums
}
