//! Recognising rotary embedding where it is spelled out, as `x * cos + concat(−second half, first half) * sin`.

use super::pattern::fills;
use crate::graph::{Graph, Node, Operand};
use oxidnn_ops::ops::{BinaryOp, Concat, Rotary, Slice};
use std::sync::Arc;

/// A value whose halves were swapped, and how long those are.
struct Swapped {
    x: Operand,
    halves: [Operand; 2],
    len: usize,
}

pub(super) fn recognise(graph: &mut Graph, node: &Node) -> Option<Node> {
    node.operands_of(BinaryOp::Add)?;
    let factors = |term: &Operand| {
        let product =
            graph.private_producer(term).filter(|own| own.operands_of(BinaryOp::Mul).is_some());
        product.into_iter().flat_map(Node::operand_orders)
    };
    let (Swapped { x, halves, len }, cos, sin) =
        node.operand_orders().find_map(|[direct, crossed]| {
            let (swapped, sin) =
                factors(crossed).find_map(|[own, sin]| Some((swapped(graph, own)?, sin)))?;
            let [_, cos] = factors(direct).find(|[own, _]| own.value() == swapped.x.value())?;
            Some((swapped, cos.clone(), sin.clone()))
        })?;
    let inputs = [x, cos, sin];
    graph.expect_sizes(&node.layer, inputs.iter().chain(&halves).cloned(), move |descs| {
        let [x, cos, sin] = [0, 1, 2].map(|at| descs[at].dims());
        [x.last(), cos.last()] == [Some(&(2 * len)); 2] && cos == sin && fills(cos, x)
    })?;
    graph.keep_views(&halves);
    graph.substitute(node, &node.layer, Arc::new(Rotary::default()), inputs)
}

fn swapped(graph: &Graph, operand: &Operand) -> Option<Swapped> {
    let (node, rank) = (graph.private_producer(operand)?, graph.desc(operand).rank() as isize);
    let is_last = |axis: isize| axis == -1 || axis == rank - 1;
    let [negated, first] = &node.inputs[..] else { return None };
    node.op::<Concat>().filter(|concat| is_last(concat.axis))?;
    let second = graph
        .producer(negated)?
        .as_scalar_affine()
        .filter(|own| (own.scale, own.shift) == (-1.0, 0.0))?
        .x;
    let ((low, x), (high, other)) = (graph.view::<Slice>(first)?, graph.view::<Slice>(second)?);
    let is_half = |slice: &Slice, start| {
        is_last(slice.axis) && (slice.start, slice.len, slice.step) == (start, low.len, 1)
    };
    (is_half(low, 0) && is_half(high, low.len) && x.value()? == other.value()?).then(|| Swapped {
        x: x.clone(),
        halves: [first.clone(), second.clone()],
        len: low.len,
    })
}
