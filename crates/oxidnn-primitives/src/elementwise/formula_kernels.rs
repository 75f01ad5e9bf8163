//! The kernels of each [`Formula`].

use super::formula::{Formula, float_modulo, integer_power};
use super::typed::{Refusal, TypedFn, TypedKernel, divide, kernel, lane_type, map, zip, zip_each};
use super::waves::{snake, wave};
use crate::{DataType, Isa};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use oxidnn_simd::{Simd, dispatch};

/// The kernel for inputs of these types, which `formula` takes.
pub(super) fn kernel_for(formula: Formula, types: &[DataType]) -> TypedKernel {
    use DataType::{Bool, F32, F64, I32, I64, U64};
    use Formula::*;
    let (first, lane) = (types[0], lane_type(types[0]));
    let on_floats = types.iter().any(|own| own.is_float());
    // Bits need no widening.
    let bitwise = |run| kernel(first, first, run);
    let rounding = |run| kernel(F32, F32, run);
    match (formula, lane) {
        (Equal | NotEqual | Less | LessOrEqual, F32) => kernel(F32, Bool, compare::<f32>(formula)),
        (Equal | NotEqual | Less | LessOrEqual, F64) => kernel(F64, Bool, compare::<f64>(formula)),
        (Equal | NotEqual | Less | LessOrEqual, I64) => kernel(I64, Bool, compare::<i64>(formula)),
        (Equal | NotEqual | Less | LessOrEqual, U64) => kernel(U64, Bool, compare::<u64>(formula)),
        (Equal | NotEqual | Less | LessOrEqual, _) => kernel(I32, Bool, compare::<i32>(formula)),
        (Between, _) => kernel(F32, Bool, between),
        (And, _) => bitwise(|isa, tiles, dst| zip(isa, tiles, dst, |a: u8, b| a & b)),
        (Or, _) => bitwise(|isa, tiles, dst| zip(isa, tiles, dst, |a: u8, b| a | b)),
        (Xor, _) => bitwise(|isa, tiles, dst| zip(isa, tiles, dst, |a: u8, b| a ^ b)),
        (ShiftLeft, _) => kernel(U64, U64, |isa, tiles, dst| {
            zip(isa, tiles, dst, |a: u64, b| a.unbounded_shl(b.min(64) as u32))
        }),
        (ShiftRight, U64) => kernel(U64, U64, |isa, tiles, dst| {
            zip(isa, tiles, dst, |a: u64, b| a.unbounded_shr(b.min(64) as u32))
        }),
        (ShiftRight, _) => kernel(I64, I64, |isa, tiles, dst| {
            zip(isa, tiles, dst, |a: i64, b| a >> b.cast_unsigned().min(63))
        }),
        (Select, _) => {
            let run = match types[1].size() {
                1 => select::<u8>,
                2 => select::<u16>,
                4 => select::<u32>,
                _ => select::<u64>,
            };
            TypedKernel { operands: [Bool, types[1], types[1]], result: types[1], run }
        }
        (Quantise, _) if types[2] == DataType::U8 => kernel(F32, types[2], quantise::<false>),
        (Quantise, _) if types[2] == DataType::I8 => kernel(F32, types[2], quantise::<true>),
        (Quantise, _) => kernel(F32, F32, quantise_wide),
        (Dequantise, _) if first == DataType::U8 => {
            TypedKernel { operands: [first, F32, F32], result: F32, run: dequantise::<u8> }
        }
        (Dequantise, _) => kernel(F32, F32, dequantise::<f32>),
        (Pow, F32 | F64) => kernel(F64, F64, |_, tiles, dst| zip_each(tiles, dst, f64::powf)),
        (Pow, _) if on_floats => {
            kernel(F64, I64, |_, tiles, dst| zip_each(tiles, dst, |a: f64, b| a.powf(b) as i64))
        }
        (Pow, _) => kernel(I64, I64, |_, tiles, dst| {
            zip_each(tiles, dst, |a: i64, b| integer_power(a.into(), b.into()))
        }),
        (Modulo | Remainder, U64) => {
            kernel(U64, U64, |_, tiles, dst| divide(tiles, dst, u64::wrapping_rem))
        }
        (Modulo, F32 | F64) => kernel(F64, F64, |_, tiles, dst| zip_each(tiles, dst, float_modulo)),
        (Modulo, _) => kernel(I64, I64, |_, tiles, dst| {
            divide(tiles, dst, |a: i64, b| match a.wrapping_rem(b) {
                rest if rest != 0 && (rest ^ b) < 0 => rest + b,
                rest => rest,
            })
        }),
        (Remainder, F32 | F64) => {
            kernel(F64, F64, |_, tiles, dst| zip_each(tiles, dst, |a: f64, b| a % b))
        }
        (Remainder, _) => kernel(I64, I64, |_, tiles, dst| divide(tiles, dst, i64::wrapping_rem)),
        (Sign, I32 | I64) => kernel(I64, I64, |isa, tiles, dst| map(isa, tiles, dst, i64::signum)),
        (Sign, U64) => kernel(U64, U64, |isa, tiles, dst| map(isa, tiles, dst, |x: u64| x.min(1))),
        (Sign, F32) => rounding(|isa, tiles, dst| {
            map(isa, tiles, dst, |x: f32| if x == 0.0 { x } else { x.signum() })
        }),
        (Floor, F32) => rounding(|isa, tiles, dst| map(isa, tiles, dst, f32::floor)),
        (Ceil, F32) => rounding(|isa, tiles, dst| map(isa, tiles, dst, f32::ceil)),
        (Sin, F32) => kernel(F32, F32, |isa, [x, ..], dst| wave(isa, x, dst, false)),
        (Cos, F32) => kernel(F32, F32, |isa, [x, ..], dst| wave(isa, x, dst, true)),
        (Snake, _) => kernel(F32, F32, snake),
        _ => kernel(F64, F64, each_in_f64(formula)),
    }
}

