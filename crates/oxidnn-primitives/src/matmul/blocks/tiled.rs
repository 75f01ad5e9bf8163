//! Many rows: a task unpacks a stretch of its panels to floats or to [`shorts`], and the microkernel does the rest.

use super::codes::{CodePanel, centred_code, per_word, with_bits};
use super::{Problem, shorts};
use crate::Isa;
use crate::cpu::TASK_ELEMENTS;
use crate::gemm::{
    Ahead, Block, BlockIndex, Blocking, MAX_DEPTH, MatrixTiles, Operands, Pairing, Panels, ROWS,
    Shape, TileRows, WordLayout, Words, even_part, multiply_block,
};
use crate::plan::{Args, Call, Choice, Decline, Inputs};
use oxidnn_simd::{Simd, dispatch};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let Problem { rows, columns, depth, blocks, block_len, .. } = *problem;
    let stretches = blocks.div_ceil(MAX_DEPTH / block_len);
    let stretch = blocks.div_ceil(stretches) * block_len;
    let suits_shorts = problem.suits_shorts(call.isa);
    let shape = Shape { count: 1, rows, columns, depth, stretch, block_rows: rows, copies: true };
    let blocking = Blocking::new(call.isa, call.threads, shape);
    let sums_len = blocking.scratch(blocking.max_rows());
    let owned = problem.clone();
    let kernel = move |mut args: Args<'_>| {
        let (problem, isa, inputs) = (&owned, args.isa, args.inputs);
        let (src, codes) = match WordLayout::default().words(&problem.epilogue, &mut args) {
            Ok(Words { src, weights, .. }) => (src, weights),
            Err(error) => return args.fail(error),
        };
        let shorts = suits_shorts.then(|| as_shorts(problem, src, &mut args)).flatten();
        let (src, pairing) =
            shorts.map_or((src, Pairing::Matrix), |words| (words, problem.short_pairing()));
        let destination = problem.epilogue.destination(&mut args);
        args.workers.for_each(blocking.tasks(), |task, scratch| {
            let BlockIndex { row_block, column_block, .. } = blocking.task(task);
            let rows = even_part(rows, ROWS, blocking.row_blocks, row_block);
            let (sums, unpacked) = scratch.split_at_mut(sums_len);
            let block = Block {
                pairing,
                rows: rows.len(),
                columns: blocking.columns(column_block),
                panel_width: blocking.panel_width,
                stretches,
            };
            let mut operands = Unpacking {
                isa,
                problem,
                inputs,
                src,
                codes,
                unpacked,
                block: &block,
                first_row: rows.start,
                row: 0,
                steps: 0..0,
            };
            // SAFETY: tasks differ in their rows or columns, and each runs once.
            unsafe { multiply_block(isa, &block, &mut operands, &destination, sums) };
        });
    };
    let choice = problem.choice(kernel, call, suits_shorts)?;
    Ok(choice
        .shared_scratch(if suits_shorts { rows * blocks * problem.short_words() } else { 0 })
        .thread_scratch(sums_len + stretch * blocking.max_columns()))
}

/// The source in the shared scratch, if 16 bits can stand for it.
fn as_shorts<'a>(problem: &Problem, src: &[f32], args: &mut Args<'a>) -> Option<&'a [f32]> {
    let (&Problem { rows, depth, .. }, row_words) =
        (problem, problem.blocks * problem.short_words());
    let (isa, words) = (args.isa, &mut std::mem::take(&mut args.scratch)[..rows * row_words]);
    let (task_rows, fits) = ((TASK_ELEMENTS / 2).div_ceil(depth), AtomicBool::new(true));
    args.workers.for_each_chunk(words, task_rows * row_words, |task, words, _| {
        for (row, words) in src[task * task_rows * depth..].chunks(depth).zip(words.chunks_mut(row_words)) {
            if !with_bits!(problem.bits, BITS => dispatch!(isa, |simd| shorts::quantise_row::<_, BITS>(simd, problem, row, words))) {
                fits.store(false, Ordering::Relaxed);
            }
        }
    });
    fits.into_inner().then_some(words)
}

struct Unpacking<'a> {
    isa: Isa,
    problem: &'a Problem,
    inputs: Inputs<'a>,
    src: &'a [f32],
    codes: &'a [f32],
    unpacked: &'a mut [f32],
    block: &'a Block,
    first_row: usize,
    row: usize,
    steps: Range<usize>,
}

// SAFETY: each row is cut from the source with a check, and whole panels are unpacked.
unsafe impl Operands for Unpacking<'_> {
    fn begin(&mut self, stretch: usize) -> (Panels, usize) {
        let (problem, width) = (self.problem, self.block.panel_width);
        let blocks = even_part(problem.blocks, 1, self.block.stretches, stretch);
        let in_floats = self.block.pairing == Pairing::Matrix;
        let block_steps = if in_floats { problem.block_len } else { problem.short_words() };
        let panel_stride = blocks.len() * block_steps * width;
        for (index, column) in self.block.columns.clone().step_by(width).enumerate() {
            let panel = CodePanel::new(self.isa, problem, self.inputs, self.codes, column);
            let weights = &mut self.unpacked[index * panel_stride..][..panel_stride];
            with_bits!(problem.bits, BITS => dispatch!(self.isa, |simd| match in_floats {
                true => unpack::<_, BITS>(simd, &panel, blocks.clone(), weights),
                false => shorts::unpack::<_, BITS>(simd, problem, &panel, blocks.clone(), weights),
            }));
        }
        self.steps = blocks.start * block_steps
            ..(self.src.len() / problem.rows).min(blocks.end * block_steps);
        self.row = self.first_row;
        let (start, ahead) = (self.unpacked.as_ptr(), [Ahead::Nothing; 2]);
        (Panels { start, step_stride: width, panel_stride, ahead }, self.steps.len())
    }

    fn next_tiles(&mut self, count: usize, most: usize, tile: &mut TileRows) {
        let (depth, columns) = (self.src.len() / self.problem.rows, self.problem.columns);
        let matrix = MatrixTiles {
            tiles: most,
            rows: count,
            steps: self.steps.len(),
            dst_start: self.row * columns + self.block.columns.start,
            src_stride: depth,
            dst_stride: columns,
        };
        tile.set_matrix(&self.src[self.row * depth + self.steps.start..], matrix);
        self.row += count * most;
    }
}

/// Writes the weights of some blocks, as `[step][column]`.
#[inline(always)]
fn unpack<S: Simd, const BITS: usize>(
    simd: S,
    panel: &CodePanel<'_>,
    blocks: Range<usize>,
    weights: &mut [f32],
) {
    let (width, block_values) = (panel.width, weights.len() / blocks.len());
    for (block, weights) in blocks.zip(weights.chunks_exact_mut(block_values)) {
        let words = &panel.words[block * block_values / per_word(BITS)..];
        for (words, weights) in
            words.chunks_exact(width).zip(weights.chunks_exact_mut(per_word(BITS) * width))
        {
            for column in (0..width).step_by(S::LANES) {
                let scales = simd.load(&panel.scales[block * width + column..]);
                let negated_zero = -panel.zero_points(simd, block * width + column);
                let words = simd.load(&words[column..]);
                for index in 0..per_word(BITS) {
                    let centred = centred_code::<S, BITS>(words, index, negated_zero);
                    (centred * scales).store(&mut weights[index * width + column..]);
                }
            }
        }
    }
}
