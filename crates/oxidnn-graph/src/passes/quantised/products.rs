//! A product of dequantised data and dequantised weights is a product of bytes, scaled afterwards.

use super::{Grid, times};
use crate::constant::Constant;
use crate::graph::{Graph, Node, Operand};
use crate::passes::Product;
use oxidnn_ops::internal::{QuantisedFactors, QuantisedProduct};
use oxidnn_ops::ops::{BinaryOp, Cast, Conv, Formula, Fused, Transpose};
use oxidnn_ops::{DataType, Device, Tensor};
use std::sync::Arc;

/// The sum of more terms could pass the range of `i32`.
const MAX_TERMS: usize = i32::MAX as usize / (255 * 255);

pub(in crate::passes) fn recognise_product(graph: &Graph, node: &Node) -> Option<Node> {
    let product = Product::of(&**node.operator()?).filter(|own| own.fused().is_empty())?;
    let dequantise = graph.producer(&node.inputs[0])?;
    let src = Grid::of(dequantise, Formula::Dequantise)?;
    let [weights, scales, zero_points] = signed_weights(node.inputs[1].constant()?)?;
    let dims = weights.desc().dims();
    let (factors, axis, per_channel) = match product {
        Product::Conv(conv) if has_kernel(conv, dims) => {
            let axis = usize::from(conv.transposed.is_some());
            (
                QuantisedFactors::Conv(conv.clone()),
                axis,
                [&[dims[axis]][..], &vec![1; dims.len() - 2]].concat(),
            )
        }
        Product::Matmul(_) if dims.len() == 2 => (QuantisedFactors::Matmul, 1, vec![dims[1]]),
        _ => return None,
    };
    if weights.desc().element_count().checked_div(dims[axis])? > MAX_TERMS {
        return None;
    }
    let scales = times(&scales.along(dims, axis..axis + 1)?, src.scale)?.reshape(&per_channel)?;
    let zero_points =
        zero_points.along(dims, axis..axis + 1)?.apply(Cast::new(DataType::I8), &[])?;
    let bias = match node.inputs.get(2) {
        Some(bias) => Some(bias.constant()?.widened()?.reshape(&per_channel)?),
        None => None,
    };
    let steps =
        [Fused::Binary(BinaryOp::Mul)].into_iter().chain(bias.iter().map(|_| BinaryOp::Add.into()));
    let op = QuantisedProduct::new(factors).then(steps, DataType::F32);
    let inputs = [
        src.x.clone(),
        Operand::Constant(weights),
        dequantise.inputs[2].clone(),
        Operand::Constant(zero_points),
    ];
    let operands = [scales].into_iter().chain(bias).map(Operand::Constant);
    graph.substitute(node, &node.layer, Arc::new(op), inputs.into_iter().chain(operands))
}

/// Whether a convolution of bytes with such weights has more than the reference to run on.
fn has_kernel(conv: &Conv, weights: &[usize]) -> bool {
    let is_depthwise =
        weights[..2] == [conv.groups, 1] && weights[2..].iter().product::<usize>() <= 256;
    conv.groups == 1
        || (conv.transposed.is_none() && (is_depthwise || weights[1].is_multiple_of(4)))
}

/// `i8` weights, and the scales and the zero points that broadcast to them.
fn signed_weights(floats: &Constant) -> Option<[Constant; 3]> {
    if let Some((transpose, [inner])) = floats.applied::<Transpose>() {
        let [weights, scales, zero_points] =
            signed_weights(inner)?.map(|own| match own.desc().rank() {
                0 => Some(own),
                _ => own.apply(transpose.clone(), &[]),
            });
        return Some([weights?, scales?, zero_points?]);
    }
    let (Formula::Dequantise, [weights, scales, zero_points]) = floats.applied()? else {
        return None;
    };
    let signed = |bytes: &Constant| match bytes.desc().data_type() {
        DataType::I8 => Some(bytes.clone()),
        DataType::U8 => {
            let top_bit = Constant::new(Tensor::from_slice(&[], &[0x80u8]).ok()?).ok()?;
            bytes.apply(Formula::Xor, &[&top_bit])?.apply(Cast::new(DataType::I8), &[])
        }
        _ => None,
    };
    Some([signed(weights)?, scales.clone(), signed(zero_points)?])
}

/// Most weights are symmetric, and their products need no correction.
pub(in crate::passes) fn drop_zero_points(
    graph: &Graph,
    node: &Node,
    device: &Device,
) -> Option<Node> {
    let op = node
        .op::<QuantisedProduct>()
        .filter(|op| !matches!(op.factors, QuantisedFactors::Blocks { .. }))?;
    let mut inputs = node.inputs.clone();
    let zero_points = (op.operands(inputs.len()).start == 4).then(|| inputs.remove(3))?;
    let bytes = zero_points.constant()?.evaluate(device).ok()?.to_bytes().ok()?;
    let are_zero = bytes.iter().all(|&byte| byte == 0);
    graph.substitute(node, &node.layer, node.operator()?.clone(), inputs).filter(|_| are_zero)
}
