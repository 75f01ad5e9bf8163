//! Floats times dequantised weights: the weights stay packed, as for ONNX Runtime's MatMulNBits.
//! The file asks for a product of floats, so the data keep all their bits.

use crate::constant::Constant;
use crate::graph::{Graph, Node, Operand};
use oxidnn_ops::internal::{QuantisedFactors, QuantisedProduct};
use oxidnn_ops::ops::{BinaryOp, Formula, Fused, Matmul, Reshape, Transpose};
use oxidnn_ops::{DataType, Device, Result, Tensor};
use std::sync::Arc;

/// The lengths of blocks that the kernels take, the best first.
const BLOCK_LENS: [usize; 4] = [128, 64, 32, 16];

pub(in crate::passes) fn recognise_blocks(
    graph: &Graph,
    node: &Node,
    device: &Device,
) -> Option<Node> {
    node.op::<Matmul>().filter(|matmul| matmul.fused.is_empty())?;
    let floats = node.inputs[1].constant()?;
    let &[depth, columns] = floats.desc().dims() else { return None };
    let (floats, is_transposed) = match floats.applied::<Transpose>() {
        Some((transpose, [inner])) if *transpose == Transpose::new([1, 0]) => (inner, true),
        Some((transpose, [inner])) if *transpose == Transpose::new([]) => (inner, true),
        _ => (floats, false),
    };
    let floats = floats.applied::<Reshape>().map_or(floats, |(_, inner)| &inner[0]);
    let (Formula::Dequantise, parts @ [codes, ..]) = floats.applied()? else { return None };
    let dims = codes.desc().dims();
    let is_bytes = matches!(codes.desc().data_type(), DataType::U8 | DataType::I8);
    let own_columns = if is_transposed { dims.first() } else { dims.last() };
    if !is_bytes || !(2..=3).contains(&dims.len()) || own_columns != Some(&columns) || depth == 0 {
        return None;
    }
    // Each as `[columns, blocks, codes of a block]`, where the scales must not vary within a block.
    let by_blocks = |part: &Constant| {
        let part = part.evaluate(device).ok()?.broadcast_to(dims).ok()?;
        let part = if is_transposed { part } else { part.move_axis(-1, 0).ok()? };
        let own_len = part.dims()[part.rank() - 1];
        let len = BLOCK_LENS.into_iter().find(|&len| own_len.is_multiple_of(len))?;
        let is_uniform = part.desc().strides()?.last() == Some(&0);
        Some((
            part.reshape([columns, depth / len, len].map(|size| size as isize)).ok()?,
            is_uniform,
        ))
    };
    let per_block = |part| {
        by_blocks(part)
            .filter(|own| own.1)?
            .0
            .slice(2, 0..1)
            .ok()?
            .reshape([columns as isize, -1])
            .ok()
    };
    let (scales, zero_points) = (per_block(&parts[1])?, per_block(&parts[2])?);
    let (bits, packed) = pack(&by_blocks(codes)?.0, scales, &zero_points).ok()?;

    let bias = node.inputs.get(2);
    let op = QuantisedProduct::new(QuantisedFactors::Blocks { bits, is_exact: true });
    let op = op.then(bias.map(|_| Fused::Binary(BinaryOp::Add)), DataType::F32);
    let packed = packed.into_iter().map(|own| Constant::private(own).ok().map(Operand::Constant));
    let inputs =
        [Some(node.inputs[0].clone())].into_iter().chain(packed).chain(bias.cloned().map(Some));
    graph.substitute(node, &node.layer, Arc::new(op), inputs.collect::<Option<Vec<_>>>()?)
}

/// The bits that the codes need, and the product's inputs after the source.
fn pack(codes: &Tensor, scales: Tensor, zero_points: &Tensor) -> Result<(usize, Vec<Tensor>)> {
    let (mut bytes, is_signed) = (codes.to_bytes()?, codes.data_type() == DataType::I8);
    let offset = |bits: usize| u8::from(is_signed) << (bits - 1);
    let bits = if bytes.iter().all(|byte| byte.wrapping_add(offset(4)) < 16) { 4 } else { 8 };
    bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_add(offset(bits)));
    if bits == 4 {
        bytes = Vec::from_iter(bytes.chunks(2).map(|pair| pair[0] | pair[1] << 4));
    }
    let dims = codes.dims();
    let packed = Tensor::from_slice(&[dims[0], dims[1], dims[2] * bits / 8], &bytes)?;
    let mut zeros = zero_points.cast(DataType::F32)?.to_vec::<f32>()?;
    zeros.iter_mut().for_each(|zero| *zero += f32::from(offset(bits)));
    let scales = Tensor::from_slice(&dims[..2], &scales.to_vec::<f32>()?)?;
    let mut inputs = vec![packed, scales];
    if zeros.iter().any(|&zero| zero != (1 << (bits - 1)) as f32) {
        inputs.push(Tensor::from_slice(&dims[..2], &zeros)?);
    }
    Ok((bits, inputs))
}
