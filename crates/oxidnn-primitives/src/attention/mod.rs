//! Scaled dot-product attention.

mod backward;
mod few_queries;
mod gradient;
mod masking;
mod problem;
mod reference;
mod scoring;
#[cfg(test)]
mod tests;
mod tiled;

pub use backward::AttentionBackward;
pub use scoring::{Scoring, Undefined};

use crate::plan::{Describe, Implementation, Signature, list_methods};
use crate::{DataType, Layout, MemoryDesc, Precision, Result, Scalar};
use problem::Problem;

/// `softmax(scores) · value`, where [`Scoring`] makes the scores of `query · keyᵀ`.
///
/// It works in tiles, so its memory is linear in the number of positions. It reads the heads where
/// they lie, if their last axis is contiguous. Tiles that the masks hide are skipped.
///
/// | Input | Dimensions | |
/// | --- | --- | --- |
/// | `query` | `[batch, heads, queries, depth]` | The three may all lack the first axis, or the first two |
/// | `key` | `[batch, key heads, keys, depth]` | Each key head serves as many neighbouring query heads |
/// | `value` | `[batch, key heads, keys, value depth]` | |
/// | `mask`, if asked for | Broadcasts to `[batch, heads, queries, keys]` | `bool`: true where a query may see a key |
/// | `bias`, if asked for | The same | Floats that are added to the scores |
/// | `lengths`, if asked for | `[batch]` | Integers. Keys from that position on are never read |
/// | `kept`, with dropout | Broadcasts as the mask does | `bool`: false where a weight is dropped |
///
/// The output is `[batch, heads, queries, value depth]`. By default the heads of one position lie
/// together, so joining them copies nothing. A key or a value that is not finite reaches only the
/// queries that see it.
///
/// ```
/// use oxidnn_primitives::{Attention, Cpu, DataType, Layout, MemoryDesc, Scoring};
///
/// let cpu = Cpu::new()?;
/// let desc = MemoryDesc::new(&[2, 1], DataType::F32, Layout::RowMajor)?;
/// let plan = Attention::new(Scoring::new().causal(), &desc, &desc, &desc).plan_forward(&cpu)?;
/// let (same, values, mut dst) = ([1f32, 1.0], [10f32, 20.0], [0f32; 2]);
/// let inputs = [(&same).into(), (&same).into(), (&values).into()];
/// plan.execute(&cpu, &inputs, &mut [(&mut dst).into()])?;
/// assert_eq!(dst, [10.0, 15.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    scoring: Scoring,
    /// The query, the key and the value.
    factors: [MemoryDesc; 3],
    mask: Option<MemoryDesc>,
    bias: Option<MemoryDesc>,
    lengths: Option<MemoryDesc>,
    /// The flags, and the probability of dropping.
    dropout: Option<(MemoryDesc, Scalar)>,
    dst: Option<MemoryDesc>,
    statistics: bool,
    precision: Precision,
}

impl Attention {
    /// Lets `query` attend to `key` and `value`, which are `f32`, `f16` or `bf16`.
    pub fn new(scoring: Scoring, query: &MemoryDesc, key: &MemoryDesc, value: &MemoryDesc) -> Self {
        Attention {
            scoring,
            factors: [query, key, value].map(Clone::clone),
            mask: None,
            bias: None,
            lengths: None,
            dropout: None,
            dst: None,
            statistics: false,
            precision: Precision::F32,
        }
    }

    /// Adds the input `mask`.
    pub fn mask(self, mask: &MemoryDesc) -> Self {
        Attention { mask: Some(mask.clone()), ..self }
    }

    /// Adds the input `bias`.
    pub fn bias(self, bias: &MemoryDesc) -> Self {
        Attention { bias: Some(bias.clone()), ..self }
    }

    /// Adds the input `lengths`.
    pub fn lengths(self, lengths: &MemoryDesc) -> Self {
        Attention { lengths: Some(lengths.clone()), ..self }
    }

    /// Adds the input `kept`, which the caller has drawn. After the softmax, weights that are not
    /// kept become zero, and the others are divided by `1 − probability`.
    pub fn dropout(self, kept: &MemoryDesc, probability: f32) -> Self {
        Attention { dropout: Some((kept.clone(), Scalar(probability))), ..self }
    }

    /// Adds the output `statistics`, which the backward pass needs: two `f32` for each query.
    pub fn keep_statistics(self) -> Self {
        Attention { statistics: true, ..self }
    }

    /// Sets how exact the factors of both products are, if less so than the engine's.
    pub fn precision(self, precision: Precision) -> Self {
        Attention { precision, ..self }
    }

    /// Sets the result's layout and type.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        Attention { dst: Some(dst.clone()), ..self }
    }

    /// The query's dimensions with another last one, and an open layout.
    fn per_query(&self, last: usize, data_type: DataType) -> Result<MemoryDesc> {
        let mut dims = crate::memory::Dims::from(self.factors[0].dims());
        dims.pop();
        dims.push(last);
        MemoryDesc::new(&dims, data_type, Layout::Any)
    }

    fn statistics_desc(&self) -> Result<MemoryDesc> {
        Ok(self.per_query(2, DataType::F32)?.row_major())
    }
}

list_methods!(Attention, plan_forward);

const BACKWARD_IMPLEMENTATIONS: &[Implementation<Problem>] = &[
    Implementation { name: "tiled", plan: gradient::plan },
    Implementation { name: "reference", plan: reference::backward },
];

impl Describe for Attention {
    const NAME: &'static str = "attention";
    const IMPLEMENTATIONS: &'static [Implementation<Problem>] = &[
        Implementation { name: "few queries", plan: few_queries::plan },
        Implementation { name: "tiled", plan: tiled::plan },
        Implementation { name: "reference", plan: reference::forward },
    ];
    type Problem = Problem;

    fn describe(&self) -> Result<(Problem, Signature)> {
        let problem = Problem::new(self, 0)?;
        let open = self.per_query(problem.value_depth, self.factors[0].data_type())?;
        let mut signature = Signature::default().output("dst", self.dst.as_ref().unwrap_or(&open));
        if self.statistics {
            signature = signature.output("statistics", &self.statistics_desc()?);
        }
        let signature = signature.expect_dims(Self::NAME, "dst", open.dims())?;
        let signature = problem.add_inputs(self, signature)?.flops(problem.flops());
        Ok((problem, signature))
    }
}
