//! Moving one rectangle of elements between two strided places.

use crate::Isa;
use oxidnn_simd::{MAX_LANES, Simd, dispatch};
use std::{array, slice};

/// Where a rectangle lies: its first element, and the elements from row to row and column to column.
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

/// Copies a rectangle of elements, each of `size` bytes.
///
/// # Safety
/// Every element of both rectangles must be accessible and aligned, and nothing else may access those of `dst`.
pub(crate) unsafe fn move_tile(
    isa: Isa,
    size: usize,
    src: Rectangle<*const u8>,
    dst: Rectangle<*mut u8>,
    shape: TileShape,
) {
    // SAFETY: the caller's promise is passed on, and each type has the size that selects it.
    unsafe {
        match size {
            4 if src.strides[1] == 1 && dst.strides[1] == 1 && shape.columns <= SHORT_ROW => {
                dispatch!(isa, |simd| copy_short_rows(simd, src, dst, shape));
            }
            // Vectors pay only if enough of their lanes are used.
            4 if src.strides[0] == 1
                && dst.strides[1] == 1
                && shape.rows.min(shape.columns) > 3 =>
            {
                dispatch!(isa, |simd| transpose(simd, src, dst, shape));
            }
            4 if src.strides[0] == 1
                && dst.strides == [shape.columns as isize, 1]
                && shape.columns == 3 =>
            {
                dispatch!(isa, |_simd| interleave::<u32, 3>(src, dst, shape.rows));
            }
            1 if src.strides[0] == 1 && dst.strides == [3, 1] && shape.columns == 3 => {
                dispatch!(isa, |_simd| interleave::<u8, 3>(src, dst, shape.rows));
            }
            // Packing puts four rows of bytes into one of words.
            1 if src.strides[0] == 1 && dst.strides == [4, 1] && shape.columns == 4 => {
                dispatch!(isa, |_simd| interleave::<u8, 4>(src, dst, shape.rows));
            }
            1 => move_elements::<u8>(src, dst, shape),
            2 => move_elements::<u16>(src, dst, shape),
            4 => move_elements::<u32>(src, dst, shape),
            _ => move_elements::<u64>(src, dst, shape),
        }
    }
}

/// Zeroes the subnormal values of a rectangle of `f32`.
///
/// # Safety
/// As for the destination of [`move_tile`].
pub(super) unsafe fn flush_tile(isa: Isa, tile: Rectangle<*mut u8>, shape: TileShape) {
    // SAFETY: the caller's promise is passed on.
    dispatch!(isa, |simd| unsafe { flush(simd, tile, shape) });
}

/// # Safety
/// As for [`flush_tile`].
#[inline(always)]
unsafe fn flush<S: Simd>(
    simd: S,
    tile: Rectangle<*mut u8>,
    TileShape { rows, columns }: TileShape,
) {
    let run = if tile.strides[1] == 1 { S::LANES } else { 1 };
    for row in 0..rows {
        for column in (0..columns).step_by(run) {
            // SAFETY: these lanes are a contiguous part of the rectangle.
            unsafe {
                let (start, lanes) = (
                    tile.start.cast::<f32>().offset(offset(tile.strides, row, column)),
                    run.min(columns - column),
                );
                let values = simd.read_partial(start, lanes);
                let tiny = values.abs().lt(simd.splat(f32::MIN_POSITIVE))
                    & values.abs().gt(simd.splat(0.0));
                if tiny.any() {
                    tiny.select(simd.splat(0.0), values).write_partial(start, lanes);
                }
            }
        }
    }
}

/// Up to this many elements, a row is copied faster in line than by calling `memcpy`.
const SHORT_ROW: usize = 64;

fn offset(strides: [isize; 2], row: usize, column: usize) -> isize {
    row as isize * strides[0] + column as isize * strides[1]
}

/// # Safety
/// As for [`move_tile`].
unsafe fn move_elements<T: Copy>(
    mut src: Rectangle<*const u8>,
    mut dst: Rectangle<*mut u8>,
    mut shape: TileShape,
) {
    let contiguous = src.strides[1] == 1 && dst.strides[1] == 1;
    // The longer side makes the better inner loop.
    if !contiguous && shape.rows > shape.columns {
        src.strides.reverse();
        dst.strides.reverse();
        shape = TileShape { rows: shape.columns, columns: shape.rows };
    }
    for row in 0..shape.rows {
        // SAFETY: every offset is that of an element of its rectangle.
        unsafe {
            let from = src.start.cast::<T>().offset(offset(src.strides, row, 0));
            let to = dst.start.cast::<T>().offset(offset(dst.strides, row, 0));
            if contiguous && shape.columns * size_of::<T>() == 4 {
                // Packing narrow weights moves single words, for which a call of `memcpy` is slow.
                to.cast::<u32>().write_unaligned(from.cast::<u32>().read_unaligned());
            } else if contiguous {
                to.copy_from_nonoverlapping(from, shape.columns);
            } else if src.strides[1] == 0 && dst.strides[1] == 1 {
                slice::from_raw_parts_mut(to, shape.columns).fill(*from);
            } else {
                for column in 0..shape.columns as isize {
                    *to.offset(column * dst.strides[1]) = *from.offset(column * src.strides[1]);
                }
            }
        }
    }
}

