//! What a product tells the loop nest about one block.

use super::microkernel::{MAX_PIECES, Pairing, Piece, ROWS};
use super::{Panels, ZeroPoints};
use smallvec::SmallVec;
use std::ops::Range;
use std::{array, iter};

/// Where one tile's rows are read and written.
#[derive(Default)]
pub(crate) struct TileRows {
    pub(crate) pieces: SmallVec<[Piece; MAX_PIECES]>,
    /// Of the block's first column.
    pub(crate) dst_offsets: [usize; ROWS],
    /// From each row of a piece to the next, if that is known to be always the same.
    pub(crate) row_stride: Option<usize>,
    /// Whether a row of a piece may point at [`ZEROS`](super::ZEROS) to stand for padding. Then `repeats` is 1.
    pub(crate) padded: bool,
    /// How many evenly spaced tiles have this shape, this one included. The strides lead from one to
    /// the next, in the source and in the result.
    pub(crate) repeats: usize,
    pub(crate) src_stride: usize,
    pub(crate) dst_stride: usize,
}

/// Some tiles whose rows are consecutive rows of a matrix.
pub(crate) struct MatrixTiles {
    pub(crate) tiles: usize,
    /// Of each tile.
    pub(crate) rows: usize,
    pub(crate) steps: usize,
    /// Where the first row's results begin.
    pub(crate) dst_start: usize,
    /// From row to row.
    pub(crate) src_stride: usize,
    pub(crate) dst_stride: usize,
}

impl TileRows {
    /// Describes tiles of a matrix, whose first row `values` begins with.
    pub(crate) fn set_matrix(&mut self, values: &[f32], matrix: MatrixTiles) {
        let MatrixTiles { tiles, rows, steps, src_stride, .. } = matrix;
        self.set_strided(values[..(rows * tiles - 1) * src_stride + steps].as_ptr(), matrix);
    }

    /// The same for steps that may lie apart, whose bounds the caller has checked.
    pub(crate) fn set_strided(&mut self, values: *const f32, matrix: MatrixTiles) {
        let MatrixTiles { tiles, rows, steps, dst_start, src_stride, dst_stride } = matrix;
        self.pieces.clear();
        self.pieces.push(Piece {
            rows: array::from_fn(|row| values.wrapping_add(row * src_stride)),
            first_step: 0,
            steps,
        });
        self.dst_offsets = array::from_fn(|row| dst_start + row * dst_stride);
        (self.repeats, self.src_stride, self.dst_stride) =
            (tiles, rows * src_stride, rows * dst_stride);
    }

    /// Joins pieces that continue each other in the sum and in every row, which has values of `T`.
    pub(crate) fn merge_adjacent<T>(&mut self) {
        self.pieces.dedup_by(|next, piece| {
            let continues = next.first_step == piece.first_step + piece.steps
                && next.rows
                    == piece.rows.map(|row| row.wrapping_byte_add(piece.steps * size_of::<T>()));
            if continues {
                piece.steps += next.steps;
            }
            continues
        });
    }
}

/// The factors of one block.
///
/// # Safety
/// The pieces' rows must be readable, and so must the steps of the panels that they and the runs name, over the
/// block's columns rounded up to whole vectors. Each row's place in the result must be its own.
pub(crate) unsafe trait Operands {
    /// Moves to the first row of a stretch of the sum. Gives its panels and its number of steps.
    fn begin(&mut self, stretch: usize) -> (Panels, usize);
    /// Describes the next tile of `count` rows, and its repeats, up to `most` tiles in all.
    fn next_tiles(&mut self, count: usize, most: usize, tile: &mut TileRows);

    /// For a product of bytes.
    fn zero_points(&self) -> Option<&ZeroPoints<'_>> {
        None
    }

    /// For the same: whether the block's rows are [light](super::Lightness).
    fn is_light(&self) -> bool {
        false
    }

    /// For the same: the steps of the panels that this stretch has. A tile's pieces are some of these, in order.
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        iter::empty()
    }
}

/// The part of a result that one task computes.
pub(crate) struct Block {
    pub(crate) pairing: Pairing,
    pub(crate) rows: usize,
    /// Counted as the bias counts them.
    pub(crate) columns: Range<usize>,
    pub(crate) panel_width: usize,
    pub(crate) stretches: usize,
}
