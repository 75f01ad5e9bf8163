//! Taking the scale and the mask of attention out of the way of its product.

use super::Product;
use super::fold::Parameters;
use crate::graph::{Deferred, Graph, Node, Operand, Work, is_rearrangement};
use oxidnn_ops::ops::{BinaryOp, Matmul};
use std::sync::Arc;

/// How many views may lie between a projection and the product that reads it.
const MAX_VIEWS: usize = 4;

/// The product that alone gives `result`, if it has two factors and does nothing more.
fn bare_matmul(graph: &Graph, result: &Operand) -> Option<Node> {
    let node = graph.private_producer(result)?;
    let is_bare = node.op::<Matmul>()?.fused.is_empty() && node.inputs.len() == 2;
    is_bare.then(|| node.clone())
}

/// A scalar factor of a product goes into the weights that made one of its inputs.
pub(super) fn scale_into_projection(graph: &mut Graph, node: &Node) -> Option<Node> {
    let step = node.as_scalar_affine().filter(|step| step.shift == 0.0)?;
    let product = bare_matmul(graph, step.x)?;
    let mut inputs = product.inputs.clone();
    let (side, factor) = (0..2)
        .find_map(|side| Some((side, scaled(graph, &inputs[side], step.scale, MAX_VIEWS)?)))?;
    inputs[side] = factor;
    graph.substitute(node, &product.layer, product.operator()?.clone(), inputs)
}

/// Repeats the nodes that alone give `operand`, with their weights multiplied by `scale`.
fn scaled(graph: &mut Graph, operand: &Operand, scale: f32, views: usize) -> Option<Operand> {
    let node = graph.private_producer(operand)?.clone();
    let view = match &node.work {
        Work::Operator(op) => is_rearrangement(&**op).then(|| node.work.clone()),
        Work::Deferred(deferred) => deferred.rearranged.then(|| {
            Work::Deferred(Arc::new(Deferred { must_rearrange: true, ..(**deferred).clone() }))
        }),
        Work::Expect(_) => None,
    };
    if let Some(view) = view {
        let mut inputs = node.inputs.clone();
        inputs[0] = scaled(graph, &inputs[0], scale, views.checked_sub(1)?)?;
        return Some(graph.insert_like(&node, view, inputs));
    }
    Product::of(&**node.operator()?).filter(|product| product.fused().is_empty())?;
    let inputs = Parameters::of(&node)?.scaled(scale)?.after(&node.inputs[0]);
    Some(graph.insert_like(&node, node.work.clone(), inputs))
}

/// A sum with one value for each column becomes the product's bias, which costs nothing.
pub(super) fn mask_into_bias(graph: &Graph, node: &Node) -> Option<Node> {
    node.operands_of(BinaryOp::Add)?;
    let (product, mask) =
        node.operand_orders().find_map(|[sums, mask]| Some((bare_matmul(graph, sums)?, mask)))?;
    let inputs = product.inputs.iter().chain([mask]).cloned();
    graph.fuse([&product, node], product.operator()?.clone(), inputs)
}
