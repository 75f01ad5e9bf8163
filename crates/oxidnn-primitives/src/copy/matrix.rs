//! A matrix of floats within a slice.

use super::{Rectangle, TileShape, move_tile};
use crate::Isa;
use crate::memory::{CACHE_LINE, Float, LINE_VALUES};
use oxidnn_simd::{Simd, dispatch};
use std::ops::Range;
use std::ptr;

/// How many values ahead of a copy its source is prefetched.
pub(super) const LEAD: usize = 1024;

/// It has at least one element, and its slice ends with the last.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a, T = f32> {
    values: &'a [T],
    dims: [usize; 2],
    strides: [usize; 2],
}

impl<'a, T: Float> Matrix<'a, T> {
    /// The matrix that begins `values`.
    #[inline]
    pub(crate) fn new(values: &'a [T], dims: [usize; 2], strides: [usize; 2]) -> Self {
        assert!(dims[0] > 0 && dims[1] > 0);
        let last = (dims[0] - 1) * strides[0] + (dims[1] - 1) * strides[1];
        Matrix { values: &values[..=last], dims, strides }
    }

    /// One with contiguous rows.
    #[inline]
    pub(crate) fn by_rows(values: &'a [T], dims: [usize; 2], row_stride: usize) -> Self {
        Matrix::new(values, dims, [row_stride, 1])
    }

    pub(crate) fn values(self) -> &'a [T] {
        self.values
    }

    pub(crate) fn dims(self) -> [usize; 2] {
        self.dims
    }

    pub(crate) fn strides(self) -> [usize; 2] {
        self.strides
    }

    #[inline]
    pub(crate) fn transposed(self) -> Self {
        let ([rows, columns], [down, across]) = (self.dims, self.strides);
        Matrix { values: self.values, dims: [columns, rows], strides: [across, down] }
    }

    #[inline]
    pub(crate) fn rows(self, range: Range<usize>) -> Self {
        let values = &self.values[range.start * self.strides[0]..];
        Matrix::new(values, [range.len(), self.dims[1]], self.strides)
    }

    #[inline]
    pub(crate) fn columns(self, range: Range<usize>) -> Self {
        self.transposed().rows(range).transposed()
    }

    /// A row of a matrix whose rows are contiguous.
    #[inline(always)]
    pub(crate) fn row(self, index: usize) -> &'a [T] {
        &self.values[index * self.strides[0]..][..self.dims[1]]
    }

    /// Asks for its rows, which are contiguous, to be brought near.
    pub(crate) fn prefetch(self, isa: Isa) {
        dispatch!(isa, |simd| for row in 0..self.dims[0] {
            self.row(row)
                .iter()
                .step_by(CACHE_LINE / size_of::<T>())
                .for_each(|value| simd.prefetch(ptr::from_ref(value).cast()));
        });
    }
}

impl Matrix<'_> {
    /// Writes its rows `row_stride` apart, and zeros between them.
    pub(crate) fn copy_to(self, isa: Isa, dst: &mut [f32], row_stride: usize) {
        let dst = &mut dst[..self.dims[0] * row_stride];
        assert!(self.dims[1] <= row_stride);
        if self.dims[1] < row_stride {
            dst.fill(0.0);
        }
        // SAFETY: the rows were just seen to lie within `dst`.
        unsafe { self.copy_to_raw(isa, dst.as_mut_ptr(), row_stride) };
    }

    /// Writes each `width` columns, which are whole vectors, as a panel of its own. Zeros fill up the last.
    pub(crate) fn copy_to_panels(
        self,
        isa: Isa,
        dst: &mut [f32],
        width: usize,
        panel_stride: usize,
    ) {
        let whole = if self.strides[1] == 1 { self.dims[1] / width * width } else { 0 };
        if whole > 0 {
            dispatch!(isa, |simd| self.columns(0..whole).scatter_rows(
                simd,
                dst,
                width,
                panel_stride
            ));
        }
        for column in (whole..self.dims[1]).step_by(width) {
            let panel = &mut dst[column / width * panel_stride..];
            self.columns(column..self.dims[1].min(column + width)).copy_to(isa, panel, width);
        }
    }

    /// Reads row by row. Panel by panel, each cache line would be far from the one before, and waited for.
    #[inline(always)]
    fn scatter_rows<S: Simd>(self, simd: S, dst: &mut [f32], width: usize, panel_stride: usize) {
        let [rows, columns] = self.dims;
        let dst = dst[..(columns / width - 1) * panel_stride + rows * width].as_mut_ptr();
        let lead = LEAD.div_ceil(columns) * self.strides[0];
        assert!(width.is_multiple_of(S::LANES));
        for row in 0..rows {
            let (from, mut to) = (self.row(row).as_ptr(), dst.wrapping_add(row * width));
            let (mut column, mut end) = (0, width);
            for line in (0..columns).step_by(LINE_VALUES) {
                simd.prefetch(from.wrapping_add(lead + line));
            }
            while column < columns {
                // SAFETY: the row has whole panels of whole vectors, and `dst` was cut to hold them all.
                unsafe { simd.read(from.add(column)).write(to.wrapping_add(column)) };
                column += S::LANES;
                if column == end {
                    (to, end) = (to.wrapping_add(panel_stride - width), end + width);
                }
            }
        }
    }

    /// Writes its rows `row_stride` apart, and nothing else.
    ///
    /// # Safety
    /// Those rows must be writable, and nothing else may access them.
    pub(crate) unsafe fn copy_to_raw(self, isa: Isa, dst: *mut f32, row_stride: usize) {
        let from = Rectangle {
            start: self.values.as_ptr().cast(),
            strides: self.strides.map(usize::cast_signed),
        };
        let to = Rectangle { start: dst.cast(), strides: [row_stride.cast_signed(), 1] };
        let shape = TileShape { rows: self.dims[0], columns: self.dims[1] };
        // SAFETY: the slice holds every element, and the caller vouches for `dst`.
        unsafe { move_tile(isa, size_of::<f32>(), from, to, shape) };
    }
}
