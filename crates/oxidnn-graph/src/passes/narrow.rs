//! Keeping a matrix of weights in 16 bits where that changes no value. A decoder then reads half as much.

use super::Product;
use crate::graph::{Graph, Node, Operand};
use oxidnn_ops::DataType;

/// Smaller weights stay in a cache anyway.
const MIN_ELEMENTS: usize = 1 << 14;

pub(super) fn weights(_: &Graph, node: &Node) -> Option<Node> {
    let (Product::Linear(_) | Product::Matmul(_)) = Product::of(&**node.operator()?)? else {
        return None;
    };
    let weights = node.inputs[1].constant()?;
    let desc = weights.desc();
    if desc.data_type() != DataType::F32 || desc.element_count() < MIN_ELEMENTS {
        return None;
    }
    let mut narrow = node.clone();
    narrow.inputs[1] = Operand::Constant(weights.narrowed()?);
    Some(narrow)
}
