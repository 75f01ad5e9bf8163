//! The weight gradient as a matrix product. Its rows are the result's channels, its columns are the
//! taps by the source's channels, and its sums run over positions.

use super::{Positions, Repair, Tensors};
use crate::conv::gradient_problems::WeightProblem;
use crate::copy::Matrix;
use crate::cpu::{carve, is_wide};
use crate::gemm::{
    Ahead, Block, BlockIndex, Blocking, Destination, Factors, MIN_ROUNDED_ROWS, MatrixTiles,
    Operands, Pairing, Panels, Shape, TileRows, even_part, multiply_block,
};
use crate::memory::{CACHE_LINE, Dims, Float, LINE_VALUES};
use crate::plan::{Call, Choice, Decline};
use crate::{DataType, Isa};
use bytemuck::{cast_slice, cast_slice_mut};
use half::bf16;
use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

/// The most steps that are copied and multiplied at a time. A step is one position, or two in `bf16`. More would
/// make the blocks narrower, and so each transposed gradient would be used less often. Wide panels of `f32` take half.
const STRETCH: usize = 192;
/// Fewer steps are taken, down to this many, if then all columns fit one block.
const SHORT_STRETCH: usize = 64;
/// From this many columns on, transposing a row costs little beside its products.
const FEW_ROWS: usize = 128;
/// In values.
const NEAR_ROWS: usize = 64;
/// Positions a multiple of twice so many values apart fall into too few sets of the first cache.
const CROWDED_STRIDE: usize = 128;
/// A part with more values of a tensor would push itself out of the cache.
const FETCHED_PART: usize = 512 * 1024;
/// The copies' rows are an odd number of lines apart, so that they spread over the cache.
const GRADIENT_STRIDE: usize = STRETCH + LINE_VALUES;
/// The windows that are copied at a time, and paired while they are near.
const PAIRED_WINDOWS: usize = 48;

pub(in crate::conv) fn plan(problem: &WeightProblem, call: &Call) -> Result<Choice, Decline> {
    match call.isa.has_bf16() && call.has_bf16_kernels(&call.inputs) {
        true => plan_for::<bf16>(problem, call),
        false => plan_for::<f32>(problem, call),
    }
}

