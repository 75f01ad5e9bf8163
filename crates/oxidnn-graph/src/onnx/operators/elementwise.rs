//! Activations, arithmetic and casts.

use super::{Node, Table, Translation};
use crate::onnx::tensor::data_type;
use oxidnn_ops::ops::{Binary, BinaryOp, Eltwise, Sum};
use oxidnn_ops::{DataType, Result, Tensor};

/// A whole power is computed by repeated multiplication.
const MAX_EXPONENT: f32 = 8.0;

pub(super) const OPERATORS: Table = &[
    ("Abs", |node| unary(node, Eltwise::Abs)),
    ("Add", |node| binary(node, BinaryOp::Add)),
    ("Cast", cast),
    ("Celu", celu),
    ("Clip", clip),
    ("Div", |node| binary(node, BinaryOp::Div)),
    ("Dropout", dropout),
    ("Elu", elu),
    ("Erf", |node| unary(node, Eltwise::Erf)),
    ("Exp", |node| unary(node, Eltwise::Exp)),
    ("Gelu", gelu),
    ("HardSigmoid", hard_sigmoid),
    ("HardSwish", |node| unary(node, Eltwise::HardSwish)),
    ("Identity", |node| node.compute(|[x], []| Ok(x.clone()))),
    ("LeakyRelu", leaky_relu),
    ("Log", |node| unary(node, Eltwise::Log)),
    ("Max", |node| node.compute_variadic(|x, others| fold(BinaryOp::Max, x, others))),
    ("Mean", |node| node.compute_variadic(mean)),
    ("Min", |node| node.compute_variadic(|x, others| fold(BinaryOp::Min, x, others))),
    ("Mish", |node| unary(node, Eltwise::Mish)),
    ("Mul", |node| binary(node, BinaryOp::Mul)),
    ("Neg", |node| node.compute(|[x], []| scaled(x, -1.0))),
    ("PRelu", |node| binary(node, BinaryOp::Prelu)),
    ("Pow", pow),
    ("Reciprocal", |node| unary(node, Eltwise::Reciprocal)),
    ("Relu", |node| unary(node, Eltwise::Relu)),
    ("Selu", selu),
    ("Sigmoid", |node| unary(node, Eltwise::Sigmoid)),
    ("Softplus", |node| unary(node, Eltwise::Softplus { beta: 1.0, threshold: f32::INFINITY })),
    ("Softsign", |node| unary(node, Eltwise::Softsign)),
    ("Sqrt", |node| unary(node, Eltwise::Sqrt)),
    ("Sub", |node| binary(node, BinaryOp::Sub)),
    ("Sum", |node| node.compute_variadic(sum)),
    ("Swish", swish),
    ("Tanh", |node| unary(node, Eltwise::Tanh)),
];

pub(super) fn scaled(x: &Tensor, scale: f32) -> Result<Tensor> {
    // Adding -0 leaves the sign of either zero as it is.
    if scale == 1.0 { Ok(x.clone()) } else { x.map(Eltwise::Linear { scale, shift: -0.0 }) }
}

fn unary(node: &Node<'_>, function: Eltwise) -> Result<Translation> {
    node.compute(move |[x], []| x.map(function))
}

fn binary(node: &Node<'_>, op: BinaryOp) -> Result<Translation> {
    node.compute(move |[a, b], []| a.apply(Binary::new(op), &[b]))
}

fn fold(op: BinaryOp, first: &Tensor, others: &[&Tensor]) -> Result<Tensor> {
    others.iter().try_fold(first.clone(), |result, other| result.apply(Binary::new(op), &[other]))
}

fn sum(first: &Tensor, others: &[&Tensor]) -> Result<Tensor> {
    if others.len() > 1 && others.iter().all(|other| other.dims() == first.dims()) {
        return first.apply(Sum::new(), others);
    }
    fold(BinaryOp::Add, first, others)
}

fn mean(first: &Tensor, others: &[&Tensor]) -> Result<Tensor> {
    sum(first, others)?.div(&Tensor::from_slice(&[], &[others.len() as f32 + 1.0])?)
}

fn leaky_relu(node: &mut Node<'_>) -> Result<Translation> {
    let slope = node.float("alpha")?.unwrap_or(0.01);
    unary(node, Eltwise::LeakyRelu { slope })
}

