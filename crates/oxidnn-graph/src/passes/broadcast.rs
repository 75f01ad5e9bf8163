//! Saving passes over large tensors, by letting a small operand broadcast.

use crate::graph::{Constant, Graph, Node, Operand};
use oxidnn_ops::ops::{
    Binary, BinaryOp, Coordinates, Interpolation, NearestRounding, Reshape, Resize,
};
use oxidnn_ops::{DataType, Tensor};
use std::sync::Arc;

/// `x + x * gate` is `x * (gate + 1)`, as in a residual squeeze-and-excitation block.
pub(super) fn gated_residual(graph: &mut Graph, node: &Node) -> Option<Node> {
    let (BinaryOp::Add, then) = node.as_binary()? else { return None };
    let count = |operand| graph.desc(operand).element_count();
    let (x, gate) = node.operand_orders().find_map(|[gated, x]| {
        let product = graph.private_producer(gated)?;
        product.operands_of(BinaryOp::Mul)?;
        let mut orders = product.operand_orders();
        let [_, gate] =
            orders.find(|[own, _]| own.value().is_some() && own.value() == x.value())?;
        let fits = count(gate) < count(x) && graph.desc(gate).data_type() == DataType::F32;
        fits.then(|| (x.clone(), gate.clone()))
    })?;
    let one = Operand::Constant(Constant::new(Tensor::from_slice(&[], &[1f32]).ok()?).ok()?);
    let factor = graph.insert(&node.layer, Binary::new(BinaryOp::Add), vec![gate, one])?;
    let product = then.into_iter().fold(Binary::new(BinaryOp::Mul), Binary::then);
    graph.substitute(node, &node.layer, Arc::new(product), vec![x, factor])
}

/// Arithmetic with a tensor whose elements are each repeated, as in a feature pyramid, reads the
/// small tensor: every spatial axis is split in two, and it broadcasts along the inner halves.
pub(super) fn repeated_operand(graph: &mut Graph, node: &Node) -> Option<Node> {
    let binary = node.op.downcast_ref::<Binary>()?;
    let dims = graph.desc(&node.inputs[0]).dims().to_vec();
    let repeating = |side: usize| {
        let producer = graph.private_producer(&node.inputs[side])?;
        let small = &producer.inputs[0];
        let factors = whole_factors(producer.op.downcast_ref()?, graph.desc(small).dims())?;
        Some((side, small.clone(), factors))
    };
    let (side, small, factors) = (0..2).find_map(repeating)?;
    if graph.desc(&node.inputs[1]).dims() != dims {
        return None;
    }
    let split = |inner: fn(usize) -> usize| {
        let space = dims[2..].iter().zip(&factors).flat_map(|(size, &by)| [size / by, inner(by)]);
        Reshape::exactly(&Vec::from_iter(dims[..2].iter().copied().chain(space)))
    };
    let mut operands =
        vec![graph.insert(&node.layer, split(|by| by), vec![node.inputs[1 - side].clone()])?];
    operands.insert(side, graph.insert(&node.layer, split(|_| 1), vec![small])?);
    let result = graph.insert(&node.layer, binary.clone(), operands)?;
    graph.substitute(node, &node.layer, Arc::new(Reshape::exactly(&dims)), vec![result])
}

/// How many times each element is repeated along each spatial axis, if that is all `resize` does.
fn whole_factors(resize: &Resize, dims: &[usize]) -> Option<Vec<usize>> {
    use {Coordinates::*, NearestRounding::*};
    let Interpolation::Nearest(rounding) = resize.interpolation else { return None };
    let ((Asymmetric, Floor) | (HalfPixel | PytorchHalfPixel, HalfDown | HalfUp)) =
        (resize.coordinates, rounding)
    else {
        return None;
    };
    let factor = |(axis, (&to, &from)): (usize, (&usize, &usize))| {
        let factor = to.checked_div(from).filter(|&factor| factor > 0 && factor * from == to)?;
        resize.scales.get(axis).is_none_or(|scale| scale.0 == factor as f32).then_some(factor)
    };
    resize.size_for(dims).iter().zip(&dims[2..]).enumerate().map(factor).collect()
}