fn compare<T: Pod + PartialOrd>(formula: Formula) -> TypedFn {
    fn equal<T: Pod + PartialOrd>(
        isa: Isa,
        tiles: [&[u8]; 3],
        dst: &mut [u8],
        wanted: bool,
    ) -> Result<(), Refusal> {
        zip(isa, tiles, dst, move |a: T, b| u8::from((a == b) == wanted))
    }
    match formula {
        Formula::Equal => |isa, tiles, dst| equal::<T>(isa, tiles, dst, true),
        Formula::NotEqual => |isa, tiles, dst| equal::<T>(isa, tiles, dst, false),
        Formula::Less => |isa, tiles, dst| zip(isa, tiles, dst, |a: T, b| u8::from(a < b)),
        _ => |isa, tiles, dst| zip(isa, tiles, dst, |a: T, b| u8::from(a <= b)),
    }
}

fn between(isa: Isa, tiles: [&[u8]; 3], dst: &mut [u8]) -> Result<(), Refusal> {
    let [x, low, high]: [&[f32]; 3] = tiles.map(cast_slice);
    dispatch!(
        isa,
        |_simd| for (((dst, x), low), high) in dst.iter_mut().zip(x).zip(low).zip(high) {
            *dst = u8::from((low < x) & (x < high));
        }
    );
    Ok(())
}

fn select<T>(isa: Isa, [truths, yes, no]: [&[u8]; 3], dst: &mut [u8]) -> Result<(), Refusal>
where
    T: Pod + From<bool> + std::ops::BitXor<Output = T> + std::ops::Mul<Output = T>,
{
    let (yes, no, dst): (&[T], &[T], &mut [T]) =
        (cast_slice(yes), cast_slice(no), cast_slice_mut(dst));
    // An `if` would become a choice between two addresses, and then a gather.
    dispatch!(isa, |_simd| for (((dst, &truth), &yes), &no) in
        dst.iter_mut().zip(truths).zip(yes).zip(no)
    {
        *dst = no ^ ((yes ^ no) * T::from(truth != 0));
    });
    Ok(())
}

