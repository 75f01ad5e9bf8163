//! Attention, one query and one key at a time.

use super::problem::{BY_HEAD, Inputs, Operand, Problem};
use crate::memory::Heads;
use crate::plan::{Args, Call, Choice, Decline};
use crate::scalar::wide_dot;
use crate::{DataType, MemoryDesc};
use bytemuck::cast_slice_mut;

fn add_scaled(sums: &mut [f64], factor: f64, values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += factor * f64::from(value));
}

/// The batch, the head and the position of every query.
fn queries(problem: &Problem) -> impl Iterator<Item = [usize; 3]> + use<> {
    let Problem { batch, heads, queries, .. } = *problem;
    (0..batch * heads * queries)
        .map(move |at| [at / queries / heads, at / queries % heads, at % queries])
}

impl Inputs<'_> {
    /// The index of a key among the keys and the values, for this query.
    fn key_index(&self, [batch, head, _]: [usize; 3], key: usize) -> [usize; 3] {
        [batch, head / self.problem.group(), key]
    }

    /// A score, and its derivative by the product of the query and the key.
    fn score(&self, query: [usize; 3], key: usize) -> (f64, f64) {
        let Problem { scoring, scale, .. } = self.problem;
        let bias = self.bias.map_or(0.0, |bias| bias.at(query, key).into());
        if bias == f64::NEG_INFINITY || self.mask.is_some_and(|mask| mask.at(query, key) == 0) {
            return (f64::from(scoring.fill.0) + bias, 0.0);
        }
        let scale = f64::from(scale);
        let scaled =
            scale * wide_dot(self.query.row(query), self.key.row(self.key_index(query, key)));
        let Some(cap) = scoring.soft_cap.map(|cap| f64::from(cap.0)) else {
            return (scaled + bias, scale);
        };
        let bent = (scaled / cap).tanh();
        (cap * bent + bias, scale * (1.0 - bent * bent))
    }

    /// What dropout multiplies a weight by.
    fn dropout_factor(&self, query: [usize; 3], key: usize) -> f64 {
        let is_dropped = self.kept.is_some_and(|kept| kept.at(query, key) == 0);
        if is_dropped { 0.0 } else { self.problem.kept_scale.into() }
    }

    /// A query's greatest score, and the sum of its weights `exp(score − greatest)`.
    fn softmax(&self, query: [usize; 3]) -> (f64, f64) {
        let scores = self.window(query[0], query[2]).map(|key| self.score(query, key).0);
        let greatest = scores.clone().try_fold(f64::NEG_INFINITY, |greatest, score| {
            (score < f64::INFINITY).then(|| greatest.max(score))
        });
        match greatest {
            None => (0.0, f64::NAN),
            Some(f64::NEG_INFINITY) => (0.0, 0.0),
            Some(greatest) => (greatest, scores.map(|score| (score - greatest).exp()).sum()),
        }
    }

    /// Writes a query's result to `dst`, and gives its statistics. `scratch` is twice as long as `dst`.
    pub(super) fn attend(
        &self,
        query: [usize; 3],
        dst: &mut [f32],
        scratch: &mut [f32],
    ) -> [f32; 2] {
        let (greatest, sum) = self.softmax(query);
        let normaliser = self.problem.normaliser(sum as f32);
        dst.fill(normaliser.unwrap_or(0.0));
        if sum > 0.0 && !dst.is_empty() {
            let sums: &mut [f64] = cast_slice_mut(&mut scratch[..2 * dst.len()]);
            sums.fill(0.0);
            for key in self.window(query[0], query[2]) {
                let weight = (self.score(query, key).0 - greatest).exp() / sum;
                if weight > 0.0 {
                    let weight = weight * self.dropout_factor(query, key);
                    add_scaled(sums, weight, self.value.row(self.key_index(query, key)));
                }
            }
            dst.iter_mut().zip(sums).for_each(|(value, sum)| *value = *sum as f32);
        }
        [greatest as f32, normaliser.unwrap_or(0.0)]
    }
}

