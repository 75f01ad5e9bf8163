//! The forward pass in tiles, with a running softmax.
//!
//! A task takes a block of queries of one head, and passes over the keys a block at a time. It
//! computes the transposes, `key · queryᵀ` and `valueᵀ · weights`. So only its own queries and
//! results are rearranged, and the keys and the values are read where they lie.

use super::masking::Tile;
use super::problem::{BY_POSITION, Inputs, Problem};
use crate::copy::Matrix;
use crate::cpu::{Disjoint, carve};
use crate::elementwise::lanes::BUNDLE;
use crate::gemm::{MIN_ROUNDED_DEPTH, Multiplier, ProductSize, even_part, panel_width};
use crate::memory::{Heads, LINE_VALUES};
use crate::plan::{Args, Call, Choice, Decline};
use crate::{DataType, Isa};
use oxidnn_simd::{Bundle, F32, Lanewise, MAX_LANES, Simd, dispatch};
use std::ops::Range;

/// The most queries and keys of a tile. Half as many of each were 4% slower on Zen 3, with heads of 32 to 128.
pub(super) const TILE_QUERIES: usize = 128;
const TILE_KEYS: usize = 192;
pub(super) const TILE_LEN: usize = TILE_QUERIES * TILE_KEYS;
/// Whole tiles must make at least so many tasks.
const MIN_TASKS: usize = 16;

/// How both passes cut a problem into tiles, and multiply them.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    queries: usize,
    panel_width: usize,
    pub(super) query_blocks: usize,
    keys: usize,
    pub(super) rounds: bool,
    /// For a [`Multiplier`].
    pub(super) scratch: usize,
}

impl Tiling {
    pub(super) fn new(problem: &Problem, call: &Call) -> Tiling {
        let Problem { batch, heads, queries, depth, value_depth, .. } = *problem;
        // A tile on the edge of a window is partly wasted.
        let is_halved = problem.scoring.window != [None; 2]
            || batch * heads * queries < MIN_TASKS * TILE_QUERIES;
        let [tile_queries, keys] =
            [TILE_QUERIES, TILE_KEYS].map(|most| most >> u8::from(is_halved));
        let rounds = call.allows_bf16() && depth.min(value_depth) >= MIN_ROUNDED_DEPTH;
        let most =
            depth.max(value_depth).max(TILE_KEYS).max(TILE_QUERIES).next_multiple_of(MAX_LANES);
        Tiling {
            queries,
            panel_width: panel_width(call.isa, TILE_QUERIES),
            query_blocks: queries.div_ceil(tile_queries),
            keys,
            rounds,
            scratch: Multiplier::scratch(
                rounds,
                ProductSize { rows: most, columns: most, steps: most },
            ),
        }
    }

    pub(super) fn queries(&self, block: usize) -> Range<usize> {
        even_part(self.queries, self.panel_width, self.query_blocks, block)
    }

    /// The tiles of a block of queries, which cover the keys in their windows.
    pub(super) fn tiles(
        &self,
        inputs: &Inputs<'_>,
        [batch, head]: [usize; 2],
        queries: &Range<usize>,
    ) -> impl Iterator<Item = Tile> {
        let (keys, step) = (inputs.windows(batch, queries), self.keys);
        (keys.start..keys.end).step_by(step).map(move |start| Tile {
            batch,
            head,
            queries: queries.clone(),
            keys: start..keys.end.min(start + step),
        })
    }

    pub(super) fn arithmetic(&self) -> &'static str {
        if self.rounds { "bf16" } else { "f32" }
    }
}

impl Inputs<'_> {
    /// The keys and the values of a tile.
    pub(super) fn factors(&self, tile: &Tile) -> [Matrix<'_>; 2] {
        let head = [tile.batch, tile.head / self.problem.group()];
        [self.key.matrix(head, &tile.keys), self.value.matrix(head, &tile.keys)]
    }
}

