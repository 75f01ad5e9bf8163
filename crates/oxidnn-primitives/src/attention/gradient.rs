//! The backward pass in tiles, which lie as those of the forward pass.
//!
//! A task takes one key head, and so is alone in adding to the gradients of its keys and values. If
//! there are few heads, each is shared out in parts, whose sums are added in order afterwards. The
//! gradient of a bias has a pass of its own, in which a task takes the tiles that share some of its values.

use super::masking::Tile;
use super::problem::{BY_HEAD, BY_POSITION, Inputs, Operand, Problem};
use super::tiled::{
    Rows, TILE_LEN, TILE_QUERIES, Tiling, prefetch_next, scale, scale_each, scaled_copy,
};
use crate::copy::Matrix;
use crate::cpu::{Disjoint, Workers, carve};
use crate::elementwise::lanes::BUNDLE;
use crate::gemm::Multiplier;
use crate::memory::Heads;
use crate::plan::{Args, Call, Choice, Decline};
use crate::{DataType, Isa};
use oxidnn_simd::{Bundle, F32, MAX_LANES, Simd, dispatch};
use std::ops::Range;

/// Heads are shared out until there are this many tasks.
const WANTED_TASKS: usize = 16;
/// A part with fewer blocks of queries would not repay the adding of its sums.
const MIN_PART_BLOCKS: usize = 4;

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let Problem { batch, key_heads, keys, depth, value_depth, .. } = *problem;
    let (mut wanted, mut outputs, tiling) = (Vec::new(), Vec::new(), Tiling::new(problem, call));
    let results = [0, 1].map(|input| {
        let (desc, heads) = Heads::with_rows(&call.inputs[input], DataType::F32, BY_POSITION);
        wanted.push(desc);
        heads
    });
    wanted.push(call.inputs[2].row_major());
    let placed = problem.place(call, &mut wanted);
    let gradients = [0, 1, 2].map(|output| {
        let order = if wanted[3 + output].is_row_major() { BY_HEAD } else { BY_POSITION };
        let (desc, heads) = Heads::with_rows(&call.outputs[output], DataType::F32, order);
        outputs.push(desc);
        heads
    });
    outputs.extend(call.outputs.get(3).map(|diff_bias| diff_bias.row_major().f32()));
    let diff_bias = outputs.get(3).and_then(Heads::of);

    let blocks = problem.group() * tiling.query_blocks;
    let parts = (WANTED_TASKS / (batch * key_heads)).min(blocks / MIN_PART_BLOCKS).max(1);
    let widths = [depth, value_depth].map(|len| len.next_multiple_of(call.isa.lanes()));
    let sums_len = (keys * (widths[0] + widths[1])).next_multiple_of(MAX_LANES);
    let kernel = move |mut args: Args<'_>| {
        let inputs = match placed.inputs(&args) {
            Ok(inputs) => inputs,
            Err(error) => return args.fail(error),
        };
        let [diff_dst, dst] =
            [0, 1].map(|at| Operand { values: args.input(at), heads: results[at] });
        let (isa, statistics) = (args.isa, args.input(2));
        let pass = Backward { isa, inputs, diff_dst, dst, statistics, tiling, widths, sums_len };
        let gradients = [0, 1, 2].map(|output| {
            let values = Some(args.output(output)).filter(|values| !values.is_empty())?;
            Some(Rows { values: Disjoint::new(values), heads: gradients[output] })
        });
        if gradients.iter().any(Option::is_some) {
            pass.of_factors(&mut args.workers, parts, args.scratch, &gradients);
        }
        if let (Some(heads), values @ [_, ..]) = (diff_bias, args.output(3)) {
            pass.of_bias(&mut args.workers, heads, values);
        }
    };
    let (shared, own) =
        if parts > 1 { (batch * key_heads * parts * sums_len, 0) } else { (0, sums_len) };
    let tiles: usize = tile_buffers(widths, &tiling).iter().sum();
    let choice = Choice::new(kernel, wanted, outputs).skips_unwanted(call, 0);
    let choice = choice.shared_scratch(shared).arithmetic(tiling.arithmetic());
    Ok(choice.thread_scratch(own + (2 * widths[0] + widths[1]) * TILE_QUERIES + tiles))
}

