//! What the kernels in types other than `f32` share. Their loops are scalar code in a form that
//! the compiler vectorises.

use crate::{DataType, Element, Isa};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use oxidnn_simd::dispatch;

/// A type that arithmetic is done in. Integers wrap around.
pub(crate) trait Number: Pod + Element + PartialOrd {
    const ZERO: Self;

    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// An integer quotient rounds toward zero, and its `other` is not 0.
    fn over(self, other: Self) -> Self;
    fn size(self) -> Self;
    fn square_root(self) -> Self;
    fn of_count(count: usize) -> Self;
    fn of_float(value: f64) -> Self;
    fn to_float(self) -> f64;
    /// What is left of it in a type whose [`lane_type`] it has, if that is a narrower integer.
    fn wrapped(self, stored: DataType) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// The greater, or NaN if either is.
    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        if (self >= other) | self.is_nan() { self } else { other }
    }

    /// The lesser, or NaN if either is.
    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        if (self <= other) | self.is_nan() { self } else { other }
    }
}

macro_rules! number {
    ($type:ty: $($method:ident($($other:ident)?) = $own:path),*) => {
        impl Number for $type {
            const ZERO: Self = 0 as Self;

            $(#[inline(always)]
            fn $method(self $(, $other: Self)?) -> Self {
                $own(self $(, $other)?)
            })*

            fn square_root(self) -> Self {
                (self as f64).sqrt() as Self
            }

            fn of_count(count: usize) -> Self {
                count as Self
            }

            #[inline(always)]
            fn of_float(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn to_float(self) -> f64 {
                self as f64
            }

            #[inline(always)]
            fn wrapped(self, stored: DataType) -> Self {
                match stored {
                    DataType::I8 => self as i8 as Self,
                    DataType::U8 => self as u8 as Self,
                    DataType::I16 => self as i16 as Self,
                    DataType::U16 => self as u16 as Self,
                    DataType::U32 => self as u32 as Self,
                    _ => self,
                }
            }
        }
    };
    (integer $type:ty, $size:path) => {
        number!($type: plus(other) = Self::wrapping_add, minus(other) = Self::wrapping_sub,
            times(other) = Self::wrapping_mul, over(other) = Self::wrapping_div, size() = $size);
    };
    (float $type:ty) => {
        number!($type: plus(other) = std::ops::Add::add, minus(other) = std::ops::Sub::sub,
            times(other) = std::ops::Mul::mul, over(other) = std::ops::Div::div, size() = Self::abs);
    };
}
number!(integer i32, Self::wrapping_abs);
number!(integer i64, Self::wrapping_abs);
number!(integer u64, std::convert::identity);
number!(float f32);
number!(float f64);

/// Evaluates `$body` with `$name` as the [`Number`] of a [`lane_type`].
macro_rules! with_number {
    ($lane:expr, |$name:ident| $body:expr) => {
        with_number!($lane, $name, $body, F32 f32, F64 f64, I64 i64, U64 u64, I32 i32)
    };
    ($lane:expr, $name:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $lane {
            $($crate::DataType::$variant => {
                type $name = $type;
                $body
            })*
            other => unreachable!("{other} is no lane type"),
        }
    };
}
pub(crate) use with_number;

/// The type that arithmetic on elements of `stored` is done in. It holds them all exactly.
pub(crate) fn lane_type(stored: DataType) -> DataType {
    match stored {
        DataType::F64 | DataType::I64 | DataType::U64 => stored,
        DataType::U32 => DataType::U64,
        _ if stored.is_float() => DataType::F32,
        _ => DataType::I32,
    }
}

/// Why a kernel has no result for its values.
pub(super) type Refusal = &'static str;

/// A kernel in any types, which gets the bytes of one tile of each operand and of the result.
#[derive(Clone, Copy)]
pub(super) struct TypedKernel<F = TypedFn> {
    /// The types in which it wants the operands.
    pub(super) operands: [DataType; 3],
    /// The type in which it gives the result.
    pub(super) result: DataType,
    pub(super) run: F,
}

pub(super) type TypedFn = fn(Isa, [&[u8]; 3], &mut [u8]) -> Result<(), Refusal>;

/// A kernel whose operands all have one type.
pub(super) fn kernel(operands: DataType, result: DataType, run: TypedFn) -> TypedKernel {
    TypedKernel { operands: [operands; 3], result, run }
}

/// Sets each element of `dst` to a function of the first operand's, on vectors.
pub(super) fn map<A: Pod, R: Pod>(
    isa: Isa,
    [a, ..]: [&[u8]; 3],
    dst: &mut [u8],
    function: impl Fn(A) -> R,
) -> Result<(), Refusal> {
    let (a, dst): (&[A], &mut [R]) = (cast_slice(a), cast_slice_mut(dst));
    dispatch!(isa, |_simd| for (dst, &a) in dst.iter_mut().zip(a) {
        *dst = function(a);
    });
    Ok(())
}

/// As [`map`], of the first two operands.
pub(super) fn zip<A: Pod, R: Pod>(
    isa: Isa,
    [a, b, _]: [&[u8]; 3],
    dst: &mut [u8],
    function: impl Fn(A, A) -> R,
) -> Result<(), Refusal> {
    let (a, b, dst): (&[A], &[A], &mut [R]) = (cast_slice(a), cast_slice(b), cast_slice_mut(dst));
    dispatch!(isa, |_simd| for ((dst, &a), &b) in dst.iter_mut().zip(a).zip(b) {
        *dst = function(a, b);
    });
    Ok(())
}

/// As [`zip`], for a function that has no vector instruction, and so is compiled only once.
pub(super) fn zip_each<A: Pod, R: Pod>(
    [a, b, _]: [&[u8]; 3],
    dst: &mut [u8],
    function: impl Fn(A, A) -> R,
) -> Result<(), Refusal> {
    for ((dst, &a), &b) in cast_slice_mut(dst).iter_mut().zip(cast_slice(a)).zip(cast_slice(b)) {
        *dst = function(a, b);
    }
    Ok(())
}

/// As [`zip_each`], for a function that divides integers by the second operand.
pub(super) fn divide<N: Number>(
    operands: [&[u8]; 3],
    dst: &mut [u8],
    function: impl Fn(N, N) -> N,
) -> Result<(), Refusal> {
    if cast_slice(operands[1]).contains(&N::ZERO) {
        return Err(DIVISION_BY_ZERO);
    }
    zip_each(operands, dst, function)
}

pub(super) const DIVISION_BY_ZERO: Refusal = "an integer is divided by 0";