fn plain_outputs(call: &Call) -> Vec<MemoryDesc> {
    call.outputs.iter().map(|output| output.row_major().f32()).collect()
}

pub(super) fn forward(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let mut wanted = Vec::new();
    let (placed, len) = (problem.place(call, &mut wanted), problem.value_depth);
    let kernel = move |mut args: Args<'_>| {
        let inputs = match placed.inputs(&args) {
            Ok(inputs) => inputs,
            Err(error) => return args.fail(error),
        };
        let (dst, statistics) = (args.output::<f32>(0), args.output::<[f32; 2]>(1));
        for (at, query) in queries(&inputs.problem).enumerate() {
            let own = inputs.attend(query, &mut dst[at * len..][..len], args.scratch);
            statistics.get_mut(at).into_iter().for_each(|slot| *slot = own);
        }
    };
    Ok(Choice::new(kernel, wanted, plain_outputs(call)).shared_scratch(2 * len))
}

/// It works out the result and the statistics anew, and so does not read them.
pub(super) fn backward(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let (diff_dst, heads) = Heads::with_rows(&call.inputs[0], DataType::F32, BY_HEAD);
    let mut wanted = vec![diff_dst, call.inputs[1].compact(), call.inputs[2].compact()];
    let (placed, outputs) = (problem.place(call, &mut wanted), plain_outputs(call));
    let layouts = Vec::from_iter(outputs.iter().map(|own| Heads::of(own).expect("it is dense")));
    let counts: [usize; 4] =
        [0, 1, 2, 3].map(|at| outputs.get(at).map_or(0, MemoryDesc::element_count));
    let total = counts.iter().sum::<usize>();
    let kernel = move |mut args: Args<'_>| {
        let inputs = match placed.inputs(&args) {
            Ok(inputs) => inputs,
            Err(error) => return args.fail(error),
        };
        let diff_dst = Operand { values: args.input::<f32>(0), heads };
        let mut sums: &mut [f64] =
            cast_slice_mut(&mut std::mem::take(&mut args.scratch)[..2 * total]);
        sums.fill(0.0);
        let mut sums = counts.map(|count| sums.split_off_mut(..count).expect("it holds them all"));
        let mut add = |output: usize, (index, column), factor, values: &[f32]| {
            if !values.is_empty() {
                let start = layouts[output].offset(index) + column * layouts[output].strides[3];
                add_scaled(&mut sums[output][start..], factor, values);
            }
        };
        for query in queries(&inputs.problem) {
            let ((greatest, sum), incoming) = (inputs.softmax(query), diff_dst.row(query));
            let terms = inputs.window(query[0], query[2]).filter(|_| sum != 0.0).map(|key| {
                let ((score, slope), index) =
                    (inputs.score(query, key), inputs.key_index(query, key));
                (
                    index,
                    (score - greatest).exp() / sum,
                    slope,
                    wide_dot(incoming, inputs.value.row(index)) * inputs.dropout_factor(query, key),
                )
            });
            let mean: f64 = terms.clone().map(|(_, weight, _, diff)| weight * diff).sum();
            for (index, weight, slope, diff_weight) in terms {
                let diff_score = weight * (diff_weight - mean);
                add(0, (query, 0), diff_score * slope, inputs.key.row(index));
                add(1, (index, 0), diff_score * slope, inputs.query.row(query));
                add(2, (index, 0), weight * inputs.dropout_factor(query, index[2]), incoming);
                if inputs.bias.is_some() {
                    add(3, (query, index[2]), diff_score, &[1.0]);
                }
            }
        }
        for (output, sums) in sums.into_iter().enumerate() {
            args.output::<f32>(output)
                .iter_mut()
                .zip(sums)
                .for_each(|(own, sum)| *own = *sum as f32);
        }
    };
    Ok(Choice::new(kernel, wanted, outputs).shared_scratch(2 * total.max(1)))
}
