//! The loop nest around the microkernel.

use super::blocking::DELIVERED_SUMS;
use super::microkernel::{self, MAX_PIECES, Pairing, Piece, ROWS, Tiles, ZEROS};
use super::panels::{Loops, Panels, Prefetch};
use super::{Activation, Destination, is_wide};
use crate::Isa;
use smallvec::SmallVec;
use std::ops::Range;
use std::{array, ptr};

/// The most tiles that are finished from scratch memory at a time.
const DELIVERED_TILES: usize = 8;

/// Where one tile's rows are read and written.
#[derive(Default)]
pub(crate) struct TileRows {
    pub(crate) pieces: SmallVec<[Piece; MAX_PIECES]>,
    /// Of the block's first column.
    pub(crate) dst_offsets: [usize; ROWS],
    /// From each row of a piece to the next, if that is known to be always the same.
    pub(crate) row_stride: Option<usize>,
    /// Whether a row of a piece may point at [`ZEROS`] to stand for padding. Then `repeats` is 1.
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
        let MatrixTiles { tiles, rows, steps, dst_start, src_stride, dst_stride } = matrix;
        let values = values[..(rows * tiles - 1) * src_stride + steps].as_ptr();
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

    /// Joins pieces that continue each other in the sum and in every row.
    pub(crate) fn merge_adjacent(&mut self) {
        self.pieces.dedup_by(|next, piece| {
            let continues = next.first_step == piece.first_step + piece.steps
                && next.rows == piece.rows.map(|row| row.wrapping_add(piece.steps));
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
/// The pieces' rows must be readable, and so must the steps of the panels that they name, over the
/// block's columns rounded up to whole vectors. Each row's place in the result must be its own.
pub(crate) unsafe trait Operands {
    /// Moves to the first row of a stretch of the sum. Gives its panels and its number of steps.
    fn begin(&mut self, stretch: usize) -> (Panels, usize);
    /// Describes the next tile of `count` rows, and its repeats, up to `most` tiles in all.
    fn next_tiles(&mut self, count: usize, most: usize, tile: &mut TileRows);
}

/// The part of a result that one task computes.
pub(crate) struct Block {
    pub(crate) product: Pairing,
    pub(crate) rows: usize,
    /// Counted as the bias counts them.
    pub(crate) columns: Range<usize>,
    pub(crate) panel_width: usize,
    pub(crate) stretches: usize,
}

/// Computes a block and delivers it. `scratch` is as [`super::Blocking::scratch`] says.
///
/// # Safety
/// Nothing else may access the block's part of the destination.
pub(crate) unsafe fn multiply_block(
    isa: Isa,
    block: &Block,
    operands: &mut impl Operands,
    destination: &Destination<'_>,
    scratch: &mut [f32],
) {
    let columns = block.columns.len();
    let width = columns.next_multiple_of(isa.lanes());
    let (padded_bias, sums) = scratch.split_at_mut(width);
    let first_values = match destination.bias() {
        Some(bias) => {
            padded_bias[..columns].copy_from_slice(&bias[block.columns.clone()]);
            padded_bias[columns..].fill(0.0);
            padded_bias
        }
        None => &ZEROS[..width],
    };
    // Where the microkernel stores whole vectors, a ragged block is finished from scratch memory.
    let in_registers = destination.in_registers().filter(|_| columns == width || is_wide(isa));
    let sum_offsets = array::from_fn(|row| row * width);

    // Near-equal tiles, because one with few rows is bound by latency.
    let tiles = block.rows.div_ceil(microkernel::tile_rows(isa, block.panel_width));
    let (least_rows, longer_tiles) = (block.rows / tiles, block.rows % tiles);
    let mut rows = TileRows::default();
    for stretch in 0..block.stretches {
        let (panels, steps) = operands.begin(stretch);
        let last = stretch + 1 == block.stretches;
        let loops = Loops { tiles, panel_count: width.div_ceil(block.panel_width), steps };
        let ahead = panels.ahead.map(|ahead| ahead.schedule(&panels, loops));
        let (mut done, mut first_row) = (0, 0);
        while done < tiles {
            let (count, alike) = if done < longer_tiles {
                (least_rows + 1, longer_tiles)
            } else {
                (least_rows, tiles)
            };
            operands.next_tiles(count, alike - done, &mut rows);
            // Tiles that are finished from scratch memory come a few at a time, and so stay in cache.
            let most = if last && in_registers.is_none() {
                (DELIVERED_SUMS / (count * width)).clamp(1, DELIVERED_TILES)
            } else {
                rows.repeats
            };
            for repeat in (0..rows.repeats).step_by(most) {
                let at_once = most.min(rows.repeats - repeat);
                let waiting = match (block.stretches, in_registers) {
                    (1, Some(_)) => &mut [],
                    (1, None) => &mut sums[..at_once * count * width],
                    _ => &mut sums[first_row * width..][..at_once * count * width],
                };
                let waiting_start = waiting.as_mut_ptr();
                let mut tiles = Tiles {
                    product: block.product,
                    count: at_once,
                    rows: count,
                    pieces: &rows.pieces,
                    src_stride: rows.src_stride,
                    src_panel_stride: if block.product == Pairing::PerColumn {
                        block.panel_width
                    } else {
                        0
                    },
                    row_stride: rows.row_stride,
                    padded: rows.padded,
                    src_shift: repeat * rows.src_stride,
                    panels: &panels,
                    panel_width: block.panel_width,
                    whole_panels: width / block.panel_width,
                    last_columns: width % block.panel_width,
                    ahead: ahead.map(|ahead| Prefetch { start: ahead.at(done, 0), ..ahead }),
                    start: if stretch == 0 { first_values.as_ptr() } else { waiting_start },
                    start_stride: if stretch == 0 { 0 } else { width },
                    residual: ptr::null(),
                    activation: Activation::None,
                    dst: waiting_start,
                    dst_offsets: &sum_offsets,
                    dst_stride: count * width,
                };
                if let Some(finish) = in_registers.filter(|_| last) {
                    (tiles.residual, tiles.activation) =
                        (finish.residual.unwrap_or_default(), finish.activation);
                    (tiles.dst_offsets, tiles.dst_stride) = (&rows.dst_offsets, rows.dst_stride);
                    tiles.whole_panels = columns / block.panel_width;
                    tiles.last_columns = columns % block.panel_width;
                    tiles.dst = destination.start_for(
                        &rows.dst_offsets[..count],
                        (at_once - 1) * rows.dst_stride + columns,
                    );
                }
                // SAFETY: `Operands` vouches for the factors, and the caller for the destination, whose
                // bounds `start_for` checked. The bias and the sums are `width` wide.
                unsafe {
                    microkernel::multiply(isa, &tiles);
                    if last && in_registers.is_none() {
                        let mut offsets = [0; DELIVERED_TILES * ROWS];
                        for (tile, offsets) in
                            (repeat..repeat + at_once).zip(offsets.chunks_exact_mut(count))
                        {
                            for (offset, first) in offsets.iter_mut().zip(rows.dst_offsets) {
                                *offset = first + tile * rows.dst_stride;
                            }
                        }
                        destination.deliver(
                            isa,
                            waiting,
                            &offsets[..at_once * count],
                            block.columns.clone(),
                        );
                    }
                }
                (done, first_row) = (done + at_once, first_row + at_once * count);
            }
        }
    }
}
