//! Moving one rectangle of elements between two strided places.

use super::rectangle::{Rectangle, TileShape, move_vectors, suits_vectors};
use crate::Isa;
use crate::memory::{CACHE_LINE, Float};
use half::bf16;
use oxidnn_simd::{F32, MAX_LANES, Simd, dispatch};
use std::{array, slice};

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
    let are_vectors = suits_vectors(src.strides, dst.strides, shape)
        && (src.strides[1] != 1 || shape.columns * size <= SHORT_ROW);
    // SAFETY: the caller's promise is passed on, and each type has the size that selects it.
    unsafe {
        match size {
            4 if are_vectors => move_floats::<f32, f32>(isa, src, dst, shape),
            2 if are_vectors => move_floats::<bf16, bf16>(isa, src, dst, shape),
            4 if src.strides[0] == 1
                && dst.strides == [shape.columns as isize, 1]
                && shape.columns == 3 =>
            {
                dispatch!(isa, |simd| interleave_words(simd, src, dst.start, shape.rows));
            }
            1 if src.strides[0] == 1 && dst.strides == [3, 1] && shape.columns == 3 => {
                dispatch!(isa, |_simd| interleave::<u8, 3>(src, dst.start, shape.rows));
            }
            1 => move_elements::<u8>(src, dst, shape),
            2 => move_elements::<u16>(src, dst, shape),
            4 => move_elements::<u32>(src, dst, shape),
            _ => move_elements::<u64>(src, dst, shape),
        }
    }
}

