//! Weights of a few bits, in blocks.

use super::spread::Spread;
use crate::onnx::node::{Node, Op, Translation};
use crate::onnx::operators::{reshaped, scalar, scalar_like};
use crate::onnx::small_types::SmallType;
use oxidnn_ops::internal::{QuantisedFactors, QuantisedProduct, check_sizes};
use oxidnn_ops::ops::{Formula, Gather};
use oxidnn_ops::{DataType, Result, Tensor};
use oxidnn_primitives::ensure;

/// ONNX Runtime's MatMulNBits. Only an `accuracy_level` above 1 lets the activations be rounded, and ours then keep 15 bits.
pub(super) fn matmul(node: &mut Node<'_>) -> Result<Translation> {
    let (op, bits) = (node.op, node.size("bits")?.unwrap_or(4));
    let (depth, columns) = (node.required("K", Node::size)?, node.required("N", Node::size)?);
    let block_size = node.required("block_size", Node::size)?;
    let is_exact = node.long("accuracy_level")?.is_none_or(|level| level <= 1);
    node.only_default("weight_prepacked", 0)?;
    if ![2, 4, 8].contains(&bits) {
        return Err(node.refuse("bits", &bits));
    } else if !(16..=512).contains(&block_size) || !block_size.is_power_of_two() {
        return Err(node.refuse("block_size", &block_size));
    }
    let blocks = depth.div_ceil(block_size);
    node.compute(move |[a, codes, scales], [zero_points, groups, bias]| {
        if groups.is_some() {
            return Err(op.unsupported("it has the input g_idx"));
        }
        check_sizes(op.0, &[a, &scalar(0u8)?.broadcast_to(&[depth])?], |op, sizes| {
            let (a, depth) = (sizes[0].dims(), sizes[1].dims());
            ensure!(a.ends_with(depth), op, "A is {a:?}, but its last axis should be K, {depth:?}");
            Ok(())
        })?;
        let mut others = vec![
            shaped(op, "weights", codes, &[columns, blocks, block_size * bits / 8])?,
            shaped(op, "scales", scales, &[columns, blocks])?,
        ];
        others
            .extend(zero_points.map(|own| unpacked(op, own, bits, [columns, blocks])).transpose()?);
        let product = QuantisedProduct::new(QuantisedFactors::Blocks { bits, is_exact });
        let product = a.apply(product, &Vec::from_iter(&others))?;
        bias.map_or(Ok(product.clone()), |bias| product.add(&shaped(op, "bias", bias, &[columns])?))
    })
}

/// Files give these tensors with all their axes, or flattened.
fn shaped(op: Op, role: &str, tensor: &Tensor, dims: &[usize]) -> Result<Tensor> {
    let wanted = dims.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
    if wanted != Some(tensor.desc().element_count()) {
        return Err(op.invalid(format!("the {role} are {tensor:?}, but should be {dims:?}")));
    }
    reshaped(tensor, dims)
}

/// Zero points as floats. Bytes hold them packed as the codes are, and each column begins a new byte.
fn unpacked(
    op: Op,
    zero_points: &Tensor,
    bits: usize,
    [columns, blocks]: [usize; 2],
) -> Result<Tensor> {
    if zero_points.data_type() != DataType::U8 {
        return shaped(op, "zero points", zero_points, &[columns, blocks]);
    }
    let packed = shaped(op, "zero points", zero_points, &[columns, blocks.div_ceil(8 / bits)])?;
    one_in_each_byte(&packed, bits)?.slice(1, 0..blocks)?.cast(DataType::F32)
}

/// Codes that are packed along the last axis, lowest bits first.
fn one_in_each_byte(packed: &Tensor, bits: usize) -> Result<Tensor> {
    let (per_byte, mut dims) = (8 / bits, packed.dims().to_vec());
    let places = Vec::from_iter((0..per_byte).map(|index| 1u8 << (index * bits)));
    let shifted = reshaped(packed, &[&dims[..], &[1]].concat())?
        .div(&Tensor::from_slice(&[per_byte], &places)?)?;
    if let Some(last) = dims.last_mut() {
        *last *= per_byte;
    }
    reshaped(&shifted.apply(Formula::And, &[&scalar(u8::MAX >> (8 - bits))?])?, &dims)
}

/// ONNX Runtime's GatherBlockQuantized. Only what is gathered is dequantised, unless the blocks lie along that axis.
pub(super) fn gather(node: &mut Node<'_>) -> Result<Translation> {
    let (op, bits) = (node.op, node.size("bits")?.unwrap_or(4));
    let axes = [node.int("gather_axis")?.unwrap_or(0), node.int("quantize_axis")?.unwrap_or(1)];
    let block_size = node.size("block_size")?.unwrap_or(128);
    // Plain bytes hold several codes each, as for MatMulNBits.
    let is_packed = match node.small_inputs.first().copied().flatten() {
        Some(SmallType::Float(_)) => return Err(op.invalid("its data should be integers")),
        small => small.is_none(),
    };
    if ![2, 4, 8].contains(&bits) {
        return Err(node.refuse("bits", &bits));
    } else if block_size == 0 {
        return Err(node.refuse("block_size", &block_size));
    }
    node.typed_like(2).compute(move |[data, indices, scales], [zero_points]| {
        let (gathered, quantised) =
            (op.axis(axes[0], data.rank())?, op.axis(axes[1], data.rank())?);
        let is_last = gathered < quantised && quantised + 1 == data.rank();
        if is_packed && (data.data_type() != DataType::U8 || !is_last) {
            return Err(op.invalid(format!(
                "{data:?} should have 4 bits, or be u8 in blocks along its last axis"
            )));
        }
        let per_byte = if is_packed { 8 / bits } else { 1 };
        let blocks = (data.dims()[quantised] * per_byte).div_ceil(block_size);
        for (role, own, len) in [
            ("scales", Some(scales), blocks),
            ("zero points", zero_points, blocks.div_ceil(per_byte)),
        ] {
            let mut wanted = data.dims().to_vec();
            wanted[quantised] = len;
            if let Some(own) = own.filter(|own| own.dims() != wanted) {
                return Err(op.invalid(format!(
                    "the {role} are {own:?}, which does not fit {data:?}: it needs {wanted:?}"
                )));
            }
        }
        let pick = |all: &Tensor| all.apply(Gather::new(gathered as isize), &[indices]);
        if gathered == quantised {
            return pick(&Spread::in_blocks(op, axes[1], block_size).dequantise(
                data,
                scales,
                zero_points,
            )?);
        }
        let (mut codes, scales, mut zero_points) =
            (pick(data)?, pick(scales)?, zero_points.map(pick).transpose()?);
        if is_packed {
            codes = one_in_each_byte(&codes, bits)?;
            zero_points = Some(match zero_points {
                Some(packed) => one_in_each_byte(&packed, bits)?
                    .slice(-1, 0..scales.dims()[scales.rank() - 1])?,
                None => scalar_like(&codes, 1u8 << (bits - 1))?,
            });
        }
        let axis = if quantised > gathered { quantised + indices.rank() - 1 } else { quantised };
        Spread::in_blocks(op, axis as isize, block_size).dequantise(
            &codes,
            &scales,
            zero_points.as_ref(),
        )
    })
}
