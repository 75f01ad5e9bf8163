//! Taking the scale and the mask of attention out of the way of its product.

use super::Product;
use super::fold::Parameters;
use crate::graph::{Effect, Graph, Node, Operand};
use oxidnn_ops::internal::QuantisedProduct;
use oxidnn_ops::ops::{BinaryOp, Eltwise, Matmul, Unary};

/// How many views may lie between a projection and the product that reads it.
const MAX_VIEWS: usize = 4;
/// A quantised projection's scale and bias.
const SCALING_STEPS: usize = 2;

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
    if let Some(view) = node.work.assuming(Effect::Rearranges) {
        let mut inputs = node.inputs.clone();
        inputs[0] = scaled(graph, &inputs[0], scale, views.checked_sub(1)?)?;
        return Some(graph.insert_like(&node, view, inputs));
    }
    // Quantised weights take no factor, but their product does, as one more fused step.
    if is_quantised_product(graph, &node, SCALING_STEPS) {
        let op = Unary::new(Eltwise::Linear { scale, shift: 0.0 });
        return graph.insert(&node.layer, op, vec![operand.clone()]);
    }
    Product::of(&**node.operator()?).filter(|product| product.fused().is_empty())?;
    let inputs = Parameters::of(&node)?.scaled(scale)?.after(&node.inputs[0]);
    Some(graph.insert_like(&node, node.work.clone(), inputs))
}

/// Whether `node` is one, or follows from one by a few binary steps.
fn is_quantised_product(graph: &Graph, node: &Node, steps: usize) -> bool {
    let earlier = |[result, _]: [&Operand; 2]| {
        graph
            .private_producer(result)
            .is_some_and(|own| is_quantised_product(graph, own, steps - 1))
    };
    node.op::<QuantisedProduct>().is_some() || (steps > 0 && node.operand_orders().any(earlier))
}

/// A sum with one value for each column becomes the product's bias, which costs nothing.
pub(super) fn mask_into_bias(graph: &Graph, node: &Node) -> Option<Node> {
    node.operands_of(BinaryOp::Add)?;
    let (product, mask) =
        node.operand_orders().find_map(|[sums, mask]| Some((bare_matmul(graph, sums)?, mask)))?;
    let inputs = product.inputs.iter().chain([mask]).cloned();
    graph.fuse([&product, node], product.operator()?.clone(), inputs)
}
