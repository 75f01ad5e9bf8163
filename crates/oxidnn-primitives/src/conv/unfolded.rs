//! Convolutions of bytes or `bf16`s whose few channels do not fill words, as in the first layer of a network for photos.
//!
//! A task copies each window of its block into a row of a matrix, without gaps. Three channels then take three
//! quarters of the steps, and the source needs no copy with a fourth.

use super::Problem;
use super::patch::FEW_CHANNELS;
use crate::cpu::carve;
use crate::gemm::{
    Ahead, Block, BlockIndex, Blocking, ByteFactors, Destination, Factors, Lightness, MAX_DEPTH,
    MatrixTiles, Operands, Panels, ROWS, Shape, TileRows, WORD, ZeroPoints, multiply_block,
};
use crate::memory::LINE_VALUES;
use crate::plan::{Args, Call, Choice, Decline, Kernel, decline_unless};
use crate::{DataType, Isa};
use bytemuck::{cast_slice, cast_slice_mut};
use half::bf16;
use oxidnn_simd::dispatch;
use std::ops::Range;

/// With more channels of bytes, filling them up to whole words wastes little.
const MAX_CHANNELS: usize = 6;
/// Each execution packs the weights, which so many positions repay.
const MIN_POSITIONS: usize = 256;
/// The words of a block's matrix.
const BLOCK_WORDS: usize = 6 * 1024;
/// A short line of a window is copied as a few chunks of so many bytes. What spills over is overwritten later.
const CHUNK: usize = 16;
const MAX_SPILL: usize = 4 * CHUNK;
/// A wider stride would copy mostly what no window holds.
const MAX_STRIDE: usize = 32;

struct Unfolded {
    problem: Problem,
    /// `None` stands for `bf16`.
    bytes: Option<ByteFactors>,
    /// The bytes of one position of the source.
    position_len: usize,
    blocking: Blocking,
}

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let (mut problem, line, channels) = (problem.clone(), problem.window[2], problem.src_channels);
    let (bytes, has_gaps) = match problem.epilogue.factors {
        Factors::Bytes(bytes) => {
            (Some(bytes), channels <= MAX_CHANNELS && !channels.is_multiple_of(WORD))
        }
        _ if call.allows_bf16() && call.has_bf16_kernels([&call.inputs[0]]) => {
            problem.epilogue.factors = Factors::Bf16;
            (None, channels < FEW_CHANNELS)
        }
        _ => return Err("the source is neither bytes nor bf16"),
    };
    decline_unless(has_gaps && problem.groups == 1, "its channels fill words, or nearly")?;
    let (factors, position_len) =
        (problem.epilogue.factors, channels * call.inputs[0].data_type().size());
    let is_one_run =
        !problem.transposed && line.dilation == 1 && line.kernel > 1 && line.stride <= MAX_STRIDE;
    decline_unless(is_one_run, "a line of its window is not one run")?;
    let (rows, depth) = (
        problem.batch * problem.dst_size.iter().product::<usize>(),
        (problem.taps() * position_len).div_ceil(WORD),
    );
    decline_unless(
        rows >= MIN_POSITIONS && depth <= MAX_DEPTH,
        "it has few positions, or a large window",
    )?;

    let block_rows = (BLOCK_WORDS / depth).clamp(8 * ROWS, 128 * ROWS);
    let shape = Shape {
        count: 1,
        rows,
        columns: problem.dst_channels,
        depth,
        stretch: depth,
        block_rows,
        copies: false,
    };
    let blocking = Blocking::for_pairing(call.isa, call.threads, shape, factors.pairing());
    let unfolded = Unfolded { problem: problem.clone(), bytes, position_len, blocking };
    let (shared, own) = (
        unfolded.weights_len() + ByteFactors::zero_points_len(problem.dst_channels),
        unfolded.scratch_parts(),
    );
    let (weights, rank) = (&call.inputs[1], call.inputs[0].rank());
    let weights_type = bytes.map_or(DataType::Bf16, |_| weights.data_type());
    let descs = [
        call.inputs[0].channels_last(),
        weights.in_order(&problem.order_of_taps(weights.rank(), rank)).with_type(weights_type),
        call.outputs[0].channels_last(),
    ];
    Ok(problem
        .epilogue
        .choice(unfolded, call, descs)
        .shared_scratch(shared)
        .thread_scratch(own.iter().sum()))
}