/// Writes `matrix` times `factor` to `dst`, with its rows `width` apart, and gives that copy.
pub(super) fn scaled_copy<'a>(
    isa: Isa,
    matrix: Matrix<'_>,
    factor: f32,
    dst: &'a mut [f32],
    width: usize,
) -> Matrix<'a> {
    let rows = matrix.dims()[0];
    matrix.copy_to(isa, dst, width);
    if factor != 1.0 {
        scale(isa, &mut dst[..rows * width], factor);
    }
    Matrix::by_rows(dst, [rows, width], width)
}

pub(super) fn scale(isa: Isa, values: &mut [f32], factor: f32) {
    dispatch!(isa, |_simd| values.iter_mut().for_each(|value| *value *= factor));
}

/// Without factors, the values stay as they are.
pub(super) fn scale_each(isa: Isa, values: &mut [f32], factors: &[f32]) {
    dispatch!(isa, |_simd| values
        .iter_mut()
        .zip(factors)
        .for_each(|(value, factor)| *value *= factor));
}

/// An output whose rows are contiguous, and are written by different tasks.
pub(super) struct Rows<'a> {
    pub(super) values: Disjoint<'a, f32>,
    pub(super) heads: Heads,
}

impl Rows<'_> {
    /// Writes the rows from this batch, head and position on.
    ///
    /// # Safety
    /// Nothing else may access them.
    pub(super) unsafe fn write(&self, isa: Isa, first: [usize; 3], rows: Matrix<'_>) {
        let (start, stride, [count, len]) =
            (self.heads.offset(first), self.heads.strides[2], rows.dims());
        let dst = self.values.pointer(start..start + (count - 1) * stride + len);
        // SAFETY: the bounds were checked, and the caller promises that the rows are ours.
        unsafe { rows.copy_to_raw(isa, dst, stride) };
    }
}

/// The outputs of the forward pass.
pub(super) struct Results<'a> {
    dst: Rows<'a>,
    statistics: Option<Disjoint<'a, [f32; 2]>>,
}

impl<'a> Results<'a> {
    /// The choice of a forward kernel.
    pub(super) fn choice(
        problem: &Problem,
        call: &Call,
        kernel: impl Fn(&Inputs<'_>, &Results<'_>, Args<'_>) + Send + Sync + 'static,
    ) -> Choice {
        let mut wanted = Vec::with_capacity(call.inputs.len());
        let placed = problem.place(call, &mut wanted);
        let (dst, heads) = Heads::with_rows(&call.outputs[0], DataType::F32, BY_POSITION);
        let outputs =
            [dst].into_iter().chain(call.outputs.get(1).map(|own| own.row_major())).collect();
        let kernel = move |mut args: Args<'_>| match placed.inputs(&args) {
            Ok(inputs) => {
                let dst = Rows { values: Disjoint::new(args.output(0)), heads };
                let statistics =
                    Some(args.output(1)).filter(|own| !own.is_empty()).map(Disjoint::new);
                kernel(&inputs, &Results { dst, statistics }, args);
            }
            Err(error) => args.fail(error),
        };
        Choice::new(kernel, wanted, outputs).skips_unwanted(call, 1)
    }

    /// A query's row of the result.
    ///
    /// # Safety
    /// Nothing else may access it.
    #[expect(clippy::mut_from_ref, reason = "the caller promises exclusive access")]
    pub(super) unsafe fn row(&self, query: [usize; 3]) -> &mut [f32] {
        let start = self.dst.heads.offset(query);
        // SAFETY: the caller's promise is passed on.
        unsafe { self.dst.values.slice(start..start + self.dst.heads.dims[3]) }
    }

