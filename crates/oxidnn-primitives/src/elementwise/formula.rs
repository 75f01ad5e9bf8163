//! Comparisons, logic, selection, and the rarer functions of elements.

use super::typed::{DIVISION_BY_ZERO, Refusal};
use crate::DataType;

/// A function of elements that serves every type, `i64` and `f64` too, and has no gradient.
///
/// The inputs broadcast by NumPy's rules. Unless a function says otherwise, they have one type,
/// which is the result's. `Round`, `Sqrt`, `Exp` and `Log` are in [`Eltwise`](super::Eltwise).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Formula {
    /// `a == b`, as a `bool`.
    Equal,
    /// `a != b`, as a `bool`. NaN differs from itself.
    NotEqual,
    /// `a < b`, as a `bool`.
    Less,
    /// `a <= b`, as a `bool`.
    LessOrEqual,
    /// `low < x && x < high`, as a `bool`, of the inputs `x`, `low` and `high`. The bounds are `f32`, and `x`
    /// is a float that is no wider.
    Between,
    /// `a & b`, of integers or `bool`.
    And,
    /// `a | b`, of integers or `bool`.
    Or,
    /// `a ^ b`, of integers or `bool`.
    Xor,
    /// `a << b`, of integers. It is 0 if `b` is negative, or as great as the type's width.
    ShiftLeft,
    /// `a >> b`, of integers. For such a `b`, only the sign is left.
    ShiftRight,
    /// The second input where the first, a `bool`, is true, and the third elsewhere.
    Select,
    /// `a` to the power of `b`, which may have any type. Integer powers wrap around.
    Pow,
    /// What is left of `a / b` rounded down, which has the sign of `b`.
    Modulo,
    /// What is left of `a / b` rounded toward zero, which has the sign of `a`.
    Remainder,
    /// `round(x / scale) + zero`, saturated to the type of `zero`, which has 8 or 16 bits. Ties go
    /// to even. `x` and `scale` are `f32`.
    Quantise,
    /// `(x - zero) * scale`, of the inputs `x`, `scale` and `zero`. The scale and the result are `f32`, and
    /// the others have 8 or 16 bits, or are `i32`.
    Dequantise,
    /// `x + gain * sin²(frequency * x)`, of the `f32` inputs `x`, `frequency` and `gain`: the activation of
    /// many vocoders.
    Snake,
    /// -1, 0 or 1.
    Sign,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// `e^x - 1`.
    ExpM1,
    /// `ln(1 + x)`.
    Ln1p,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The tangent.
    Tan,
    /// The inverse sine.
    Asin,
    /// The inverse cosine.
    Acos,
    /// The inverse tangent.
    Atan,
    /// The hyperbolic sine.
    Sinh,
    /// The hyperbolic cosine.
    Cosh,
    /// The inverse hyperbolic sine.
    Asinh,
    /// The inverse hyperbolic cosine.
    Acosh,
    /// The inverse hyperbolic tangent.
    Atanh,
}

impl Formula {
    /// The function, if it takes one input.
    pub(super) fn of_one(self) -> Option<fn(f64) -> f64> {
        Some(match self {
            Formula::Sign => |x| if x == 0.0 { x } else { x.signum() },
            Formula::Floor => f64::floor,
            Formula::Ceil => f64::ceil,
            Formula::ExpM1 => f64::exp_m1,
            Formula::Ln1p => f64::ln_1p,
            Formula::Sin => f64::sin,
            Formula::Cos => f64::cos,
            Formula::Tan => f64::tan,
            Formula::Asin => f64::asin,
            Formula::Acos => f64::acos,
            Formula::Atan => f64::atan,
            Formula::Sinh => f64::sinh,
            Formula::Cosh => f64::cosh,
            Formula::Asinh => f64::asinh,
            Formula::Acosh => f64::acosh,
            Formula::Atanh => f64::atanh,
            _ => return None,
        })
    }