impl Kernel for Unfolded {
    fn run(&self, mut args: Args<'_>) {
        let (isa, blocking, src) = (args.isa, &self.blocking, args.input(0));
        let [weights] = carve(&mut args.scratch, [self.weights_len()]);
        self.pack(args.input(1), cast_slice_mut(weights));
        let zero_points = self.bytes.map(|own| own.zero_points(blocking.shape.columns, &mut args));
        let (weights, zero_points) = (&*weights, zero_points.as_ref());
        let padding = zero_points.map_or(0, |own| own.of_src);
        let filters: &[bf16] = if self.bytes.is_none() { args.input(1) } else { &[] };
        let skips_padding = self.problem.is_padded()
            && dispatch!(isa, |_simd| filters
                .iter()
                .fold(false, |any, own| any | !own.is_finite()));
        let destination = self.problem.epilogue.destination(&mut args);
        args.workers.for_each(blocking.tasks(), |task, mut scratch| {
            let (BlockIndex { row_block, column_block, .. }, shape) =
                (blocking.task(task), &blocking.shape);
            let rows = blocking.rows(shape.rows, row_block);
            let [sums, matrix, lines] = carve(&mut scratch, self.scratch_parts());
            if skips_padding {
                let (factors, columns) =
                    ([cast_slice(src), filters], blocking.columns(column_block));
                // SAFETY: tasks differ in their rows or columns, and each runs once.
                return unsafe {
                    self.skip_padding(isa, factors, (rows, columns), &destination, sums)
                };
            }
            let (lines, bytes) = (cast_slice_mut(lines), cast_slice_mut(matrix));
            dispatch!(isa, |_simd| self.unfold(src, rows.clone(), padding, lines, bytes));
            let matrix = &matrix[..rows.len() * shape.depth];
            let is_light =
                self.bytes.is_some() && Lightness::new(matrix, padding).holds(isa, 0..matrix.len());
            for columns in blocking.column_parts(blocking.columns(column_block), is_light) {
                let weights = &weights[columns.start * shape.depth..];
                let dst_start = rows.start * shape.columns + columns.start;
                let operands = &mut Windows {
                    blocking,
                    matrix,
                    weights,
                    zero_points,
                    is_light,
                    dst_start,
                    row: 0,
                };
                let block = Block {
                    pairing: self.problem.epilogue.factors.pairing(),
                    rows: rows.len(),
                    columns,
                    panel_width: blocking.panel_width,
                    stretches: 1,
                };
                // SAFETY: tasks differ in their rows or columns, and each runs once.
                unsafe { multiply_block(isa, &block, operands, &destination, sums) };
            }
        });
    }
}

impl Unfolded {
    fn weights_len(&self) -> usize {
        let Blocking { shape, panel_width, .. } = self.blocking;
        (shape.columns.next_multiple_of(panel_width) * shape.depth).next_multiple_of(LINE_VALUES)
    }

    /// For the loop nest, for the matrix, and for the source's lines under one line of the result.
    fn scratch_parts(&self) -> [usize; 3] {
        let (rows, lines) =
            (self.blocking.max_rows(), self.problem.taps() / self.problem.window[2].kernel);
        let lines = lines * self.line_len(rows.min(self.problem.dst_size[2]));
        [
            self.blocking.scratch(rows),
            rows * self.blocking.shape.depth + MAX_SPILL / WORD,
            (lines + MAX_SPILL).div_ceil(WORD),
        ]
        .map(|len| len.next_multiple_of(LINE_VALUES))
    }

    /// The bytes of the source's line that so many neighbouring windows cover.
    fn line_len(&self, positions: usize) -> usize {
        let line = self.problem.window[2];
        ((positions - 1) * line.stride + line.kernel) * self.position_len
    }

    fn flips(&self) -> [u8; 2] {
        self.bytes.map_or([0; 2], ByteFactors::flips)
    }