fn quantise<const SIGNED: bool>(
    isa: Isa,
    tiles: [&[u8]; 3],
    dst: &mut [u8],
) -> Result<(), Refusal> {
    #[inline(always)]
    fn run<S: Simd>(simd: S, [x, scale, zero]: [&[f32]; 3], offset: f32, dst: &mut [u8]) {
        let (whole, rest) = dst.split_at_mut(dst.len() / S::LANES * S::LANES);
        let at = whole.len();
        let [xs, scales, zeros] = [x, scale, zero].map(|own| own.chunks_exact(S::LANES));
        for (((bytes, x), scale), zero) in
            whole.chunks_exact_mut(S::LANES).zip(xs).zip(scales).zip(zeros)
        {
            ((simd.load(x) / simd.load(scale)).round() + simd.load(zero) + offset)
                .store_bytes(bytes);
        }
        let steps = (simd.load_partial(&x[at..]) / simd.load_partial(&scale[at..])).round();
        (steps + simd.load_partial(&zero[at..]) + offset).store_bytes(rest);
    }
    // A signed byte is the unsigned one that is 128 greater, with its top bit inverted.
    let (tiles, offset) = (tiles.map(cast_slice), if SIGNED { 128.0 } else { 0.0 });
    dispatch!(isa, |simd| {
        run(simd, tiles, offset, dst);
        if SIGNED {
            for byte in dst.iter_mut() {
                *byte ^= 0x80;
            }
        }
    });
    Ok(())
}

/// The conversion to the result's type saturates. As with bytes, NaN gives its least value.
fn quantise_wide(isa: Isa, tiles: [&[u8]; 3], dst: &mut [u8]) -> Result<(), Refusal> {
    let ([x, scale, zero], dst): ([&[f32]; 3], &mut [f32]) =
        (tiles.map(cast_slice), cast_slice_mut(dst));
    dispatch!(isa, |_simd| for (((dst, x), scale), zero) in
        dst.iter_mut().zip(x).zip(scale).zip(zero)
    {
        *dst = ((x / scale).round_ties_even() + zero).max(f32::MIN);
    });
    Ok(())
}

fn dequantise<T: Pod + Into<f32>>(
    isa: Isa,
    [x, scale, zero]: [&[u8]; 3],
    dst: &mut [u8],
) -> Result<(), Refusal> {
    let (x, dst): (&[T], &mut [f32]) = (cast_slice(x), cast_slice_mut(dst));
    let [scale, zero]: [&[f32]; 2] = [scale, zero].map(cast_slice);
    dispatch!(isa, |_simd| for (((dst, &x), scale), zero) in
        dst.iter_mut().zip(x).zip(scale).zip(zero)
    {
        *dst = (x.into() - zero) * scale;
    });
    Ok(())
}

/// A function of one float that is left to the standard library.
fn each_in_f64(formula: Formula) -> TypedFn {
    fn each(formula: Formula, [src, ..]: [&[u8]; 3], dst: &mut [u8]) -> Result<(), Refusal> {
        let function = formula.of_one().expect("the formula takes one input");
        for (dst, &x) in cast_slice_mut::<_, f64>(dst).iter_mut().zip(cast_slice(src)) {
            *dst = function(x);
        }
        Ok(())
    }
    macro_rules! one_each {
        ($($name:ident)*) => {
            match formula {
                $(Formula::$name => |_, tiles, dst| each(Formula::$name, tiles, dst),)*
                _ => unreachable!("{formula:?} has another kernel"),
            }
        };
    }
    one_each!(Sign Floor Ceil ExpM1 Ln1p Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh)
}