fn elu(node: &mut Node<'_>) -> Result<Translation> {
    let alpha = node.float("alpha")?.unwrap_or(1.0);
    unary(node, Eltwise::Elu { alpha })
}

fn celu(node: &mut Node<'_>) -> Result<Translation> {
    let alpha = node.float("alpha")?.unwrap_or(1.0);
    if !alpha.is_normal() || alpha < 0.0 {
        return Err(node.refuse("alpha", &alpha));
    }
    node.compute(move |[x], []| {
        scaled(&scaled(x, alpha.recip())?.map(Eltwise::Elu { alpha: 1.0 })?, alpha)
    })
}

fn selu(node: &mut Node<'_>) -> Result<Translation> {
    let alpha = node.float("alpha")?.unwrap_or(1.673_263_2);
    let gamma = node.float("gamma")?.unwrap_or(1.050_701);
    node.compute(move |[x], []| scaled(&x.map(Eltwise::Elu { alpha })?, gamma))
}

fn gelu(node: &mut Node<'_>) -> Result<Translation> {
    let function =
        node.choice("approximate", &[("none", Eltwise::Gelu), ("tanh", Eltwise::GeluTanh)])?;
    unary(node, function)
}

fn hard_sigmoid(node: &mut Node<'_>) -> Result<Translation> {
    let (slope, offset) = (node.float("alpha")?.unwrap_or(0.2), node.float("beta")?.unwrap_or(0.5));
    unary(node, Eltwise::HardSigmoid { slope, offset })
}

fn swish(node: &mut Node<'_>) -> Result<Translation> {
    let alpha = node.float("alpha")?.unwrap_or(1.0);
    node.compute(move |[x], []| x.mul(&scaled(x, alpha)?.map(Eltwise::Sigmoid)?))
}

fn clip(node: &mut Node<'_>) -> Result<Translation> {
    // Where the bounds cross, the upper one wins.
    let between = |min: Option<f32>, max: Option<f32>| {
        let max = max.unwrap_or(f32::MAX);
        Eltwise::Clip { min: min.unwrap_or(f32::MIN).min(max), max }
    };
    if node.opset < 11 {
        let function = between(node.float("min")?, node.float("max")?);
        return unary(node, function);
    }
    node.compute(move |[x], [min, max]| {
        if [min, max].iter().flatten().any(|bound| bound.placeholder_number().is_some()) {
            return fold(BinaryOp::Min, &fold(BinaryOp::Max, x, min.as_slice())?, max.as_slice());
        }
        let value = |bound: Option<&Tensor>| {
            bound.map(|bound| bound.cast(DataType::F32)?.item()).transpose()
        };
        x.map(between(value(min)?, value(max)?))
    })
}

fn pow(node: &mut Node<'_>) -> Result<Translation> {
    let op = node.op;
    node.compute(move |[x, exponents], []| {
        let exponent = match op.floats(exponents)?[..] {
            [exponent] if exponents.dims().len() <= x.dims().len() => exponent,
            _ => return Err(op.unsupported(format!("its exponent {exponents:?} is not a scalar"))),
        };
        let power = match exponent.abs() {
            0.5 => x.map(Eltwise::Sqrt)?,
            1.0 => x.clone(),
            whole @ 2.0..=MAX_EXPONENT if whole.fract() == 0.0 => {
                (2..whole as usize).try_fold(x.map(Eltwise::Square)?, |power, _| power.mul(x))?
            }
            _ => return Err(op.unsupported(format!("its exponent is {exponent}"))),
        };
        if exponent < 0.0 { power.map(Eltwise::Reciprocal) } else { Ok(power) }
    })
}

fn cast(node: &mut Node<'_>) -> Result<Translation> {
    let to = data_type(node.required("to", Node::long)?)?;
    // These two apply only to 8-bit floats, which `to` is not.
    node.flag("saturate")?;
    node.choice("round_mode", &[("up", ()), ("down", ()), ("nearest", ())])?;
    node.compute(move |[x], []| x.cast(to))
}

/// Outside training nothing is dropped, whatever the ratio and the seed.
fn dropout(node: &mut Node<'_>) -> Result<Translation> {
    let op = node.op;
    node.float("ratio")?;
    node.long("seed")?;
    node.compute(move |[x], [_ratio, training]| match training.map(Tensor::item).transpose()? {
        Some(true) => Err(op.unsupported("it is in training mode")),
        _ => Ok(x.clone()),
    })
}
