//! The weight gradient as a matrix product. Its rows are the result's channels, its columns are the
//! taps by the source's channels, and its sums run over positions.

use super::{Positions, Tensors};
use crate::conv::backward::WeightProblem;
use crate::conv::phase::Run;
use crate::gemm::{
    Block, Blocking, Destination, Operands, Panels, Product, ROWS, Segment, Shape, TileRows,
    even_part, multiply_block,
};
use crate::memory::Dims;
use crate::plan::{Call, Choice, Decline};
use crate::reorder::{Place, move_tile};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;
use std::{array, slice};

/// The positions that are copied and multiplied at a time. More would make the blocks narrower, and
/// so each transposed gradient would be used less often.
const STRETCH: usize = 192;
/// The values in a cache line. The copies' rows are an odd number of lines apart, so that they spread over the cache.
const LINE: usize = 16;
const GRADIENT_STRIDE: usize = STRETCH + LINE;

pub(in crate::conv) fn plan(problem: &WeightProblem, call: &Call) -> Result<Choice, Decline> {
    let (positions, conv) = (Arc::new(Positions::new(problem, call, 4 * STRETCH)?), &problem.conv);
    let depth = positions.part(0).len();
    let (rows, columns) = (conv.dst_channels, conv.taps() * conv.src_channels);
    let shape = Shape {
        count: positions.parts * conv.groups,
        rows,
        columns,
        depth: depth.max(STRETCH + 1),
        stretch: STRETCH,
    };
    let blocking = Blocking::new(call.isa, call.threads, shape);
    let scratch = [
        blocking.scratch(blocking.max_rows()).next_multiple_of(LINE),
        blocking.max_rows() * GRADIENT_STRIDE,
        STRETCH * window_stride(&blocking),
    ];

    let (rank, first) = (call.outputs[0].rank(), call.outputs[0].rank() - call.inputs[0].rank());
    let order: Dims = (0..=first).chain(first + 2..rank).chain([first + 1]).collect();
    let shared = positions.clone();
    let choice = positions.choice(call, &order, move |tensors, workers, sums| {
        let destination = Destination::plain(sums);
        workers.for_each(blocking.tasks(), |task, memory| {
            let (sums, memory) = memory.split_at_mut(scratch[0]);
            let (gradients, windows) = memory.split_at_mut(scratch[1]);
            let mut operands =
                BlockOperands::new(&shared, &blocking, task, tensors, gradients, windows);
            let (rows, columns) = (operands.channels.len(), operands.columns.clone());
            let block = Block {
                product: Product::Matrix,
                rows,
                columns,
                panel_width: blocking.panel_width,
                stretches: operands.stretches(),
            };
            // SAFETY: tasks differ in their part, group, rows or columns, and each runs once.
            unsafe { multiply_block(tensors.isa, &block, &mut operands, &destination, sums) };
        });
    });
    Ok(choice?.thread_scratch(scratch.iter().sum()))
}

fn window_stride(blocking: &Blocking) -> usize {
    (blocking.max_columns().div_ceil(LINE) | 1) * LINE
}

struct BlockOperands<'a> {
    positions: &'a Positions,
    blocking: &'a Blocking,
    tensors: Tensors<'a>,
    part: Range<usize>,
    group: usize,
    /// The block's rows, counted over all groups.
    channels: Range<usize>,
    columns: Range<usize>,
    dst_start: usize,
    /// For the present stretch: `[channel][position]` of the result's gradient, and
    /// `[position][column]` of the source.
    gradients: &'a mut [f32],
    windows: &'a mut [f32],
    steps: usize,
    row: usize,
}

impl<'a> BlockOperands<'a> {
    fn new(
        positions: &'a Positions,
        blocking: &'a Blocking,
        task: usize,
        tensors: Tensors<'a>,
        gradients: &'a mut [f32],
        windows: &'a mut [f32],
    ) -> Self {
        let ([product, row_block, column_block], shape, groups) =
            (blocking.task(task), blocking.shape, positions.problem.conv.groups);
        let (rows, columns) = (
            even_part(shape.rows, ROWS, blocking.row_blocks, row_block),
            blocking.columns(column_block),
        );
        let (part, group) = (positions.part(product / groups), product % groups);
        let channels = group * shape.rows + rows.start..group * shape.rows + rows.end;
        let dst_start = (product * shape.rows + rows.start) * shape.columns + columns.start;
        // The lanes past a ragged end are multiplied too, and stale values there could be subnormal and slow.
        if !columns.len().is_multiple_of(tensors.isa.lanes()) {
            windows.fill(0.0);
        }
        BlockOperands {
            positions,
            blocking,
            tensors,
            part,
            group,
            channels,
            columns,
            dst_start,
            gradients,
            windows,
            steps: 0,
            row: 0,
        }
    }

