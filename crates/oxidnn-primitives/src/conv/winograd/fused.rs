//! The products of a few tiles, with filters that are transformed in registers.
//!
//! With so few tiles, storing the filters' planes and loading them again takes longer than their
//! products. Here the sums of several planes fill the registers, and a panel is one vector wide.
//! That takes AVX-512's 32 registers, and its multiplications that broadcast a value from memory.

use super::TAPS;
use super::transform::FilterRow;
use crate::memory::LINE_VALUES;
use oxidnn_simd::{MAX_LANES, Simd};

/// The tiles that share one transform of the filters.
pub(super) const TILES: usize = 4;
/// The steps of a chunk, whose filters then stay in the first cache for all rows of planes.
pub(super) const CHUNK: usize = 32;

/// Multiplies one row of planes of [`TILES`] tiles, and writes their sums or with `add` adds them.
///
/// `left` lies as `[tile][plane][CHUNK]`, `filters` as `[step][tap][lane]`, and `sums` as
/// `[tile][row of planes][plane][lane]` from this row on. Each row fetches a share of the filters
/// that follow.
#[inline(never)]
pub(super) fn multiply<S: Simd, const N: usize>(
    simd: S,
    row: usize,
    left: &[f32],
    filters: &[f32],
    sums: &mut [f32],
    add: bool,
) {
    assert!(S::LANES == MAX_LANES);
    let ahead = filters.as_ptr_range().end.wrapping_add(row * filters.len() / N);
    // Each kind of row is a function of its own, so that it has all the registers to itself.
    macro_rules! apart {
        ($row:expr) => {
            simd.enter(
                #[inline(always)]
                || multiply_row::<S, N>(simd, $row, left, filters, ahead, sums, add),
            )
        };
    }
    match FilterRow::new::<N>(row) {
        FilterRow::Edge { last } => apart!(FilterRow::Edge { last }),
        FilterRow::At(point) => apart!(FilterRow::At(point)),
    }
}

#[inline(always)]
fn multiply_row<S: Simd, const N: usize>(
    simd: S,
    row: FilterRow,
    left: &[f32],
    filters: &[f32],
    mut ahead: *const f32,
    sums: &mut [f32],
    add: bool,
) {
    let (step_len, mut left) = (TAPS * S::LANES, left[..TILES * N * CHUNK].as_ptr());
    assert!(filters.len() <= CHUNK * step_len);
    let sums = &mut sums[..((TILES - 1) * N + 1) * N * S::LANES];
    let mut products = [[simd.splat(0.0); N]; TILES];
    for taps in filters.chunks_exact(step_len) {
        for offset in (0..step_len / N).step_by(LINE_VALUES) {
            simd.prefetch(ahead.wrapping_add(offset));
        }
        let planes = row.planes::<S, N, 3>(simd, taps, S::LANES);
        for plane in 0..N {
            for (tile, products) in products.iter_mut().enumerate() {
                // SAFETY: `left` was cut to hold a chunk of each plane, and there are no more steps.
                let value = simd.splat(unsafe { *left.add((tile * N + plane) * CHUNK) });
                products[plane] = value.mul_add(planes[plane], products[plane]);
            }
        }
        (left, ahead) = (left.wrapping_add(1), ahead.wrapping_add(step_len / N));
    }
    for tile in 0..TILES {
        for plane in 0..N {
            let (product, sum) =
                (products[tile][plane], &mut sums[(tile * N * N + plane) * S::LANES..]);
            if add { product + simd.load(sum) } else { product }.store(sum);
        }
    }
}
