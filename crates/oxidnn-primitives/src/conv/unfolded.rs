//! Convolutions of bytes whose few channels do not fill words, as in the first layer of a network for photos.
//!
//! A task copies each window of its block into a row of a matrix, without gaps. Three channels then take three
//! quarters of the steps, and the source needs no copy with a fourth.

use super::Problem;
use crate::cpu::carve;
use crate::gemm::{
    Ahead, Block, BlockIndex, Blocking, ByteFactors, Factors, Lightness, MAX_DEPTH, MatrixTiles,
    Operands, Pairing, Panels, ROWS, Shape, TileRows, WORD, ZeroPoints, multiply_block,
};
use crate::memory::LINE_VALUES;
use crate::plan::{Args, Call, Choice, Decline, Kernel, decline_unless};
use bytemuck::cast_slice_mut;
use std::ops::Range;

/// With more channels, filling them up to whole words wastes little.
const MAX_CHANNELS: usize = 6;
/// Each execution packs the weights, which so many positions repay.
const MIN_POSITIONS: usize = 256;
/// The words of a block's matrix.
const BLOCK_WORDS: usize = 6 * 1024;
/// A short line of a window is copied as one or two chunks of so many bytes. What spills over is overwritten later.
const CHUNK: usize = 16;
/// A wider stride would copy mostly what no window holds.
const MAX_STRIDE: usize = 32;

struct Unfolded {
    problem: Problem,
    bytes: ByteFactors,
    blocking: Blocking,
}

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let Factors::Bytes(bytes) = problem.epilogue.factors else {
        return Err("the factors are not bytes");
    };
    let (line, channels) = (problem.window[2], problem.src_channels);
    let has_gaps =
        problem.groups == 1 && channels <= MAX_CHANNELS && !channels.is_multiple_of(WORD);
    decline_unless(has_gaps, "its channels fill words, or nearly")?;
    let is_one_run =
        !problem.transposed && line.dilation == 1 && line.kernel > 1 && line.stride <= MAX_STRIDE;
    decline_unless(is_one_run, "a line of its window is not one run")?;
    let (rows, depth) = (
        problem.batch * problem.dst_size.iter().product::<usize>(),
        (problem.taps() * channels).div_ceil(WORD),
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
    let blocking = Blocking::for_pairing(call.isa, call.threads, shape, Pairing::Bytes);
    let unfolded = Unfolded { problem: problem.clone(), bytes, blocking };
    let (shared, own) = (
        unfolded.weights_len() + ByteFactors::zero_points_len(problem.dst_channels),
        unfolded.scratch_parts(),
    );
    let (weights, rank) = (&call.inputs[1], call.inputs[0].rank());
    let descs = [
        call.inputs[0].channels_last(),
        weights.in_order(&problem.order_of_taps(weights.rank(), rank)),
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
        let (weights, zero_points) =
            (&*weights, &self.bytes.zero_points(blocking.shape.columns, &mut args));
        let destination = self.problem.epilogue.destination(&mut args);
        args.workers.for_each(blocking.tasks(), |task, mut scratch| {
            let (BlockIndex { row_block, column_block, .. }, shape) =
                (blocking.task(task), &blocking.shape);
            let rows = blocking.rows(shape.rows, row_block);
            let [sums, matrix, lines] = carve(&mut scratch, self.scratch_parts());
            self.unfold(
                src,
                rows.clone(),
                zero_points.of_src,
                cast_slice_mut(lines),
                cast_slice_mut(matrix),
            );
            let matrix = &matrix[..rows.len() * shape.depth];
            let is_light = Lightness::new(matrix, zero_points.of_src).holds(isa, 0..matrix.len());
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
                    product: Pairing::Bytes,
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
            rows * self.blocking.shape.depth + 2 * CHUNK / WORD,
            (lines + 2 * CHUNK).div_ceil(WORD),
        ]
        .map(|len| len.next_multiple_of(LINE_VALUES))
    }

    /// The bytes of the source's line that so many neighbouring windows cover.
    fn line_len(&self, positions: usize) -> usize {
        let line = self.problem.window[2];
        ((positions - 1) * line.stride + line.kernel) * self.problem.src_channels
    }

    /// Writes the filters, which follow each other, as panels.
    fn pack(&self, filters: &[u8], panels: &mut [u8]) {
        let (Blocking { shape, panel_width, .. }, [_, flip]) = (self.blocking, self.bytes.flips());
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
    fn unfold(
        &self,
        src: &[u8],
        mut rows: Range<usize>,
        zero_point: u8,
        lines: &mut [u8],
        mut matrix: &mut [u8],
    ) {
        let (width, line) = (self.problem.dst_size[2], self.problem.window[2]);
        let (channels, row_len) = (self.problem.src_channels, self.blocking.shape.depth * WORD);
        while !rows.is_empty() {
            let count = rows.len().min(width - rows.start % width);
            let (line_len, line_count) = (self.line_len(count), self.problem.taps() / line.kernel);
            self.copy_lines(
                src,
                rows.start,
                zero_point,
                lines[..line_count * line_len].chunks_exact_mut(line_len),
            );
            let (run, step) = (line.kernel * channels, line.stride * channels);
            assert!(
                line_count * line_len + 2 * CHUNK <= lines.len()
                    && count * row_len + 2 * CHUNK <= matrix.len()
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
                (1 | 2, _) => copy_windows!(2 * CHUNK),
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
        let Problem {
            src_size,
            dst_size: [depth, height, width],
            window,
            src_channels: channels,
            ..
        } = self.problem;
        let (image, position) =
            (row / width / height / depth, [row / width / height % depth, row / width % height]);
        let (first, [flip, _]) = (row % width * window[2].stride, self.bytes.flips());
        for (tap, line) in lines.enumerate() {
            let taps = [tap / window[1].kernel, tap % window[1].kernel];
            let [z, y] = [0, 1].map(|axis| {
                let own = window[axis];
                (position[axis] * own.stride + taps[axis] * own.dilation)
                    .wrapping_sub(own.pad_begin)
            });
            let real = match z < src_size[0] && y < src_size[1] {
                true => {
                    &src[((image * src_size[0] + z) * src_size[1] + y) * src_size[2] * channels..]
                        [..src_size[2] * channels]
                }
                false => &[],
            };
            let real = real
                .get(first.saturating_sub(window[2].pad_begin) * channels..)
                .unwrap_or_default();
            let (before, rest) = line
                .split_at_mut(line.len().min(window[2].pad_begin.saturating_sub(first) * channels));
            let (inside, after) = rest.split_at_mut(rest.len().min(real.len()));
            before.fill(zero_point);
            inside.copy_from_slice(&real[..inside.len()]);
            if flip != 0 {
                inside.iter_mut().for_each(|byte| *byte ^= flip);
            }
            after.fill(zero_point);
        }
    }
}

struct Windows<'a> {
    blocking: &'a Blocking,
    matrix: &'a [f32],
    /// They begin with the block's first panel.
    weights: &'a [f32],
    zero_points: &'a ZeroPoints<'a>,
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
        Some(self.zero_points)
    }

    fn is_light(&self) -> bool {
        self.is_light
    }

    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        std::iter::once(0..self.blocking.shape.depth)
    }
}
