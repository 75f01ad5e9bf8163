//! Cutting a product into blocks that suit the caches and the threads.
//!
//! The sizes were measured with the layers of ResNet and MobileNet, on Zen 3 (32 KiB first cache,
//! 512 KiB second) and for AVX-512 on Skylake, and follow the second cache's size.
//! None of them changes a result: each element's sum is
//! one chain, in order.

use super::rounding::ROUNDED_WORDS;
use super::splitting;
use super::{MAX_DEPTH, Pairing, ROWS};
use crate::Isa;
use crate::cpu::{for_second_cache, is_wide};
use std::ops::Range;

/// The most sums that are finished from scratch memory at a time.
pub(super) const DELIVERED_SUMS: usize = 2048;
/// The most weights that a block holds at a time: half of the second cache.
const BLOCK_WEIGHTS: usize = 64 * 1024;
/// Skylake's cores slow each other when they pass over many of the same weights again and again. Those with `bf16` do not.
const WIDE_BLOCK_WEIGHTS: usize = 32 * 1024;
/// A block that copies its factors needs room for the originals too.
const COPYING_BLOCK_WEIGHTS: usize = 40 * 1024;
/// Each block of columns rounds its rows anew. CPUs with `bf16` have a second cache of 1 MiB or more.
const ROUNDING_BLOCK_WEIGHTS: usize = 160 * 1024;
/// A block that splits its weights takes so many at a time, and so keeps the copy in the first cache.
const SPLIT_WEIGHTS: usize = 8 * 1024;
/// The most sums that wait for the next stretch.
const BLOCK_SUMS: usize = 24 * 1024;
/// A block that copies its right-hand side gains more from using it for many rows.
const COPYING_BLOCK_SUMS: usize = 5 * BLOCK_SUMS;
/// More tasks than threads let the others make up for one that is delayed.
const TASKS_PER_THREAD: usize = 8;
/// A block of fewer tiles would wait for its weights.
const MIN_SHARED_TILES: usize = 4;
/// Multiplications below which a task is not worth claiming: about 4 µs.
const MIN_TASK_WORK: usize = 200_000;
/// Beyond one for each thread, tasks are at least this large, since beginning one takes a third of a microsecond.
const ROW_TASK_WORK: usize = 3 * MIN_TASK_WORK;
/// Beyond two for each thread, tasks are at least this large, since each begins with cold weights.
const SPARE_TASK_WORK: usize = 20 * MIN_TASK_WORK;

/// What it costs, in values read, when two threads write to neighbouring parts of a row and their
/// prefetchers take each other's cache lines.
const SHARED_ROW_COST: usize = 2048;

/// The width of the packed panels of a product with this many columns.
pub(crate) fn panel_width(isa: Isa, columns: usize) -> usize {
    let (vectors, widest) = (columns.div_ceil(isa.lanes()), isa.registers() / 8);
    // Three at a time, if that spares a last panel of one or two, whose tiles are bound by their loads.
    let in_threes = vectors == 3 || (widest == 4 && matches!(vectors, 5 | 6 | 9));
    isa.lanes() * if in_threes { 3 } else { vectors.min(widest) }
}

/// Part `index` of `0..len`, cut into `parts` nearly equal parts at multiples of `unit`. None is longer than
/// the first, and the longer ones are spread out, so that each thread gets its share of them.
pub(crate) fn even_part(len: usize, unit: usize, parts: usize, index: usize) -> Range<usize> {
    let units = len.div_ceil(unit);
    let start = |index: usize| {
        (unit * (index * (units / parts) + (index * (units % parts)).div_ceil(parts))).min(len)
    };
    start(index)..start(index + 1)
}

/// The size of some independent products.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) count: usize,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    /// The length of each sum.
    pub(crate) depth: usize,
    /// The longest stretch of the sum that is done at once.
    pub(crate) stretch: usize,
    /// The most rows that a block should have.
    pub(crate) block_rows: usize,
    /// Each block copies its factors, so more blocks are more work.
    pub(crate) copies: bool,
}