/// # Safety
/// As for [`move_tile`], with four-byte elements and both rows contiguous.
#[inline(always)]
unsafe fn copy_short_rows<S: Simd>(
    simd: S,
    src: Rectangle<*const u8>,
    dst: Rectangle<*mut u8>,
    TileShape { rows, columns }: TileShape,
) {
    for row in 0..rows {
        let whole = columns / S::LANES * S::LANES;
        // SAFETY: the vectors and the rest together are this row of both rectangles.
        unsafe {
            let from = src.start.cast::<f32>().offset(offset(src.strides, row, 0));
            let to = dst.start.cast::<f32>().offset(offset(dst.strides, row, 0));
            for column in (0..whole).step_by(S::LANES) {
                simd.read(from.add(column)).write(to.add(column));
            }
            if whole < columns {
                simd.read_partial(from.add(whole), columns - whole)
                    .write_partial(to.add(whole), columns - whole);
            }
        }
    }
}

/// # Safety
/// As for [`move_tile`], with four-byte elements, contiguous columns in `src` and contiguous rows in `dst`.
#[inline(always)]
unsafe fn transpose<S: Simd>(
    simd: S,
    src: Rectangle<*const u8>,
    dst: Rectangle<*mut u8>,
    TileShape { rows, columns }: TileShape,
) {
    for row in (0..rows).step_by(S::LANES) {
        for column in (0..columns).step_by(S::LANES) {
            let (height, width) = (S::LANES.min(rows - row), S::LANES.min(columns - column));
            let mut square = [simd.splat(0.0); MAX_LANES];
            // SAFETY: `height` by `width` elements remain in both rectangles, and only those are accessed.
            unsafe {
                let from = src.start.cast::<f32>().offset(offset(src.strides, row, column));
                let to = dst.start.cast::<f32>().offset(offset(dst.strides, row, column));
                let whole = height == S::LANES && width == S::LANES;
                for (index, vector) in square[..S::LANES].iter_mut().enumerate() {
                    if whole {
                        *vector = simd.read(from.offset(index as isize * src.strides[1]));
                    } else if index < width {
                        *vector =
                            simd.read_partial(from.offset(index as isize * src.strides[1]), height);
                    }
                }
                simd.transpose(&mut square);
                for (index, vector) in square[..S::LANES].iter().enumerate() {
                    if whole {
                        vector.write(to.offset(index as isize * dst.strides[0]));
                    } else if index < height {
                        vector.write_partial(to.offset(index as isize * dst.strides[0]), width);
                    }
                }
            }
        }
    }
}

/// Turns planes into pixels, as those of a photo. The compiler finds each set's shuffles for this.
///
/// # Safety
/// As for [`move_tile`], with `N` contiguous columns in `src`, and no gaps in `dst`.
#[inline(always)]
unsafe fn interleave<T: Copy, const N: usize>(
    src: Rectangle<*const u8>,
    dst: Rectangle<*mut u8>,
    rows: usize,
) {
    const RUN: usize = 16;
    let plane = |column| src.start.cast::<T>().wrapping_offset(offset(src.strides, 0, column));
    let (planes, pixels): ([_; N], _) = (array::from_fn(plane), dst.start.cast::<[T; N]>());
    // SAFETY: all these rows and columns are within the rectangles.
    unsafe {
        for first in (0..rows / RUN).map(|run| run * RUN) {
            let runs = planes.map(|plane| plane.add(first).cast::<[T; RUN]>().read());
            let mut mixed = [[runs[0][0]; N]; RUN];
            for (row, pixel) in mixed.iter_mut().enumerate() {
                for column in 0..N {
                    pixel[column] = runs[column][row];
                }
            }
            pixels.add(first).cast::<[[T; N]; RUN]>().write(mixed);
        }
        for row in rows / RUN * RUN..rows {
            pixels.add(row).write(planes.map(|plane| *plane.add(row)));
        }
    }
}
