//! A few queries against many keys, as a decoder has for each token. Memory bounds it.
//!
//! The keys are cut into stretches, whose number depends on the problem alone. A task reads one
//! stretch of one key head, once for all the query heads that share it. The stretches' results are
//! then joined in order, so they have the same bits at any number of threads.

use super::problem::{Inputs, Problem};
use super::tiled::{Results, finite_or_zero, scale};
use crate::Isa;
use crate::copy::Matrix;
use crate::cpu::{TASK_ELEMENTS, Workers, carve};
use crate::gemm::{Multiplier, ProductSize, even_part};
use crate::memory::LINE_VALUES;
use crate::plan::{Call, Choice, Decline, decline_unless};
use oxidnn_simd::{MAX_LANES, Simd, dispatch};
use std::ops::Range;

/// With more, a vector of queries is full enough for the tiles to be faster.
const MAX_QUERIES: usize = 4;
/// The most keys of a stretch. Their values then wait in the first or the second cache.
const STRETCH_KEYS: usize = 128;

/// Keys from one head of one sequence.
struct Stretch {
    batch: usize,
    key_head: usize,
    keys: Range<usize>,
}

#[derive(Clone, Copy)]
struct Split {
    stretches: usize,
    /// The queries that share a key head.
    rows: usize,
    /// A stretch's result: the weighted values of each query, then each one's greatest score and sum of weights.
    partial_len: usize,
    stretches_per_task: usize,
}

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let Problem { batch, key_heads, queries, keys, depth, value_depth, .. } = *problem;
    decline_unless(queries <= MAX_QUERIES, "there are many queries")?;
    decline_unless(problem.kept.is_none(), "it has dropout")?;
    let are_whole = [depth, value_depth].iter().all(|len| len.is_multiple_of(call.isa.lanes()));
    decline_unless(are_whole, "a head is not whole vectors")?;
    let (stretches, rows) = (keys.div_ceil(STRETCH_KEYS), problem.group() * queries);
    // Long tasks read long runs of memory, for which the prefetchers have time to get ahead.
    let least = (TASK_ELEMENTS / 2).div_ceil(keys / stretches * (depth + value_depth));
    let stretches_per_task = (batch * key_heads * stretches).div_ceil(2 * call.threads).max(least);
    let split = Split {
        stretches,
        rows,
        partial_len: (rows * (value_depth + 2)).next_multiple_of(MAX_LANES),
        stretches_per_task,
    };
    let partials = batch * key_heads * stretches * split.partial_len;
    let products =
        Multiplier::scratch(false, ProductSize { rows, columns: value_depth, steps: STRETCH_KEYS });
    let choice = Results::choice(problem, call, move |inputs, results, mut args| {
        let partials = &mut args.scratch[..partials];
        split.attend(args.isa, &mut args.workers, inputs, partials);
        split.join(args.isa, &mut args.workers, inputs, partials, results);
    });
    Ok(choice.shared_scratch(partials).thread_scratch(rows * STRETCH_KEYS + products))
}

impl Split {
    /// The batch, the head and the position of one of the queries that share a key head.
    fn query(inputs: &Inputs<'_>, [batch, key_head]: [usize; 2], row: usize) -> [usize; 3] {
        let queries = inputs.problem.queries;
        [batch, key_head * inputs.problem.group() + row / queries, row % queries]
    }

    fn attend(
        &self,
        isa: Isa,
        workers: &mut Workers<'_>,
        inputs: &Inputs<'_>,
        partials: &mut [f32],
    ) {
        let Problem { key_heads, queries, keys, .. } = inputs.problem;
        let chunk_len = self.stretches_per_task * self.partial_len;
        workers.for_each_chunk(partials, chunk_len, |task, partials, scratch| {
            for (index, partial) in
                (task * self.stretches_per_task..).zip(partials.chunks_mut(self.partial_len))
            {
                let (head, own) = (index / self.stretches, index % self.stretches);
                let (batch, own) =
                    (head / key_heads, even_part(keys, MAX_LANES, self.stretches, own));
                let seen = inputs.windows(batch, &(0..queries));
                let keys = own.start.max(seen.start)..own.end.min(seen.end);
                self.attend_to(
                    isa,
                    inputs,
                    &Stretch { batch, key_head: head % key_heads, keys },
                    partial,
                    scratch,
                );
            }
        });
    }

