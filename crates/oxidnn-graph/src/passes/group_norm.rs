//! Recognising group norm as PyTorch exports it: an instance norm of the groups, then a scale and a shift.

use crate::constant::Constant;
use crate::graph::{Graph, Node, Operand};
use oxidnn_ops::Tensor;
use oxidnn_ops::ops::{Binary, BinaryOp, GroupNorm, Reshape};
use std::sync::Arc;

/// An instance norm that neither scales nor shifts, between a reshape to `[batch, groups, rest]` and one back.
pub(super) fn recognise(graph: &mut Graph, node: &Node) -> Option<Node> {
    let norm = graph.private_producer(node.view::<Reshape>(0)?.1)?.clone();
    let op = norm.op::<GroupNorm>().filter(|op| op.groups.is_none())?;
    let is_all = |input: usize, value: f32| {
        Some(norm.inputs[input].constant()?.floats()?.iter().all(|&own| own == value))
    };
    let (grouped, groups) = (&norm.inputs[0], graph.desc(&norm.inputs[1]).element_count());
    let x = graph
        .view::<Reshape>(grouped)
        .filter(|_| is_all(1, 1.0) == Some(true) && is_all(2, 0.0) == Some(true))?
        .1
        .clone();
    let channels = graph.desc(&x).dims().get(1).copied()?;
    let result = graph.insert_like(node, node.work.clone(), node.inputs.clone());
    graph.expect_sizes(&node.layer, [&x, grouped, &result].map(Clone::clone), move |descs| {
        let [x, grouped, result] = [0, 1, 2].map(|at| descs[at].dims());
        x == result && x[1] == channels && grouped[..2] == [x[0], groups]
    })?;
    graph.keep_views(&[grouped.clone(), result.clone()]);
    let vector = |value: f32| {
        Some(Operand::Constant(Constant::new(Tensor::full(&[channels], value).ok()?).ok()?))
    };
    let op = Arc::new(GroupNorm::new(groups).epsilon(op.epsilon.0));
    let whole = graph.substitute(node, &norm.layer, op, [x, vector(1.0)?, vector(0.0)?])?;
    graph.demote(&result);
    Some(whole)
}

/// Takes a product or a sum with a constant for each channel into the norm's scale and shift.
pub(super) fn absorb_scale_and_shift(graph: &Graph, node: &Node) -> Option<Node> {
    let (op @ (BinaryOp::Mul | BinaryOp::Add), None) = node.as_binary()? else { return None };
    node.operand_orders().find_map(|[normalised, other]| {
        let norm =
            graph.private_producer(normalised).filter(|own| own.op::<GroupNorm>().is_some())?;
        let vector = other.constant()?.along(graph.desc(normalised).dims(), 1..2)?;
        let mut inputs = norm.inputs.clone();
        for parameter in &mut inputs[if op == BinaryOp::Mul { 1 } else { 2 }..] {
            *parameter = Operand::Constant(
                parameter.constant()?.widened()?.apply(Binary::new(op), &[&vector])?,
            );
        }
        graph.substitute(node, &norm.layer, norm.operator()?.clone(), inputs)
    })
}
