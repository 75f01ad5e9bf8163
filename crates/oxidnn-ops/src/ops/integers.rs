//! [`Binary`] on `i32` and `i64`, which models use to work out shapes. A plain kernel serves that.

use super::{Binary, BinaryOp};
use crate::kernel::{Buffer, Call, Prepared};
use crate::{DataType, Error, MemoryDesc, Operator, Result};

/// The type of the inputs, if it is one of these integers and the operator is defined on it.
pub(super) fn common_type(binary: &Binary, inputs: &[MemoryDesc]) -> Option<DataType> {
    let [a, b] = inputs else { return None };
    let fits =
        matches!(a.data_type(), DataType::I32 | DataType::I64) && a.data_type() == b.data_type();
    (fits && binary.then.is_none()).then_some(a.data_type())
}

/// Overflow wraps, and division rounds toward zero.
fn apply(op: BinaryOp, a: i64, b: i64) -> Option<i64> {
    Some(match op {
        BinaryOp::Add => a.wrapping_add(b),
        BinaryOp::Sub => a.wrapping_sub(b),
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::Div if b != 0 => a.wrapping_div(b),
        BinaryOp::Max => a.max(b),
        BinaryOp::Min => a.min(b),
        BinaryOp::Prelu if a > 0 => a,
        BinaryOp::Prelu => a.wrapping_mul(b),
        _ => return None,
    })
}

/// The element of a row-major operand that broadcasts to element `index` of a result with `dims`.
fn element(
    values: Buffer<'_>,
    own_dims: &[usize],
    dims: &[usize],
    mut index: usize,
) -> Result<i64> {
    let (mut offset, mut stride) = (0, 1);
    for (&own, &size) in own_dims.iter().rev().zip(dims.iter().rev()) {
        (offset, stride, index) =
            (offset + index % size % own * stride, stride * own, index / size);
    }
    Ok(if values.data_type() == DataType::I32 {
        values.as_slice::<i32>()?[offset].into()
    } else {
        values.as_slice::<i64>()?[offset]
    })
}

pub(super) fn prepare(binary: &Binary, call: &Call<'_>) -> Result<Prepared> {
    let (op, name, operands, result) =
        (binary.op, binary.name(), call.inputs().to_vec(), call.outputs()[0].clone());
    call.plain(move |inputs, outputs| {
        for index in 0..result.element_count() {
            let [a, b] = [0, 1]
                .map(|side| element(inputs[side], operands[side].dims(), result.dims(), index));
            let (a, b) = (a?, b?);
            let value = apply(op, a, b).ok_or_else(|| {
                Error::invalid(name, format!("{op:?} of {a} and {b} is undefined"))
            })?;
            match outputs[0].reborrow() {
                dst if result.data_type() == DataType::I32 => {
                    dst.into_slice()?[index] = value as i32
                }
                dst => dst.into_slice()?[index] = value,
            }
        }
        Ok(())
    })
}