    fn attend_to(
        &self,
        isa: Isa,
        inputs: &Inputs<'_>,
        Stretch { batch, key_head, keys }: &Stretch,
        mut partial: &mut [f32],
        mut scratch: &mut [f32],
    ) {
        let (head, rows) = ([*batch, *key_head], self.rows);
        let [sums, greatest, totals] =
            carve(&mut partial, [rows * inputs.problem.value_depth, rows, rows]);
        if keys.is_empty() {
            greatest.fill(f32::NEG_INFINITY);
            return totals.fill(0.0);
        }
        let factors @ [_, values] = [inputs.key, inputs.value].map(|own| own.matrix(head, keys));
        let [scores] = carve(&mut scratch, [rows * STRETCH_KEYS]);
        let query = |row| Split::query(inputs, head, row);
        dispatch!(isa, |simd| for first in (0..keys.len()).step_by(isa.lanes()) {
            for (row, scores) in scores.chunks_exact_mut(STRETCH_KEYS).enumerate() {
                // In one burst, the requests would wait for each other while nothing is computed.
                let share = |row: usize| first + row * isa.lanes() / rows;
                prefetch(simd, factors, share(row)..share(row + 1));
                let query = inputs.query.row(query(row));
                dot_products(simd, query, factors[0], first, &mut scores[first..]);
            }
        });
        for (row, scores) in scores.chunks_exact_mut(STRETCH_KEYS).enumerate() {
            let scores = &mut scores[..keys.len().next_multiple_of(isa.lanes())];
            scale(isa, scores, inputs.problem.scale);
            inputs.finish_row(isa, query(row), keys, scores);
            [greatest[row], totals[row]] = dispatch!(isa, |simd| exponentiate(simd, scores));
        }
        let weights = Matrix::by_rows(scores, [rows, keys.len()], STRETCH_KEYS);
        Multiplier { isa, rounds: false, scratch }.multiply(weights, values, sums, false);
    }

    fn join(
        &self,
        isa: Isa,
        workers: &mut Workers<'_>,
        inputs: &Inputs<'_>,
        partials: &[f32],
        results: &Results<'_>,
    ) {
        let (Problem { batch, key_heads, value_depth, .. }, rows) = (inputs.problem, self.rows);
        let (heads, head_len) = (batch * key_heads, self.stretches * self.partial_len);
        let per_task = TASK_ELEMENTS.div_ceil(head_len);
        workers.for_each(heads.div_ceil(per_task), |task, scratch| {
            for head in task * per_task..heads.min((task + 1) * per_task) {
                let partials =
                    partials[head * head_len..][..head_len].chunks_exact(self.partial_len);
                dispatch!(isa, |_simd| for row in 0..rows {
                    let query = Split::query(inputs, [head / key_heads, head % key_heads], row);
                    let (at, mut total) = (rows * value_depth + row, 0.0);
                    let greatest =
                        partials.clone().fold(f32::NEG_INFINITY, |most, own| most.max(own[at]));
                    // SAFETY: each query belongs to one key head, and each task runs once.
                    let dst = unsafe { results.row(query) };
                    dst.fill(0.0);
                    for partial in partials.clone().filter(|own| own[at + rows] != 0.0) {
                        let factor = (partial[at] - greatest).exp();
                        total += factor * partial[at + rows];
                        for (sum, value) in dst.iter_mut().zip(&partial[row * value_depth..]) {
                            *sum += factor * value;
                        }
                    }
                    // SAFETY: as above.
                    unsafe { results.finish(inputs, query, [greatest, total], scratch) };
                });
            }
        });
    }
}

/// Asks for the values of `own` keys, and for the keys two vectors further on.
#[inline(always)]
fn prefetch<S: Simd>(simd: S, [keys, values]: [Matrix<'_>; 2], own: Range<usize>) {
    for (matrix, lead) in [(keys, 2 * S::LANES), (values, 0)] {
        for key in own.start + lead..own.end + lead {
            let row = matrix.values().as_ptr().wrapping_add(key * matrix.strides()[0]);
            for offset in (0..matrix.dims()[1]).step_by(LINE_VALUES) {
                simd.prefetch(row.wrapping_add(offset));
            }
        }
    }
}

/// Writes the products of `query` with a vector of keys from `first` on. Lanes past the last key repeat it.
#[inline(always)]
fn dot_products<S: Simd>(simd: S, query: &[f32], keys: Matrix<'_>, first: usize, dst: &mut [f32]) {
    let mut sums = [simd.splat(0.0); MAX_LANES];
    // Eight keys at a time keep the multipliers busy, and their addresses fit the registers.
    for (group, sums) in sums[..S::LANES].chunks_mut(8).enumerate() {
        let key = |lane: usize| (first + 8 * group + lane).min(keys.dims()[0] - 1);
        let mut rows = [query; 8];
        for (lane, row) in rows[..sums.len()].iter_mut().enumerate() {
            *row = &keys.row(key(lane))[..query.len()];
        }
        let mut at = 0;
        while at + S::LANES <= query.len() {
            let factor = simd.load(&query[at..at + S::LANES]);
            for (sum, row) in sums.iter_mut().zip(rows) {
                *sum = factor.mul_add(simd.load(&row[at..at + S::LANES]), *sum);
            }
            at += S::LANES;
        }
    }
    simd.transpose(&mut sums);
    let mut total = sums[0];
    for &part in &sums[1..S::LANES] {
        total += part;
    }
    total.store(dst);
}

/// Turns whole vectors of scores into weights. Gives the greatest score and the sum of the weights.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, scores: &mut [f32]) -> [f32; 2] {
    let mut greatest = simd.splat(f32::NEG_INFINITY);
    for lanes in scores.chunks_exact(S::LANES) {
        greatest = greatest.at_least(simd.load(lanes));
    }
    let greatest = greatest.reduce(
        #[inline(always)]
        |a, b| a.at_least(b),
    );
    let (centre, mut total) = (finite_or_zero(simd.splat(greatest)), simd.splat(0.0));
    for lanes in scores.chunks_exact_mut(S::LANES) {
        let weights = (simd.load(lanes) - centre).exp_non_positive();
        weights.store(lanes);
        total += weights;
    }
    [greatest, total.sum()]
}
