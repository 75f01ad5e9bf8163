//! A matrix of floats within a slice.

use super::{Rectangle, TileShape, move_tile};
use crate::Isa;
use std::ops::Range;

/// It has at least one element, and its slice ends with the last.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    values: &'a [f32],
    dims: [usize; 2],
    strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    /// The matrix that begins `values`.
    #[inline]
    pub(crate) fn new(values: &'a [f32], dims: [usize; 2], strides: [usize; 2]) -> Self {
        assert!(dims[0] > 0 && dims[1] > 0);
        let last = (dims[0] - 1) * strides[0] + (dims[1] - 1) * strides[1];
        Matrix { values: &values[..=last], dims, strides }
    }

    /// One with contiguous rows.
    #[inline]
    pub(crate) fn by_rows(values: &'a [f32], dims: [usize; 2], row_stride: usize) -> Self {
        Matrix::new(values, dims, [row_stride, 1])
    }

    pub(crate) fn values(self) -> &'a [f32] {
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
    pub(crate) fn row(self, index: usize) -> &'a [f32] {
        &self.values[index * self.strides[0]..][..self.dims[1]]
    }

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
