//! Attention.

use super::backward::{HasBackward, hint};
use super::{Backward, Scalar, Scoring};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{DataType, Error, MemoryDesc, Operator, Precision, Result};
use oxidnn_primitives as primitives;
use std::sync::Arc;

/// `softmax(scores) · value`, where a [`Scoring`] makes the scores of `query · keyᵀ`. Its memory is
/// linear in the number of positions, in the backward pass too.
///
/// The inputs are the query, the key and the value, each `[batch, heads, positions, depth]`. The key and
/// the value may have fewer heads. Any of these may follow, in this order:
///
/// | Input | Type | |
/// | --- | --- | --- |
/// | A mask | `bool` | True where a query may see a key. It broadcasts to `[batch, heads, queries, keys]` |
/// | A bias | Floats | Added to the scores. It broadcasts likewise, and has a gradient |
/// | Lengths | Integers | How many keys each sequence has |
/// | With `dropout`, what is kept | `bool` | False where a weight is dropped. It broadcasts as a mask does |
///
/// ```
/// use oxidnn_ops::{Tensor, ops::{Attention, Scoring}};
///
/// let (same, values) = (Tensor::full(&[2, 1], 1f32)?, Tensor::from_slice(&[2, 1], &[10f32, 20.0])?);
/// let mixed = same.apply(Attention::new(Scoring::new().causal()), &[&same, &values])?;
/// assert_eq!(mixed.to_vec::<f32>()?, [10.0, 15.0]);
/// # Ok::<(), oxidnn_ops::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Attention {
    /// How the scores are made.
    pub scoring: Scoring,
    /// The probability with which the caller has dropped weights. Those that are kept are scaled up to make good for it.
    pub dropout: Option<Scalar>,
    /// A second output has two `f32` for each query: its greatest score, and one over the sum of
    /// `exp(score − greatest)`.
    pub statistics: bool,
    /// How exact the factors are, if less so than the device's.
    pub precision: Precision,
}

impl Attention {
    /// With these scores.
    pub fn new(scoring: Scoring) -> Self {
        Attention { scoring, ..Attention::default() }
    }

    setters! {
        /// Sets the probability of dropout, whose flags are then the last input.
        dropout(probability: f32) = Some(Scalar(probability));
        /// Sets whether the statistics are a second output.
        statistics(statistics: bool) = statistics;
        /// Sets the precision of its products, if that is lower than the device's.
        precision(precision: Precision) = precision;
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Attention> {
        let refusal = || {
            let reason = format!(
                "it takes a query, a key and a value, and then perhaps a mask, a bias and lengths, but got {inputs:?}"
            );
            Error::invalid(self.name(), reason)
        };
        let ([query, key, value], rest) = inputs.split_first_chunk().ok_or_else(refusal)?;
        let mut attention =
            primitives::Attention::new(self.scoring, query, key, value).precision(self.precision);
        let mut rest = rest.iter().peekable();
        if let Some(probability) = self.dropout {
            let missing =
                || Error::invalid(self.name(), "dropout needs its flags as the last input");
            attention = attention.dropout(rest.next_back().ok_or_else(missing)?, probability.0);
        }
        if let Some(mask) = rest.next_if(|own| own.data_type() == DataType::Bool) {
            attention = attention.mask(mask);
        }
        if let Some(bias) = rest.next_if(|own| own.data_type().is_float()) {
            attention = attention.bias(bias);
        }
        if let Some(lengths) = rest.next() {
            attention = attention.lengths(lengths);
        }
        let attention = if self.statistics { attention.keep_statistics() } else { attention };
        rest.next().map_or(Ok(attention), |_| Err(refusal()))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        let saved =
            [0, 1].map(Saved::Output).into_iter().chain((0..inputs.len()).map(Saved::Input));
        let floats = (0..inputs.len()).filter(|&at| inputs[at].data_type().is_float());
        let (forward, name) = (self.clone().statistics(true), "attention backward");
        Ok(vec![Backward::gradient(
            name,
            &forward,
            inputs,
            Vec::from_iter(saved),
            Vec::from_iter(floats),
        )])
    }
}

on_primitive!(
    Attention,
    "attention",
    fn for_training(&self) -> Option<Arc<dyn Operator>> {
        (!self.statistics).then(|| Arc::new(self.clone().statistics(true)) as _)
    }
);

impl HasBackward for Attention {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let forward = self.describe(&backward.inputs)?.dst(&call.inputs()[1].compact());
        call.primitive(&hint(&forward, call)?.backward().diff_dst(&call.inputs()[0]))
    }
}
