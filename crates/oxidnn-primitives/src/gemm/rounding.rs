//! Rounding factors to `bf16` just before they are multiplied, so that tensors stay in `f32`.
//!
//! A word of a panel then holds two steps of a sum. To the operands a step still is one value, with
//! half a row of words: they only have to begin each piece at an even one.

use super::microkernel::{MAX_DEPTH, MAX_PIECES, Piece, ROWS, Tiles, ZEROS};
use super::{Ahead, Panels, TileRows, Widths};
use crate::Isa;
use crate::copy::Matrix;
use oxidnn_simd::{Dot, MAX_LANES, Simd, dispatch_bf16};
use smallvec::SmallVec;
use std::{array, slice};

/// The words of the rounded rows. They stay in the first cache while they pass over a block's panels.
const CAPACITY: usize = ROWS * MAX_DEPTH / 2 + ROWS * MAX_PIECES;
/// The scratch for those. The last vector is written whole.
pub(super) const ROUNDED_WORDS: usize = CAPACITY + MAX_LANES;

/// Fewer rows would not repay the rounding of their panels.
pub(crate) const MIN_ROUNDED_ROWS: usize = 4 * ROWS;
/// Shorter sums would not repay the rounding of both factors.
pub(crate) const MIN_ROUNDED_DEPTH: usize = 48;

/// Some tiles' rows, rounded.
pub(super) struct RoundedRows<'a> {
    words: &'a mut [f32],
    pieces: SmallVec<[Piece; MAX_PIECES]>,
}

fn row_words(pieces: &[Piece]) -> usize {
    pieces.iter().map(|piece| piece.steps.div_ceil(2)).sum()
}

impl<'a> RoundedRows<'a> {
    pub(super) fn new(words: &'a mut [f32]) -> Self {
        RoundedRows { words, pieces: SmallVec::new() }
    }

    /// How many tiles of `count` such rows fit.
    pub(super) fn room(rows: &TileRows, count: usize) -> usize {
        CAPACITY / (count * row_words(&rows.pieces).max(1))
    }

    /// The same tiles, reading rounded copies of their rows.
    ///
    /// # Safety
    /// Their rows must be readable.
    pub(super) unsafe fn round<'t>(&'t mut self, isa: Isa, tiles: Tiles<'t>) -> Tiles<'t> {
        let row_len = row_words(tiles.pieces);
        let start = self.words[..tiles.count * tiles.rows * row_len + MAX_LANES].as_mut_ptr();
        // SAFETY: the caller vouches for the rows, and the copies were just seen to fit.
        unsafe { dispatch_bf16!(isa, |dot| round_rows(dot, &tiles, start)) };

        self.pieces.clear();
        let mut offset = 0;
        for piece in tiles.pieces {
            let rows = array::from_fn(|row| match piece.rows[row] {
                padding if padding == ZEROS.as_ptr() => padding,
                _ => start.wrapping_add(row * row_len + offset).cast_const(),
            });
            let (first_step, steps) = (piece.first_step / 2, piece.steps.div_ceil(2));
            match self.pieces.last_mut() {
                Some(last) if !tiles.padded && last.first_step + last.steps == first_step => {
                    last.steps += steps
                }
                _ => self.pieces.push(Piece { rows, first_step, steps }),
            }
            offset += steps;
        }
        Tiles { pieces: &self.pieces, src_shift: 0, src_stride: tiles.rows * row_len, ..tiles }
    }
}

/// Writes one row after another.
///
/// # Safety
/// The tiles' rows must be readable, and `to` must have room for their copies and for a vector more.
#[inline(always)]
unsafe fn round_rows<D: Dot>(dot: D, tiles: &Tiles<'_>, mut to: *mut f32) {
    if const { !D::HAS_BF16 } {
        unreachable!("it was planned for another set");
    } else {
        let (simd, lanes) = (dot.simd(), D::Simd::LANES);
        let lead = tiles.count.wrapping_mul(tiles.src_stride);
        for tile in 0..tiles.count {
            for row in 0..tiles.rows {
                for piece in tiles.pieces {
                    let from =
                        piece.rows[row].wrapping_add(tiles.src_shift + tile * tiles.src_stride);
                    // SAFETY: the caller vouches for the row and for the room.
                    unsafe {
                        let pairs =
                            slice::from_raw_parts(from, piece.steps).chunks_exact(2 * lanes);
                        let rest = pairs.remainder();
                        for pair in pairs {
                            // The next tile's rows then arrive while these are multiplied.
                            simd.prefetch(pair.as_ptr().wrapping_add(lead));
                            simd.prefetch(pair.as_ptr().wrapping_add(lead).wrapping_add(lanes));
                            dot.round_to_bf16(simd.load(pair), simd.load(&pair[lanes..])).write(to);
                            to = to.add(lanes);
                        }
                        if !rest.is_empty() {
                            let second = simd.load_partial(&rest[lanes.min(rest.len())..]);
                            dot.round_to_bf16(simd.load_partial(rest), second).write(to);
                            to = to.add(rest.len().div_ceil(2));
                        }
                    }
                }
            }
        }
    }
}

impl Panels {
    /// The same panels of `f32`, rounded into `words`.
    ///
    /// # Safety
    /// `steps` steps must be readable, and so must what lies between them.
    pub(crate) unsafe fn rounded(
        &self,
        isa: Isa,
        steps: usize,
        Widths { columns, panel_width }: Widths,
        words: &mut [f32],
    ) -> Panels {
        let panel_stride = steps.div_ceil(2) * panel_width;
        for (index, column) in (0..columns).step_by(panel_width).enumerate() {
            let from = self.start.wrapping_add(index * self.panel_stride);
            let to = &mut words[index * panel_stride..][..panel_stride];
            let dims = [steps, panel_width.min(columns - column)];
            // SAFETY: the caller vouches for the steps.
            let values =
                unsafe { slice::from_raw_parts(from, (steps - 1) * self.step_stride + dims[1]) };
            Matrix::by_rows(values, dims, self.step_stride).pair_to_panels(
                isa,
                to,
                panel_width,
                panel_stride,
            );
        }
        let ahead =
            self.ahead.map(|own| if let Ahead::Values(..) = own { own } else { Ahead::Nothing });
        Panels { start: words.as_ptr(), step_stride: panel_width / 2, panel_stride, ahead }
    }
}
