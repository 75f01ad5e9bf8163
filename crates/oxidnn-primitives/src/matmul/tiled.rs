//! The matrix product on the microkernel.

use super::{Matrices, Problem};
use crate::copy::{Conversion, Matrix, convert};
use crate::gemm::{
    Ahead, Block, BlockIndex, Blocking, Destination, Factors, MAX_DEPTH, MIN_ROUNDED_DEPTH,
    MIN_ROUNDED_ROWS, MatrixTiles, Operands, PanelAxes, Panels, ROWS, Shape, TileRows, WORD,
    Widths, WordLayout, Words, ZeroPoints, even_part, multiply_block, panel_width,
};
use crate::memory::AxisList;
use crate::plan::{Args, Call, Choice, Decline, Kernel};
use crate::{DataType, Isa, MemoryDesc};
use bytemuck::cast_slice_mut;
use std::ops::Range;

/// How many rows of unpacked weights one tile reads at a time: few enough for the hardware to
/// prefetch each as a stream.
const STREAMED_ROWS: usize = 16;
/// Stretches begin on a cache line of the source.
const STRETCH_UNIT: usize = 16;

struct Tiled {
    /// Its depth counts words.
    problem: Problem,
    left: Matrices,
    /// If `packed`, its strides are from step to step and from panel to panel, and count words.
    right: Matrices,
    packed: bool,
    blocking: Blocking,
    stretches: usize,
    layout: WordLayout,
}

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let given = &call.inputs[1];
    let strided = problem.matrices(given).filter(|_| given.data_type() == DataType::F32);
    let packed = strided.is_none();
    let mut problem = if packed { problem.with_packed_factors(call) } else { problem.clone() };
    let (src, mut left) = problem.contiguous_left(&call.inputs[0])?;
    let (weights, right) = match strided {
        Some(right) => (given.clone(), right),
        None => packed_weights(&problem, given, panel_width(call.isa, problem.columns))?,
    };

    // Matrices that share their weights and follow each other are one taller matrix.
    let layout = WordLayout { terms: problem.depth, ..WordLayout::default() };
    problem.depth = problem.depth.div_ceil(problem.epilogue.factors.per_word());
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
    if !packed && call.allows_bf16() && rows >= MIN_ROUNDED_ROWS && depth >= MIN_ROUNDED_DEPTH {
        problem.epilogue.factors = Factors::Rounded;
    }
    let factors = problem.epilogue.factors;
    let copies = !packed || matches!(factors, Factors::Narrow(_));
    let limit = if streams(rows, &right, packed) { STREAMED_ROWS } else { MAX_DEPTH };
    let stretches = depth.div_ceil(limit);
    let stretch = even_part(depth, STRETCH_UNIT, stretches, 0).len();
    let blocking = Blocking::for_pairing(
        call.isa,
        call.threads,
        Shape {
            count: problem.batch.iter().product(),
            rows,
            columns,
            depth,
            stretch,
            block_rows: rows,
            copies,
        },
        factors.pairing(),
    );
    let copy = if copies { stretch * blocking.max_columns() } else { 0 };
    let rounded = if copies && factors == Factors::Rounded {
        stretch.div_ceil(2) * blocking.max_columns()
    } else {
        0
    };
    let scratch = blocking.scratch(blocking.max_rows()) + copy + rounded;
    let epilogue = problem.epilogue.clone();
    let shared_scratch = layout.scratch(&epilogue, &src, &weights);
    let tiled = Tiled { problem, left, right, packed, blocking, stretches, layout };
    Ok(epilogue
        .choice(tiled, call, [src, weights, call.outputs[0].row_major().f32()])
        .thread_scratch(scratch)
        .shared_scratch(shared_scratch))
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
    let factors = problem.epilogue.factors;
    let desc = factors.packed(
        weights,
        &order,
        PanelAxes { column_axis: batch_rank + 1, panel_width: width, term_axis: batch_rank },
    )?;
    let in_words = |elements: usize| elements * desc.data_type().size() / WORD;
    let batch_strides = AxisList::from_fn(problem.batch.len(), |axis| {
        match (axis + batch_rank).checked_sub(problem.batch.len()) {
            Some(own) if desc.dims()[own] > 1 => in_words(desc.axis_offset(own, 1) as usize),
            _ => 0,
        }
    });
    let column_stride =
        in_words(problem.depth.next_multiple_of(desc.block_size(batch_rank)) * width);
    let row_stride = in_words(factors.per_word() * width);
    Ok((desc, Matrices { batch_strides, row_stride, column_stride }))
}

impl Kernel for Tiled {
    fn run(&self, mut args: Args<'_>) {
        let (isa, words) = (args.isa, self.layout.words(&self.problem.epilogue, &mut args));
        let (words, weights) = match &words {
            Ok(words) => (words, args.input(1)),
            Err(error) => return args.fail(error.clone()),
        };
        let destination = self.problem.epilogue.destination(&mut args);
        args.workers.for_each(self.blocking.tasks(), |task, scratch| {
            let BlockIndex { product: matrix, row_block, column_block } = self.blocking.task(task);
            let rows = self.blocking.rows(self.problem.rows, row_block);
            let start = self.problem.batch_offset(&self.left.batch_strides, matrix)
                + rows.start * self.left.row_stride;
            let end = start + (rows.len() - 1) * self.left.row_stride + self.problem.depth;
            let is_light = words.is_light(isa, || start..end);
            for columns in self.blocking.column_parts(self.blocking.columns(column_block), is_light)
            {
                let part = Part {
                    matrix,
                    rows: rows.clone(),
                    columns,
                    src: &words.src[start..end],
                    is_light,
                };
                self.run_part(isa, part, words, weights, &destination, scratch);
            }
        });
    }
}