fn plan_for<T: Float>(problem: &WeightProblem, call: &Call) -> Result<Choice, Decline> {
    // A pointwise problem is symmetric. The side with fewer channels makes the better rows, unless they must be
    // transposed and are many: that is repeated for each block of columns, which should then be few.
    let conv = &problem.conv;
    let fewer = conv.src_channels.min(conv.dst_channels);
    let fewer_rows = fewer < FEW_ROWS
        || (T::TYPE == DataType::F32
            && !call.allows_bf16()
            && needs_no_transposing(call.isa, conv.groups * fewer));
    let swapped = conv.is_pointwise() && (conv.src_channels < conv.dst_channels) == fewer_rows;
    let problem = &if swapped { problem.swap_sides() } else { problem.clone() };
    let conv = &problem.conv;
    let (rows, columns) = (conv.dst_channels, conv.taps() * conv.src_channels);
    let rounds = T::TYPE == DataType::Bf16 || (call.allows_bf16() && rows >= MIN_ROUNDED_ROWS);
    let factors = if rounds { Factors::Bf16 } else { Factors::Floats };
    let per_step = factors.per_word();
    let positions = Arc::new(Positions::new(problem, call, 4 * STRETCH * per_step)?);
    let stretch = Some(Blocking::longest_stretch(call.isa, columns) / LINE_VALUES * LINE_VALUES)
        .filter(|&stretch| stretch >= SHORT_STRETCH)
        .unwrap_or(STRETCH)
        .min(if is_wide(call.isa) && !rounds { STRETCH / 2 } else { STRETCH });
    let depth = positions.part(0).len().div_ceil(per_step).max(stretch + 1);
    let shape = Shape {
        count: positions.parts.count * conv.groups,
        rows,
        columns,
        depth,
        stretch,
        block_rows: rows,
        copies: true,
    };
    let channels = conv.groups * rows;
    let pairing = if !rounds && needs_no_transposing(call.isa, channels) {
        Pairing::Strided(channels)
    } else {
        factors.pairing()
    };
    let blocking = Blocking::for_pairing(call.isa, call.threads, shape, factors.pairing());
    let scratch = [
        blocking.scratch(blocking.max_rows()).next_multiple_of(LINE_VALUES),
        blocking.max_rows() * GRADIENT_STRIDE,
        (stretch + LINE_VALUES) * window_stride::<f32>(&blocking),
        if rounds { PAIRED_WINDOWS * window_stride::<f32>(&blocking) } else { 0 },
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
        move |tensors: Tensors<'_, T>, workers, sums| {
            let destination = Destination::plain(sums);
            workers.for_each(blocking.tasks(), |task, mut memory| {
                let [sums, copies @ ..] = carve(&mut memory, scratch);
                let mut operands =
                    BlockOperands::new(&shared, &blocking, task, (tensors, pairing), copies);
                let (rows, columns) = (operands.channels.len(), operands.columns.clone());
                let block = Block {
                    pairing,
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

/// Whether the gradients of so many channels can be read where they lie. A tile then takes a cache line
/// from each position, and those must spread over the first cache.
fn needs_no_transposing(isa: Isa, channels: usize) -> bool {
    is_wide(isa) && 1 << channels.trailing_zeros() <= CROWDED_STRIDE
}

fn window_stride<T>(blocking: &Blocking) -> usize {
    let line = CACHE_LINE / size_of::<T>();
    (blocking.max_columns().div_ceil(line) | 1) * line
}

struct BlockOperands<'a, T> {
    positions: &'a Positions,
    blocking: &'a Blocking,
    tensors: Tensors<'a, T>,
    /// The positions of a step.
    per_step: usize,
    /// Whether the gradients are read where they lie, and the position at which the present stretch begins.
    is_strided: bool,
    first: usize,
    part: Range<usize>,
    group: usize,
    /// The block's rows, counted over all groups.
    channels: Range<usize>,
    columns: Range<usize>,
    dst_start: usize,
    /// For the present stretch: `[channel][step]` of the result's gradient, and the source's panels.
    gradients: &'a mut [f32],
    panels: &'a mut [f32],
    /// For windows on their way into pairs.
    windows: &'a mut [f32],
    /// Those of the present stretch.
    stretch_positions: usize,
    row: usize,
}

impl<'a, T: Float> BlockOperands<'a, T> {
    fn new(
        positions: &'a Positions,
        blocking: &'a Blocking,
        task: usize,
        (tensors, pairing): (Tensors<'a, T>, Pairing),
        [gradients, panels, windows]: [&'a mut [f32]; 3],
    ) -> Self {
        let (BlockIndex { product, row_block, column_block }, shape, groups) =
            (blocking.task(task), blocking.shape, positions.problem.conv.groups);
        let (rows, columns) =
            (blocking.rows(shape.rows, row_block), blocking.columns(column_block));
        let per_step = if pairing == Pairing::Bf16 { 2 } else { 1 };
        let (part, group) = (positions.part(product / groups), product % groups);
        let channels = group * shape.rows + rows.start..group * shape.rows + rows.end;
        let dst_start = (product * shape.rows + rows.start) * shape.columns + columns.start;
        // The lanes past a ragged end are multiplied too, and stale values there could be subnormal and slow.
        if !columns.len().is_multiple_of(tensors.isa.lanes())
            && !positions.problem.conv.is_pointwise()
            && per_step == 1
        {
            panels.fill(0.0);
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
            panels,
            windows,
            per_step,
            is_strided: matches!(pairing, Pairing::Strided(_)),
            first: 0,
            stretch_positions: 0,
            row: 0,
        }
    }

    fn stretches(&self) -> usize {
        self.part.len().div_ceil(self.blocking.shape.stretch * self.per_step)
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

    /// The present stretch of a pointwise layer's source.
    fn source(&self, first: usize) -> Matrix<'a, T> {
        let conv = &self.positions.problem.conv;
        let stride = conv.groups * conv.src_channels;
        let start = first * stride + self.group * conv.src_channels + self.columns.start;
        Matrix::by_rows(
            &self.tensors.src[start..],
            [self.stretch_positions, self.columns.len()],
            stride,
        )
    }

    /// The source of a stretch, as the start of its panels and the distances between their steps and between them.
    fn plain_panels(&mut self, first: usize) -> (*const f32, usize, usize) {
        let width = self.blocking.panel_width;
        if !self.positions.problem.conv.is_pointwise() {
            let stride = window_stride::<T>(self.blocking);
            let matrix =
                (&mut cast_slice_mut(self.panels)[..self.stretch_positions * stride], stride);
            self.positions.copy_windows(self.tensors, [self.group, first], &self.columns, matrix);
            return (self.panels.as_ptr(), stride, width);
        }
        let source = as_floats(self.source(first));
        if self.reads_in_place(source.strides()[0]) {
            return (source.values().as_ptr(), source.strides()[0], width);
        }
        let panel_stride = self.stretch_positions * width + LINE_VALUES;
        source.copy_to_panels(self.tensors.isa, self.panels, width, panel_stride);
        (self.panels.as_ptr(), width, panel_stride)
    }

    /// The same in pairs of `bf16`.
    fn paired_panels(&mut self, first: usize) -> (*const f32, usize, usize) {
        let (isa, width, columns) =
            (self.tensors.isa, self.blocking.panel_width, self.columns.len());
        let panel_stride = self.stretch_positions.div_ceil(2) * width + LINE_VALUES;
        if self.positions.problem.conv.is_pointwise() {
            self.source(first).pair_to_panels(isa, self.panels, width, panel_stride);
            return (self.panels.as_ptr(), width, panel_stride);
        }
        let (windows, stride) =
            (cast_slice_mut::<_, T>(self.windows), window_stride::<T>(self.blocking));
        for done in (0..self.stretch_positions).step_by(PAIRED_WINDOWS) {
            let count = PAIRED_WINDOWS.min(self.stretch_positions - done);
            let matrix = (&mut windows[..count * stride], stride);
            self.positions.copy_windows(
                self.tensors,
                [self.group, first + done],
                &self.columns,
                matrix,
            );
            let panels = &mut self.panels[done / 2 * width..];
            Matrix::by_rows(windows, [count, columns], stride).pair_to_panels(
                isa,
                panels,
                width,
                panel_stride,
            );
        }
        (self.panels.as_ptr(), width, panel_stride)
    }

    /// The present stretch of the result's gradient.
    fn diff_dst(&self, first: usize) -> Matrix<'a, T> {
        let stride = self.positions.problem.conv.groups * self.positions.problem.conv.dst_channels;
        let values = &self.tensors.diff_dst[first * stride + self.channels.start..];
        Matrix::by_rows(values, [self.stretch_positions, self.channels.len()], stride)
    }

    fn transpose_gradients(&mut self, first: usize) {
        let (isa, all) = (self.tensors.isa, self.diff_dst(first));
        let band = LINE_VALUES * self.per_step;
        for done in (0..self.stretch_positions).step_by(band) {
            let end = self.stretch_positions.min(done + band);
            if end < self.stretch_positions {
                all.rows(end..self.stretch_positions.min(end + band)).prefetch(isa);
            }
            let (part, to) = (all.rows(done..end), &mut self.gradients[done / self.per_step..]);
            if self.per_step == 2 {
                part.pair_transposed(isa, to, GRADIENT_STRIDE);
            } else {
                let to = &mut to[..(self.channels.len() - 1) * GRADIENT_STRIDE + end - done];
                // SAFETY: `to` was cut to hold those rows.
                unsafe {
                    as_floats(part).transposed().copy_to_raw(isa, to.as_mut_ptr(), GRADIENT_STRIDE)
                };
            }
        }
    }
}

/// Only `f32` is multiplied without being paired.
fn as_floats<T: Float>(matrix: Matrix<'_, T>) -> Matrix<'_> {
    assert_eq!(T::TYPE, DataType::F32);
    Matrix::new(cast_slice(matrix.values()), matrix.dims(), matrix.strides())
}

// SAFETY: rows are cut from the task's copy with a check. So is the source where it is read in place,
// in whole vectors; else the panels have a row for each step that is as wide as the block's panels.
unsafe impl<T: Float> Operands for BlockOperands<'_, T> {
    fn begin(&mut self, stretch: usize) -> (Panels, usize) {
        let steps =
            even_part(self.part.len(), LINE_VALUES * self.per_step, self.stretches(), stretch);
        (self.stretch_positions, self.row) = (steps.len(), 0);
        let (first, conv, src) =
            (self.part.start + steps.start, &self.positions.problem.conv, self.tensors.src);
        self.first = first;
        if !self.is_strided {
            self.transpose_gradients(first);
        }
        let (start, step_stride, panel_stride) =
            if self.per_step == 2 { self.paired_panels(first) } else { self.plain_panels(first) };
        // A block that has all columns reads whole positions, so its next stretch is consecutive.
        let mut tensors = [src, self.tensors.diff_dst];
        tensors.sort_by_key(|tensor| Reverse(tensor.len()));
        let next = match (conv.groups, self.blocking.column_blocks) {
            (1, 1) => first + self.stretch_positions..first + 2 * self.stretch_positions,
            // The groups of a part share out the next one.
            (groups, 1) if tensors[0].len() / self.positions.parts.count <= FETCHED_PART => {
                let start = self.part.end + (self.group * self.part.len() + steps.start) / groups;
                start..start + self.stretch_positions.div_ceil(groups)
            }
            _ => 0..0,
        };
        let ahead = tensors.map(|tensor| {
            let per_position = tensor.len() / self.positions.count;
            Ahead::range(tensor.as_ptr(), next.start * per_position..next.end * per_position)
        });
        (
            Panels { start, step_stride, panel_stride, ahead },
            self.stretch_positions.div_ceil(self.per_step),
        )
    }

    fn next_tiles(&mut self, count: usize, most: usize, tile: &mut TileRows) {
        let (src_stride, dst_stride) = (GRADIENT_STRIDE, self.blocking.shape.columns);
        let (steps, dst_start) = (
            self.stretch_positions.div_ceil(self.per_step),
            self.dst_start + self.row * dst_stride,
        );
        let matrix =
            MatrixTiles { tiles: most, rows: count, steps, dst_start, src_stride, dst_stride };
        if self.is_strided {
            let rows =
                as_floats(self.diff_dst(self.first)).columns(self.row..self.row + count * most);
            tile.set_strided(rows.values().as_ptr(), MatrixTiles { src_stride: 1, ..matrix });
        } else {
            tile.set_matrix(&self.gradients[self.row * src_stride..], matrix);
        }
        self.row += count * most;
    }
}
