//! Between floats and their quantised forms.

use super::spread::Spread;
use crate::half::is_half;
use crate::onnx::node::{Node, Translation};
use crate::onnx::operators::scalar_like;
use crate::onnx::small_types::{SmallFloat, SmallType, power_of_two};
use crate::onnx::tensor::{data_type, held_type};
use oxidnn_ops::internal::DynamicQuantise;
use oxidnn_ops::ops::{Binary, BinaryOp, Eltwise, Gather};
use oxidnn_ops::{DataType, Result, Tensor, compute};

/// The type that an attribute names, where 0 stands for none.
fn named_type(node: &mut Node<'_>, name: &str) -> Result<Option<DataType>> {
    node.long(name)?.filter(|&number| number != 0).map(data_type).transpose()
}

pub(super) fn quantize(node: &mut Node<'_>) -> Result<Translation> {
    let (spread, number) =
        (Spread::read(node)?, node.long("output_dtype")?.filter(|&number| number != 0));
    let integer_type = number.map(held_type).transpose()?;
    let small = node.small_inputs.get(2).copied().flatten().or(number.and_then(SmallType::of));
    node.small_output = small;
    if let Some(SmallType::Float(_)) = small {
        node.half_type = None;
    }
    // Only 8-bit floats have another way than saturating.
    if node.long("saturate")? == Some(0) && small.is_some_and(|own| own.bits() == 8) {
        return Err(node.refuse("saturate", &0));
    }
    // The quotient is never less exact than this asks.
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
        if let Some(SmallType::Float(float)) = small {
            let mut y = x.cast(DataType::F32)?.div(&spread.fit("scale", scale, x)?)?;
            if let Some(zero_point) = zero_point {
                y = y.add(&spread.fit("zero point", zero_point, x)?)?;
            }
            return nearest(float, &y);
        }
        let integers =
            spread.quantise(x, scale, zero_point, integer_type.unwrap_or(DataType::U8))?;
        let Some(SmallType::Integer { bits, is_signed }) = small else { return Ok(integers) };
        let least = if is_signed { -(1 << (bits - 1)) } else { 0 };
        let raised =
            integers.apply(Binary::new(BinaryOp::Max), &[&scalar_like(&integers, least)?])?;
        raised
            .apply(Binary::new(BinaryOp::Min), &[&scalar_like(&integers, least + (1 << bits) - 1)?])
    })
}

/// Saturates, and rounds with ties to even.
fn nearest(float: SmallFloat, x: &Tensor) -> Result<Tensor> {
    let (least, greatest) = (float.least_exponent(), float.greatest());
    let x = x.map(Eltwise::Clip { min: -greatest, max: greatest })?;
    // The logarithm may err only beside a power of two, to which both exponents' steps round alike.
    let exponents = least..=greatest.log2() as i32;
    let steps =
        Vec::from_iter(exponents.map(|own| power_of_two(own - i32::from(float.fraction_bits))));
    let logarithm = x.map(Eltwise::Abs)?.map(Eltwise::Log)?;
    let above_least =
        logarithm.map(Eltwise::Linear { scale: std::f32::consts::LOG2_E, shift: -least as f32 })?;
    let index = above_least
        .map(Eltwise::Clip { min: 0.0, max: (steps.len() - 1) as f32 })?
        .cast(DataType::I32)?;
    let step = Tensor::from_slice(&[steps.len()], &steps)?
        .to(x.device())?
        .apply(Gather::new(0), &[&index])?;
    x.div(&step)?.map(Eltwise::Round)?.mul(&step)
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
    let is_float = matches!(node.small_inputs.first(), Some(Some(SmallType::Float(_))));
    node.compute(move |[x, scale], [zero_point]| {
        if !is_float {
            return spread.dequantise(x, scale, zero_point);
        }
        let centred =
            zero_point.map_or(Ok(x.clone()), |own| x.sub(&spread.fit("zero point", own, x)?))?;
        centred.mul(&spread.fit("scale", scale, x)?)
    })
}

pub(super) fn dynamic_quantize(node: &mut Node<'_>) -> Result<Translation> {
    node.half_type = None;
    node.compute_all(3, |[x], []| compute(&DynamicQuantise, &[x], &mut []))
}