/// For a tile that is transposed: prefetches what later tiles take from its planes, which are on the side
/// whose lines lie further apart. Each side has elements of its size.
pub(super) fn prefetch_planes(
    isa: Isa,
    (src, dst): (Rectangle<*const u8>, Rectangle<*mut u8>),
    [src_size, dst_size]: [usize; 2],
    TileShape { rows, columns }: TileShape,
) {
    // Tiles follow each other along the destination's lines, so there the next would come too soon.
    let (start, stride, planes, bytes, lead) = match src.strides[1] > dst.strides[0] {
        true => (src.start, src.strides[1] * src_size as isize, columns, rows * src_size, 1),
        false => (
            dst.start.cast_const(),
            dst.strides[0] * dst_size as isize,
            rows,
            columns * dst_size,
            2,
        ),
    };
    dispatch!(isa, |simd| for plane in 0..planes as isize {
        let ahead = start.wrapping_offset(plane * stride).wrapping_add(lead * bytes);
        for line in (0..bytes).step_by(CACHE_LINE) {
            simd.prefetch(ahead.wrapping_add(line).cast());
        }
    });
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
                    tile.start.cast::<f32>().offset(tile.offset(row, column)),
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

/// Up to this many bytes, a row is copied faster in line than by calling `memcpy`.
const SHORT_ROW: usize = 256;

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
            let from = src.start.cast::<T>().offset(src.offset(row, 0));
            let to = dst.start.cast::<T>().offset(dst.offset(row, 0));
            if contiguous {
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

/// Copies a rectangle that [suits vectors](suits_vectors). Within one type, every bit is kept.
///
/// # Safety
/// As for [`move_tile`].
pub(super) unsafe fn move_floats<A: Float, B: Float>(
    isa: Isa,
    src: Rectangle<*const u8>,
    dst: Rectangle<*mut u8>,
    shape: TileShape,
) {
    dispatch!(isa, |simd| move_vectors(
        simd,
        (
            src.cast(),
            #[inline(always)]
            // SAFETY: they are elements of the rectangle.
            |from, count| unsafe { A::read(simd, from, count) },
        ),
        (
            dst.cast::<B>(),
            #[inline(always)]
            // SAFETY: as above.
            |values: F32<_>, to: *mut B, count| unsafe {
                match const { size_of::<A>() == 2 && size_of::<B>() == 2 } {
                    true => values.write_upper_halves(to.cast(), count),
                    false => B::write(values, to, count),
                }
            },
        ),
        shape,
    ));
}

/// Copies a rectangle of words, each of `N` elements. Those lie `gap` apart in `src`, and follow each other in `dst`.
///
/// # Safety
/// As for [`move_tile`], for all elements of each word.
pub(super) unsafe fn move_words<T: Copy, const N: usize>(
    isa: Isa,
    (src, gap): (Rectangle<*const u8>, isize),
    dst: Rectangle<*mut u8>,
    shape: TileShape,
) {
    let in_words = |start: usize, strides: [isize; 2]| {
        let is_aligned = start.is_multiple_of(4) && (strides[0] | strides[1]) % N as isize == 0;
        is_aligned.then(|| strides.map(|own| own / N as isize))
    };
    let words = in_words(dst.start.addr(), dst.strides).map(|strides| Rectangle { strides, ..dst });
    // SAFETY: each way accesses just those elements, and as words only where they are aligned.
    unsafe {
        match (in_words(src.start.addr(), src.strides), words) {
            (Some(strides), Some(dst)) if gap == 1 => {
                move_tile(isa, 4, Rectangle { strides, ..src }, dst, shape)
            }
            (_, Some(dst)) if N == 2 && suits_vectors(src.strides, dst.strides, shape) => {
                dispatch!(isa, |simd| move_pairs(simd, (src.cast(), gap), dst.cast(), shape))
            }
            _ if (src.strides[1], dst.strides[1]) == (1, N as isize) => {
                dispatch!(isa, |_simd| for row in 0..shape.rows {
                    let from = src.cast::<T>().start.offset(src.offset(row, 0)).cast();
                    let to = dst.cast::<T>().start.offset(dst.offset(row, 0)).cast();
                    interleave::<T, N>(
                        Rectangle { start: from, strides: [1, gap] },
                        to,
                        shape.columns,
                    );
                })
            }
            _ => {
                for index in 0..N {
                    let from = src.cast::<T>().start.offset(index as isize * gap).cast();
                    let to = dst.cast::<T>().start.add(index).cast();
                    move_elements::<T>(
                        Rectangle { start: from, ..src },
                        Rectangle { start: to, ..dst },
                        shape,
                    );
                }
            }
        }
    }
}

/// # Safety
/// As for [`move_words`], with strides that [suit vectors](suits_vectors).
#[inline(always)]
unsafe fn move_pairs<S: Simd>(
    simd: S,
    (src, gap): (Rectangle<*const bf16>, isize),
    dst: Rectangle<*mut f32>,
    shape: TileShape,
) {
    move_vectors(
        simd,
        (
            src,
            #[inline(always)]
            // SAFETY: they are elements of the rectangle.
            |from: *const bf16, count| unsafe {
                let low = bf16::read(simd, from, count).shifted_down(16);
                low.wrapping_add(bf16::read(simd, from.offset(gap), count))
            },
        ),
        (
            dst,
            #[inline(always)]
            // SAFETY: as above.
            |words, to, count| unsafe { f32::write(words, to, count) },
        ),
        shape,
    );
}

/// [`interleave`] for three planes of words, for which the compiler would gather. Three has no factor in common with
/// the lanes, so one shuffle takes each value of a plane to its lane in one of the three results.
///
/// # Safety
/// As for that.
#[inline(always)]
unsafe fn interleave_words<S: Simd>(simd: S, src: Rectangle<*const u8>, dst: *mut u8, rows: usize) {
    let (orders, planes) = const {
        let (mut orders, mut planes, mut value) =
            ([[0f32; MAX_LANES]; 3], [[0f32; MAX_LANES]; 3], 0);
        while value < 3 * S::LANES {
            orders[value % 3][value % S::LANES] = f32::from_bits((value / 3) as u32);
            planes[value / S::LANES][value % S::LANES] = (value % 3) as f32;
            value += 1;
        }
        (orders, planes)
    };
    let (from, to, whole) =
        (src.start.cast::<f32>(), dst.cast::<f32>(), rows / S::LANES * S::LANES);
    // SAFETY: all these rows and columns are within the rectangles.
    unsafe {
        for first in (0..whole).step_by(S::LANES) {
            let mut values = [simd.splat(0.0); 3];
            for (plane, values) in values.iter_mut().enumerate() {
                *values = simd
                    .read(from.offset(src.offset(first, plane)))
                    .pick(simd.load(&orders[plane]));
            }
            for (result, planes) in planes.iter().enumerate() {
                let (planes, one) = (simd.load(planes), simd.splat(1.0));
                let later = planes.gt(one).select(values[2], values[1]);
                planes
                    .lt(one)
                    .select(values[0], later)
                    .write(to.add(3 * first + result * S::LANES));
            }
        }
        let rest = Rectangle { start: from.wrapping_add(whole).cast(), ..src };
        interleave::<u32, 3>(rest, to.add(3 * whole).cast(), (rows - whole) % S::LANES);
    }
}

/// Turns planes into pixels, as those of a photo. The compiler finds each set's shuffles for this.
///
/// # Safety
/// As for [`move_tile`], with `N` contiguous columns in `src`, and no gaps in `dst`.
#[inline(always)]
unsafe fn interleave<T: Copy, const N: usize>(
    src: Rectangle<*const u8>,
    dst: *mut u8,
    rows: usize,
) {
    const RUN: usize = 16;
    let plane = |column| src.start.cast::<T>().wrapping_offset(src.offset(0, column));
    let (planes, pixels): ([_; N], _) = (array::from_fn(plane), dst.cast::<[T; N]>());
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
