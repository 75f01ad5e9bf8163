//! The weight gradient as a matrix product. Its rows are the result's channels, its columns are the
//! taps by the source's channels, and its sums run over positions.

use super::{Positions, Repair, Tensors};
use crate::conv::gather::{Image, WindowWalk, position_of};
use crate::conv::gradient_problems::WeightProblem;
use crate::conv::phase::Run;
use crate::copy::{Matrix, Rectangle, TileShape, move_tile};
use crate::gemm::{
    Ahead, Block, BlockIndex, Blocking, Destination, Factors, MAX_PIECES, MIN_ROUNDED_ROWS,
    MatrixTiles, Operands, Panels, ROWS, Shape, TileRows, even_part, is_wide, multiply_block,
};
use crate::memory::{Dims, LINE_VALUES};
use crate::plan::{Call, Choice, Decline};
use smallvec::SmallVec;
use std::cmp::Reverse;
use std::ops::Range;

use std::sync::Arc;

/// The most positions that are copied and multiplied at a time. More would make the blocks narrower,
/// and so each transposed gradient would be used less often.
const STRETCH: usize = 192;
/// Fewer positions are taken, down to this many, if then all columns fit one block.
const SHORT_STRETCH: usize = 64;
/// From this many columns on, transposing a row costs little beside its products.
const FEW_ROWS: usize = 128;
/// In values.
const NEAR_ROWS: usize = 64;
/// A part with more values of a tensor would push itself out of the cache.
const FETCHED_PART: usize = 512 * 1024;
/// The copies' rows are an odd number of lines apart, so that they spread over the cache.
const GRADIENT_STRIDE: usize = STRETCH + LINE_VALUES;

pub(in crate::conv) fn plan(problem: &WeightProblem, call: &Call) -> Result<Choice, Decline> {
    // A pointwise problem is symmetric. Rows are transposed, which costs least if they are the side
    // with fewer channels. But that is repeated for each block of columns, which should be few too.
    let conv = &problem.conv;
    let fewer_rows = conv.src_channels.min(conv.dst_channels) < FEW_ROWS;
    let swapped = conv.is_pointwise() && (conv.src_channels < conv.dst_channels) == fewer_rows;
    let problem = &if swapped { problem.swap_sides() } else { problem.clone() };
    let (positions, conv) = (Arc::new(Positions::new(problem, call, 4 * STRETCH)?), &problem.conv);
    let (rows, columns) = (conv.dst_channels, conv.taps() * conv.src_channels);
    let stretch = Some(Blocking::longest_stretch(call.isa, columns) / LINE_VALUES * LINE_VALUES)
        .filter(|&stretch| stretch >= SHORT_STRETCH)
        .unwrap_or(STRETCH)
        .min(STRETCH);
    let depth = positions.part(0).len().max(stretch + 1);
    let shape = Shape {
        count: positions.parts.count * conv.groups,
        rows,
        columns,
        depth,
        stretch,
        block_rows: rows,
        copies: true,
    };
    let rounds = call.allows_bf16() && rows >= MIN_ROUNDED_ROWS;
    let factors = if rounds { Factors::Rounded } else { Factors::Floats };
    let blocking = Blocking::for_pairing(call.isa, call.threads, shape, factors.pairing());
    let scratch = [
        blocking.scratch(blocking.max_rows()).next_multiple_of(LINE_VALUES),
        blocking.max_rows() * GRADIENT_STRIDE,
        (stretch + LINE_VALUES) * window_stride(&blocking),
        if rounds { stretch / 2 * blocking.max_columns() } else { 0 },
    ];

    let (rank, first) = (call.outputs[0].rank(), call.outputs[0].rank() - call.inputs[0].rank());
    let (row_axis, column_axis) = if swapped { (first + 1, first) } else { (first, first + 1) };
    let order: Dims =
        (0..first).chain([row_axis]).chain(first + 2..rank).chain([column_axis]).collect();
    let (shared, diff_weights) = (positions.clone(), call.outputs[0].in_order(&order).f32());
    let repair = conv.is_padded().then(|| Repair::new(conv, &diff_weights, call.inputs[0].rank()));
    let choice = positions.parts.choice(
        &positions.problem,
        call,
        diff_weights,
        move |tensors, workers, sums| {
            let destination = Destination::plain(sums);
            workers.for_each(blocking.tasks(), |task, memory| {
                let (sums, memory) = memory.split_at_mut(scratch[0]);
                let (gradients, memory) = memory.split_at_mut(scratch[1]);
                let (windows, rounded) = memory.split_at_mut(scratch[2]);
                let mut operands = BlockOperands::new(
                    &shared,
                    &blocking,
                    task,
                    tensors,
                    [gradients, windows, &mut rounded[..scratch[3]]],
                );
                let (rows, columns) = (operands.channels.len(), operands.columns.clone());
                let block = Block {
                    product: factors.pairing(),
                    rows,
                    columns,
                    panel_width: blocking.panel_width,
                    stretches: operands.stretches(),
                };
                // SAFETY: tasks differ in their part, group, rows or columns, and each runs once.
                unsafe { multiply_block(tensors.isa, &block, &mut operands, &destination, sums) };
            });
            // A gradient that is not finite spoils its channel's whole row, so one column shows it.
            if let Some(repair) = &repair
                && sums.iter().step_by(columns).any(|sum| !sum.is_finite())
            {
                repair.run(tensors, workers, sums);
            }
        },
    );
    Ok(choice?.arithmetic(factors.name()).thread_scratch(scratch.iter().sum()))
}

