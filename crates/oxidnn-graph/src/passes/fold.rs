//! Folding batch norm, and arithmetic with a constant for each channel, into weights and biases.

use super::Product;
use crate::constant::Constant;
use crate::graph::{Graph, Node, Operand};
use oxidnn_ops::Tensor;
use oxidnn_ops::ops::{BatchNorm, Binary, BinaryOp, Eltwise, Fused, Unary};

/// A factor far beyond any real one stays out of the weights. It could make them or their products
/// infinite, and a sum of those is NaN where the scaled sum is a number or an infinity.
fn is_moderate(factor: f32) -> bool {
    factor.abs() <= 1e9
}

/// The constant inputs of a product that has no fused step. The bias is in `f32`.
pub(super) struct Parameters {
    pub(super) weights: Constant,
    pub(super) bias: Option<Constant>,
}

impl Parameters {
    pub(super) fn of(product: &Node) -> Option<Parameters> {
        let bias = match product.inputs.get(2) {
            Some(bias) => Some(bias.constant()?.widened()?),
            None => None,
        };
        Some(Parameters { weights: product.inputs[1].constant()?.clone(), bias })
    }

    /// The product's inputs, with this data.
    pub(super) fn after(self, data: &Operand) -> Vec<Operand> {
        let constants = [self.weights].into_iter().chain(self.bias).map(Operand::Constant);
        [data.clone()].into_iter().chain(constants).collect()
    }

    /// Those whose result is `scale` times as large.
    pub(super) fn scaled(self, scale: f32) -> Option<Parameters> {
        if scale == 1.0 {
            return Some(self);
        } else if !is_moderate(scale) {
            return None;
        }
        let bias = match self.bias {
            Some(bias) => Some(linear(&bias, scale, 0.0)?),
            None => None,
        };
        Some(Parameters { weights: linear(&self.weights.widened()?, scale, 0.0)?, bias })
    }

    /// Those whose result is combined with `vector`, which has a value for each channel.
    fn combined(self, product: Product<'_>, op: BinaryOp, vector: &Constant) -> Option<Parameters> {
        let weights = match op {
            BinaryOp::Mul | BinaryOp::Div => combine_channels(product, &self.weights, op, vector)?,
            _ => self.weights,
        };
        let bias = match (self.bias, op) {
            (Some(bias), _) => Some(bias.apply(Binary::new(op), &[vector])?),
            (None, BinaryOp::Add) => Some(vector.clone()),
            (None, BinaryOp::Sub) => Some(linear(vector, -1.0, 0.0)?),
            (None, _) => None,
        };
        Some(Parameters { weights, bias })
    }
}

/// What a node does to a product's result, in order.
#[derive(Default)]
struct Steps<'a> {
    scale: Option<f32>,
    /// Sums, differences, products and quotients, each with a vector of one value for each channel.
    affine: Vec<(BinaryOp, Constant)>,
    /// What follows those, and so is fused.
    residual: Option<&'a Operand>,
    activation: Option<Eltwise>,
}

pub(super) fn into_weights(graph: &Graph, node: &Node) -> Option<Node> {
    node.inputs.iter().take(2).find_map(|result| {
        let producer = graph.private_producer(result)?;
        let product =
            Product::of(&**producer.operator()?).filter(|product| product.fused().is_empty())?;
        let (mut parameters, dims) = (Parameters::of(producer)?, graph.desc(result).dims());
        let steps = steps(node, result, dims, product.channel_axis(dims.len()))?;

        parameters = parameters.scaled(steps.scale.unwrap_or(1.0))?;
        for (op, vector) in &steps.affine {
            parameters = parameters.combined(product, *op, vector)?;
        }
        let mut inputs = parameters.after(&producer.inputs[0]);
        inputs.extend(steps.residual.cloned());
        let sum = steps.residual.map(|_| Fused::Binary(BinaryOp::Add));
        let op = product.then(sum.into_iter().chain(steps.activation.map(Fused::Unary)));
        graph.substitute(node, &producer.layer, op, inputs)
    })
}

/// Reads `node` as steps on `result`, which has these dimensions and its channels along `axis`.
fn steps<'a>(node: &'a Node, result: &Operand, dims: &[usize], axis: usize) -> Option<Steps<'a>> {
    use BinaryOp::{Add, Div, Mul, Sub};
    let per_channel = |constant: &Constant| constant.along(dims, axis..axis + 1);
    if let Some(norm) = node.op::<BatchNorm>() {
        let own_axis = norm.axis.rem_euclid(dims.len() as isize) as usize;
        if norm.training || own_axis != axis || node.inputs[0].value() != result.value() {
            return None;
        }
        let [scales, variances] = [1, 4].map(|at| node.inputs[at].constant()?.floats());
        let factor = |(scale, variance): (f32, f32)| scale / (variance + norm.epsilon.0).sqrt();
        if !scales?.into_iter().zip(variances?).map(factor).all(is_moderate) {
            return None;
        }
        let [scale, shift, mean, variance] =
            [1, 2, 3, 4].map(|at| node.inputs[at].constant()?.widened());
        let deviation =
            linear(&variance?, 1.0, norm.epsilon.0)?.apply(Unary::new(Eltwise::Sqrt), &[])?;
        let factor = scale?.apply(Binary::new(Div), &[&deviation])?;
        Some(Steps {
            scale: None,
            affine: vec![(Sub, mean?), (Mul, factor), (Add, shift?)],
            residual: node.inputs.get(5),
            activation: norm.activation,
        })
    } else if let Some(step) = node.as_scalar_affine() {
        let shift = (step.shift != 0.0).then(|| {
            let scalar = Constant::new(Tensor::from_slice(&[], &[step.shift]).ok()?).ok()?;
            Some((Add, per_channel(&scalar)?))
        });
        let affine = shift.into_iter().collect::<Option<_>>()?;
        Some(Steps { scale: Some(step.scale), affine, ..Steps::default() })
    } else {
        let (op @ (Add | Sub | Mul | Div), activation) = node.as_binary()? else { return None };
        let [_, other] = node.operand_orders().find(|[left, _]| left.value() == result.value())?;
        let constant = other.constant()?;
        let vector = per_channel(constant)?;
        let folds = match op {
            Mul => constant.floats()?.into_iter().all(is_moderate),
            Div => constant.floats()?.into_iter().map(f32::recip).all(is_moderate),
            _ => true,
        };
        folds.then(|| Steps { affine: vec![(op, vector)], activation, ..Steps::default() })
    }
}

fn linear(x: &Constant, scale: f32, shift: f32) -> Option<Constant> {
    x.apply(Unary::new(Eltwise::Linear { scale, shift }), &[])
}

/// Combines the weights of each of the result's channels with that channel's value of `vector`.
fn combine_channels(
    product: Product<'_>,
    weights: &Constant,
    op: BinaryOp,
    vector: &Constant,
) -> Option<Constant> {
    let dims = weights.desc().dims();
    let split @ [groups, _, channels, _] = product.split_weights(dims);
    let vector = vector.reshape(&[groups, 1, channels, 1])?;
    weights.widened()?.reshape(&split)?.apply(Binary::new(op), &[&vector])?.reshape(dims)
}
