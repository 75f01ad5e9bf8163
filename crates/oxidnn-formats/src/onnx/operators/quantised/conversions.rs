//! Between floats and integers.

use super::spread::Spread;
use crate::half::is_half;
use crate::onnx::node::{Node, Translation};
use crate::onnx::operators::scalar_like;
use crate::onnx::tensor::{data_type, four_bit_type, held_type};
use oxidnn_ops::internal::DynamicQuantise;
use oxidnn_ops::ops::{Binary, BinaryOp};
use oxidnn_ops::{DataType, Result, compute};

/// The type that an attribute names, where 0 stands for none.
fn named_type(node: &mut Node<'_>, name: &str) -> Result<Option<DataType>> {
    node.long(name)?.filter(|&number| number != 0).map(data_type).transpose()
}

pub(super) fn quantize(node: &mut Node<'_>) -> Result<Translation> {
    let (spread, number) =
        (Spread::read(node)?, node.long("output_dtype")?.filter(|&number| number != 0));
    let integer_type = number.map(held_type).transpose()?;
    let has_four_bits =
        node.four_bit_inputs.get(2) == Some(&true) || number.and_then(four_bit_type).is_some();
    node.gives_four_bits = has_four_bits;
    // The first is for 8-bit floats, and the quotient is never less exact than the second asks.
    node.flag("saturate")?;
    named_type(node, "precision")?;
    let op = node.op;
    node.compute(move |[x, scale], [zero_point]| {
        if let Some((named, own)) =
            integer_type.zip(zero_point).filter(|(named, own)| *named != own.data_type())
        {
            return Err(
                op.invalid(format!("output_dtype is {named}, but the zero point is {own:?}"))
            );
        }
        let integers =
            spread.quantise(x, scale, zero_point, integer_type.unwrap_or(DataType::U8))?;
        let least = match integers.data_type() {
            _ if !has_four_bits => return Ok(integers),
            DataType::I8 => -8,
            _ => 0,
        };
        let raised =
            integers.apply(Binary::new(BinaryOp::Max), &[&scalar_like(&integers, least)?])?;
        raised.apply(Binary::new(BinaryOp::Min), &[&scalar_like(&integers, least + 15)?])
    })
}

pub(super) fn dequantize(node: &mut Node<'_>) -> Result<Translation> {
    let (spread, result) = (Spread::read(node)?, named_type(node, "output_dtype")?);
    node.typed_like(1).is_lazy = true;
    if let Some(result) = result {
        if !result.computes_in_f32() {
            return Err(node.refuse("output_dtype", &result));
        }
        node.half_type = is_half(result).then_some(result);
    }
    node.compute(move |[x, scale], [zero_point]| spread.dequantise(x, scale, zero_point))
}

pub(super) fn dynamic_quantize(node: &mut Node<'_>) -> Result<Translation> {
    node.half_type = None;
    node.compute_all(3, |[x], []| compute(&DynamicQuantise, &[x], &mut []))
}
