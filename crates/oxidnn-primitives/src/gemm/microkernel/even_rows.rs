//! Tiles whose rows are evenly spaced, so that one pointer and one stride stand for them all.
//!
//! That serves sums so short that finding the rows would take a third of the time. With 32 registers it also lets narrow
//! tiles run as taller ones, whose sums are enough to hide the latency of their multiplications.

use super::finishing::{TileResult, finish};
use super::{BF16, BYTES, Pairing, ROWS, Tiles, UNROLL, add_step};
use crate::memory::{CACHE_LINE, LINE_VALUES};
use oxidnn_simd::{Dot, MAX_LANES, Simd};
use std::ops::Range;

/// Longer sums gain more from unrolling.
const MAX_STEPS: usize = 64;
/// The rows of a taller tile of two vectors. More would not stay in registers.
const TALL: usize = 9;
/// How many elements of the result the prefetching runs ahead, at least.
const LEAD: usize = 2048;

/// From each row of a tile to the next.
#[derive(Clone, Copy)]
struct RowStrides {
    src: usize,
    dst: usize,
}

/// Takes a range of the tiles and one of the panels, and the lanes of a panel's last vector.
type TileFn<D> = unsafe fn(D, &Tiles<'_>, RowStrides, [Range<usize>; 2], usize);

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
    let (vectors, last_lanes) = (width.div_ceil(lanes), (width - 1) % lanes + 1);
    if tiles.count * panels.len() < 4 || (last_lanes < lanes && lanes < MAX_LANES) {
        return false;
    }
    let kernel: TileFn<D> = match (tiles.rows, vectors) {
        (ROWS, 1) => multiply::<D, ROWS, 1, FORM>,
        (ROWS, 2) => multiply::<D, ROWS, 2, FORM>,
        (4, 3) if const { D::Simd::REGISTERS < 32 } => multiply::<D, 4, 3, FORM>,
        (ROWS, 3) if const { D::Simd::REGISTERS >= 32 } => multiply::<D, ROWS, 3, FORM>,
        (ROWS, 4) if const { D::Simd::REGISTERS >= 32 } => multiply::<D, ROWS, 4, FORM>,
        _ => return false,
    };
    // A product of `bf16`s has the longer latency.
    let taller: Option<(usize, TileFn<D>)> = match vectors {
        _ if const { D::Simd::REGISTERS < 32 } => None,
        1 => Some((2 * ROWS, multiply::<D, { 2 * ROWS }, 1, FORM>)),
        2 if const { FORM == BF16 } => Some((TALL, multiply::<D, TALL, 2, FORM>)),
        _ => None,
    };
    // A plain sum would be compiled to slow gathers.
    let is_short = tiles
        .pieces
        .iter()
        .try_fold(MAX_STEPS, |left, piece| left.checked_sub(piece.steps))
        .is_some();
    let Some(strides) = (is_short || taller.is_some()).then(|| row_strides(tiles)).flatten() else {
        return false;
    };
    let follow = [tiles.src_stride, tiles.dst_stride] == [ROWS * strides.src, ROWS * strides.dst];
    let mut done = 0;
    // SAFETY: the caller's promise is passed on, and the strides lead to the rows that it vouches for.
    unsafe {
        if follow && let Some((rows, kernel)) = taller {
            // So many tiles make two taller ones.
            done = tiles.count / (2 * rows / ROWS) * (2 * rows / ROWS);
            kernel(dot, tiles, strides, [0..done, panels.clone()], last_lanes);
        } else if !is_short {
            return false;
        }
        if done < tiles.count {
            kernel(dot, tiles, strides, [done..tiles.count, panels], last_lanes);
        }
    }
    true
}

/// Those of tiles whose rows are evenly spaced.
fn row_strides(tiles: &Tiles<'_>) -> Option<RowStrides> {
    let is_plain = !tiles.padded
        && tiles.start.is_null()
        && tiles.src_panel_stride == 0
        && !matches!(tiles.pairing, Pairing::SplitBytes { .. });
    let first = tiles.pieces.first().filter(|_| is_plain)?;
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
    [numbers, panels]: [Range<usize>; 2],
    last_lanes: usize,
) {
    dot.enter_with_dot(
        #[inline(always)]
        move || {
            // No store can reach a copy, so its fields are read once.
            let (simd, lanes, tiles) = (dot.simd(), D::Simd::LANES, &{ *tiles });
            let (step_stride, ahead_stride) = (
                tiles.panels.step_stride,
                M.max(ROWS) * tiles.ahead[0].stride / ROWS / (UNROLL / 2),
            );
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
            let (count, [src_step, dst_step]) = match M > ROWS {
                true => (numbers.len() * ROWS / M, [M * strides.src, M * strides.dst]),
                false => (numbers.len(), [tiles.src_stride, tiles.dst_stride]),
            };
            for index in 0..count {
                let tile = numbers.start + index * M.max(ROWS) / ROWS;
                let src_shift =
                    tiles.src_shift + numbers.start * tiles.src_stride + index * src_step;
                let dst_shift =
                    tiles.dst_offsets[0] + numbers.start * tiles.dst_stride + index * dst_step;
                for panel in panels.clone() {
                    let (column, mut ahead) =
                        (panel * tiles.panel_width, tiles.ahead[0].at(tile, panel));
                    let weights =
                        tiles.panels.start.wrapping_add(panel * tiles.panels.panel_stride);
                    // SAFETY: the caller vouches for `M` rows and `V` vectors of each tile and panel.
                    unsafe {
                        let mut sums = [[simd.splat(0.0); V]; M];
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
                            TileResult {
                                offsets,
                                column,
                                last_lanes: if lanes == MAX_LANES { last_lanes } else { lanes },
                            },
                            sums,
                        );
                    }
                }
            }
        },
    );
}