/// One block of one product.
pub(crate) struct BlockIndex {
    pub(crate) product: usize,
    pub(crate) row_block: usize,
    pub(crate) column_block: usize,
}

/// How each product is cut into blocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocking {
    pub(crate) shape: Shape,
    pub(crate) panel_width: usize,
    pub(crate) row_blocks: usize,
    pub(crate) column_blocks: usize,
    /// Whether neighbouring tasks share their rows, and not their columns.
    by_rows: bool,
    isa: Isa,
    pairing: Pairing,
}

impl Blocking {
    pub(crate) fn new(isa: Isa, threads: usize, shape: Shape) -> Self {
        Blocking::for_pairing(isa, threads, shape, Pairing::Matrix)
    }

    pub(crate) fn for_pairing(isa: Isa, threads: usize, shape: Shape, pairing: Pairing) -> Self {
        let Shape { count, rows, columns, depth, stretch, block_rows, copies } = shape;
        let panel_width = panel_width(isa, columns);
        let (tiles, panels) = (rows.div_ceil(ROWS), columns.div_ceil(panel_width));
        let fitted = |values| for_second_cache(isa, values);
        let (weights, sums) = match copies {
            true => (fitted(COPYING_BLOCK_WEIGHTS), fitted(COPYING_BLOCK_SUMS)),
            false if pairing == Pairing::Rounded => {
                (fitted(ROUNDING_BLOCK_WEIGHTS), fitted(2 * BLOCK_SUMS))
            }
            false if is_wide(isa) && !isa.has_bf16() => {
                (fitted(WIDE_BLOCK_WEIGHTS), fitted(BLOCK_SUMS))
            }
            false => (fitted(BLOCK_WEIGHTS), fitted(BLOCK_SUMS)),
        };
        let panels_per_block = ((weights / stretch.max(1)).min(MAX_DEPTH) / panel_width).max(1);
        let mut blocking = Blocking {
            shape,
            panel_width,
            row_blocks: 1,
            by_rows: rows > columns,
            isa,
            pairing,
            column_blocks: panels.div_ceil(panels_per_block),
        };

        let waiting_rows = if stretch < depth { sums / blocking.max_columns() } else { rows };
        blocking.row_blocks = tiles.div_ceil(waiting_rows.min(block_rows).div_ceil(ROWS).max(1));

        // A block reads its rows and its columns, so a square one reads the least for its work.
        let step_cost = if pairing == Pairing::Bytes && isa.has_light_bytes() { 2 } else { 1 };
        let work = [rows, columns, depth.max(16), step_cost]
            .into_iter()
            .fold(count, usize::saturating_mul);
        let per_thread = match copies {
            true => 2,
            // Blocks of rows share their weights, which stay warm.
            false if rows / TASKS_PER_THREAD > columns => {
                (work / threads / ROW_TASK_WORK).clamp(1, TASKS_PER_THREAD)
            }
            false if work / threads < 2 * ROW_TASK_WORK => 1,
            false => (work / threads / SPARE_TASK_WORK).clamp(2, TASKS_PER_THREAD),
        };
        let wanted =
            if threads == 1 { 1 } else { (work / MIN_TASK_WORK).min(threads * per_thread) };
        let uneven =
            |tasks: usize| tasks > 1 && tasks < 8 * threads && !tasks.is_multiple_of(threads);
        while blocking.tasks() < wanted || uneven(blocking.tasks()) {
            let (more_rows, more_columns) =
                (blocking.row_blocks < tiles, blocking.column_blocks < panels);
            if more_rows
                && (!more_columns
                    || blocking.max_rows() * (depth + SHARED_ROW_COST)
                        > blocking.max_columns() * depth)
            {
                blocking.row_blocks += 1;
            } else if more_columns {
                blocking.column_blocks += 1;
            } else {
                break;
            }
        }
        // Few blocks of unequal columns would leave threads idle. So each thread takes some rows of them all.
        let row_blocks = blocking.row_blocks.next_multiple_of(threads);
        if count == 1
            && threads > 1
            && blocking.is_lopsided()
            && row_blocks * MIN_SHARED_TILES <= tiles
        {
            (blocking.row_blocks, blocking.by_rows) = (row_blocks, true);
        }
        blocking
    }

