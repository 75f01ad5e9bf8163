//! Reorder, one element at a time.

use super::Reorder;
use crate::copy::{Conversion, round_to_odd};
use crate::indices::Indices;
use crate::plan::{Args, Call, Choice, Decline};
use crate::{DataType, MemoryDesc, bf16, f16};
use bytemuck::{bytes_of, pod_read_unaligned as read};
use std::ops::Range;

#[derive(Clone, Copy)]
enum Number {
    Float(f64),
    Integer(i128),
}

pub(super) fn plan(reorder: &Reorder, call: &Call) -> Result<Choice, Decline> {
    let [src_desc, dst_desc] = reorder.layouts(call);
    // The filler of a blocked layout is left to staging.
    let dst_desc = if dst_desc.strides().is_some() { dst_desc } else { dst_desc.row_major() };
    let (inputs, outputs, how) =
        (vec![src_desc.clone()], vec![dst_desc.clone()], reorder.conversion);
    let kernel = move |mut args: Args<'_>| {
        let (src, dst) = (args.input::<u8>(0), args.output::<u8>(0));
        for index in Indices::new(dst_desc.dims()) {
            let number = decode(src_desc.data_type(), &src[bytes_at(&src_desc, &index)]);
            encode(number, how, dst_desc.data_type(), &mut dst[bytes_at(&dst_desc, &index)]);
        }
    };
    Ok(Choice::new(kernel, inputs, outputs))
}

fn bytes_at(desc: &MemoryDesc, index: &[usize]) -> Range<usize> {
    let (offset, size) = (
        desc.offset_of(index).expect("the index is within the dimensions"),
        desc.data_type().size(),
    );
    offset * size..(offset + 1) * size
}

fn decode(data_type: DataType, bytes: &[u8]) -> Number {
    match data_type {
        DataType::F32 => Number::Float(read::<f32>(bytes).into()),
        DataType::F16 => Number::Float(read::<f16>(bytes).into()),
        DataType::Bf16 => Number::Float(read::<bf16>(bytes).into()),
        DataType::F64 => Number::Float(read(bytes)),
        DataType::I64 => Number::Integer(read::<i64>(bytes).into()),
        DataType::U64 => Number::Integer(read::<u64>(bytes).into()),
        DataType::U32 => Number::Integer(read::<u32>(bytes).into()),
        DataType::I32 => Number::Integer(read::<i32>(bytes).into()),
        DataType::I16 => Number::Integer(read::<i16>(bytes).into()),
        DataType::U16 => Number::Integer(read::<u16>(bytes).into()),
        DataType::I8 => Number::Integer(read::<i8>(bytes).into()),
        DataType::U8 => Number::Integer(bytes[0].into()),
        DataType::Bool => Number::Integer((bytes[0] != 0).into()),
    }
}

fn encode(number: Number, how: Conversion, data_type: DataType, bytes: &mut [u8]) {
    let (single, double) = match number {
        Number::Float(x) => (x as f32, x),
        Number::Integer(x) => (x as f32, x as f64),
    };
    let integer = |min: i128, max: i128| match (number, how) {
        (Number::Float(x), Conversion::Nearest) => (x.round_ties_even() as i128).clamp(min, max),
        (Number::Float(x), Conversion::Cast) => (x as i128).clamp(min, max),
        (Number::Integer(x), Conversion::Nearest) => x.clamp(min, max),
        (Number::Integer(x), Conversion::Cast) => x,
    };
    match data_type {
        DataType::F32 => bytes.copy_from_slice(bytes_of(&single)),
        DataType::F16 => bytes.copy_from_slice(bytes_of(&f16::from_f32(round_to_odd(double)))),
        DataType::Bf16 => bytes.copy_from_slice(bytes_of(&bf16::from_f32(round_to_odd(double)))),
        DataType::F64 => bytes.copy_from_slice(bytes_of(&double)),
        DataType::I64 => {
            bytes.copy_from_slice(&(integer(i64::MIN.into(), i64::MAX.into()) as i64).to_ne_bytes())
        }
        DataType::U64 => bytes.copy_from_slice(&(integer(0, u64::MAX.into()) as u64).to_ne_bytes()),
        DataType::U32 => bytes.copy_from_slice(&(integer(0, u32::MAX.into()) as u32).to_ne_bytes()),
        DataType::I32 => {
            bytes.copy_from_slice(bytes_of(&(integer(i32::MIN.into(), i32::MAX.into()) as i32)))
        }
        DataType::I16 => bytes.copy_from_slice(&(integer(-32768, 32767) as i16).to_ne_bytes()),
        DataType::U16 => bytes.copy_from_slice(&(integer(0, 65535) as u16).to_ne_bytes()),
        DataType::I8 => bytes[0] = integer(-128, 127) as u8,
        DataType::U8 => bytes[0] = integer(0, 255) as u8,
        DataType::Bool => bytes[0] = (double != 0.0).into(),
    }
}
