//! Letting a product of bytes give its result in the type that is wanted of it.

use super::{Grid, times};
use crate::graph::{Graph, Node, Operand};
use oxidnn_ops::DataType::{F32, I32, U8};
use oxidnn_ops::internal::QuantisedProduct;
use oxidnn_ops::ops::BinaryOp::{Add, Mul};
use oxidnn_ops::ops::{Cast, Eltwise, Formula, Fused};
use std::sync::Arc;

/// The private producer of `operand`, if it is a quantised product with this type of result.
fn product<'a>(
    graph: &'a Graph,
    operand: &Operand,
    result: oxidnn_ops::DataType,
) -> Option<(&'a Node, &'a QuantisedProduct)> {
    let node = graph.private_producer(operand)?;
    node.op::<QuantisedProduct>().filter(|op| op.result == result).map(|op| (node, op))
}

/// Sums that are cast to floats are given as floats, so that their scaling can be fused.
pub(in crate::passes) fn absorb_cast(graph: &Graph, node: &Node) -> Option<Node> {
    node.op::<Cast>().filter(|cast| cast.to == F32)?;
    let (producer, op) = product(graph, &node.inputs[0], I32)?;
    graph.substitute(node, &producer.layer, Arc::new(op.then([], F32)), producer.inputs.clone())
}

/// A Quantise of a product, or of a sum of bytes of which a product gives one side, joins that product.
pub(in crate::passes) fn absorb_quantising(graph: &Graph, node: &Node) -> Option<Node> {
    let grid = Grid::of(node, Formula::Quantise)?;
    of_product(graph, node, grid).or_else(|| of_sum(graph, node, grid))
}

fn linear(scale: f32, shift: f32) -> Fused {
    Eltwise::Linear { scale, shift }.into()
}

/// The bounds of an activation that only clamps.
fn bounds(activation: Option<Eltwise>) -> Option<[f32; 2]> {
    match activation {
        None => Some([f32::NEG_INFINITY, f32::INFINITY]),
        Some(Eltwise::Relu) => Some([0.0, f32::INFINITY]),
        Some(Eltwise::Relu6) => Some([0.0, 6.0]),
        Some(Eltwise::Clip { min, max }) => Some([min, max]),
        Some(_) => None,
    }
}

/// The steps from a value in units of the grid's scale to its byte, for a clamp within `bounds` too.
/// The zero point is added after rounding, or an odd one would turn the ties.
fn rounding(grid: Grid<'_>, bounds: [f32; 2]) -> [Fused; 3] {
    let [min, max] =
        bounds.map(|bound| (bound / grid.scale).clamp(-grid.zero_point, 255.0 - grid.zero_point));
    [Eltwise::Clip { min, max }.into(), Eltwise::Round.into(), linear(1.0, grid.zero_point)]
}

fn of_product(graph: &Graph, node: &Node, grid: Grid<'_>) -> Option<Node> {
    let (producer, op) = product(graph, grid.x, F32)?;
    let (steps, clamp) = match op.fused[..] {
        [ref steps @ .., Fused::Unary(last)] => bounds(Some(last)).map(|own| (steps, own)),
        _ => None,
    }
    .unwrap_or((&op.fused, bounds(None)?));

    // The scale goes into the product's own scales and bias, if it has nothing else.
    let mut inputs = producer.inputs.to_vec();
    let own = inputs.get_mut(op.operands(producer.inputs.len())).filter(|_| {
        matches!(steps, [Fused::Binary(Mul)] | [Fused::Binary(Mul), Fused::Binary(Add)])
    });
    let folded = own.and_then(|own| {
        let scaled = own
            .iter()
            .map(|operand| times(operand.constant()?, grid.scale.recip()).map(Operand::Constant));
        own.clone_from_slice(&scaled.collect::<Option<Vec<_>>>()?);
        Some(())
    });
    let scaling = folded.is_none().then(|| linear(grid.scale.recip(), 0.0));
    let fused = steps.iter().copied().chain(scaling).chain(rounding(grid, clamp)).collect();
    let op = QuantisedProduct { fused, result: U8, factors: op.factors.clone() };
    graph.fuse([producer, node], Arc::new(op), inputs)
}

fn of_sum(graph: &Graph, node: &Node, grid: Grid<'_>) -> Option<Node> {
    let sum = graph.private_producer(grid.x)?;
    let (Add, activation) = sum.as_binary()? else { return None };
    let clamp = bounds(activation)?;
    sum.operand_orders().find_map(|[own, other]| {
        let [own_node, other_node] = [graph.private_producer(own)?, graph.producer(other)?];
        let [own, other] = [own_node, other_node].map(|node| Grid::of(node, Formula::Dequantise));
        let (own, other) = (own?, other?);
        let (producer, op) = product(graph, own.x, U8)?;
        let [ref rounded @ .., Fused::Unary(Eltwise::Linear { scale: 1.0, shift: zero_point })] =
            op.fused[..]
        else {
            return None;
        };
        // The product is still rounded to its own grid. The sum is taken in units of the other side's.
        let ratio = own.scale / other.scale;
        let steps = [
            linear(ratio, (zero_point - own.zero_point) * ratio - other.zero_point),
            Add.into(),
            linear(other.scale / grid.scale, 0.0),
        ];
        let fused = rounded.iter().copied().chain(steps).chain(rounding(grid, clamp)).collect();
        let op = QuantisedProduct { fused, ..op.clone() };
        let inputs = producer.inputs.iter().chain([other.x]).cloned();
        graph.fuse([producer, own_node, other_node, sum, node], Arc::new(op), inputs)
    })
}
