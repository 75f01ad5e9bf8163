//! Comparisons, logic, selection, and the rarer functions of elements.

use super::Builtin;
use super::wide::{self, Wide, combine};
use crate::kernel::{Call, Prepared};
use crate::{DataType, MemoryDesc, Operator, Result};
use oxidnn_primitives::ensure;

/// A function of elements that serves every type, `i64` and `f64` too, and has no gradient.
///
/// The inputs broadcast by NumPy's rules. Unless a function says otherwise, they have one type,
/// which is the result's.
///
/// ```
/// use oxidnn_ops::{Tensor, ops::Formula};
///
/// let (x, limit) = (Tensor::from_slice(&[3], &[1i64, 5, 9])?, Tensor::full(&[], 5i64)?);
/// let is_small = x.apply(Formula::Less, &[&limit])?;
/// assert_eq!(is_small.apply(Formula::Select, &[&x, &limit])?.to_vec::<i64>()?, [1, 5, 5]);
/// # Ok::<(), oxidnn_ops::Error>(())
/// ```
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
    /// `a & b`, of integers or `bool`.
    And,
    /// `a | b`, of integers or `bool`.
    Or,
    /// `a ^ b`, of integers or `bool`.
    Xor,
    /// The second input where the first, a `bool`, is true, and the third elsewhere.
    Select,
    /// `a` to the power of `b`, which may have any type. Integer powers wrap around.
    Pow,
    /// What is left of `a / b` rounded down, which has the sign of `b`.
    Modulo,
    /// What is left of `a / b` rounded toward zero, which has the sign of `a`.
    Remainder,
    /// -1, 0 or 1.
    Sign,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Rounds to the nearest whole number, and halves to the even one.
    Round,
    /// The square root. This and the next two are for `f64`, which [`Eltwise`](super::Eltwise) lacks.
    Sqrt,
    /// `e^x`.
    Exp,
    /// The natural logarithm.
    Ln,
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

const NAME: &str = "formula";

impl Formula {
    /// The function, if it takes one input.
    fn of_one(self) -> Option<fn(f64) -> f64> {
        Some(match self {
            Formula::Sign => |x| if x == 0.0 { x } else { x.signum() },
            Formula::Floor => f64::floor,
            Formula::Ceil => f64::ceil,
            Formula::Round => f64::round_ties_even,
            Formula::Sqrt => f64::sqrt,
            Formula::Exp => f64::exp,
            Formula::Ln => f64::ln,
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
    fn result_type(self, types: &[DataType]) -> Option<DataType> {
        use Formula::*;
        match (self, types) {
            (Equal | NotEqual | Less | LessOrEqual, [a, b]) if a == b => Some(DataType::Bool),
            (And | Or | Xor, &[a, b]) if a == b && !a.is_float() => Some(a),
            (Select, &[DataType::Bool, a, b]) | (Modulo | Remainder, &[a, b]) if a == b => Some(a),
            (Pow, &[a, _]) | (Sign, &[a]) => Some(a),
            (_, &[a]) if a.is_float() && self.of_one().is_some() => Some(a),
            _ => None,
        }
    }

    /// The functions that integers and floats have in common.
    fn apply<W: Wide>(self, first: &mut [W], [second, third]: [&[W]; 2]) {
        let truth = |holds: bool| W::from_integer(holds.into());
        match (self, self.of_one()) {
            (_, Some(function)) => {
                first.iter_mut().for_each(|x| *x = W::from_float(function(x.float())));
            }
            (Formula::Equal, _) => combine(first, second, |a, b| truth(a == b)),
            (Formula::NotEqual, _) => combine(first, second, |a, b| truth(a != b)),
            (Formula::Less, _) => combine(first, second, |a, b| truth(a < b)),
            (Formula::LessOrEqual, _) => combine(first, second, |a, b| truth(a <= b)),
            _ => {
                for (choice, (&yes, &no)) in first.iter_mut().zip(second.iter().zip(third)) {
                    *choice = if *choice != W::default() { yes } else { no };
                }
            }
        }
    }

    fn on_floats(self, first: &mut [f64], others @ [second, _]: [&[f64]; 2]) -> Result<()> {
        match self {
            Formula::Pow => combine(first, second, f64::powf),
            Formula::Remainder => combine(first, second, |a, b| a % b),
            Formula::Modulo => combine(first, second, |a, b| match a % b {
                0.0 => 0f64.copysign(b),
                rest if (rest < 0.0) != (b < 0.0) => rest + b,
                rest => rest,
            }),
            _ => self.apply(first, others),
        }
        Ok(())
    }

    fn on_integers(self, first: &mut [i64], others @ [second, _]: [&[i64]; 2]) -> Result<()> {
        match self {
            Formula::And => combine(first, second, |a, b| a & b),
            Formula::Or => combine(first, second, |a, b| a | b),
            Formula::Xor => combine(first, second, |a, b| a ^ b),
            Formula::Pow => combine(first, second, integer_power),
            Formula::Remainder | Formula::Modulo => {
                ensure!(!second[..first.len()].contains(&0), NAME, "an integer is divided by 0");
                combine(first, second, |a, b| match a.wrapping_rem(b) {
                    rest if self == Formula::Modulo && rest != 0 && (rest ^ b) < 0 => rest + b,
                    rest => rest,
                });
            }
            _ => self.apply(first, others),
        }
        Ok(())
    }
}

/// A negative power rounds toward zero, and that of 0 is 0.
fn integer_power(base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let bits = exponent.unsigned_abs();
    (0..u64::BITS - bits.leading_zeros()).rev().fold(1, |power: i64, bit| {
        power.wrapping_mul(power).wrapping_mul(if bits >> bit & 1 == 1 { base } else { 1 })
    })
}

impl Operator for Formula {
    fn name(&self) -> &'static str {
        NAME
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        let types = Vec::from_iter(inputs.iter().map(MemoryDesc::data_type));
        let data_type = self.result_type(&types).ok_or_else(|| {
            crate::Error::invalid(NAME, format!("{self:?} is not defined on {inputs:?}"))
        })?;
        Ok(vec![wide::broadcast(self, inputs, data_type)?])
    }
}

impl Builtin for Formula {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        let formula = *self;
        if call.inputs().iter().any(|input| input.data_type().is_float()) {
            wide::elementwise(call, move |first, others| formula.on_floats(first, others))
        } else {
            wide::elementwise(call, move |first, others| formula.on_integers(first, others))
        }
    }
}