    /// Normalises a query's row, which holds its weighted values. `scratch` is twice as long as that.
    ///
    /// # Safety
    /// Nothing else may access this query's outputs.
    #[inline(always)]
    pub(super) unsafe fn finish(
        &self,
        inputs: &Inputs<'_>,
        query @ [batch, head, position]: [usize; 3],
        [greatest, sum]: [f32; 2],
        scratch: &mut [f32],
    ) {
        // SAFETY: the caller's promise is passed on.
        let (row, problem) = (unsafe { self.row(query) }, &inputs.problem);
        let (normaliser, mut is_finite) = (problem.normaliser(sum), true);
        match normaliser {
            Some(factor) => {
                for value in &mut *row {
                    *value *= factor;
                    is_finite &= value.is_finite();
                }
            }
            None => row.fill(0.0),
        }
        let mut own = [if sum > 0.0 { greatest } else { 0.0 }, normaliser.unwrap_or(0.0)];
        // A hidden value has a weight of zero, but zero times infinity is NaN.
        if !is_finite && sum > 0.0 && problem.hides_keys() {
            own = inputs.attend(query, row, scratch);
        }
        if let Some(statistics) = &self.statistics {
            let at = (batch * problem.heads + head) * problem.queries + position;
            // SAFETY: as above.
            unsafe { statistics.slice(at..at + 1)[0] = own };
        }
    }
}

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let (tiling, Problem { batch, heads, depth, value_depth, .. }) =
        (Tiling::new(problem, call), *problem);
    let [queries, sums] = [depth, value_depth].map(|rows| rows * TILE_QUERIES);
    let parts = [queries, sums, TILE_LEN, 2 * TILE_LEN, 2 * TILE_QUERIES, tiling.scratch];
    let choice = Results::choice(problem, call, move |inputs, results, mut args| {
        let (isa, blocks) = (args.isa, tiling.query_blocks);
        args.workers.for_each(batch * heads * blocks, |task, mut scratch| {
            // Under a causal mask the last blocks are the longest, and so go first.
            let (head, queries) = (task / blocks, tiling.queries(blocks - 1 - task % blocks));
            let buffers = carve(&mut scratch, parts);
            // SAFETY: tasks differ in their batch, head or queries, and each runs once.
            unsafe {
                attend(
                    isa,
                    &tiling,
                    inputs,
                    ([head / heads, head % heads], queries),
                    buffers,
                    results,
                )
            };
        });
    });
    Ok(choice.thread_scratch(parts.iter().sum()).arithmetic(tiling.arithmetic()))
}

/// # Safety
/// Nothing else may access these queries' outputs.
unsafe fn attend(
    isa: Isa,
    tiling: &Tiling,
    inputs: &Inputs<'_>,
    (head, queries): ([usize; 2], Range<usize>),
    [packed, sums, scores, spare, running, scratch]: [&mut [f32]; 6],
    results: &Results<'_>,
) {
    let (count, Problem { scale, value_depth, .. }) = (queries.len(), inputs.problem);
    let width = count.next_multiple_of(isa.lanes());
    let query =
        scaled_copy(isa, inputs.query.matrix(head, &queries).transposed(), scale, packed, width);
    let (sums, [greatest, totals]) =
        (&mut sums[..value_depth * width], carve(&mut &mut *running, [width; 2]));
    greatest.fill(f32::NEG_INFINITY);
    totals.fill(0.0);
    let (mut multiplier, mut is_begun) =
        (Multiplier { isa, rounds: tiling.rounds, scratch }, false);
    for tile in tiling.tiles(inputs, head, &queries) {
        let Some(changes) = inputs.survey(isa, &tile, greatest) else { continue };
        let (factors @ [keys, values], scores) =
            (inputs.factors(&tile), &mut scores[..tile.keys.len() * width]);
        multiplier.multiply(keys, query, scores, false);
        inputs.finish_scores(isa, (&tile, changes), [scores, &mut []], spare);
        let earlier = if is_begun { &mut *sums } else { &mut [] };
        let mut softmax = Softmax { scores, greatest, totals, sums: earlier, factors };
        dispatch!(isa, |simd| softmax.advance(simd));
        let (dropout, spare) = spare.split_at_mut(TILE_LEN);
        scale_each(isa, scores, inputs.dropout_factors(isa, &tile, scores.len(), dropout, spare));
        let weights = Matrix::by_rows(scores, [tile.keys.len(), width], width);
        multiplier.multiply(values.transposed(), weights, sums, is_begun);
        is_begun = true;
    }
    let [batch, head] = head;
    // SAFETY: the caller promises that these rows are ours.
    unsafe {
        if is_begun {
            let rows = Matrix::by_rows(sums, [value_depth, count], width).transposed();
            results.dst.write(isa, [batch, head, queries.start], rows);
        }
        dispatch!(isa, |_simd| for (column, position) in queries.enumerate() {
            results.finish(
                inputs,
                [batch, head, position],
                [greatest[column], totals[column]],
                sums,
            );
        });
    }
}