    /// The type of the result, if the function takes these inputs.
    pub(super) fn result_type(self, types: &[DataType]) -> Option<DataType> {
        use DataType::{Bf16, F16, F32, I8, I16, I32, U8, U16};
        use Formula::*;
        match (self, types) {
            (Quantise, &[F32, F32, zero @ (U8 | I8 | U16 | I16)]) => Some(zero),
            (Dequantise, &[x @ (U8 | I8 | U16 | I16 | I32), F32, zero]) if x == zero => Some(F32),
            (Snake, [F32, F32, F32]) => Some(F32),
            (Between, [F32 | Bf16 | F16, F32, F32]) => Some(DataType::Bool),
            (Equal | NotEqual | Less | LessOrEqual, [a, b]) if a == b => Some(DataType::Bool),
            (And | Or | Xor | ShiftLeft | ShiftRight, &[a, b]) if a == b && !a.is_float() => {
                Some(a)
            }
            (Select, &[DataType::Bool, a, b]) | (Modulo | Remainder, &[a, b]) if a == b => Some(a),
            (Pow, &[a, _]) | (Sign, &[a]) => Some(a),
            (_, &[a]) if a.is_float() && self.of_one().is_some() => Some(a),
            _ => None,
        }
    }

    /// The reference, if any input is a float.
    pub(super) fn of_floats(self, x @ [a, b, c]: [f64; 3], result: DataType) -> f64 {
        match (self, self.of_one()) {
            (Formula::Quantise, _) => {
                let steps = f64::from((a as f32 / b as f32).round_ties_even());
                let count = f64::from(1 << (8 * result.size()));
                let least =
                    if matches!(result, DataType::I8 | DataType::I16) { -count / 2.0 } else { 0.0 };
                (steps + c).max(least).min(least + count - 1.0)
            }
            (Formula::Dequantise, _) => f64::from(a as f32 - c as f32) * b,
            (Formula::Snake, _) => a + c * f64::from(a as f32 * b as f32).sin().powi(2),
            (_, Some(function)) => function(a),
            (Formula::Pow, _) => a.powf(b),
            (Formula::Remainder, _) => a % b,
            (Formula::Modulo, _) => float_modulo(a, b),
            _ => self.choose(x),
        }
    }

    /// The reference, if no input is a float.
    pub(super) fn of_integers(self, x @ [a, b, _]: [i128; 3]) -> Result<i128, Refusal> {
        Ok(match self {
            Formula::And => a & b,
            Formula::Or => a | b,
            Formula::Xor => a ^ b,
            Formula::Sign => a.signum(),
            Formula::Pow => integer_power(a, b).into(),
            Formula::ShiftLeft => u8::try_from(b).map_or(0, |count| a.unbounded_shl(count.into())),
            Formula::ShiftRight => a >> u8::try_from(b).unwrap_or(u8::MAX).min(127),
            Formula::Remainder | Formula::Modulo if b == 0 => return Err(DIVISION_BY_ZERO),
            Formula::Remainder => a.wrapping_rem(b),
            Formula::Modulo => (a % b + b) % b,
            _ => self.choose(x),
        })
    }

    /// The reference of the comparisons and of selection.
    fn choose<T: PartialOrd + From<bool>>(self, [a, b, c]: [T; 3]) -> T {
        match self {
            Formula::Equal => T::from(a == b),
            Formula::NotEqual => T::from(a != b),
            Formula::Less => T::from(a < b),
            Formula::LessOrEqual => T::from(a <= b),
            Formula::Between => T::from(b < a && a < c),
            _ if a == T::from(false) => c,
            _ => b,
        }
    }
}

pub(super) fn float_modulo(a: f64, b: f64) -> f64 {
    match a % b {
        0.0 => 0f64.copysign(b),
        rest if (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest,
    }
}

/// A negative power rounds toward zero, and that of 0 is 0.
pub(super) fn integer_power(base: i128, exponent: i128) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let bits = exponent.unsigned_abs();
    (0..u128::BITS - bits.leading_zeros()).rev().fold(1, |power: i64, bit| {
        power.wrapping_mul(power).wrapping_mul(if bits >> bit & 1 == 1 { base as i64 } else { 1 })
    })
}
