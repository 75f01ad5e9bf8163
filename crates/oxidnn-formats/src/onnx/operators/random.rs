//! Operators that draw random numbers. Each is a function of a seed, which is new on each call.

use super::doubles::applied;
use super::{Node, Table, Translation, unsqueezed};
use oxidnn_ops::internal::Uniform;
use oxidnn_ops::ops::{Cumulative, Eltwise, Formula, Reduce, ReduceOp, Reshape, Softmax, Total};
use oxidnn_ops::{DataType, Result, Tensor};
use std::f32::consts::TAU;

pub(super) const OPERATORS: Table = &[
    ("Bernoulli", bernoulli),
    ("Multinomial", multinomial),
    ("RandomNormal", |node| normal(node).and_then(|draw| shaped(node, draw))),
    ("RandomNormalLike", |node| normal(node).and_then(|draw| like(node, draw))),
    ("RandomUniform", |node| uniform(node).and_then(|draw| shaped(node, draw))),
    ("RandomUniformLike", |node| uniform(node).and_then(|draw| like(node, draw))),
];

/// Gives `f32` values of some dimensions, from a seed.
type Draw = Box<dyn Fn(&Tensor, &[usize]) -> Result<Tensor> + Send + Sync>;

fn units(seed: &Tensor, dims: &[usize]) -> Result<Tensor> {
    seed.apply(Uniform { dims: dims.to_vec() }, &[])
}

fn linear(x: &Tensor, scale: f32, shift: f32) -> Result<Tensor> {
    x.map(Eltwise::Linear { scale, shift })
}

fn uniform(node: &mut Node<'_>) -> Result<Draw> {
    let (low, high) = (node.float("low")?.unwrap_or(0.0), node.float("high")?.unwrap_or(1.0));
    Ok(Box::new(move |seed, dims| linear(&units(seed, dims)?, high - low, low)))
}

/// By the method of Box and Muller.
fn normal(node: &mut Node<'_>) -> Result<Draw> {
    let (mean, scale) = (node.float("mean")?.unwrap_or(0.0), node.float("scale")?.unwrap_or(1.0));
    Ok(Box::new(move |seed, dims| {
        let pair = units(seed, &[2, dims.iter().fold(1, |count, &len| len.saturating_mul(count))])?;
        let logarithms = linear(&pair.slice(0, 0..1)?, -1.0, 1.0)?.map(Eltwise::Log)?;
        let radii = linear(&logarithms, -2.0, 0.0)?.map(Eltwise::Sqrt)?;
        let waves = linear(&pair.slice(0, 1..2)?, TAU, 0.0)?.apply(Formula::Cos, &[])?;
        linear(&radii.mul(&waves)?, scale, mean)?.apply(Reshape::exactly(dims), &[])
    }))
}

fn shaped(node: &mut Node<'_>, draw: Draw) -> Result<Translation> {
    let (dims, own) = (node.required("shape", Node::sizes)?, node.output_type("dtype")?);
    node.compute_seeded(move |[], seed| draw(seed, &dims)?.cast(own.unwrap_or(DataType::F32)))
}

fn like(node: &mut Node<'_>, draw: Draw) -> Result<Translation> {
    let own = node.output_type("dtype")?;
    node.compute_seeded(move |[x], seed| draw(seed, x.dims())?.cast(own.unwrap_or(x.data_type())))
}

fn bernoulli(node: &mut Node<'_>) -> Result<Translation> {
    let own = node.output_type("dtype")?;
    node.compute_seeded(move |[x], seed| {
        units(seed, x.dims())?
            .cast(x.data_type())?
            .apply(Formula::Less, &[x])?
            .cast(own.unwrap_or(x.data_type()))
    })
}

/// A sample is the number of running totals that a random share of the whole has reached.
fn multinomial(node: &mut Node<'_>) -> Result<Translation> {
    let (op, count) = (node.op, node.size("sample_size")?.unwrap_or(1));
    let own = node.output_type("dtype")?.unwrap_or(DataType::I32);
    node.compute_seeded(move |[logits], seed| {
        let &[batch, classes @ (1..)] = logits.dims() else {
            return Err(op.invalid(format!("{logits:?} should be [batch, classes]")));
        };
        let totals = applied(Softmax::new(1), &[logits])?
            .cast(DataType::F64)?
            .apply(Cumulative(Total::Sum, 1), &[])?;
        let shares = units(seed, &[batch, count])?
            .cast(DataType::F64)?
            .mul(&totals.slice(1, classes - 1..classes)?)?;
        let reached =
            unsqueezed(&totals, 1)?.apply(Formula::LessOrEqual, &[&unsqueezed(&shares, 2)?])?;
        reached
            .cast(own)?
            .apply(Reduce::new(ReduceOp::Sum, [2]), &[])?
            .apply(Reshape::exactly(&[batch, count]), &[])
    })
}
