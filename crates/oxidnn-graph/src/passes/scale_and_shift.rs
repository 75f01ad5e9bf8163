//! Merging a product with a scalar and a sum with another into one multiply-add.

use crate::graph::{Graph, Node};
use oxidnn_ops::ops::{BinaryOp, Eltwise, Unary};
use std::sync::Arc;

/// Other pairs stay apart, because merging them would round their constants: `49 * (1 / 49)` is
/// below 1, which a cast to an integer would show.
pub(super) fn merge(graph: &Graph, node: &Node) -> Option<Node> {
    let sum = node.as_scalar_affine().filter(|step| step.scale == 1.0)?;
    let producer = graph.private_producer(sum.x)?;
    let product = producer.operands_of(BinaryOp::Mul).and(producer.as_scalar_affine())?;
    let both = Unary::new(Eltwise::Linear { scale: product.scale, shift: sum.shift });
    graph.substitute(node, &producer.layer, Arc::new(both), vec![product.x.clone()])
}
