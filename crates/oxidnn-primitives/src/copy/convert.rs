//! Converting and adding runs of elements.
//!
//! Narrow types widen exactly to `f32` or `i32` first, so that a few source types serve all.
//! The loops are scalar code in a form that the compiler vectorises.

use crate::{DataType, Isa};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use oxidnn_simd::{bf16_bits, dispatch};

/// How many elements pass through an intermediate type at a time.
const CHUNK: usize = 256;

/// How a value becomes an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Conversion {
    /// Round to nearest, ties to even, and saturate.
    Nearest,
    /// Round floats toward zero and saturate; keep the low bits of integers.
    Cast,
}

/// Converts the aligned elements in `src` to as many in `dst`.
pub(crate) fn convert(
    isa: Isa,
    from: DataType,
    src: &[u8],
    to: DataType,
    dst: &mut [u8],
    how: Conversion,
) {
    use DataType::*;
    match from {
        _ if from == to => dst.copy_from_slice(src),
        F32 => from_f32(isa, src, to, dst, how),
        F64 => from_f64(isa, src, to, dst, how),
        I32 => from_i32(isa, src, to, dst, how),
        I64 => from_i64(isa, src, to, dst, how),
        U32 => from_u32(isa, src, to, dst, how),
        U64 => from_u64(isa, src, to, dst, how),
        F16 if to == F32 => cast_slice::<u8, f16>(src).convert_to_f32_slice(cast_slice_mut(dst)),
        Bf16 if to == F32 => map(isa, src, dst, |x: u16| u32::from(x) << 16),
        I8 if to == I32 => map(isa, src, dst, |x: i8| i32::from(x)),
        U8 if to == I32 => map(isa, src, dst, |x: u8| i32::from(x)),
        I16 if to == I32 => map(isa, src, dst, |x: i16| i32::from(x)),
        U16 if to == I32 => map(isa, src, dst, |x: u16| i32::from(x)),
        Bool if to == I32 => map(isa, src, dst, |x: u8| i32::from(x != 0)),
        F16 | Bf16 | I16 | U16 | I8 | U8 | Bool => {
            let wide = if from.is_float() { F32 } else { I32 };
            through(isa, (from, src), wide, (to, dst), how, |src, wide_values| {
                convert(isa, from, src, wide, wide_values, how)
            });
        }
    }
}

/// Converts chunk by chunk: to the four-byte type `middle` with `first_step`, and on from there.
fn through(
    isa: Isa,
    (from, src): (DataType, &[u8]),
    middle: DataType,
    (to, dst): (DataType, &mut [u8]),
    how: Conversion,
    first_step: impl Fn(&[u8], &mut [u8]),
) {
    let mut buffer = [0u32; CHUNK];
    for (src, dst) in src.chunks(CHUNK * from.size()).zip(dst.chunks_mut(CHUNK * to.size())) {
        let buffer = cast_slice_mut(&mut buffer[..src.len() / from.size()]);
        first_step(src, buffer);
        convert(isa, middle, buffer, to, dst, how);
    }
}

fn map<A: Pod, B: Pod>(isa: Isa, src: &[u8], dst: &mut [u8], function: impl Fn(A) -> B) {
    zip(isa, src, dst, |a, b| *b = function(a));
}

fn zip<A: Pod, B: Pod>(isa: Isa, src: &[u8], dst: &mut [u8], step: impl Fn(A, &mut B)) {
    let (src, dst): (&[A], &mut [B]) = (cast_slice(src), cast_slice_mut(dst));
    dispatch!(isa, |_simd| for (&a, b) in src.iter().zip(dst) {
        step(a, b);
    });
}

/// `x as i32`, which the compiler does not vectorise on x86.
#[inline(always)]
fn saturate_i32(x: f32) -> i32 {
    const LIMIT: f32 = 2_147_483_648.0;
    let within = if x.abs() < LIMIT { x } else { 0.0 };
    // SAFETY: `within` is finite and inside the range of `i32`.
    let whole: i32 = unsafe { within.to_int_unchecked() };
    whole | if x >= LIMIT { i32::MAX } else { 0 } | if x <= -LIMIT { i32::MIN } else { 0 }
}

fn from_f32(isa: Isa, src: &[u8], to: DataType, dst: &mut [u8], how: Conversion) {
    let whole = move |x: f32| if how == Conversion::Nearest { x.round_ties_even() } else { x };
    match to {
        DataType::F32 => dst.copy_from_slice(src),
        DataType::F16 => cast_slice_mut::<u8, f16>(dst).convert_from_f32_slice(cast_slice(src)),
        DataType::Bf16 => map(isa, src, dst, bf16_bits),
        DataType::F64 => map(isa, src, dst, |x: f32| f64::from(x)),
        DataType::I64 => map(isa, src, dst, |x| whole(x) as i64),
        DataType::U64 => map(isa, src, dst, |x| whole(x) as u64),
        DataType::U32 => map(isa, src, dst, |x| whole(x) as u32),
        DataType::I32 => map(isa, src, dst, |x| saturate_i32(whole(x))),
        DataType::I8 => map(isa, src, dst, |x| saturate_i32(whole(x)).clamp(-128, 127) as i8),
        DataType::U8 => map(isa, src, dst, |x| saturate_i32(whole(x)).clamp(0, 255) as u8),
        DataType::I16 => map(isa, src, dst, |x| saturate_i32(whole(x)).clamp(-32768, 32767) as i16),
        DataType::U16 => map(isa, src, dst, |x| saturate_i32(whole(x)).clamp(0, 65535) as u16),
        DataType::Bool => map(isa, src, dst, |x: f32| u8::from(x != 0.0)),
    }
}

