//! Recognising hard-swish, SiLU, GELU and snake where they are spelled out.
//!
//! The first three are `x * (scale * f(p(x)) + shift)` for a function `f` and a polynomial `p`. Exporters
//! group the constants in many ways, so they are multiplied out before they are compared.

use super::pattern::ScalarAffine;
use crate::graph::{Graph, Node, Operand, ValueId};
use oxidnn_ops::ops::{BinaryOp, Eltwise, Formula, Gated, Unary};
use std::array;
use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::sync::Arc;

/// Files give constants such as √2 to six digits or more.
const TOLERANCE: f32 = 5e-6;
/// The most nodes on a path through `p`, or through the steps after `f`.
const MAX_DEPTH: usize = 5;

/// Coefficients, from the constant to that of the cube.
type Cubic = [f32; 4];

const X: Cubic = [0.0, 1.0, 0.0, 0.0];
const SQRT_2_OVER_PI: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// The activation that is `x * (scale * function(argument) + shift)`.
fn gated(
    function: Eltwise,
    argument: Cubic,
    [scale, shift]: [f32; 2],
    tolerance: f32,
) -> Option<Eltwise> {
    let close = |got: &[f32], wanted: &[f32]| {
        got.iter().zip(wanted).all(|(got, wanted)| (got - wanted).abs() <= tolerance * wanted.abs())
    };
    let (activation, wanted_argument, wanted_affine) = match function {
        Eltwise::Sigmoid => (Eltwise::Silu, X, [1.0, 0.0]),
        Eltwise::HardSigmoid { slope, offset } if close(&[slope, offset], &[1.0 / 6.0, 0.5]) => {
            (Eltwise::HardSwish, X, [1.0, 0.0])
        }
        Eltwise::Relu6 | Eltwise::Clip { min: 0.0, max: 6.0 } => {
            (Eltwise::HardSwish, [3.0, 1.0, 0.0, 0.0], [1.0 / 6.0, 0.0])
        }
        Eltwise::Erf => (Eltwise::Gelu, [0.0, FRAC_1_SQRT_2, 0.0, 0.0], [0.5, 0.5]),
        Eltwise::Tanh => {
            (Eltwise::GeluTanh, [0.0, SQRT_2_OVER_PI, 0.0, 0.044715 * SQRT_2_OVER_PI], [0.5, 0.5])
        }
        _ => return None,
    };
    (close(&argument, &wanted_argument) && close(&[scale, shift], &wanted_affine))
        .then_some(activation)
}

pub(super) fn recognise(graph: &Graph, node: &Node) -> Option<Node> {
    let (product, outer_factor) = match scaling(node) {
        Some((inner, factor)) => (graph.producer(inner)?, factor),
        None => (node, 1.0),
    };
    product.operands_of(BinaryOp::Mul)?;
    // A coefficient is a product of three constants at most.
    let tolerance = TOLERANCE + 3.0 * node.constant_error;
    product.operand_orders().find_map(|[left, right]| {
        let (gate, scale, shift) = without_affine_steps(graph, right);
        let (function, argument) = graph.producer(gate)?.as_unary()?;
        let scaled_left = graph.producer(left).and_then(scaling);
        [(left, 1.0)].into_iter().chain(scaled_left).find_map(|(x, factor)| {
            let affine = [scale, shift].map(|constant| constant * factor * outer_factor);
            let activation = gated(
                function,
                polynomial(graph, argument, x.value()?, MAX_DEPTH)?,
                affine,
                tolerance,
            )?;
            graph.substitute(node, &node.layer, Arc::new(Unary::new(activation)), vec![x.clone()])
        })
    })
}

/// `x + gain * sin²(frequency * x)`.
pub(super) fn recognise_snake(graph: &Graph, node: &Node) -> Option<Node> {
    let product = |operand| {
        graph.private_producer(operand).filter(|own| own.operands_of(BinaryOp::Mul).is_some())
    };
    node.operands_of(BinaryOp::Add)?;
    node.operand_orders().find_map(|[x, term]| {
        product(term)?.operand_orders().find_map(|[square, gain]| {
            let (Eltwise::Square, sine) = graph.private_producer(square)?.as_unary()? else {
                return None;
            };
            let sine =
                graph.private_producer(sine).filter(|own| own.op() == Some(&Formula::Sin))?;
            let mut factors = product(&sine.inputs[0])?.operand_orders();
            let [_, frequency] =
                factors.find(|[own, _]| x.value().is_some() && own.value() == x.value())?;
            graph.substitute(
                node,
                &node.layer,
                Arc::new(Formula::Snake),
                [x, frequency, gain].map(Clone::clone),
            )
        })
    })
}

/// A product with an activation that nothing else reads takes one pass, not two.
pub(super) fn gate(graph: &Graph, node: &Node) -> Option<Node> {
    node.operands_of(BinaryOp::Mul)?;
    node.operand_orders().find_map(|[activated, value]| {
        let activation = graph.private_producer(activated)?;
        let (function, gate) = activation.as_unary()?;
        graph.fuse(
            [activation, node],
            Arc::new(Gated::new(function)),
            [value.clone(), gate.clone()],
        )
    })
}

/// The value and the factor of a node that only multiplies by a constant.
fn scaling(node: &Node) -> Option<(&Operand, f32)> {
    node.as_scalar_affine().filter(|step| step.shift == 0.0).map(|step| (step.x, step.scale))
}

/// `operand` as `scale * inner + shift`.
fn without_affine_steps<'a>(graph: &'a Graph, operand: &'a Operand) -> (&'a Operand, f32, f32) {
    let (mut inner, mut scale, mut shift) = (operand, 1.0, 0.0);
    for _ in 0..MAX_DEPTH {
        let Some(step) = graph.producer(inner).and_then(Node::as_scalar_affine) else { break };
        (inner, scale, shift) = (step.x, scale * step.scale, scale * step.shift + shift);
    }
    (inner, scale, shift)
}

/// `operand` as a polynomial in `x`, if at most `depth` nodes lead from the one to the other.
fn polynomial(graph: &Graph, operand: &Operand, x: ValueId, depth: usize) -> Option<Cubic> {
    if operand.value()? == x {
        return Some(X);
    }
    let (node, depth) = (graph.producer(operand)?, depth.checked_sub(1)?);
    let of = |operand| polynomial(graph, operand, x, depth);
    if let Some(ScalarAffine { x: inner, scale, shift }) = node.as_scalar_affine() {
        let mut scaled = of(inner)?.map(|coefficient| coefficient * scale);
        scaled[0] += shift;
        Some(scaled)
    } else if let Some((Eltwise::Square, inner)) = node.as_unary() {
        of(inner).and_then(|inner| multiply(inner, inner))
    } else if let Some([a, b]) = node.operands_of(BinaryOp::Mul) {
        multiply(of(a)?, of(b)?)
    } else {
        let [a, b] = node.operands_of(BinaryOp::Add)?;
        let (a, b) = (of(a)?, of(b)?);
        Some(array::from_fn(|power| a[power] + b[power]))
    }
}

fn multiply(a: Cubic, b: Cubic) -> Option<Cubic> {
    let degree = |p: Cubic| p.iter().rposition(|&coefficient| coefficient != 0.0).unwrap_or(0);
    let coefficient = |power: usize| (0..=power).map(|part| a[part] * b[power - part]).sum();
    (degree(a) + degree(b) <= 3).then(|| array::from_fn(coefficient))
}
