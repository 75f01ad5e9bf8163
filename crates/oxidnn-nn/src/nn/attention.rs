//! The layers of a transformer.

use super::{Layer, Linear, Mode, Parameters, Random};
use oxidnn_ops::autograd::Parameter;
use oxidnn_ops::ops::{self, Eltwise, Rotation, Scoring};
use oxidnn_ops::{Result, Tensor};
use oxidnn_primitives::ensure;
use std::ops::Range;

/// Attention in several heads, between projections, over `[batch, positions, width]` tensors. As a
/// [`Layer`], it lets its input attend to itself.
///
/// ```
/// use oxidnn_nn::nn::{Layer, Mode, MultiheadAttention, Random, Rotary};
/// use oxidnn_ops::ops::Scoring;
///
/// let random = &mut Random::new(0);
/// let layer = MultiheadAttention::grouped(32, 4, 2, random)?
///     .scoring(Scoring::new().causal())
///     .rotary(Rotary::new(8, 100, 10_000.0)?);
/// assert_eq!(layer.forward(&random.normal(&[2, 5, 32], 1.0)?, Mode::Eval)?.dims(), [2, 5, 32]);
/// # Ok::<(), oxidnn_ops::Error>(())
/// ```
#[derive(Debug)]
pub struct MultiheadAttention {
    /// Those of the query, the key and the value.
    heads: [usize; 3],
    depth: usize,
    scoring: Scoring,
    rotary: Option<Rotary>,
    in_proj_weight: Parameter,
    in_proj_bias: Parameter,
    out_proj: Linear,
}

impl MultiheadAttention {
    /// With so many heads, which share the width.
    pub fn new(width: usize, heads: usize, random: &mut Random) -> Result<Self> {
        Self::grouped(width, heads, heads, random)
    }

    /// With fewer heads for the keys and the values than for the queries.
    pub fn grouped(
        width: usize,
        heads: usize,
        key_heads: usize,
        random: &mut Random,
    ) -> Result<Self> {
        ensure!(
            width > 0 && width.is_multiple_of(heads) && heads.is_multiple_of(key_heads),
            "attention",
            "a width of {width} does not fall into {heads} heads in {key_heads} groups"
        );
        let depth = width / heads;
        let rows = width + 2 * key_heads * depth;
        let zeros = |len| Tensor::full(&[len], 0f32);
        let projections = random.uniform(&[rows, width], (6.0 / (rows + width) as f32).sqrt())?;
        let out_weight = random.uniform(&[width, width], (width as f32).sqrt().recip())?;
        Ok(MultiheadAttention {
            heads: [heads, key_heads, key_heads],
            depth,
            scoring: Scoring::new(),
            rotary: None,
            in_proj_weight: Parameter::new(projections),
            in_proj_bias: Parameter::new(zeros(rows)?),
            out_proj: Linear::from_weights(out_weight, Some(zeros(width)?)),
        })
    }

    /// Sets the scale, the window and the like.
    pub fn scoring(self, scoring: Scoring) -> Self {
        MultiheadAttention { scoring, ..self }
    }

    /// Turns the queries and the keys by their positions.
    pub fn rotary(self, rotary: Rotary) -> Self {
        MultiheadAttention { rotary: Some(rotary), ..self }
    }

    /// Lets `input` attend to `context`, or else to itself. `masks` are the further inputs of
    /// [`ops::Attention`].
    pub fn attend(
        &self,
        input: &Tensor,
        context: Option<&Tensor>,
        masks: &[&Tensor],
        mode: Mode,
    ) -> Result<Tensor> {
        let mut factors = self.project(input, 0..if context.is_some() { 1 } else { 3 }, mode)?;
        if let Some(context) = context {
            factors.extend(self.project(context, 1..3, mode)?);
        }
        if let Some(rotary) = &self.rotary {
            for factor in &mut factors[..2] {
                *factor = rotary.forward(factor, mode)?;
            }
        }
        let others = Vec::from_iter(factors[1..].iter().chain(masks.iter().copied()));
        let mixed = factors[0].apply(ops::Attention::new(self.scoring), &others)?;
        self.out_proj.forward(&mixed.join_heads()?, mode)
    }