/// Rounds so that an inexact result is odd. A second rounding, to a narrower float, is then right.
#[inline(always)]
pub(crate) fn round_to_odd(x: f64) -> f32 {
    let near = x as f32;
    let toward_zero = near.to_bits() - u32::from(f64::from(near).abs() > x.abs());
    f32::from_bits(toward_zero | u32::from(f64::from(near) != x))
}

fn from_f64(isa: Isa, src: &[u8], to: DataType, dst: &mut [u8], how: Conversion) {
    let whole = move |x: f64| if how == Conversion::Nearest { x.round_ties_even() } else { x };
    match to {
        DataType::F32 => map(isa, src, dst, |x: f64| x as f32),
        DataType::F64 => dst.copy_from_slice(src),
        DataType::I64 => map(isa, src, dst, |x| whole(x) as i64),
        DataType::I32 => map(isa, src, dst, |x| whole(x) as i32),
        DataType::U64 => map(isa, src, dst, |x| whole(x) as u64),
        DataType::U32 => map(isa, src, dst, |x| whole(x) as u32),
        _ => {
            through(isa, (DataType::F64, src), DataType::F32, (to, dst), how, |src, odd| {
                map(isa, src, odd, round_to_odd)
            });
        }
    }
}

macro_rules! from_integer {
    ($name:ident, $type:ty, $variant:ident) => {
        fn $name(isa: Isa, src: &[u8], to: DataType, dst: &mut [u8], how: Conversion) {
            macro_rules! narrow {
                ($to:ty) => {{
                    let least = <$type>::try_from(<$to>::MIN).unwrap_or(<$type>::MIN);
                    let greatest = <$type>::try_from(<$to>::MAX).unwrap_or(<$type>::MAX);
                    map(isa, src, dst, move |x: $type| match how {
                        Conversion::Nearest => x.clamp(least, greatest) as $to,
                        Conversion::Cast => x as $to,
                    })
                }};
            }
            match to {
                DataType::F32 => map(isa, src, dst, |x: $type| x as f32),
                DataType::F64 => map(isa, src, dst, |x: $type| x as f64),
                DataType::I64 => narrow!(i64),
                DataType::U64 => narrow!(u64),
                DataType::I32 => narrow!(i32),
                DataType::U32 => narrow!(u32),
                DataType::I16 => narrow!(i16),
                DataType::U16 => narrow!(u16),
                DataType::I8 => narrow!(i8),
                DataType::U8 => narrow!(u8),
                DataType::Bool => map(isa, src, dst, |x: $type| u8::from(x != 0)),
                DataType::F16 | DataType::Bf16 => through(
                    isa,
                    (DataType::$variant, src),
                    DataType::F32,
                    (to, dst),
                    how,
                    |src, odd| {
                        map(isa, src, odd, |x: $type| round_to_odd(x as f64));
                    },
                ),
            }
        }
    };
}
from_integer!(from_i32, i32, I32);
from_integer!(from_i64, i64, I64);
from_integer!(from_u32, u32, U32);
from_integer!(from_u64, u64, U64);

/// Adds the elements in `src` to those in `dst`. Integers wrap, and `bool` adds as "or".
pub(super) fn add(isa: Isa, data_type: DataType, src: &[u8], dst: &mut [u8]) {
    match data_type {
        DataType::F32 => zip(isa, src, dst, |a: f32, b: &mut f32| *b += a),
        DataType::F16 => zip(isa, src, dst, |a: f16, b: &mut f16| *b += a),
        DataType::Bf16 => zip(isa, src, dst, |a: bf16, b: &mut bf16| *b += a),
        DataType::F64 => zip(isa, src, dst, |a: f64, b: &mut f64| *b += a),
        DataType::I64 | DataType::U64 => {
            zip(isa, src, dst, |a: i64, b: &mut i64| *b = b.wrapping_add(a))
        }
        DataType::I32 | DataType::U32 => {
            zip(isa, src, dst, |a: i32, b: &mut i32| *b = b.wrapping_add(a))
        }
        DataType::I16 | DataType::U16 => {
            zip(isa, src, dst, |a: u16, b: &mut u16| *b = b.wrapping_add(a))
        }
        DataType::I8 | DataType::U8 => {
            zip(isa, src, dst, |a: u8, b: &mut u8| *b = b.wrapping_add(a))
        }
        DataType::Bool => zip(isa, src, dst, |a: u8, b: &mut u8| *b = u8::from(a | *b != 0)),
    }
}