    /// Writes the filters, which follow each other, as panels.
    fn pack(&self, filters: &[u8], panels: &mut [u8]) {
        let (Blocking { shape, panel_width, .. }, [_, flip]) = (self.blocking, self.flips());
        let flips = u32::from_ne_bytes([flip; WORD]);
        panels.fill(0);
        for (column, filter) in filters.chunks_exact(filters.len() / shape.columns).enumerate() {
            let first =
                (column / panel_width * shape.depth * panel_width + column % panel_width) * WORD;
            let (mut steps, (words, rest)) =
                (panels[first..].chunks_mut(panel_width * WORD), filter.as_chunks());
            for (&word, step) in words.iter().zip(&mut steps) {
                step[..WORD].copy_from_slice(&(u32::from_ne_bytes(word) ^ flips).to_ne_bytes());
            }
            for (to, from) in steps.next().into_iter().flatten().zip(rest) {
                *to = from ^ flip;
            }
        }
    }

    /// Writes the windows of these positions to `matrix`.
    #[inline(always)]
    fn unfold(
        &self,
        src: &[u8],
        mut rows: Range<usize>,
        zero_point: u8,
        lines: &mut [u8],
        mut matrix: &mut [u8],
    ) {
        let (width, line) = (self.problem.dst_size[2], self.problem.window[2]);
        let (position_len, row_len) = (self.position_len, self.blocking.shape.depth * WORD);
        while !rows.is_empty() {
            let count = rows.len().min(width - rows.start % width);
            let (line_len, line_count) = (self.line_len(count), self.problem.taps() / line.kernel);
            self.copy_lines(
                src,
                rows.start,
                zero_point,
                lines[..line_count * line_len].chunks_exact_mut(line_len),
            );
            let (run, step) = (line.kernel * position_len, line.stride * position_len);
            assert!(
                line_count * line_len + MAX_SPILL <= lines.len()
                    && count * row_len + MAX_SPILL <= matrix.len()
            );
            let (lines, rows_start) = (lines.as_ptr(), matrix.as_mut_ptr());
            macro_rules! copy_windows {
                ($len:expr) => {
                    for position in 0..count {
                        let (mut from, mut to) = (lines.wrapping_add(position * step), rows_start.wrapping_add(position * row_len));
                        // SAFETY: each run lies within a line and within a row, and the assertion leaves room for what spills.
                        unsafe {
                            for _ in 0..line_count {
                                to.copy_from_nonoverlapping(from, $len);
                                (from, to) = (from.wrapping_add(line_len), to.add(run));
                            }
                            // Filler must add nothing, even to weights with a zero point.
                            to.cast::<[u8; WORD]>().write([zero_point; WORD]);
                        }
                    }
                };
            }
            match (run.div_ceil(CHUNK), line_count) {
                // The commonest window has a loop that unrolls.
                (1, 3) => copy_windows!(CHUNK),
                (2, 3) => copy_windows!(2 * CHUNK),
                (1 | 2, _) => copy_windows!(2 * CHUNK),
                (3 | 4, _) => copy_windows!(MAX_SPILL),
                _ => copy_windows!(run),
            }
            (rows.start, matrix) = (rows.start + count, &mut matrix[count * row_len..]);
        }
    }