    /// Whether there are few blocks of columns, and the first has a good deal more than its share.
    fn is_lopsided(&self) -> bool {
        let surplus = self.columns(0).len() * self.column_blocks - self.shape.columns;
        self.column_blocks <= 4 && surplus * 8 > self.shape.columns
    }

    /// The longest stretch at which this many columns fit one block that copies them.
    pub(crate) fn longest_stretch(isa: Isa, columns: usize) -> usize {
        for_second_cache(isa, COPYING_BLOCK_WEIGHTS) / columns
    }

    pub(crate) fn tasks(&self) -> usize {
        self.shape.count * self.row_blocks * self.column_blocks
    }

    pub(crate) fn max_rows(&self) -> usize {
        even_part(self.shape.rows, ROWS, self.row_blocks, 0).len()
    }

    pub(crate) fn max_columns(&self) -> usize {
        self.shape.columns.div_ceil(self.panel_width).div_ceil(self.column_blocks)
            * self.panel_width
    }

    /// A block's part of so many rows. The last block, whose last tile is short, is among those with more tiles.
    pub(crate) fn rows(&self, rows: usize, row_block: usize) -> Range<usize> {
        let tiles = rows.div_ceil(ROWS);
        let later = even_part(tiles, 1, self.row_blocks, self.row_blocks - 1 - row_block);
        rows.min((tiles - later.end) * ROWS)..rows.min((tiles - later.start) * ROWS)
    }

    pub(crate) fn columns(&self, column_block: usize) -> Range<usize> {
        even_part(self.shape.columns, self.panel_width, self.column_blocks, column_block)
    }

    /// The same in parts, which a task multiplies in turn. There are several only if it splits its weights.
    pub(crate) fn column_parts(
        &self,
        columns: Range<usize>,
        is_light: bool,
    ) -> impl Iterator<Item = Range<usize>> {
        let splits = !is_light && splitting::splits(self.isa, self.pairing, self.shape.rows);
        let most = if splits { self.split_panels() * self.panel_width } else { columns.len() };
        columns.clone().step_by(most).map(move |first| first..columns.end.min(first + most))
    }

    fn split_panels(&self) -> usize {
        (SPLIT_WEIGHTS / self.shape.stretch.max(1) / self.panel_width)
            .clamp(1, self.max_columns() / self.panel_width)
    }

    /// A task's block. Neighbouring tasks go to one thread, so they are made to share the larger operand.
    pub(crate) fn task(&self, task: usize) -> BlockIndex {
        let (blocks, count) = (self.row_blocks * self.column_blocks, self.shape.count);
        debug_assert!(task < blocks * count);
        let (product, block) = (task / blocks, task % blocks);
        let (row_block, column_block) = if self.by_rows {
            (block / self.column_blocks, block % self.column_blocks)
        } else {
            (block % self.row_blocks, block / self.row_blocks)
        };
        BlockIndex { product, row_block, column_block }
    }

    /// The scratch that [`super::multiply_block`] needs for blocks of up to `rows` rows.
    pub(crate) fn scratch(&self, rows: usize) -> usize {
        let (Blocking { isa, pairing, panel_width, .. }, columns) = (*self, self.max_columns());
        let copy = match pairing {
            Pairing::Rounded => ROUNDED_WORDS,
            _ if splitting::splits(isa, pairing, rows) => {
                self.split_panels() * splitting::panel_len(isa, panel_width, self.shape.stretch)
            }
            _ => 0,
        };
        copy + columns + sums_len(self.shape.stretch < self.shape.depth, rows, columns)
    }
}

/// The scratch for a block's sums. Those of all its rows wait there if the sum has several stretches.
pub(super) fn sums_len(all_wait: bool, rows: usize, columns: usize) -> usize {
    DELIVERED_SUMS.max(if all_wait { rows } else { ROWS } * columns)
}
