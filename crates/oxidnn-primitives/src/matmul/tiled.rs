//! The matrix product on the microkernel.

use super::{Matrices, Problem};
use crate::copy::{Rectangle, TileShape, move_tile};
use crate::gemm::{
    Ahead, Block, BlockIndex, Blocking, Destination, MAX_DEPTH, MatrixTiles, Operands, Pairing,
    Panels, ROWS, Shape, TileRows,
};
use crate::gemm::{even_part, multiply_block, panel_width};
use crate::memory::AxisList;
use crate::plan::{Args, Call, Choice, Decline, Inputs, Kernel};
use crate::{DataType, Isa, MemoryDesc};

use std::ops::Range;

/// How many rows of unpacked weights one tile reads at a time: few enough for the hardware to
/// prefetch each as a stream.
const STREAMED_ROWS: usize = 16;
/// Stretches begin on a cache line of the source.
const STRETCH_UNIT: usize = 16;

struct Tiled {
    problem: Problem,
    left: Matrices,
    /// If `packed`, its strides are from step to step and from panel to panel.
    right: Matrices,
    packed: bool,
    blocking: Blocking,
    stretches: usize,
}

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let (src, mut left) = problem.contiguous_left(&call.inputs[0])?;
    let given = &call.inputs[1];
    let strided = problem.matrices(given).filter(|_| given.data_type() == DataType::F32);
    let packed = strided.is_none();
    let (weights, right) = match strided {
        Some(right) => (given.clone(), right),
        None => packed_weights(problem, given, panel_width(call.isa, problem.columns))?,
    };

    // Matrices that share their weights and follow each other are one taller matrix.
    let mut problem = problem.clone();
    while let Some(axis) = problem.batch.len().checked_sub(1) {
        let (size, stride) = (problem.batch[axis], left.batch_strides[axis]);
        if size > 1
            && (right.batch_strides[axis] != 0
                || (problem.rows > 1 && stride != problem.rows * left.row_stride))
        {
            break;
        } else if problem.rows == 1 {
            left.row_stride = stride;
        }
        problem.rows *= size;
        problem.batch.pop();
    }

    let Problem { rows, columns, depth, .. } = problem;
    let limit = if streams(rows, &right, packed) { STREAMED_ROWS } else { MAX_DEPTH };
    let stretches = depth.div_ceil(limit);
    let stretch = even_part(depth, STRETCH_UNIT, stretches, 0).len();
    let blocking = Blocking::new(
        call.isa,
        call.threads,
        Shape {
            count: problem.batch.iter().product(),
            rows,
            columns,
            depth,
            stretch,
            block_rows: rows,
            copies: !packed,
        },
    );
    let scratch = blocking.scratch(blocking.max_rows())
        + if packed { 0 } else { stretch * blocking.max_columns() };
    let epilogue = problem.epilogue.clone();
    let tiled = Tiled { problem, left, right, packed, blocking, stretches };
    Ok(epilogue
        .choice(tiled, call, [src, weights, call.outputs[0].row_major().f32()])
        .thread_scratch(scratch))
}

/// Whether the weights are read where they lie, because a single tile would not repay packing them.
fn streams(rows: usize, right: &Matrices, packed: bool) -> bool {
    !packed && rows <= ROWS && right.column_stride == 1
}

/// `[batch...][panel][step][column]`.
pub(super) fn packed_weights(
    problem: &Problem,
    weights: &MemoryDesc,
    width: usize,
) -> Result<(MemoryDesc, Matrices), Decline> {
    let batch_rank = weights.rank() - 2;
    let mut order = AxisList::from_fn(weights.rank(), |axis| axis);
    order.swap(batch_rank, batch_rank + 1);
    let desc = weights
        .packed(&order, (batch_rank + 1, width))
        .ok_or("the weights are too large to pack")?;
    let batch_strides = AxisList::from_fn(problem.batch.len(), |axis| {
        match (axis + batch_rank).checked_sub(problem.batch.len()) {
            Some(own) if desc.dims()[own] > 1 => desc.axis_offset(own, 1) as usize,
            _ => 0,
        }
    });
    Ok((desc, Matrices { batch_strides, row_stride: width, column_stride: problem.depth * width }))
}

impl Kernel for Tiled {
    fn run(&self, mut args: Args<'_>) {
        let (isa, inputs) = (args.isa, args.inputs);
        let destination = self.problem.epilogue.destination(&mut args);
        args.workers.for_each(self.blocking.tasks(), |task, scratch| {
            self.run_task(isa, task, inputs, &destination, scratch)
        });
    }
}

