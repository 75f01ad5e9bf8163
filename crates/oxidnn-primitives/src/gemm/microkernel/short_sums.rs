//! Tiles whose sums are so short that finding their rows would take a third of the time.
//!
//! Where the rows are evenly spaced, one pointer and one stride stand for them all, and everything stays in registers.

use super::finishing::{TileResult, finish};
use super::{BF16, BYTES, Pairing, ROWS, Tiles, UNROLL, add_step, read_vectors};
use crate::memory::{CACHE_LINE, LINE_VALUES};
use oxidnn_simd::{Dot, Simd};
use std::ops::Range;

/// Longer sums gain more from unrolling.
const MAX_STEPS: usize = 64;
/// How many elements of the result the prefetching runs ahead, at least.
const LEAD: usize = 2048;

/// From each row of a tile to the next.
#[derive(Clone, Copy)]
struct RowStrides {
    src: usize,
    dst: usize,
}

/// Computes these panels of the tiles, which are `width` wide, if they are of this kind. Gives whether they are.
///
/// # Safety
/// As for [`multiply`](super::multiply).
#[inline(always)]
pub(super) unsafe fn try_multiply<D: Dot, const FORM: u8>(
    dot: D,
    tiles: &Tiles<'_>,
    width: usize,
    panels: Range<usize>,
) -> bool {
    let lanes = D::Simd::LANES;
    let kernel: unsafe fn(D, &Tiles<'_>, RowStrides, Range<usize>) =
        match (tiles.rows, width / lanes) {
            _ if tiles.count * panels.len() < 4 || !width.is_multiple_of(lanes) => return false,
            (ROWS, 1) => multiply::<D, ROWS, 1, FORM>,
            (ROWS, 2) => multiply::<D, ROWS, 2, FORM>,
            (4, 3) if const { D::Simd::REGISTERS < 32 } => multiply::<D, 4, 3, FORM>,
            (ROWS, 3) if const { D::Simd::REGISTERS >= 32 } => multiply::<D, ROWS, 3, FORM>,
            (ROWS, 4) if const { D::Simd::REGISTERS >= 32 } => multiply::<D, ROWS, 4, FORM>,
            _ => return false,
        };
    let Some(strides) = row_strides(tiles) else { return false };
    // SAFETY: the caller's promise is passed on, and the strides lead to the rows that it vouches for.
    unsafe { kernel(dot, tiles, strides, panels) };
    true
}

/// Those of tiles with short sums and evenly spaced rows.
fn row_strides(tiles: &Tiles<'_>) -> Option<RowStrides> {
    let is_plain = !tiles.padded
        && tiles.start_stride == 0
        && tiles.src_panel_stride == 0
        && !matches!(tiles.product, Pairing::SplitBytes { .. });
    let steps: usize = tiles.pieces.iter().map(|piece| piece.steps).sum();
    let first = tiles.pieces.first().filter(|_| is_plain && steps <= MAX_STEPS)?;
    let src = first.rows[1].addr().checked_sub(first.rows[0].addr())? / size_of::<f32>();
    let dst = tiles.dst_offsets[1].checked_sub(tiles.dst_offsets[0])?;
    let is_even = |row: usize| {
        tiles.dst_offsets[row] == tiles.dst_offsets[0] + row * dst
            && tiles
                .pieces
                .iter()
                .all(|piece| piece.rows[row] == piece.rows[0].wrapping_add(row.wrapping_mul(src)))
    };
    // Rows at one address, as those that all read the padding, are evenly spaced too.
    (1..tiles.rows).all(is_even).then_some(RowStrides { src, dst })
}

/// # Safety
/// As for [`multiply`](super::multiply), and the rows must lie as `strides` say.
#[inline(never)]
unsafe fn multiply<D: Dot, const M: usize, const V: usize, const FORM: u8>(
    dot: D,
    tiles: &Tiles<'_>,
    strides: RowStrides,
    panels: Range<usize>,
) {
    dot.enter_with_dot(
        #[inline(always)]
        move || {
            // No store can reach a copy, so its fields are read once.
            let (simd, lanes, tiles) = (dot.simd(), D::Simd::LANES, &{ *tiles });
            let (step_stride, ahead_stride) =
                (tiles.panels.step_stride, tiles.ahead[0].stride / (UNROLL / 2));
            // The rows of a later tile, far enough on for memory to answer.
            let lead = tiles.dst_stride * LEAD.div_ceil(tiles.dst_stride.max(1));
            let (dst_ahead, size) = match tiles.requantiser {
                Some(own) if FORM == BYTES => (own.first_touched().wrapping_add(lead), 1),
                _ if FORM == BF16 && tiles.stores_bf16 => {
                    (tiles.dst.cast::<u8>().wrapping_add(2 * lead).cast_const(), 2)
                }
                _ => (tiles.dst.wrapping_add(lead).cast_const().cast(), size_of::<f32>()),
            };
            // A result that the caches hold loses by it. Bytes take few prefetches, and may have a residual to read.
            let fetches_dst = tiles.ahead[1].panel_stride > 0 || size == 1;
            for tile in 0..tiles.count {
                let src_shift = tiles.src_shift + tile * tiles.src_stride;
                let dst_shift = tiles.dst_offsets[0] + tile * tiles.dst_stride;
                for panel in panels.clone() {
                    let (column, mut ahead) =
                        (panel * tiles.panel_width, tiles.ahead[0].at(tile, panel));
                    let weights =
                        tiles.panels.start.wrapping_add(panel * tiles.panels.panel_stride);
                    // SAFETY: the caller vouches for `M` rows and `V` vectors of each tile and panel.
                    unsafe {
                        let mut sums = [read_vectors::<_, V>(simd, tiles.start.add(column)); M];
                        for piece in tiles.pieces {
                            let mut left = piece.rows[0].add(src_shift);
                            let (end, mut right) = (
                                left.add(piece.steps),
                                weights.add(piece.first_step * step_stride),
                            );
                            macro_rules! one_step {
                                () => {
                                    add_step::<D, M, V, FORM>(
                                        dot,
                                        &mut sums,
                                        |row| *left.add(row * strides.src),
                                        right,
                                    );
                                    (left, right) = (left.add(1), right.wrapping_add(step_stride));
                                };
                            }
                            if piece.steps % 2 == 1 {
                                one_step!();
                            }
                            while left != end {
                                simd.prefetch(ahead);
                                ahead = ahead.wrapping_byte_add(ahead_stride);
                                one_step!();
                                one_step!();
                            }
                        }
                        let mut offsets = [dst_shift + column; M];
                        for (row, offset) in offsets.iter_mut().enumerate() {
                            *offset += row * strides.dst;
                        }
                        for offset in offsets.iter().filter(|_| fetches_dst) {
                            for line in 0..(V * lanes).div_ceil(LINE_VALUES) {
                                simd.prefetch_nearest(
                                    dst_ahead
                                        .wrapping_add(offset * size + line * CACHE_LINE)
                                        .cast(),
                                );
                            }
                        }
                        finish::<D, M, V, FORM>(
                            dot,
                            tiles,
                            TileResult { offsets, column, last_lanes: lanes },
                            sums,
                        );
                    }
                }
            }
        },
    );
}
