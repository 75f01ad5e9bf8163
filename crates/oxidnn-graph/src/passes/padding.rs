//! Leaving zeros around a convolution's input to the convolution. Converters from TensorFlow spell them out.

use crate::graph::{Graph, Node, Operand};
use oxidnn_ops::internal::Pad;
use oxidnn_ops::ops::{Conv, Padding};
use std::sync::Arc;

pub(super) fn into_convolution(graph: &Graph, node: &Node) -> Option<Node> {
    let conv = node.op::<Conv>().filter(|conv| conv.transposed.is_none())?;
    let (begin, end) = conv.window.padding.amounts()?;
    let axes = graph.desc(&node.inputs[0]).rank() - 2;
    let (mut src, mut added) = (&node.inputs[0], vec![[0; 2]; axes]);
    // Each axis is padded by a step of its own.
    for _ in 0..axes {
        let Some((inner, axis, amounts)) = without_zeros(graph, src) else { break };
        (src, added[axis]) = (inner, [0, 1].map(|end| added[axis][end] + amounts[end]));
    }
    if src.value() == node.inputs[0].value() {
        return None;
    }
    let total = |own: &[usize], end: usize| {
        let sum = |(axis, added): (usize, &[usize; 2])| own.get(axis).unwrap_or(&0) + added[end];
        added.iter().enumerate().map(sum).collect()
    };
    let padded = conv.clone().padding(Padding::Explicit(total(begin, 0), total(end, 1)));
    let inputs: Vec<_> = [src].into_iter().chain(&node.inputs[1..]).cloned().collect();
    graph.substitute(node, &node.layer, Arc::new(padded), inputs)
}

/// If `operand` is a value between zeros: that value, the spatial axis, and the amount at each end.
fn without_zeros<'a>(
    graph: &'a Graph,
    operand: &Operand,
) -> Option<(&'a Operand, usize, [usize; 2])> {
    let node = graph.producer(operand)?;
    let (pad, value) = (node.op::<Pad>()?, node.inputs[1].constant()?.scalar()?);
    (value == 0.0).then_some((&node.inputs[0], pad.axis.checked_sub(2)?, pad.amounts))
}