fn window_stride(blocking: &Blocking) -> usize {
    (blocking.max_columns().div_ceil(LINE_VALUES) | 1) * LINE_VALUES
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
    /// The windows in `bf16`, unless it is empty.
    rounded: &'a mut [f32],
    steps: usize,
    row: usize,
}

impl<'a> BlockOperands<'a> {
    fn new(
        positions: &'a Positions,
        blocking: &'a Blocking,
        task: usize,
        tensors: Tensors<'a>,
        [gradients, windows, rounded]: [&'a mut [f32]; 3],
    ) -> Self {
        let (BlockIndex { product, row_block, column_block }, shape, groups) =
            (blocking.task(task), blocking.shape, positions.problem.conv.groups);
        let (rows, columns) =
            (blocking.rows(shape.rows, row_block), blocking.columns(column_block));
        let (part, group) = (positions.part(product / groups), product % groups);
        let channels = group * shape.rows + rows.start..group * shape.rows + rows.end;
        let dst_start = (product * shape.rows + rows.start) * shape.columns + columns.start;
        // The lanes past a ragged end are multiplied too, and stale values there could be subnormal and slow.
        if !columns.len().is_multiple_of(tensors.isa.lanes())
            && !positions.problem.conv.is_pointwise()
        {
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
            rounded,
            steps: 0,
            row: 0,
        }
    }

    fn stretches(&self) -> usize {
        self.part.len().div_ceil(self.blocking.shape.stretch)
    }

    /// Whether a pointwise layer's source will do as panels. The block's part of its rows must spread over the cache,
    /// which takes as many values as the greatest power of two in their distance. And a narrow panel's rows
    /// must be near enough for the hardware to prefetch.
    fn reads_in_place(&self, stride: usize) -> bool {
        let (isa, columns) = (self.tensors.isa, self.columns.len());
        columns.is_multiple_of(isa.lanes())
            && columns >= 1 << stride.trailing_zeros()
            && (is_wide(isa) || stride <= NEAR_ROWS)
    }

    /// The source of a stretch, as the start of its panels and the distances between their steps and between them.
    fn panels(&mut self, first: usize) -> (*const f32, usize, usize) {
        let (conv, width) = (&self.positions.problem.conv, self.blocking.panel_width);
        if !conv.is_pointwise() {
            self.copy_windows(first);
            return (self.windows.as_ptr(), window_stride(self.blocking), width);
        }
        let (stride, columns) = (conv.groups * conv.src_channels, self.columns.len());
        let values = &self.tensors.src
            [first * stride + self.group * conv.src_channels + self.columns.start..];
        if self.reads_in_place(stride) {
            return (values[..(self.steps - 1) * stride + columns].as_ptr(), stride, width);
        }
        let panel_stride = self.steps * width + LINE_VALUES;
        let source = Matrix::by_rows(values, [self.steps, columns], stride);
        source.copy_to_panels(self.tensors.isa, self.windows, width, panel_stride);
        (self.windows.as_ptr(), width, panel_stride)
    }

    fn transpose_gradients(&mut self, first: usize) {
        let conv = &self.positions.problem.conv;
        let (stride, rows) = (conv.groups * conv.dst_channels, self.channels.len());
        let from = &self.tensors.diff_dst[first * stride + self.channels.start..]
            [..(self.steps - 1) * stride + rows];
        let to = &mut self.gradients[..rows * GRADIENT_STRIDE];
        for done in (0..self.steps).step_by(LINE_VALUES) {
            let next = done + LINE_VALUES..self.steps.min(done + 2 * LINE_VALUES);
            if !next.is_empty() {
                Matrix::by_rows(from, [self.steps, rows], stride)
                    .rows(next)
                    .prefetch(self.tensors.isa);
            }
            let from = Rectangle {
                start: from[done * stride..].as_ptr().cast(),
                strides: [1, stride as isize],
            };
            let to = Rectangle {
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
                    TileShape { rows, columns: LINE_VALUES.min(self.steps - done) },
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
        let (mut runs, mut tile) = (
            self.positions.phase.stretches.iter().flatten().filter_map(clip).peekable(),
            TileRows::default(),
        );
        while runs.peek().is_some() {
            let runs: SmallVec<[Run; MAX_PIECES]> = runs.by_ref().take(MAX_PIECES).collect();
            let covered =
                runs[0].first_step..runs[runs.len() - 1].first_step + runs[runs.len() - 1].steps;
            let (conv, phase) = (&self.positions.problem.conv, &self.positions.phase);
            let src = &self.tensors.src[self.group * conv.src_channels..];
            let image = Image::of_source(conv, src, conv.groups * conv.src_channels);
            let mut gather = WindowWalk::new(phase, image, [0; _], 0, None);
            gather.move_to(position_of(phase, first));
            let mut rest = &mut self.windows[..self.steps * stride];
            while !rest.is_empty() {
                let count = ROWS.min(rest.len() / stride);
                gather.next_tiles(&runs, count, rest.len() / stride / count, &mut tile);
                let rows;
                (rows, rest) = rest.split_at_mut(tile.repeats * count * stride);
                if tile.pieces.len() < runs.len() {
                    rows.chunks_mut(stride).for_each(|row| row[covered.clone()].fill(0.0));
                }
                tile.merge_adjacent();
                // Evenly spaced rows are one rectangle.
                let (rectangles, height) =
                    if tile.row_stride.is_some() { (1, tile.repeats * count) } else { (count, 1) };
                for piece in &tile.pieces {
                    for (index, &row) in piece.rows[..rectangles].iter().enumerate() {
                        let to = &mut rows[index * stride + piece.first_step..]
                            [..(height - 1) * stride + piece.steps];
                        let from = Rectangle {
                            start: row.cast(),
                            strides: [tile.row_stride.unwrap_or(0) as isize, 1],
                        };
                        let to = Rectangle {
                            start: to.as_mut_ptr().cast(),
                            strides: [stride as isize, 1],
                        };
                        // SAFETY: `WindowWalk` points each row at a whole run, in the source or in the zeros, and the
                        // other rectangle spans just the slice that it was made from.
                        unsafe {
                            move_tile(
                                self.tensors.isa,
                                size_of::<f32>(),
                                from,
                                to,
                                TileShape { rows: height, columns: piece.steps },
                            )
                        };
                    }
                }
            }
        }
    }
}

// SAFETY: rows are cut from the task's copy with a check. So is the source where it is read in place,
// in whole vectors; else the windows have a row for each step that is as wide as the block's panels.
unsafe impl Operands for BlockOperands<'_> {
    fn begin(&mut self, stretch: usize) -> (Panels, usize) {
        let steps = even_part(self.part.len(), LINE_VALUES, self.stretches(), stretch);
        (self.steps, self.row) = (steps.len(), 0);
        let (first, conv, src) =
            (self.part.start + steps.start, &self.positions.problem.conv, self.tensors.src);
        self.transpose_gradients(first);
        let (start, step_stride, panel_stride) = self.panels(first);
        // A block that has all columns reads whole positions, so its next stretch is consecutive.
        let mut tensors = [src, self.tensors.diff_dst];
        tensors.sort_by_key(|tensor| Reverse(tensor.len()));
        let next = match (conv.groups, self.blocking.column_blocks) {
            (1, 1) => first + self.steps..first + 2 * self.steps,
            // The groups of a part share out the next one.
            (groups, 1) if tensors[0].len() / self.positions.parts.count <= FETCHED_PART => {
                let start = self.part.end + (self.group * self.part.len() + steps.start) / groups;
                start..start + self.steps.div_ceil(groups)
            }
            _ => 0..0,
        };
        let ahead = tensors.map(|tensor| {
            let per_position = tensor.len() / self.positions.count;
            Ahead::range(tensor.as_ptr(), next.start * per_position..next.end * per_position)
        });
        let widths = [self.columns.len(), self.blocking.panel_width];
        let mut panels = Panels { start, step_stride, panel_stride, ahead };
        if !self.rounded.is_empty() {
            // SAFETY: these panels are readable, as said above.
            panels = unsafe { panels.rounded(self.tensors.isa, self.steps, widths, self.rounded) };
        }
        (panels, self.steps)
    }

    fn next_tiles(&mut self, count: usize, most: usize, tile: &mut TileRows) {
        let (src_stride, dst_stride) = (GRADIENT_STRIDE, self.blocking.shape.columns);
        let (steps, dst_start) = (self.steps, self.dst_start + self.row * dst_stride);
        let matrix =
            MatrixTiles { tiles: most, rows: count, steps, dst_start, src_stride, dst_stride };
        tile.set_matrix(&self.gradients[self.row * src_stride..], matrix);
        self.row += count * most;
    }
}
