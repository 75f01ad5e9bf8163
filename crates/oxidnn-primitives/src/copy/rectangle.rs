//! Where a rectangle of elements lies, and moving one a vector at a time.

use oxidnn_simd::{F32, MAX_LANES, Simd};

/// Its first element, and the elements from row to row and column to column.
#[derive(Clone, Copy)]
pub(crate) struct Rectangle<Pointer> {
    pub(crate) start: Pointer,
    pub(crate) strides: [isize; 2],
}

#[derive(Clone, Copy)]
pub(crate) struct TileShape {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

impl<Pointer> Rectangle<Pointer> {
    #[inline(always)]
    pub(super) fn offset(&self, row: usize, column: usize) -> isize {
        row as isize * self.strides[0] + column as isize * self.strides[1]
    }
}

impl Rectangle<*const u8> {
    #[inline(always)]
    pub(super) fn cast<T>(self) -> Rectangle<*const T> {
        Rectangle { start: self.start.cast(), strides: self.strides }
    }
}

impl Rectangle<*mut u8> {
    #[inline(always)]
    pub(super) fn cast<T>(self) -> Rectangle<*mut T> {
        Rectangle { start: self.start.cast(), strides: self.strides }
    }
}

/// Whether [`move_vectors`] serves these strides. To transpose pays only if enough lanes are used.
pub(super) fn suits_vectors(src: [isize; 2], dst: [isize; 2], shape: TileShape) -> bool {
    dst[1] == 1 && (src[1] == 1 || (src[0] == 1 && shape.rows.min(shape.columns) > 3))
}

/// Moves a rectangle whose rows are contiguous in `dst`, and its rows or columns in `src`. `read` and `write` get
/// the address and the number of some neighbouring elements.
#[inline(always)]
pub(super) fn move_vectors<S: Simd, A, B>(
    simd: S,
    (src, read): (Rectangle<*const A>, impl Fn(*const A, usize) -> F32<S>),
    (dst, write): (Rectangle<*mut B>, impl Fn(F32<S>, *mut B, usize)),
    shape @ TileShape { rows, columns }: TileShape,
) {
    if src.strides[1] != 1 {
        return transpose(
            simd,
            #[inline(always)]
            |[row, column], count| {
                read(src.start.wrapping_offset(row as isize + src.offset(0, column)), count)
            },
            (dst, write),
            shape,
        );
    }
    let whole = columns / S::LANES * S::LANES;
    for row in 0..rows {
        let from = src.start.wrapping_offset(src.offset(row, 0));
        let to = dst.start.wrapping_offset(dst.offset(row, 0));
        for column in (0..whole).step_by(S::LANES) {
            write(read(from.wrapping_add(column), S::LANES), to.wrapping_add(column), S::LANES);
        }
        if whole < columns {
            let count = columns - whole;
            write(read(from.wrapping_add(whole), count), to.wrapping_add(whole), count);
        }
    }
}

/// Fills `dst`, whose rows are contiguous. `read` gives so many elements of a column, from a row and column on.
#[inline(always)]
pub(super) fn transpose<S: Simd, B>(
    simd: S,
    read: impl Fn([usize; 2], usize) -> F32<S>,
    (dst, write): (Rectangle<*mut B>, impl Fn(F32<S>, *mut B, usize)),
    TileShape { rows, columns }: TileShape,
) {
    for row in (0..rows).step_by(S::LANES) {
        for column in (0..columns).step_by(S::LANES) {
            let (height, width) = (S::LANES.min(rows - row), S::LANES.min(columns - column));
            let mut to = dst.start.wrapping_offset(dst.offset(row, 0)).wrapping_add(column);
            let (mut square, is_whole) =
                ([simd.splat(0.0); MAX_LANES], height.min(width) == S::LANES);
            if is_whole {
                for (index, vector) in square[..S::LANES].iter_mut().enumerate() {
                    *vector = read([row, column + index], S::LANES);
                }
            } else {
                for (index, vector) in square[..S::LANES].iter_mut().enumerate() {
                    if index < width {
                        *vector = read([row, column + index], height);
                    }
                }
            }
            simd.transpose(&mut square);
            if is_whole {
                for &vector in &square[..S::LANES] {
                    write(vector, to, S::LANES);
                    to = to.wrapping_offset(dst.strides[0]);
                }
            } else {
                for (index, &vector) in square[..S::LANES].iter().enumerate() {
                    if index < height {
                        write(vector, to, width);
                    }
                    to = to.wrapping_offset(dst.strides[0]);
                }
            }
        }
    }
}