    /// Some of the query, the key and the value, from one product.
    fn project(&self, input: &Tensor, factors: Range<usize>, mode: Mode) -> Result<Vec<Tensor>> {
        let start = |factor: usize| self.heads[..factor].iter().sum::<usize>() * self.depth;
        let (first, end) = (start(factors.start), start(factors.end));
        let rows = |all: &Parameter| mode.read(all).slice(0, first..end);
        let (weight, bias) = (rows(&self.in_proj_weight)?, rows(&self.in_proj_bias)?);
        let projected = input.apply(ops::Linear::new(), &[&weight, &bias])?;
        let columns = |factor| start(factor) - first..start(factor + 1) - first;
        factors.map(|at| projected.slice(-1, columns(at))?.split_heads(self.heads[at])).collect()
    }
}

impl Layer for MultiheadAttention {
    fn forward(&self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        self.attend(input, None, &[], mode)
    }

    fn parameters(&self) -> Parameters {
        Parameters::new()
            .with("in_proj_weight", &self.in_proj_weight)
            .with("in_proj_bias", &self.in_proj_bias)
            .with_part("out_proj", self.out_proj.parameters())
    }
}

/// Rotary position embedding, for `[..., positions, depth]` tensors.
#[derive(Clone, Debug)]
pub struct Rotary {
    rotation: Rotation,
    /// The cosines and the sines, `[positions, pairs]`.
    tables: [Tensor; 2],
}

impl Rotary {
    /// Turns the first `span` values of each head, at up to so many positions. Pair `i` turns by
    /// `base ^ (−2i / span)` from one position to the next.
    pub fn new(span: usize, positions: usize, base: f64) -> Result<Self> {
        ensure!(
            span.is_multiple_of(2) && base > 0.0,
            "rotary embedding",
            "it needs an even span and a positive base, not {span} and {base}"
        );
        let pairs = span / 2;
        let speeds = Vec::from_iter((0..pairs).map(|at| base.powf(-(at as f64) / pairs as f64)));
        let table = |function: fn(f64) -> f64| {
            let angles =
                (0..positions).flat_map(|at| speeds.iter().map(move |own| at as f64 * own));
            Tensor::from_slice(
                &[positions, pairs],
                &Vec::from_iter(angles.map(|x| function(x) as f32)),
            )
        };
        Ok(Rotary {
            rotation: Rotation::new().span(span),
            tables: [table(f64::cos)?, table(f64::sin)?],
        })
    }

    /// Pairs neighbours, and not the two halves of the span.
    pub fn interleaved(self) -> Self {
        Rotary { rotation: self.rotation.interleaved(true), ..self }
    }

    /// As [`Layer::forward`], for positions that begin at `first`.
    pub fn forward_from(&self, input: &Tensor, first: usize) -> Result<Tensor> {
        let count = input.dims().iter().rev().nth(1).copied().unwrap_or(1);
        let (end, known) = (first.saturating_add(count), self.tables[0].dims()[0]);
        ensure!(end <= known, "rotary embedding", "it has {known} positions, but needs {end}");
        let [cos, sin] =
            self.tables.each_ref().map(|all| all.slice(0, first..end)?.to(input.device()));
        input.apply(ops::Rotary::new(self.rotation), &[&cos?, &sin?])
    }
}

impl Layer for Rotary {
    fn forward(&self, input: &Tensor, _: Mode) -> Result<Tensor> {
        self.forward_from(input, 0)
    }
}

/// The first half of the last axis times a function of the second. With [`Eltwise::Sigmoid`] it is
/// PyTorch's `GLU`, and with [`Eltwise::Silu`] it is SwiGLU.
#[derive(Clone, Copy, Debug)]
pub struct Gated(pub Eltwise);

impl Layer for Gated {
    fn forward(&self, input: &Tensor, _: Mode) -> Result<Tensor> {
        let width = input.dims().last().copied().unwrap_or(1);
        ensure!(
            width.is_multiple_of(2),
            "gated",
            "the last axis of {} has no halves",
            input.desc()
        );
        let gate = input.slice(-1, width / 2..width)?;
        input.slice(-1, 0..width / 2)?.apply(ops::Gated::new(self.0), &[&gate])
    }
}