/// Asks for the rows of keys and values that the next tile will probably read.
#[inline(always)]
pub(super) fn prefetch_next<S: Simd>(simd: S, factors: &[Matrix<'_>; 2], key: usize) {
    for factor in factors {
        let [keys, len] = factor.dims();
        let row = factor.values().as_ptr().wrapping_add((keys + key) * factor.strides()[0]);
        for offset in (0..len).step_by(LINE_VALUES) {
            simd.prefetch(row.wrapping_add(offset));
        }
    }
}

/// One step of the running softmax.
struct Softmax<'a> {
    /// They become the weights, `exp(score − greatest)`.
    scores: &'a mut [f32],
    /// For each query, of this tile and the earlier ones: the greatest score, and the sum of the weights.
    greatest: &'a mut [f32],
    totals: &'a mut [f32],
    /// The earlier tiles' weighted values, which shrink as their weights do.
    sums: &'a mut [f32],
    factors: [Matrix<'a>; 2],
}

impl Softmax<'_> {
    #[inline(always)]
    fn advance<S: Simd>(&mut self, simd: S) {
        let (width, mut column) = (self.greatest.len(), 0);
        while column + BUNDLE * S::LANES <= width {
            self.advance_columns::<S, BUNDLE>(simd, column);
            column += BUNDLE * S::LANES;
        }
        match (width - column) / S::LANES {
            0 => {}
            1 => self.advance_columns::<S, 1>(simd, column),
            2 => self.advance_columns::<S, 2>(simd, column),
            _ => self.advance_columns::<S, 3>(simd, column),
        }
    }

    #[inline(always)]
    fn advance_columns<S: Simd, const V: usize>(&mut self, simd: S, column: usize) {
        let (width, columns) = (self.greatest.len(), column..column + V * S::LANES);
        assert!(columns.end <= width);
        let old = F32::<Bundle<S, V>>::load(simd, &self.greatest[column..]);
        let mut greatest = old;
        for row in self.scores.chunks_exact(width) {
            greatest = greatest.at_least(F32::load(simd, &row[columns.clone()]));
        }
        greatest.store_all(&mut self.greatest[column..]);
        let greatest = finite_or_zero(greatest);
        let mut total = greatest.constant(0.0);
        for (key, row) in self.scores.chunks_exact_mut(width).enumerate() {
            if column == 0 {
                prefetch_next(simd, &self.factors, key);
            }
            let row = &mut row[columns.clone()];
            let weights = (F32::load(simd, row) - greatest).exp_non_positive();
            weights.store_all(row);
            total += weights;
        }
        let (shrinking, totals) = ((old - greatest).exp_non_positive(), &mut self.totals[column..]);
        F32::load(simd, totals).mul_add(shrinking, total).store_all(totals);
        for row in self.sums.chunks_exact_mut(width) {
            let row = &mut row[columns.clone()];
            (F32::load(simd, row) * shrinking).store_all(row);
        }
    }
}

/// What is subtracted from scores whose greatest this is. If all are −∞, their weights must be 0, not NaN.
#[inline(always)]
pub(super) fn finite_or_zero<S: Lanewise>(greatest: F32<S>) -> F32<S> {
    greatest.eq(greatest.constant(f32::NEG_INFINITY)).select(greatest.constant(0.0), greatest)
}
