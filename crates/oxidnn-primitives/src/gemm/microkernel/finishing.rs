//! What a register tile does with its sums: the steps that fit the registers, and the one store.

use super::{BF16, BYTES, Tiles, read_vectors};
use crate::gemm::Scaling;
use oxidnn_simd::{Dot, F32, Lanes, MAX_LANES, Simd};

/// The part of the result that one tile and one panel make.
#[derive(Clone, Copy)]
pub(super) struct TileResult<const M: usize> {
    /// Of each row, from [`Tiles::dst`].
    pub(super) offsets: [usize; M],
    /// The first column, within the block.
    pub(super) column: usize,
    /// Those of the last vector that count.
    pub(super) last_lanes: usize,
}

/// # Safety
/// That part of the result must be writable, and readable in any residual. So must its whole vectors of any bias.
#[inline(always)]
pub(super) unsafe fn finish<D: Dot, const M: usize, const V: usize, const FORM: u8>(
    dot: D,
    tiles: &Tiles<'_>,
    result: TileResult<M>,
    mut sums: [[Lanes<D>; V]; M],
) {
    let simd = dot.simd();
    // SAFETY: the caller's promise is passed on.
    unsafe {
        if !tiles.bias.is_null() {
            let bias: [_; V] = read_vectors(simd, tiles.bias.add(result.column));
            for row in &mut sums {
                for (sum, bias) in row.iter_mut().zip(bias) {
                    *sum = if FORM == BYTES { sum.wrapping_add(bias) } else { *sum + bias };
                }
            }
        }
        if const { FORM == BYTES } {
            let Some(scaling) = tiles.scaling else { return store(tiles, result, sums) };
            let count = (V - 1) * D::Simd::LANES + result.last_lanes;
            Scaling { converts: true, ..*scaling }.apply(simd, &mut sums, [result.column, count]);
            if let Some(requantiser) = tiles.requantiser {
                return requantiser.store(simd, sums, &result.offsets, count);
            }
        }
        if !tiles.residual.is_null() {
            add_residual(simd, tiles, result, &mut sums);
        }
        tiles.activation.apply(simd, sums.as_flattened_mut());
        if const { FORM == BF16 } && tiles.stores_bf16 {
            return store_bf16(dot, tiles, result, sums);
        }
        store(tiles, result, sums);
    }
}

#[inline(always)]
unsafe fn store_bf16<D: Dot, const M: usize, const V: usize>(
    dot: D,
    tiles: &Tiles<'_>,
    TileResult { offsets, last_lanes, .. }: TileResult<M>,
    sums: [[Lanes<D>; V]; M],
) {
    let lanes = D::Simd::LANES;
    for row in 0..M {
        for pair in 0..V.div_ceil(2) {
            let (first, second) = (2 * pair, (2 * pair + 1).min(V - 1));
            let count = (second - first) * lanes + if second + 1 < V { lanes } else { last_lanes };
            let to = tiles.dst.cast::<u16>().wrapping_add(offsets[row] + first * lanes);
            // SAFETY: the caller vouches for the panel's columns in each row of `dst`.
            unsafe {
                dot.round_to_bf16(sums[row][first], sums[row][second])
                    .write_bits(to.cast(), 2 * count)
            };
        }
    }
}

/// Only with 16 lanes does a partial vector cost no more than a whole one.
#[inline(always)]
fn ends_whole<S: Simd>(last_lanes: usize) -> bool {
    S::LANES != MAX_LANES && last_lanes == S::LANES
}

#[inline(always)]
unsafe fn store<S: Simd, const M: usize, const V: usize>(
    tiles: &Tiles<'_>,
    TileResult { offsets, last_lanes, .. }: TileResult<M>,
    sums: [[F32<S>; V]; M],
) {
    let (dst, ends_whole) = (tiles.dst, ends_whole::<S>(last_lanes));
    for row in 0..M {
        for (vector, sum) in sums[row].iter().enumerate() {
            let to = dst.wrapping_add(offsets[row] + vector * S::LANES);
            // SAFETY: the caller vouches for the panel's columns in each row of `dst`.
            unsafe {
                if vector + 1 < V || ends_whole {
                    sum.write(to)
                } else {
                    sum.write_partial(to, last_lanes)
                }
            };
        }
    }
}

#[inline(always)]
unsafe fn add_residual<S: Simd, const M: usize, const V: usize>(
    simd: S,
    tiles: &Tiles<'_>,
    TileResult { offsets, last_lanes, .. }: TileResult<M>,
    sums: &mut [[F32<S>; V]; M],
) {
    let ends_whole = ends_whole::<S>(last_lanes);
    for row in 0..M {
        for (vector, sum) in sums[row].iter_mut().enumerate() {
            let from = tiles.residual.wrapping_add(offsets[row] + vector * S::LANES);
            // SAFETY: the caller vouches for the residual as for `dst`.
            *sum += unsafe {
                if vector + 1 < V || ends_whole {
                    simd.read(from)
                } else {
                    simd.read_partial(from, last_lanes)
                }
            };
        }
    }
}