    /// Fills each line with what one row of the filter passes from this position on, padding included.
    fn copy_lines<'a>(
        &self,
        src: &[u8],
        row: usize,
        zero_point: u8,
        lines: impl Iterator<Item = &'a mut [u8]>,
    ) {
        let (line_window, position_len) = (self.problem.window[2], self.position_len);
        let (first, [flip, _]) =
            (row % self.problem.dst_size[2] * line_window.stride, self.flips());
        for (tap, line) in lines.enumerate() {
            let real = self.src_line(src, row, tap);
            let real = real
                .get(first.saturating_sub(line_window.pad_begin) * position_len..)
                .unwrap_or_default();
            let (before, rest) = line.split_at_mut(
                line.len().min(line_window.pad_begin.saturating_sub(first) * position_len),
            );
            let (inside, after) = rest.split_at_mut(rest.len().min(real.len()));
            before.fill(zero_point);
            inside.copy_from_slice(&real[..inside.len()]);
            if flip != 0 {
                inside.iter_mut().for_each(|byte| *byte ^= flip);
            }
            after.fill(zero_point);
        }
    }

    /// The line of the source that a row of the filter meets at this position. It is empty in the padding.
    fn src_line<'a, T>(&self, src: &'a [T], row: usize, filter_row: usize) -> &'a [T] {
        let Problem { src_size, dst_size: [depth, height, width], window, .. } = self.problem;
        let (image, position) =
            (row / width / height / depth, [row / width / height % depth, row / width % height]);
        let taps = [filter_row / window[1].kernel, filter_row % window[1].kernel];
        let [z, y] = [0, 1].map(|axis| {
            let own = window[axis];
            (position[axis] * own.stride + taps[axis] * own.dilation).wrapping_sub(own.pad_begin)
        });
        let len = src_size[2] * self.position_len / size_of::<T>();
        match z < src_size[0] && y < src_size[1] {
            true => &src[((image * src_size[0] + z) * src_size[1] + y) * len..][..len],
            false => &[],
        }
    }

    /// Computes a block term by term. Padding must add nothing to a sum, but zero times an infinite or NaN weight is NaN.
    ///
    /// # Safety
    /// Nothing else may access the block's part of the result.
    #[cold]
    unsafe fn skip_padding(
        &self,
        isa: Isa,
        [src, filters]: [&[bf16]; 2],
        (rows, columns): (Range<usize>, Range<usize>),
        destination: &Destination<'_>,
        sums: &mut [f32],
    ) {
        let Problem { window: [.., line], src_channels: channels, dst_channels, .. } = self.problem;
        let (sums, filter_len) = (
            &mut sums[..columns.len().next_multiple_of(isa.lanes())],
            filters.len() / dst_channels,
        );
        for row in rows {
            let first = (row % self.problem.dst_size[2] * line.stride)
                .wrapping_sub(line.pad_begin)
                .wrapping_mul(channels);
            for (sum, column) in sums.iter_mut().zip(columns.clone()) {
                *sum = destination.bias().map_or(0.0, |bias| bias[column]);
                let filter_rows =
                    filters[column * filter_len..][..filter_len].chunks(line.kernel * channels);
                for (filter_row, weights) in filter_rows.enumerate() {
                    let values = self.src_line(src, row, filter_row);
                    for (index, weight) in weights.iter().enumerate() {
                        *sum += values
                            .get(first.wrapping_add(index))
                            .map_or(0.0, |own| own.to_f32() * weight.to_f32());
                    }
                }
            }
            // SAFETY: the caller's promise is passed on.
            unsafe {
                destination.deliver(
                    isa,
                    sums,
                    &[row * dst_channels + columns.start],
                    columns.clone(),
                )
            };
        }
    }
}

struct Windows<'a> {
    blocking: &'a Blocking,
    matrix: &'a [f32],
    /// They begin with the block's first panel.
    weights: &'a [f32],
    zero_points: Option<&'a ZeroPoints<'a>>,
    is_light: bool,
    dst_start: usize,
    row: usize,
}

// SAFETY: each row is cut from the matrix with a check, and the weights hold whole panels.
unsafe impl Operands for Windows<'_> {
    fn begin(&mut self, _: usize) -> (Panels, usize) {
        let (Blocking { shape, panel_width, .. }, start) = (*self.blocking, self.weights.as_ptr());
        self.row = 0;
        (
            Panels {
                start,
                step_stride: panel_width,
                panel_stride: shape.depth * panel_width,
                ahead: [Ahead::Nothing; 2],
            },
            shape.depth,
        )
    }

    fn next_tiles(&mut self, rows: usize, tiles: usize, tile: &mut TileRows) {
        let Shape { depth, columns, .. } = self.blocking.shape;
        let dst_start = self.dst_start + self.row * columns;
        let matrix = MatrixTiles {
            tiles,
            rows,
            steps: depth,
            dst_start,
            src_stride: depth,
            dst_stride: columns,
        };
        tile.set_matrix(&self.matrix[self.row * depth..], matrix);
        self.row += rows * tiles;
    }

    fn zero_points(&self) -> Option<&ZeroPoints<'_>> {
        self.zero_points
    }

    fn is_light(&self) -> bool {
        self.is_light
    }

    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        std::iter::once(0..self.blocking.shape.depth)
    }
}
