//! A deconvolution at stride 2, which is also the data gradient of a convolution at stride 2.
//!
//! On each axis, every other position of the result meets the filter's middle, and those between
//! meet both of its ends. A line is written in order, so its memory can be prefetched.

use super::Sliding;
use super::geometry::{Geometry, Stream};
use super::kernel::{Block, Target};
use crate::memory::{Float, is_compiled};
use oxidnn_simd::Simd;

impl Sliding {
    /// Computes a block of one line.
    ///
    /// # Safety
    /// The block must be writable in `target`.
    #[inline(always)]
    pub(super) unsafe fn spread<S: Simd, T: Float>(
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
        let (Geometry { src: [height, width], channels, .. }, zero) =
            (self.geometry, simd.splat(0.0));
        let ([line_len, _], panel_width) = (self.geometry.line_lens(), self.panel_width);
        let y = self.geometry.uncut(0, block.lines.start);
        let first_x = self.geometry.uncut(1, block.positions.start);
        // The filter's rows that reach this line, each with its line of the source, or else with none.
        let rows = [y % 2, y % 2 + 2].map(|row| match y.wrapping_sub(row) / 2 {
            line if row < 3 && line < height => {
                (row, &src[(block.image * height + line) * line_len..][..line_len])
            }
            _ => (row, &[][..]),
        });

        // Only at the ends of a line does a filter meet padding, which must add nothing even to an infinite weight.
        let end_x = first_x + block.positions.len();
        let inner = 2.clamp(first_x, end_x)..(2 * width).clamp(first_x, end_x);

        let [mut src_ahead, mut dst_ahead] = *streams;
        for channel in block.channels.clone().step_by(S::LANES) {
            let taps = &weights[9 * (channel - channel % panel_width) + channel % panel_width..];
            // Spelled out, because an iterator here keeps the filter in memory.
            macro_rules! filter_row {
                ($side:literal) => {
                    match rows[$side] {
                        (_, []) => [zero; 3],
                        (row, _) => {
                            let taps = &taps[3 * row * panel_width..];
                            [
                                T::load(simd, &taps[..S::LANES]),
                                T::load(simd, &taps[panel_width..][..S::LANES]),
                                T::load(simd, &taps[2 * panel_width..][..S::LANES]),
                            ]
                        }
                    }
                };
            }
            let filter = [filter_row!(0), filter_row!(1)];
            let fresh =
                if let Some(bias) = target.bias { simd.load(&bias[channel..]) } else { zero };
            // The last column that an earlier position has met. It wraps around before the first.
            let mut column = (first_x.div_ceil(2) * channels + channel).wrapping_sub(channels);
            let mut values = [zero; 2];
            macro_rules! next_column {
                () => {
                    for (value, (_, line)) in values.iter_mut().zip(rows) {
                        // SAFETY: the position is within the line, and the channels are whole vectors.
                        *value = if column < line.len() { unsafe { T::read(simd, line.as_ptr().add(column), S::LANES) } } else { zero };
                    }
                    column = column.wrapping_add(channels);
                };
            }
            macro_rules! add_column {
                ($sum:expr, $tap:literal, $is_inner:literal) => {
                    if $is_inner || column.wrapping_sub(channels) < line_len {
                        values[1].mul_add(filter[1][$tap], values[0].mul_add(filter[0][$tap], $sum))
                    } else {
                        $sum
                    }
                };
            }

            next_column!();
            let mut to =
                target.start.wrapping_add((channel - block.channels.start) * target.size::<T>());
            macro_rules! write_positions {
                ($range:expr, $is_inner:literal) => {
                    for x in $range {
                        let mut sum = if x.is_multiple_of(2) {
                            let from_previous = add_column!(fresh, 2, $is_inner);
                            next_column!();
                            src_ahead.fetch(simd, 1, size_of::<T>());
                            [add_column!(from_previous, 0, $is_inner)]
                        } else {
                            [add_column!(fresh, 1, $is_inner)]
                        };
                        dst_ahead.fetch(simd, 1, target.size::<T>());
                        // SAFETY: the caller vouches for this place.
                        unsafe { target.write::<S, T, _>(&mut sum, to, 0) };
                        to = to.wrapping_add(target.position_stride);
                    }
                };
            }
            write_positions!(first_x..inner.start, false);
            write_positions!(inner.clone(), true);
            write_positions!(inner.end..end_x, false);
        }
        *streams = [src_ahead, dst_ahead];
    }
}