/// What a task multiplies at once.
struct Part<'a> {
    matrix: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    /// Those rows.
    src: &'a [f32],
    is_light: bool,
}

impl Tiled {
    fn run_part(
        &self,
        isa: Isa,
        Part { matrix, rows, columns, src, is_light }: Part<'_>,
        &Words { weights, ref zero_points, .. }: &Words<'_>,
        weight_bytes: &[u8],
        destination: &Destination<'_>,
        scratch: &mut [f32],
    ) {
        let (problem, blocking) = (&self.problem, &self.blocking);
        let first_column =
            if self.packed { columns.start / blocking.panel_width } else { columns.start };
        let first_weight = problem.batch_offset(&self.right.batch_strides, matrix)
            + first_column * self.right.column_stride;
        let (sums, packing) = scratch.split_at_mut(blocking.scratch(blocking.max_rows()));
        let (packing, rounded) = packing
            .split_at_mut(packing.len().min(blocking.shape.stretch * blocking.max_columns()));
        let mut operands = BlockOperands {
            isa,
            tiled: self,
            zero_points: zero_points.as_ref(),
            is_light,
            src,
            weights: weights.get(first_weight..).unwrap_or_default(),
            weight_bytes: &weight_bytes[first_weight * WORD..],
            packing,
            rounded,
            columns: columns.len(),
            dst_start: (matrix * problem.rows + rows.start) * problem.columns + columns.start,
            steps: 0..0,
            row: 0,
        };
        let block = Block {
            pairing: problem.epilogue.factors.pairing(),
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
    zero_points: Option<&'a ZeroPoints<'a>>,
    is_light: bool,
    /// These three begin at the block's first element.
    src: &'a [f32],
    weights: &'a [f32],
    weight_bytes: &'a [u8],
    /// For a copy of the weights, and for that in `bf16`.
    packing: &'a mut [f32],
    rounded: &'a mut [f32],
    columns: usize,
    dst_start: usize,
    steps: Range<usize>,
    row: usize,
}

impl BlockOperands<'_> {
    fn widen(&mut self, narrow: DataType, is_last: bool) -> Panels {
        let Tiled { right, blocking, .. } = self.tiled;
        let (panel_stride, panels) =
            (self.steps.len() * blocking.panel_width, self.columns.div_ceil(blocking.panel_width));
        let start = |panel: usize, step: usize| {
            (panel * right.column_stride + step * right.row_stride) * WORD
        };
        for (panel, to) in self.packing.chunks_mut(panel_stride).take(panels).enumerate() {
            let from =
                &self.weight_bytes[start(panel, self.steps.start)..start(panel, self.steps.end)];
            convert(self.isa, narrow, from, DataType::F32, cast_slice_mut(to), Conversion::Nearest);
        }
        // What comes next lies in one piece if it is the next block's only stretch, or a single panel's.
        let next = if is_last { start(panels, 0) } else { start(0, self.steps.end) } / WORD;
        let ahead = Ahead::range(
            self.weight_bytes.as_ptr().cast::<f32>(),
            next..next + panels * panel_stride / 2,
        );
        Panels {
            start: self.packing.as_ptr(),
            step_stride: blocking.panel_width,
            panel_stride,
            ahead: [ahead, Ahead::Nothing],
        }
    }

    fn pack(&mut self) -> Panels {
        let (Matrices { row_stride, column_stride, .. }, width) =
            (&self.tiled.right, self.tiled.blocking.panel_width);
        let steps = self.steps.len();
        let values = &self.weights[self.steps.start * row_stride..];
        let weights = Matrix::new(values, [steps, self.columns], [*row_stride, *column_stride]);
        weights.copy_to_panels(self.isa, self.packing, width, steps * width);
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
        if let Factors::Narrow(narrow) = problem.epilogue.factors {
            return (self.widen(narrow, stretch + 1 == *stretches), self.steps.len());
        }
        let rounds = !packed && problem.epilogue.factors == Factors::Rounded;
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
        } else if (streams(problem.rows, right, false) || (rounds && right.column_stride == 1))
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
        if !rounds {
            return (panels, self.steps.len());
        }
        let widths = Widths { columns: self.columns, panel_width: blocking.panel_width };
        // SAFETY: these panels are readable, as said above.
        (
            unsafe { panels.rounded(self.isa, self.steps.len(), widths, self.rounded) },
            self.steps.len(),
        )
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

    fn zero_points(&self) -> Option<&ZeroPoints<'_>> {
        self.zero_points
    }

    fn is_light(&self) -> bool {
        self.is_light
    }

    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        std::iter::once(0..self.steps.len())
    }
}
