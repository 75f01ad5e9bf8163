//! Saving passes over large tensors, by letting a small operand broadcast.

use crate::constant::Constant;
use crate::graph::{Deferred, Graph, Node, Operand, Work};
use oxidnn_ops::ops::{
    Binary, BinaryOp, Conv, Coordinates, Eltwise, Interpolation, NearestRounding, Reshape, Resize,
};
use oxidnn_ops::{DataType, MemoryDesc, Operator, Result, Tensor};
use std::slice;
use std::sync::Arc;

/// Scaling a weight and packing it again costs as much as scaling so many values.
const VALUES_PER_WEIGHT: usize = 16;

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

/// A gate on the channels of one image, as in squeeze-and-excitation, scales the weights that read them instead.
pub(super) fn gate_into_weights(graph: &mut Graph, node: &Node) -> Option<Node> {
    let conv = node.op::<Conv>().filter(|conv| conv.groups == 1 && conv.transposed.is_none())?;
    let (weights, product) = (&node.inputs[1], graph.private_producer(&node.inputs[0])?);
    product.operands_of(BinaryOp::Mul)?;
    let (filters, mut gate_dims) = (graph.desc(weights), vec![1; graph.desc(weights).rank()]);
    gate_dims[1] = filters.dims()[1];
    let [x, gate] = product.operand_orders().find(|[x, gate]| {
        // An unbounded factor could make the weights infinite where the result is not.
        let function = graph.producer(gate).and_then(Node::as_unary);
        matches!(function, Some((Eltwise::Sigmoid | Eltwise::HardSigmoid { .. }, _)))
            && graph.desc(gate).dims() == gate_dims
            && graph.desc(x) == graph.desc(&node.inputs[0])
            && graph.desc(x).element_count() >= VALUES_PER_WEIGHT * filters.element_count()
    })?;
    let [x, gate] = [x, gate].map(Operand::clone);
    [&x, &gate, weights]
        .iter()
        .all(|own| graph.desc(own).data_type() == DataType::F32)
        .then_some(())?;
    graph.expect_sizes(&node.layer, [x.clone(), gate.clone()], move |descs| {
        descs[0].dims()[1] == gate_dims[1] && descs[1].dims() == gate_dims
    })?;
    let scaled =
        graph.insert(&node.layer, Binary::new(BinaryOp::Mul), vec![weights.clone(), gate])?;
    let inputs = [x, scaled].into_iter().chain(node.inputs[2..].iter().cloned());
    graph.substitute(node, &node.layer, Arc::new(conv.clone()), inputs)
}

/// Arithmetic with a tensor whose elements are each repeated, as in a feature pyramid, reads the
/// small tensor: every spatial axis is split in two, and it broadcasts along the inner halves.
pub(super) fn repeated_operand(graph: &Graph, node: &Node) -> Option<Node> {
    let binary = node.op::<Binary>()?.clone();
    let (side, resize, small) = (0..2).find_map(|side| {
        let producer = graph.private_producer(&node.inputs[side])?;
        let (resize, small) = (producer.op::<Resize>()?.clone(), &producer.inputs[0]);
        whole_factors(&resize, graph.desc(small), graph.desc(&node.inputs[1 - side]).dims())?;
        Some((side, resize, small.clone()))
    })?;
    let combine = move |small: &Tensor, large: &Tensor| -> Result<Tensor> {
        let apply = |resized: &Tensor, other: &Tensor| match side {
            0 => resized.apply(binary.clone(), &[other]),
            _ => other.apply(binary.clone(), &[resized]),
        };
        let dims = large.dims();
        let Some(factors) = whole_factors(&resize, small.desc(), dims) else {
            return apply(&small.apply(resize.clone(), &[])?, large);
        };
        let split = |tensor: &Tensor, inner: fn(usize) -> usize| {
            let space =
                dims[2..].iter().zip(&factors).flat_map(|(size, &by)| [size / by, inner(by)]);
            let split = Vec::from_iter(dims[..2].iter().copied().chain(space));
            tensor.apply(Reshape::exactly(&split), &[])
        };
        apply(&split(small, |_| 1)?, &split(large, |by| by)?)?.apply(Reshape::exactly(dims), &[])
    };
    let work = Deferred::of(move |[small, large]| combine(small, large));
    let inputs = vec![small, node.inputs[1 - side].clone()];
    Some(Node::new(&node.layer, Work::Deferred(work.into()), inputs, node.outputs.clone()))
}

/// How many times each element is repeated along each spatial axis, if that is all `resize` does,
/// and if it gives `dims`.
fn whole_factors(resize: &Resize, small: &MemoryDesc, dims: &[usize]) -> Option<Vec<usize>> {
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
    let resized = resize.infer(slice::from_ref(small)).ok()?;
    let sizes = resized[0].dims()[2..].iter().zip(&small.dims()[2..]);
    (resized[0].dims() == dims).then(|| sizes.enumerate().map(factor).collect())?
}