    fn stretches(&self) -> usize {
        self.part.len().div_ceil(STRETCH)
    }

    fn transpose_gradients(&mut self, first: usize) {
        let conv = &self.positions.problem.conv;
        let (stride, rows) = (conv.groups * conv.dst_channels, self.channels.len());
        let from = &self.tensors.diff_dst[first * stride + self.channels.start..]
            [..(self.steps - 1) * stride + rows];
        let to = &mut self.gradients[..rows * GRADIENT_STRIDE];
        for done in (0..self.steps).step_by(LINE) {
            let from = Place {
                start: from[done * stride..].as_ptr().cast(),
                strides: [1, stride as isize],
            };
            let to = Place {
                start: to[done..].as_mut_ptr().cast(),
                strides: [GRADIENT_STRIDE as isize, 1],
            };
            // SAFETY: each rectangle lies within the slice that it was made from.
            unsafe {
                move_tile(
                    self.tensors.isa,
                    size_of::<f32>(),
                    from,
                    to,
                    [rows, LINE.min(self.steps - done)],
                )
            };
        }
    }

    fn copy_windows(&mut self, first: usize) {
        let (columns, stride) = (&self.columns, window_stride(self.blocking));
        let clip = |run: &Run| {
            let (start, end) =
                (run.first_step.max(columns.start), columns.end.min(run.first_step + run.steps));
            (start < end).then(|| Run {
                skip: run.skip + start - run.first_step,
                first_step: start - columns.start,
                steps: end - start,
                ..*run
            })
        };
        let (mut runs, mut tile) =
            (self.positions.runs().filter_map(clip).peekable(), TileRows::default());
        while runs.peek().is_some() {
            let runs: SmallVec<[Run; TileRows::MAX_SEGMENTS]> =
                runs.by_ref().take(TileRows::MAX_SEGMENTS).collect();
            let covered =
                runs[0].first_step..runs[runs.len() - 1].first_step + runs[runs.len() - 1].steps;
            let mut gather = self.positions.gather(
                self.tensors.src,
                self.group * self.positions.problem.conv.src_channels,
                first,
            );
            for rows in self.windows[..self.steps * stride].chunks_mut(ROWS * stride) {
                gather.next_tile(&runs, rows.len() / stride, &mut tile);
                if tile.segments.len() < runs.len() {
                    rows.chunks_mut(stride).for_each(|row| row[covered.clone()].fill(0.0));
                }
                tile.merge_adjacent();
                for (index, row) in rows.chunks_mut(stride).enumerate() {
                    for segment in &tile.segments {
                        // SAFETY: `Gather` points each row at a whole run, in the source or in the zeros.
                        let values =
                            unsafe { slice::from_raw_parts(segment.rows[index], segment.steps) };
                        row[segment.first_step..][..segment.steps].copy_from_slice(values);
                    }
                }
            }
        }
    }
}

// SAFETY: both factors are the task's own copies. Rows are cut from theirs with a check, and the
// windows have a row for each step that is at least as wide as the block's panels.
unsafe impl Operands for BlockOperands<'_> {
    fn begin(&mut self, stretch: usize) -> (Panels, usize) {
        let steps = even_part(self.part.len(), LINE, self.stretches(), stretch);
        (self.steps, self.row) = (steps.len(), 0);
        self.transpose_gradients(self.part.start + steps.start);
        self.copy_windows(self.part.start + steps.start);
        let panels = Panels {
            start: self.windows.as_ptr(),
            step_stride: window_stride(self.blocking),
            panel_stride: self.blocking.panel_width,
            next: None,
        };
        (panels, self.steps)
    }

    #[inline]
    fn next_tile(&mut self, count: usize, tile: &mut TileRows) {
        let row = |index: usize| self.row + index.min(count - 1);
        let rows = array::from_fn(|index| {
            self.gradients[row(index) * GRADIENT_STRIDE..][..self.steps].as_ptr()
        });
        tile.set_whole_rows(
            Segment { rows, first_step: 0, steps: self.steps },
            array::from_fn(|index| self.dst_start + row(index) * self.blocking.shape.columns),
        );
        self.row += count;
    }
}
