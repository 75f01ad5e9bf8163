//! Copying a matrix as factors of `bf16`, with each two of its rows in one row of words.
//!
//! An odd last row is paired with zeros.

use super::matrix::LEAD;
use super::rectangle::transpose;
use super::{Matrix, Rectangle, TileShape};
use crate::Isa;
use crate::memory::Float;
use oxidnn_simd::{Dot, Lanes, Simd, dispatch_bf16};

/// Both need contiguous rows, and a set that has `bf16` products.
impl<T: Float> Matrix<'_, T> {
    /// Writes each `width` columns, which are whole vectors, as a panel. Zeros fill up the last vector.
    pub(crate) fn pair_to_panels(
        self,
        isa: Isa,
        words: &mut [f32],
        width: usize,
        panel_stride: usize,
    ) {
        dispatch_bf16!(isa, |dot| self.scatter_pairs(dot, words, width, panel_stride));
    }

    /// Writes each column as a row of words, `row_stride` apart.
    pub(crate) fn pair_transposed(self, isa: Isa, words: &mut [f32], row_stride: usize) {
        dispatch_bf16!(isa, |dot| self.transpose_pairs(dot, words, row_stride));
    }

    #[inline(always)]
    fn scatter_pairs<D: Dot>(self, dot: D, words: &mut [f32], width: usize, panel_stride: usize) {
        if const { !D::HAS_BF16 } {
            unreachable!("it was planned for another set");
        }
        let ([rows, columns], lanes, simd) = (self.dims(), D::Simd::LANES, dot.simd());
        assert!(width.is_multiple_of(lanes) && self.strides()[1] == 1);
        let words = &mut words[..(columns - 1) / width * panel_stride + rows.div_ceil(2) * width];
        let (stride, words) = (self.strides()[0], words.as_mut_ptr());
        let lead = 2 * LEAD.div_ceil(2 * columns) * stride;
        for pair in 0..rows.div_ceil(2) {
            let (mut to, ahead) =
                (words.wrapping_add(pair * width), self.row(2 * pair).as_ptr().wrapping_add(lead));
            let (mut column, mut end) = (0, width);
            // SAFETY: the columns are the matrix's, and `words` was cut to hold whole panels.
            unsafe {
                while column + lanes <= columns {
                    simd.prefetch(ahead.wrapping_add(column).cast());
                    simd.prefetch(ahead.wrapping_add(stride + column).cast());
                    self.read_pair(dot, [pair, column], lanes).write(to.wrapping_add(column));
                    column += lanes;
                    if column == end {
                        (to, end) =
                            (to.wrapping_add(panel_stride).wrapping_sub(width), end + width);
                    }
                }
                if column < columns {
                    self.read_pair(dot, [pair, column], columns - column)
                        .write(to.wrapping_add(column));
                }
            }
        }
    }

    #[inline(always)]
    fn transpose_pairs<D: Dot>(self, dot: D, words: &mut [f32], row_stride: usize) {
        if const { !D::HAS_BF16 } {
            unreachable!("it was planned for another set");
        }
        assert!(self.strides()[1] == 1);
        let shape = TileShape { rows: self.dims()[1], columns: self.dims()[0].div_ceil(2) };
        let start = words[..(shape.rows - 1) * row_stride + shape.columns].as_mut_ptr();
        transpose(
            dot.simd(),
            #[inline(always)]
            // SAFETY: the shape is that of the pairs.
            |[column, pair], count| unsafe { self.read_pair(dot, [pair, column], count) },
            (
                Rectangle { start, strides: [row_stride.cast_signed(), 1] },
                #[inline(always)]
                // SAFETY: `words` was cut to hold the shape.
                |words, to, count| unsafe { f32::write(words, to, count) },
            ),
            shape,
        );
    }

    /// # Safety
    /// The pair and `count` columns from this one on must be within the matrix, and fit a vector.
    #[inline(always)]
    unsafe fn read_pair<D: Dot>(
        self,
        dot: D,
        [pair, column]: [usize; 2],
        count: usize,
    ) -> Lanes<D> {
        let (simd, stride) = (dot.simd(), self.strides()[0]);
        let from = self.values().as_ptr().wrapping_add(2 * pair * stride + column);
        // SAFETY: the caller's promise is passed on, and a second row is read only if there is one.
        let [low, high] = unsafe {
            let has_second = 2 * pair + 1 < self.dims()[0];
            [
                T::read(simd, from, count),
                if has_second { T::read(simd, from.add(stride), count) } else { simd.splat(0.0) },
            ]
        };
        if const { size_of::<T>() == 2 } {
            return low.shifted_down(16).wrapping_add(high);
        }
        let [first, second] = low.interleave(high);
        dot.round_to_bf16(first, second)
    }
}
