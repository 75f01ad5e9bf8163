//! Keeping weights in 16 bits where that changes no result. A decoder then reads half as much.

use super::Product;
use crate::constant::Constant;
use crate::graph::{Graph, Node, Operand};
use oxidnn_ops::ops::{Cast, Gather};
use oxidnn_ops::{DataType, Device, Precision};
use std::sync::Arc;

/// Smaller weights stay in a cache anyway.
const MIN_ELEMENTS: usize = 1 << 14;

pub(super) fn weights(node: &Node, device: &Device) -> Option<Node> {
    let (Product::Linear(_) | Product::Matmul(_)) = Product::of(&**node.operator()?)? else {
        return None;
    };
    let weights = large_floats(&node.inputs[1])?;
    let rounds = device.engine().precision() == Precision::Bf16 && device.engine().isa().has_bf16();
    let mut narrow = node.clone();
    narrow.inputs[1] = Operand::Constant(weights.narrowed(rounds)?);
    Some(narrow)
}

/// An embedding widens the rows that it has picked. A table with other readers would be held twice.
pub(super) fn table(graph: &mut Graph, node: &Node) -> Option<Node> {
    let gather = node.op::<Gather>()?.clone();
    let table = large_floats(&node.inputs[0]).filter(|table| table.is_private())?;
    let inputs = vec![Operand::Constant(table.narrowed(false)?), node.inputs[1].clone()];
    let rows = graph.insert(&node.layer, gather, inputs)?;
    graph.substitute(node, &node.layer, Arc::new(Cast::new(DataType::F32)), vec![rows])
}

fn large_floats(operand: &Operand) -> Option<&Constant> {
    operand.constant().filter(|constant| {
        constant.desc().data_type() == DataType::F32
            && constant.desc().element_count() >= MIN_ELEMENTS
    })
}
