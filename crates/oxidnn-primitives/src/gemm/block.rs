//! The loop nest around the microkernel.

use super::Destination;
use super::microkernel::{self, Product, ROWS, Segment, Tile, UNROLL, ZEROS};
use crate::Isa;
use crate::memory::CACHE_LINE;
use smallvec::SmallVec;
use std::ops::Range;
use std::{array, ptr};

/// The right-hand side of a block, for one stretch of the sum.
#[derive(Clone, Copy)]
pub(crate) struct Panels {
    pub(crate) start: *const f32,
    /// From one step of the sum to the next.
    pub(crate) step_stride: usize,
    pub(crate) panel_stride: usize,
    /// The panels that will be needed next, laid out alike, if they are worth prefetching.
    pub(crate) next: Option<*const f32>,
}

/// Where one tile's rows are read and written.
#[derive(Default)]
pub(crate) struct TileRows {
    pub(crate) segments: SmallVec<[Segment; Self::MAX_SEGMENTS]>,
    /// Of the block's first column.
    pub(crate) dst_offsets: [usize; ROWS],
}

impl TileRows {
    /// A stretch with more segments would allocate.
    pub(crate) const MAX_SEGMENTS: usize = 64;

    /// Describes a tile whose rows are contiguous over the whole stretch.
    #[inline]
    pub(crate) fn set_whole_rows(&mut self, segment: Segment, dst_offsets: [usize; ROWS]) {
        self.segments.clear();
        self.segments.push(segment);
        self.dst_offsets = dst_offsets;
    }

    /// Joins segments that continue each other in the sum and in every row.
    pub(crate) fn merge_adjacent(&mut self) {
        self.segments.dedup_by(|next, segment| {
            let continues = next.first_step == segment.first_step + segment.steps
                && next.rows == segment.rows.map(|row| row.wrapping_add(segment.steps));
            if continues {
                segment.steps += next.steps;
            }
            continues
        });
    }
}

/// The factors of one block.
///
/// # Safety
/// The segments' rows must be readable, and so must the steps of the panels that they name, over the
/// block's columns rounded up to whole vectors. Each row's place in the result must be its own.
pub(crate) unsafe trait Operands {
    /// Moves to the first row of a stretch of the sum. Gives its panels and its number of steps.
    fn begin(&mut self, stretch: usize) -> (Panels, usize);
    /// Describes the next `count` rows.
    fn next_tile(&mut self, count: usize, tile: &mut TileRows);
}

/// The part of a result that one task computes.
pub(crate) struct Block {
    pub(crate) product: Product,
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
    // The microkernel stores whole vectors, so a ragged block is finished from scratch memory.
    let in_registers = destination.in_registers().filter(|_| columns == width);
    let sum_offsets = array::from_fn(|row| row * width);

    // Near-equal tiles, because one with few rows is bound by latency.
    let tiles = block.rows.div_ceil(ROWS);
    let (least_rows, longer_tiles) = (block.rows / tiles, block.rows % tiles);
    let mut rows = TileRows::default();
    for stretch in 0..block.stretches {
        let (panels, steps) = operands.begin(stretch);
        let (mut ahead, ahead_stride) = match panels.next {
            Some(next) => (
                next,
                (UNROLL * block.panel_width * size_of::<f32>()).div_ceil(tiles).min(CACHE_LINE),
            ),
            None => (ZEROS.as_ptr(), 0),
        };
        let mut first_row = 0;
        for index in 0..tiles {
            let count = least_rows + usize::from(index < longer_tiles);
            operands.next_tile(count, &mut rows);
            let sums = &mut sums[if block.stretches > 1 { first_row * width } else { 0 }..]
                [..count * width];
            let waiting = sums.as_mut_ptr();
            let mut tile = Tile {
                segments: &rows.segments,
                panels: &panels,
                panel_width: block.panel_width,
                ahead: (ahead, ahead_stride),
                start: if stretch == 0 { (first_values.as_ptr(), 0) } else { (waiting, width) },
                residual: ptr::null(),
                clamp: None,
                dst: waiting,
                dst_offsets: &sum_offsets,
            };
            let last = stretch + 1 == block.stretches;
            if let Some((residual, clamp)) = in_registers.filter(|_| last) {
                (tile.residual, tile.clamp, tile.dst_offsets) =
                    (residual, clamp, &rows.dst_offsets);
                tile.dst = destination.start_for(&rows.dst_offsets[..count], columns);
            }
            // SAFETY: `Operands` vouches for the factors, and the caller for the destination, whose
            // bounds `start_for` checked. The bias and the sums are `width` wide.
            unsafe {
                microkernel::multiply(isa, block.product, &tile, count, columns);
                if last && in_registers.is_none() {
                    destination.deliver(
                        isa,
                        sums,
                        &rows.dst_offsets[..count],
                        block.columns.clone(),
                    );
                }
            }
            ahead = ahead.wrapping_byte_add(ahead_stride * (steps / UNROLL));
            first_row += count;
        }
    }
}