impl Tiled {
    fn run_task(
        &self,
        isa: Isa,
        task: usize,
        inputs: Inputs<'_>,
        destination: &Destination<'_>,
        scratch: &mut [f32],
    ) {
        let (problem, blocking) = (&self.problem, &self.blocking);
        let BlockIndex { product: matrix, row_block, column_block } = blocking.task(task);
        let (rows, columns) = (
            even_part(problem.rows, ROWS, blocking.row_blocks, row_block),
            blocking.columns(column_block),
        );
        let first_column =
            if self.packed { columns.start / blocking.panel_width } else { columns.start };
        let (sums, packing) = scratch.split_at_mut(blocking.scratch(blocking.max_rows()));
        let mut operands = BlockOperands {
            isa,
            tiled: self,
            src: &inputs.get(0)[problem.batch_offset(&self.left.batch_strides, matrix)
                + rows.start * self.left.row_stride..],
            weights: &inputs.get(1)[problem.batch_offset(&self.right.batch_strides, matrix)
                + first_column * self.right.column_stride..],
            packing,
            columns: columns.len(),
            dst_start: (matrix * problem.rows + rows.start) * problem.columns + columns.start,
            steps: 0..0,
            row: 0,
        };
        let block = Block {
            product: Pairing::Matrix,
            rows: rows.len(),
            columns,
            panel_width: blocking.panel_width,
            stretches: self.stretches,
        };
        // SAFETY: tasks differ in their matrix, rows or columns, and each runs once.
        unsafe { multiply_block(isa, &block, &mut operands, destination, sums) };
    }
}

struct BlockOperands<'a> {
    isa: Isa,
    tiled: &'a Tiled,
    /// Both begin at the block's first element.
    src: &'a [f32],
    weights: &'a [f32],
    packing: &'a mut [f32],
    columns: usize,
    dst_start: usize,
    steps: Range<usize>,
    row: usize,
}

impl BlockOperands<'_> {
    fn pack(&mut self) -> Panels {
        let (Matrices { row_stride, column_stride, .. }, width) =
            (&self.tiled.right, self.tiled.blocking.panel_width);
        let steps = self.steps.len();
        for (panel, column) in
            self.packing.chunks_mut(steps * width).zip((0..self.columns).step_by(width))
        {
            let (panel, columns) = (&mut panel[..steps * width], width.min(self.columns - column));
            if columns < width {
                panel.fill(0.0);
            }
            let from = &self.weights[self.steps.start * row_stride + column * column_stride..]
                [..=(steps - 1) * row_stride + (columns - 1) * column_stride];
            let from = Rectangle {
                start: from.as_ptr().cast(),
                strides: [*row_stride as isize, *column_stride as isize],
            };
            // SAFETY: each rectangle lies within the slice that it was made from.
            unsafe {
                move_tile(
                    self.isa,
                    size_of::<f32>(),
                    from,
                    Rectangle { start: panel.as_mut_ptr().cast(), strides: [width as isize, 1] },
                    TileShape { rows: steps, columns },
                )
            };
        }
        Panels {
            start: self.packing.as_ptr(),
            step_stride: width,
            panel_stride: steps * width,
            ahead: [Ahead::Nothing; 2],
        }
    }
}

// SAFETY: each row is cut from the source with a check. Packed weights hold whole panels, and weights
// are read in place only where the block's columns are whole vectors.
unsafe impl Operands for BlockOperands<'_> {
    fn begin(&mut self, stretch: usize) -> (Panels, usize) {
        let Tiled { problem, right, packed, blocking, stretches, .. } = self.tiled;
        (self.steps, self.row) = (even_part(problem.depth, STRETCH_UNIT, *stretches, stretch), 0);
        let (start, step_stride) =
            (self.weights[self.steps.start * right.row_stride..].as_ptr(), right.row_stride);
        let panels = if *packed {
            // The thread's next task is usually the next block of columns, whose panels follow these.
            let next = match stretch + 1 < *stretches {
                true => start.wrapping_add(self.steps.len() * step_stride),
                false => {
                    let panels = self.columns.div_ceil(blocking.panel_width);
                    self.weights.as_ptr().wrapping_add(panels * right.column_stride)
                }
            };
            // A single tile is bound by memory, and the hardware's own prefetching serves it best.
            let ahead = if problem.rows > ROWS { Ahead::Panels(next) } else { Ahead::Nothing };
            Panels {
                start,
                step_stride,
                panel_stride: right.column_stride,
                ahead: [ahead, Ahead::Nothing],
            }
        } else if streams(problem.rows, right, false)
            && self.columns.is_multiple_of(self.isa.lanes())
        {
            Panels {
                start,
                step_stride,
                panel_stride: blocking.panel_width,
                ahead: [Ahead::Nothing; 2],
            }
        } else {
            self.pack()
        };
        (panels, self.steps.len())
    }

    fn next_tiles(&mut self, count: usize, most: usize, tile: &mut TileRows) {
        let strides = [self.tiled.left.row_stride, self.tiled.problem.columns];
        let values = &self.src[self.row * strides[0] + self.steps.start..];
        tile.set_matrix(
            values,
            MatrixTiles {
                tiles: most,
                rows: count,
                steps: self.steps.len(),
                dst_start: self.dst_start + self.row * strides[1],
                src_stride: strides[0],
                dst_stride: strides[1],
            },
        );
        self.row += count * most;
    }
}