/// The lengths of the buffers of [`Backward::for_each_tile`].
fn tile_buffers(widths: [usize; 2], tiling: &Tiling) -> [usize; 8] {
    let [queries, diffs] = widths.map(|width| width * TILE_QUERIES);
    [queries, diffs, 3 * TILE_QUERIES, TILE_LEN, TILE_LEN, 2 * TILE_LEN, tiling.scratch, TILE_LEN]
}

struct Backward<'a> {
    isa: Isa,
    inputs: Inputs<'a>,
    diff_dst: Operand<'a, f32>,
    dst: Operand<'a, f32>,
    statistics: &'a [[f32; 2]],
    tiling: Tiling,
    /// The depths of the keys and of the values, in whole vectors.
    widths: [usize; 2],
    /// Of the gradients of one head's keys and values, in rows of those widths.
    sums_len: usize,
}

/// A tile's weights, after any dropout, and the gradients of its scores. Each has a row for each key, in whole vectors.
struct TileGradient<'a> {
    tile: &'a Tile,
    weights: &'a [f32],
    diff_scores: &'a mut [f32],
    /// The scores' derivatives by the products. It is empty if they are 1.
    slopes: &'a [f32],
}

impl Backward<'_> {
    /// Calls `visit` with each tile of these queries in which a key has weight.
    fn for_each_tile(
        &self,
        head: [usize; 2],
        queries: &Range<usize>,
        mut scratch: &mut [f32],
        visit: &mut dyn FnMut(TileGradient<'_>, &mut Multiplier<'_>),
    ) {
        let (Backward { isa, inputs, .. }, count) = (self, queries.len());
        let (isa, problem, width) = (*isa, &inputs.problem, count.next_multiple_of(isa.lanes()));
        let [packed, packed_diffs, per_query, weights, slopes, spare, scratch, dropout] =
            carve(&mut scratch, tile_buffers(self.widths, &self.tiling));
        let [query, diffs] =
            [inputs.query, self.diff_dst].map(|own| own.matrix(head, queries).transposed());
        let query = scaled_copy(isa, query, problem.scale, packed, width);
        let diffs = scaled_copy(isa, diffs, 1.0, packed_diffs, width);

        per_query.fill(0.0);
        let [greatest, normalisers, means] = carve(&mut &mut *per_query, [width; 3]);
        let first = (head[0] * problem.heads + head[1]) * problem.queries;
        dispatch!(isa, |simd| for (column, position) in queries.clone().enumerate() {
            [greatest[column], normalisers[column]] = self.statistics[first + position];
            let index = [head[0], head[1], position];
            means[column] = dot(simd, self.diff_dst.row(index), self.dst.row(index));
        });

        let mut multiplier = Multiplier { isa, rounds: self.tiling.rounds, scratch };
        for tile in self.tiling.tiles(inputs, head, queries) {
            let Some(changes) = inputs.survey(isa, &tile, greatest) else { continue };
            let (factors @ [keys, values], len) = (inputs.factors(&tile), tile.keys.len() * width);
            let weights = &mut weights[..len];
            multiplier.multiply(keys, query, weights, false);
            let has_slopes = inputs.finish_scores(isa, (&tile, changes), [weights, slopes], spare);
            let dropout = inputs.dropout_factors(isa, &tile, len, dropout, spare);
            let diff_scores = &mut spare[..len];
            multiplier.multiply(values, diffs, diff_scores, false);
            scale_each(isa, diff_scores, dropout);
            let per_query = [&*greatest, normalisers, means];
            dispatch!(isa, |simd| through_softmax(
                simd,
                per_query,
                [weights, diff_scores],
                &factors
            ));
            scale_each(isa, weights, dropout);
            let slopes = if has_slopes { &slopes[..len] } else { &[] };
            visit(TileGradient { tile: &tile, weights, diff_scores, slopes }, &mut multiplier);
        }
    }

    fn of_factors(
        &self,
        workers: &mut Workers<'_>,
        parts: usize,
        shared: &mut [f32],
        gradients: &[Option<Rows<'_>>; 3],
    ) {
        let (Problem { batch, key_heads, .. }, len) = (self.inputs.problem, self.sums_len);
        let heads = batch * key_heads;
        // SAFETY: tasks differ in their key head or their part, and each runs once.
        unsafe {
            if parts == 1 {
                return workers.for_each(heads, |head, scratch| {
                    let (sums, scratch) = scratch.split_at_mut(len);
                    self.add_part(head, [0, 1], sums, scratch, gradients);
                    self.write_sums(head, sums, gradients);
                });
            }
            let shared = &mut shared[..heads * parts * len];
            workers.for_each_chunk(shared, len, |task, sums, scratch| {
                self.add_part(task / parts, [task % parts, parts], sums, scratch, gradients);
            });
            workers.for_each_chunk(shared, parts * len, |head, sums, _| {
                let (sums, others) = sums.split_at_mut(len);
                for part in others.chunks_exact(len) {
                    sums.iter_mut().zip(part).for_each(|(sum, value)| *sum += value);
                }
                self.write_sums(head, sums, gradients);
            });
        }
    }

    /// Writes the gradients of one part of a key head's queries, and sets `sums` to what they give the
    /// keys and the values.
    ///
    /// # Safety
    /// Nothing else may access the gradients of those queries.
    unsafe fn add_part(
        &self,
        key_head: usize,
        [part, parts]: [usize; 2],
        sums: &mut [f32],
        mut scratch: &mut [f32],
        [diff_query, diff_key, diff_value]: &[Option<Rows<'_>>; 3],
    ) {
        let (isa, inputs, [key_width, value_width]) = (self.isa, &self.inputs, self.widths);
        let (problem, blocks) = (&inputs.problem, self.tiling.query_blocks);
        let lens = [key_width, key_width, value_width].map(|width| width * TILE_QUERIES);
        let [query_sums, query_rows, diff_rows] = carve(&mut scratch, lens);
        sums.fill(0.0);
        let (key_sums, value_sums) = sums.split_at_mut(problem.keys * key_width);

        for block in (part..problem.group() * blocks).step_by(parts) {
            let (head, queries) =
                (key_head * problem.group() + block / blocks, self.tiling.queries(block % blocks));
            let (head, count) = ([head / problem.heads, head % problem.heads], queries.len());
            let query = scaled_copy(
                isa,
                inputs.query.matrix(head, &queries),
                problem.scale,
                query_rows,
                key_width,
            );
            let diffs =
                scaled_copy(isa, self.diff_dst.matrix(head, &queries), 1.0, diff_rows, value_width);
            let width = count.next_multiple_of(isa.lanes());
            let query_sums = &mut query_sums[..problem.depth * width];
            query_sums.fill(0.0);
            self.for_each_tile(head, &queries, scratch, &mut |gradient, multiplier| {
                let TileGradient { tile, weights, diff_scores, slopes } = gradient;
                let (first, keys) = (tile.keys.start, tile.keys.len());
                scale_each(isa, diff_scores, slopes);
                if diff_value.is_some() {
                    let weights = Matrix::by_rows(weights, [keys, count], width);
                    multiplier.multiply(
                        weights,
                        diffs,
                        &mut value_sums[first * value_width..],
                        true,
                    );
                }
                let diff_scores = Matrix::by_rows(diff_scores, [keys, width], width);
                if diff_key.is_some() {
                    let sums = &mut key_sums[first * key_width..];
                    multiplier.multiply(diff_scores.columns(0..count), query, sums, true);
                }
                if diff_query.is_some() {
                    multiplier.multiply(
                        inputs.factors(tile)[0].transposed(),
                        diff_scores,
                        query_sums,
                        true,
                    );
                }
            });
            if let Some(diff_query) = diff_query {
                scale(isa, query_sums, problem.scale);
                let rows = Matrix::by_rows(query_sums, [problem.depth, count], width).transposed();
                // SAFETY: the caller promises that these rows are ours.
                unsafe { diff_query.write(isa, [head[0], head[1], queries.start], rows) };
            }
        }
    }

    /// # Safety
    /// Nothing else may access the gradients of this key head.
    unsafe fn write_sums(&self, key_head: usize, sums: &[f32], gradients: &[Option<Rows<'_>>; 3]) {
        let Problem { key_heads, keys, depth, value_depth, .. } = self.inputs.problem;
        let [key_width, value_width] = self.widths;
        let of_keys = Matrix::by_rows(sums, [keys, depth], key_width);
        let of_values =
            Matrix::by_rows(&sums[keys * key_width..], [keys, value_depth], value_width);
        for (gradient, rows) in gradients[1..].iter().zip([of_keys, of_values]) {
            if let Some(gradient) = gradient {
                // SAFETY: the caller's promise is passed on.
                unsafe {
                    gradient.write(self.isa, [key_head / key_heads, key_head % key_heads, 0], rows)
                };
            }
        }
    }

    fn of_bias(&self, workers: &mut Workers<'_>, layout: Heads, diff_bias: &mut [f32]) {
        diff_bias.fill(0.0);
        let (Problem { batch, heads, .. }, diff_bias) =
            (self.inputs.problem, Disjoint::new(diff_bias));
        let ([.., down, across], sizes) =
            (layout.strides, [batch, heads, self.tiling.query_blocks]);
        // Along an axis on which the bias is repeated, one task takes all.
        let own = [0, 1, 2].map(|axis| if layout.dims[axis] == 1 { 1 } else { sizes[axis] });
        let shared = [0, 1, 2].map(|axis| sizes[axis] / own[axis]);
        let index = |at: usize, [_, b, c]: [usize; 3]| [at / c / b, at / c % b, at % c];
        workers.for_each(own.iter().product(), |task, scratch| {
            for repeat in 0..shared.iter().product() {
                let [batch, head, block] =
                    [0, 1, 2].map(|axis| index(task, own)[axis] + index(repeat, shared)[axis]);
                let queries = self.tiling.queries(block);
                let start = layout.offset([batch, head, queries.start]);
                // SAFETY: these rows of the bias follow each other, and belong to this task alone.
                let sums = unsafe {
                    diff_bias.slice(start..start + (queries.len() - 1) * down + layout.dims[3])
                };
                self.for_each_tile([batch, head], &queries, scratch, &mut |gradient, _| {
                    let keys = gradient.tile.keys.clone();
                    let width = gradient.diff_scores.len() / keys.len();
                    for (key, row) in keys.zip(gradient.diff_scores.chunks_exact(width)) {
                        for (query, value) in row[..queries.len()].iter().enumerate() {
                            sums[query * down + key * across] += value;
                        }
                    }
                });
            }
        });
    }
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let mut sum = simd.splat(0.0);
    for (a, b) in a.chunks(S::LANES).zip(b.chunks(S::LANES)) {
        sum = simd.load_partial(a).mul_add(simd.load_partial(b), sum);
    }
    sum.sum()
}

/// Turns scores into weights, and the weights' gradients into those of the scores. `means` has the
/// weighted mean of each query's gradients.
#[inline(always)]
fn through_softmax<S: Simd>(
    simd: S,
    [greatest, normalisers, means]: [&[f32]; 3],
    [scores, diffs]: [&mut [f32]; 2],
    factors: &[Matrix<'_>; 2],
) {
    let width = greatest.len();
    let (normalisers, means) = (&normalisers[..width], &means[..width]);
    for (key, (scores, diffs)) in
        scores.chunks_exact_mut(width).zip(diffs.chunks_exact_mut(width)).enumerate()
    {
        prefetch_next(simd, factors, key);
        let (per_query, mut column) = ([greatest, normalisers, means], 0);
        while column + BUNDLE * S::LANES <= width {
            column = through_columns::<S, BUNDLE>(simd, column, per_query, [scores, diffs]);
        }
        while column < width {
            column = through_columns::<S, 1>(simd, column, per_query, [scores, diffs]);
        }
    }
}

/// The same for `V` vectors of one key, from `column` on. It gives the next column.
#[inline(always)]
fn through_columns<S: Simd, const V: usize>(
    simd: S,
    column: usize,
    [greatest, normalisers, means]: [&[f32]; 3],
    [scores, diffs]: [&mut [f32]; 2],
) -> usize {
    let load = |values: &[f32]| F32::<Bundle<S, V>>::load(simd, &values[column..]);
    let weights = (load(scores) - load(greatest)).exp_non_positive() * load(normalisers);
    weights.store_all(&mut scores[column..]);
    (weights * (load(diffs) - load(means))).store_all(&mut diffs[column..]);
    column + V * S::LANES
}
