//! A validated attention, and its inputs as all kernels see them.

use super::{Attention, Scoring, Undefined};
use crate::copy::Matrix;
use crate::gemm::flops;
use crate::memory::Heads;
use crate::plan::{Args, Call, Describe, Signature, check_per_sequence};
use crate::{DataType, MemoryDesc, Result, ensure};
use std::ops::Range;

const NAME: &str = Attention::NAME;
pub(super) const BY_HEAD: [usize; 4] = [0, 1, 2, 3];
/// The order of axes in which projections give heads, and take them.
pub(super) const BY_POSITION: [usize; 4] = [0, 2, 1, 3];

#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub(super) batch: usize,
    pub(super) heads: usize,
    pub(super) key_heads: usize,
    pub(super) queries: usize,
    pub(super) keys: usize,
    pub(super) depth: usize,
    pub(super) value_depth: usize,
    pub(super) scoring: Scoring,
    pub(super) scale: f32,
    /// The numbers of these inputs. The key and the value follow the query.
    query: usize,
    mask: Option<usize>,
    pub(super) bias: Option<usize>,
    lengths: Option<usize>,
    pub(super) kept: Option<usize>,
    /// What dropout multiplies the kept weights by.
    pub(super) kept_scale: f32,
}

impl Problem {
    /// The query is the input with the number `query`.
    pub(super) fn new(attention: &Attention, query: usize) -> Result<Problem> {
        let Attention { scoring, factors: [q, k, v], .. } = attention;
        ensure!(
            (2..=4).contains(&q.rank()) && [k.rank(), v.rank()] == [q.rank(); 2],
            NAME,
            "query {q}, key {k} and value {v} should have one rank, from 2 to 4"
        );
        let [batch, heads, queries, depth] = Heads::dims_of(q);
        let [value_batch, key_heads, keys, value_depth] = Heads::dims_of(v);
        ensure!(
            value_batch == batch && Heads::dims_of(k) == [batch, key_heads, keys, depth],
            NAME,
            "key {k} should have the batch and the depth of query {q}, and the heads and positions of value {v}"
        );
        ensure!(
            heads.is_multiple_of(key_heads),
            NAME,
            "{heads} query heads do not fall into groups for {key_heads} key heads"
        );
        let scale = scoring.scale.map_or((depth.max(1) as f64).powf(-0.5) as f32, |own| own.0);
        ensure!(scale.is_finite(), NAME, "the scale should be finite, but is {scale}");
        let (cap, fill) = (scoring.soft_cap.map_or(1.0, |cap| cap.0), scoring.fill.0);
        ensure!(
            cap.is_normal() && cap > 0.0,
            NAME,
            "the soft cap should be positive, but is {cap}"
        );
        ensure!(fill < f32::INFINITY, NAME, "the fill should be finite or -inf, but is {fill}");

        let scores = [batch, heads, queries, keys];
        let (kept, probability) = attention.dropout.as_ref().map(|own| (&own.0, own.1.0)).unzip();
        let probability = probability.unwrap_or(0.0);
        ensure!(
            (0.0..1.0).contains(&probability),
            NAME,
            "the probability of dropout should be from 0 to below 1, but is {probability}"
        );
        let [mask, bias, lengths] =
            [&attention.mask, &attention.bias, &attention.lengths].map(Option::as_ref);
        for (role, desc) in [("mask", mask), ("bias", bias), ("kept", kept)] {
            let Some(desc) = desc else { continue };
            let fills = |(own, size): (usize, usize)| own == 1 || own == size;
            ensure!(
                desc.rank() <= q.rank() && Heads::dims_of(desc).into_iter().zip(scores).all(fills),
                NAME,
                "{role} is {desc}, but should broadcast to {:?}",
                &scores[4 - q.rank()..]
            );
        }
        let mut numbers = query + 3..;
        let [mask, bias, lengths, kept] =
            [mask, bias, lengths, kept].map(|own| own.and_then(|_| numbers.next()));
        let scoring = *scoring;
        Ok(Problem {
            batch,
            heads,
            key_heads,
            queries,
            keys,
            depth,
            value_depth,
            scoring,
            scale,
            query,
            mask,
            bias,
            lengths,
            kept,
            kept_scale: (1.0 - probability).recip(),
        })
    }

    /// Appends the forward pass's inputs to a signature that has only floats so far.
    pub(super) fn add_inputs(
        &self,
        attention: &Attention,
        signature: Signature,
    ) -> Result<Signature> {
        let [query, key, value] = &attention.factors;
        let signature = signature.input("query", query).input("key", key).input("value", value);
        let mut signature = signature.floats_only(NAME)?.precision(attention.precision);
        let flags = |signature: Signature, role, desc: &MemoryDesc| -> Result<Signature> {
            ensure!(
                desc.data_type() == DataType::Bool,
                NAME,
                "{role} is {desc}, but should be bool"
            );
            Ok(signature.input(role, desc))
        };
        if let Some(mask) = &attention.mask {
            signature = flags(signature, "mask", mask)?;
        }
        if let Some(bias) = &attention.bias {
            let is_float = bias.data_type().computes_in_f32();
            ensure!(is_float, NAME, "bias is {bias}, but should be f32, f16 or bf16");
            signature = signature.input("bias", bias);
        }
        if let Some(lengths) = &attention.lengths {
            signature = signature.per_sequence(NAME, "lengths", lengths, self.batch)?;
        }
        match &attention.dropout {
            Some((kept, _)) => flags(signature, "kept", kept),
            None => Ok(signature),
        }
    }

