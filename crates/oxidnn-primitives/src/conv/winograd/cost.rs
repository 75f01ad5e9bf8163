//! What Winograd's algorithm costs, and how to cut it into tasks.
//!
//! Costs are in cycles of a core that does two vector multiplications and one vector store in each.

use super::fused;
use super::planes::Extent;
use crate::Isa;
use crate::conv::Problem;
use crate::cpu::is_wide;
use crate::gemm::{ROWS, even_part, panel_width};
use crate::memory::LINE_VALUES;
use std::ops::Range;

/// For each plane of one vector: transforming a square of the source, and a sum.
const SQUARE_CYCLES: f64 = 3.0;
const SUM_CYCLES: f64 = 2.5;
/// A filter's plane costs its traffic to and from the second cache, for each 32 bytes. That decides
/// when there are few tiles.
const FILTER_CYCLES: f64 = 2.4;
/// A fused plane costs the reading of its taps, and then so much for each group of tiles.
const TAP_CYCLES: f64 = 0.5;
const FUSED_CYCLES: f64 = 3.5;
/// Beginning and storing one vector of a chunk's sums.
const CHUNK_CYCLES: f64 = 3.0;
/// With fewer rows, the microkernel is bound by the latency of its multiplications.
const LEAST_ROWS: usize = 4;
/// Finding the pixels of a tile and entering its transforms, for each panel.
const TILE_CYCLES: f64 = 150.0;

/// The most steps of a sum that are done at once, and the most filters that they may have. Those,
/// their transforms and the next ones then fit the second cache.
const MAX_CHUNK: usize = 256;
const CHUNK_FILTERS: usize = 4096;
/// The most left factors of a block, which the third cache holds, unless that leaves it fewer rows
/// than repay the transforms of its filters.
const BLOCK_VALUES: usize = 1 << 20;
const FEW_ROWS: usize = 8 * ROWS;

/// The size of some independent products, each of which is done in every plane.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) points: usize,
    pub(super) count: usize,
    pub(super) rows: usize,
    pub(super) depth: usize,
    pub(super) columns: usize,
    /// Rows are cut at multiples of this, into blocks of at most so many.
    pub(super) row_unit: usize,
    pub(super) block_rows: usize,
    /// Whether the right factors are 3 × 3 filters, as [`fused`] takes them.
    pub(super) may_fuse: bool,
}

/// One step of the sums of one vector and plane, with the filter's transform.
fn step_cycles(isa: Isa, rows: usize, fused: bool) -> f64 {
    if fused {
        TAP_CYCLES + rows.div_ceil(fused::TILES) as f64 * FUSED_CYCLES
    } else {
        rows.max(LEAST_ROWS) as f64 / 2.0 + isa.lanes().div_ceil(8) as f64 * FILTER_CYCLES
    }
}

/// How each product is cut into blocks, one for each task. A block transforms its own factors, so
/// that threads share nothing and never wait. That makes few, large blocks the cheapest.
#[derive(Clone, Copy, Debug)]
pub(super) struct Blocks {
    shape: Shape,
    pub(super) extent: Extent,
    row_blocks: usize,
    column_blocks: usize,
}

/// The block that one task computes.
pub(super) struct Task {
    pub(super) product: usize,
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
}

impl Blocks {
    /// The chunks, which decide the order of the sums, depend on the shape alone.
    pub(super) fn new(isa: Isa, threads: usize, shape: Shape) -> Self {
        let Shape { points, depth, row_unit, .. } = shape;
        let fused = shape.may_fuse
            && is_wide(isa)
            && step_cycles(isa, shape.rows, true) < step_cycles(isa, shape.rows, false);
        let (panel_width, chunk) = if fused {
            (isa.lanes(), fused::CHUNK)
        } else {
            let width = panel_width(isa, shape.columns);
            let longest = (CHUNK_FILTERS / width / LINE_VALUES * LINE_VALUES).min(MAX_CHUNK);
            (width, depth.div_ceil(depth.div_ceil(longest)).next_multiple_of(LINE_VALUES))
        };
        let chunks = depth.div_ceil(chunk);
        // Narrower panels make more tasks, but one of a single vector would be bound by latency.
        let small_tasks = [shape.rows.div_ceil(LEAST_ROWS), shape.columns.div_ceil(panel_width)];
        let starved = small_tasks.into_iter().fold(shape.count, usize::saturating_mul) < threads;
        let panel_width = if starved { panel_width.min(2 * isa.lanes()) } else { panel_width };
        let (units, panels) = (shape.rows.div_ceil(row_unit), shape.columns.div_ceil(panel_width));
        let block_rows =
            (BLOCK_VALUES / (points * points * depth)).max(FEW_ROWS).min(shape.block_rows);
        let least_row_blocks = units.div_ceil(block_rows.div_ceil(row_unit));
        let cut = |column_blocks: usize| {
            let others = shape.count.saturating_mul(column_blocks);
            // More blocks, if the last round of tasks has threads to spare for them.
            let idle = (threads - others.saturating_mul(least_row_blocks) % threads) % threads;
            let row_blocks = (least_row_blocks + idle / others).min(units);
            let rows = even_part(shape.rows, row_unit, row_blocks, 0).len();
            let rows = if fused { rows.next_multiple_of(fused::TILES) } else { rows };
            let extent = Extent { points, rows, chunks, chunk, panel_width, fused };
            Blocks { shape, extent, row_blocks, column_blocks }
        };
        let cheaper = |a: Blocks, b: Blocks| {
            if b.cycles(isa, threads) < a.cycles(isa, threads) { b } else { a }
        };
        (2..=panels.min(threads)).map(cut).fold(cut(1), cheaper)
    }

    pub(super) fn tasks(&self) -> usize {
        self.shape.count.saturating_mul(self.row_blocks * self.column_blocks)
    }

    pub(super) fn task(&self, task: usize) -> Task {
        let (rest, column_block) = (task / self.column_blocks, task % self.column_blocks);
        Task {
            product: rest / self.row_blocks,
            rows: even_part(
                self.shape.rows,
                self.shape.row_unit,
                self.row_blocks,
                rest % self.row_blocks,
            ),
            columns: even_part(
                self.shape.columns,
                self.extent.panel_width,
                self.column_blocks,
                column_block,
            ),
        }
    }

    /// The time of the busiest thread.
    pub(super) fn cycles(&self, isa: Isa, threads: usize) -> f64 {
        let (Shape { points, depth, .. }, Extent { rows, chunks, fused, .. }) =
            (self.shape, self.extent);
        let vectors = |values: usize| values.div_ceil(isa.lanes()) as f64;
        let per_column = depth as f64 * step_cycles(isa, rows, fused)
            + rows as f64 * (chunks as f64 * CHUNK_CYCLES + SUM_CYCLES);
        let per_plane = rows as f64 * vectors(depth) * SQUARE_CYCLES
            + vectors(self.task(0).columns.len()) * per_column;
        let tiles = rows * (1 + self.task(0).columns.len().div_ceil(self.extent.panel_width));
        self.tasks().div_ceil(threads) as f64
            * ((points * points) as f64 * per_plane + tiles as f64 * TILE_CYCLES)
    }
}

/// The time of the direct algorithm on one thread.
pub(super) fn direct_cycles(isa: Isa, problem: &Problem) -> f64 {
    let per_channel = problem.flops() as f64 / 4.0 / problem.dst_channels as f64;
    per_channel * problem.dst_channels.div_ceil(isa.lanes()) as f64
}
