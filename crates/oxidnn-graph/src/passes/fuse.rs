//! Doing an elementwise node's work in the kernel before it, while the values are in registers.

use super::Product;
use crate::graph::{Graph, Node, Operand};
use oxidnn_ops::internal::QuantisedProduct;
use oxidnn_ops::ops::{BatchNorm, Binary, BinaryOp, Eltwise, Fused};
use oxidnn_ops::{DataType, Operator};
use std::sync::Arc;

pub(super) fn into_producer(graph: &Graph, node: &Node) -> Option<Node> {
    let fuse = |result: &Operand, step: Option<(BinaryOp, &Operand)>, activation| {
        let producer = graph.private_producer(result)?;
        let op = extended(producer, step.map(|(op, _)| op), activation)?;
        let inputs = producer.inputs.iter().chain(step.map(|(_, operand)| operand));
        // The operator itself refuses too many steps, and operands that broadcast in other ways.
        graph.fuse([producer, node], op, inputs.cloned())
    };
    if let Some((function, result)) = node.as_unary() {
        return fuse(result, None, Some(function));
    }
    let (op, activation) = node.as_binary()?;
    node.operand_orders()
        .find_map(|[result, operand]| fuse(result, Some((op, operand)), activation))
}

/// The producer's operator followed by `binary`, with one more input, and then by `activation`.
fn extended(
    producer: &Node,
    binary: Option<BinaryOp>,
    activation: Option<Eltwise>,
) -> Option<Arc<dyn Operator>> {
    let steps = binary.map(Fused::Binary).into_iter().chain(activation.map(Fused::Unary));
    if let Some(product) = Product::of(&**producer.operator()?) {
        return Some(product.then(steps));
    }
    if let Some(product) = producer.op::<QuantisedProduct>() {
        let gives_floats = product.result == DataType::F32;
        return gives_floats.then(|| Arc::new(product.then(steps, DataType::F32)) as _);
    }
    if let Some(norm) = producer.op::<BatchNorm>() {
        let fits = norm.activation.is_none()
            && matches!(binary, None | Some(BinaryOp::Add))
            && matches!(activation, None | Some(Eltwise::Relu | Eltwise::Relu6));
        return fits.then(|| Arc::new(norm.clone().activation(activation)) as _);
    }
    match (producer.as_binary()?, binary) {
        ((op, None), None) => Some(Arc::new(Binary::new(op).then(activation?))),
        _ => None,
    }
}