    /// Of both products, if nothing is hidden.
    pub(super) fn flops(&self) -> u64 {
        let depths = self.depth + self.value_depth;
        flops([self.batch, self.heads, self.queries, self.keys, depths].iter())
    }

    /// How many query heads share a key head.
    pub(super) fn group(&self) -> usize {
        self.heads.checked_div(self.key_heads).unwrap_or(0)
    }

    /// Appends the layouts in which kernels read the forward pass's inputs to `wanted`.
    pub(super) fn place(&self, call: &Call, wanted: &mut Vec<MemoryDesc>) -> Placed {
        let mut place = |input: usize, data_type| {
            let (desc, heads) = Heads::with_rows(&call.inputs[input], data_type, BY_HEAD);
            wanted.push(desc);
            heads
        };
        let factors = [0, 1, 2].map(|factor| place(self.query + factor, DataType::F32));
        let mask = self.mask.map(|input| (input, place(input, DataType::Bool)));
        let bias = self.bias.map(|input| (input, place(input, DataType::F32)));
        self.lengths.map(|input| place(input, DataType::I64));
        let kept = self.kept.map(|input| (input, place(input, DataType::Bool)));
        Placed { problem: *self, factors, mask, bias, kept }
    }

    /// What turns a query's weighted values into its result, given the sum of its weights. With
    /// `None` the result is zeros, whatever they are.
    pub(super) fn normaliser(&self, sum: f32) -> Option<f32> {
        match self.scoring.undefined {
            Undefined::ZerosIfNoKey if sum == 0.0 => None,
            Undefined::Zeros if sum == 0.0 || sum.is_nan() => None,
            _ if sum == 0.0 => Some(f32::NAN),
            _ => Some(sum.recip()),
        }
    }

    pub(super) fn hides_keys(&self) -> bool {
        self.mask.or(self.bias).is_some() || self.scoring.window != [None; 2]
    }
}

/// A problem with the layouts of its inputs.
pub(super) struct Placed {
    pub(super) problem: Problem,
    factors: [Heads; 3],
    mask: Option<(usize, Heads)>,
    bias: Option<(usize, Heads)>,
    kept: Option<(usize, Heads)>,
}

impl Placed {
    pub(super) fn inputs<'a>(&self, args: &Args<'a>) -> Result<Inputs<'a>> {
        let problem = self.problem;
        let lengths = problem.lengths.map(|input| args.input(input));
        check_per_sequence(NAME, "lengths", lengths.unwrap_or_default(), problem.keys)?;
        let [query, key, value] = [0, 1, 2]
            .map(|at| Operand { values: args.input(problem.query + at), heads: self.factors[at] });
        let [mask, kept] = [self.mask, self.kept]
            .map(|own| own.map(|(input, heads)| Operand { values: args.input(input), heads }));
        let bias = self.bias.map(|(input, heads)| Operand { values: args.input(input), heads });
        Ok(Inputs { problem, query, key, value, mask, bias, lengths, kept })
    }
}

/// An input whose rows are contiguous.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a, T> {
    pub(super) values: &'a [T],
    pub(super) heads: Heads,
}

impl<'a, T: Copy> Operand<'a, T> {
    /// The row of a batch, a head and a position.
    #[inline(always)]
    pub(super) fn row(&self, index: [usize; 3]) -> &'a [T] {
        let len = self.heads.dims[3];
        if len == 0 { &[] } else { &self.values[self.heads.offset(index)..][..len] }
    }

    /// Of a mask or a bias, which may have one value for all keys.
    #[inline(always)]
    pub(super) fn at(&self, index: [usize; 3], key: usize) -> T {
        self.values[self.heads.offset(index) + key * self.heads.strides[3]]
    }
}

impl<'a> Operand<'a, f32> {
    /// Some positions of one head.
    #[inline]
    pub(super) fn matrix(&self, [batch, head]: [usize; 2], positions: &Range<usize>) -> Matrix<'a> {
        let values = &self.values[self.heads.offset([batch, head, positions.start])..];
        Matrix::by_rows(values, [positions.len(), self.heads.dims[3]], self.heads.strides[2])
    }
}

/// The forward pass's inputs in one execution.
pub(super) struct Inputs<'a> {
    pub(super) problem: Problem,
    pub(super) query: Operand<'a, f32>,
    pub(super) key: Operand<'a, f32>,
    pub(super) value: Operand<'a, f32>,
    pub(super) mask: Option<Operand<'a, u8>>,
    pub(super) bias: Option<Operand<'a, f32>>,
    lengths: Option<&'a [i64]>,
    pub(super) kept: Option<Operand<'a, u8>>,
}

impl Inputs<'_> {
    /// The keys within a query's window and its sequence's length. Neither end falls from one query to the next.
    #[inline]
    pub(super) fn window(&self, batch: usize, query: usize) -> Range<usize> {
        let Problem { queries, keys, scoring, .. } = self.problem;
        let length = self.lengths.map_or(keys, |lengths| lengths[batch] as usize) as i128;
        let first = scoring.first_position.map_or(length - queries as i128, |own| own as i128);
        let (position, [before, after]) = (first + query as i128, scoring.window);
        let end = after.map_or(length, |after| (position + after as i128 + 1).clamp(0, length));
        before.map_or(0, |before| (position - before as i128).clamp(0, end)) as usize..end as usize
    }

    /// The keys in the window of any of these queries.
    pub(super) fn windows(&self, batch: usize, queries: &Range<usize>) -> Range<usize> {
        self.window(batch, queries.start).start..self.window(batch, queries.end - 1).end
    }
}
