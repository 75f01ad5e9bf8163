//! Functions of two elements.

use super::Eltwise;
use super::eltwise::clamp;
use super::lanes::{Operand, map_lanes};
use super::typed::{DIVISION_BY_ZERO, Refusal};
use crate::Isa;
use oxidnn_simd::{F32, Simd, dispatch};

/// A function of two elements, `a` and `b`. NaN in either gives NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BinaryOp {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`.
    Div,
    /// The greater.
    Max,
    /// The lesser.
    Min,
    /// PReLU: `a` if it is positive, whatever `b` is, and else `a * b`.
    Prelu,
}

/// One of the two operands.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    A,
    B,
}

impl BinaryOp {
    #[inline(always)]
    pub(crate) fn vector<S: Simd>(self, a: F32<S>, b: F32<S>) -> F32<S> {
        match self {
            BinaryOp::Add => a + b,
            BinaryOp::Sub => a - b,
            BinaryOp::Mul => a * b,
            BinaryOp::Div => a / b,
            BinaryOp::Max => a.max(b),
            BinaryOp::Min => a.min(b),
            BinaryOp::Prelu => a.gt(a.simd().splat(0.0)).select(a, a * b),
        }
    }

    /// Writes the function of each pair of elements to `dst`, after any activation.
    pub(crate) fn map(
        self,
        isa: Isa,
        [a, b]: [Operand<'_>; 2],
        activation: Option<Eltwise>,
        dst: &mut [f32],
    ) {
        // Memory hides the cost of a clamp, so every loop has one.
        let bounds = activation.and_then(Eltwise::as_clamp);
        let [min, max] = bounds.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
        macro_rules! one_loop_each {
            ($($op:ident),*) => {
                dispatch!(isa, |simd| match self {
                    $(BinaryOp::$op => map_lanes!(simd, dst, |a = a, b = b| {
                        clamp(BinaryOp::$op.vector(a, b), min, max)
                    }),)*
                })
            };
        }
        one_loop_each!(Add, Sub, Mul, Div, Max, Min, Prelu);
        if let (Some(activation), None) = (activation, bounds) {
            activation.apply(isa, dst);
        }
    }

    pub(crate) fn reference(self, a: f64, b: f64) -> f64 {
        match self {
            BinaryOp::Add => a + b,
            BinaryOp::Sub => a - b,
            BinaryOp::Mul => a * b,
            BinaryOp::Div => a / b,
            BinaryOp::Max | BinaryOp::Min if a.is_nan() || b.is_nan() => f64::NAN,
            BinaryOp::Max => a.max(b),
            BinaryOp::Min => a.min(b),
            BinaryOp::Prelu if a > 0.0 => a,
            BinaryOp::Prelu => a * b,
        }
    }

    /// The reference for integers.
    pub(super) fn of_integers(self, a: i128, b: i128) -> Result<i128, Refusal> {
        Ok(match self {
            BinaryOp::Add => a + b,
            BinaryOp::Sub => a - b,
            BinaryOp::Div => a.checked_div(b).ok_or(DIVISION_BY_ZERO)?,
            BinaryOp::Max => a.max(b),
            BinaryOp::Min => a.min(b),
            BinaryOp::Prelu if a > 0 => a,
            BinaryOp::Mul | BinaryOp::Prelu => a.wrapping_mul(b),
        })
    }

    /// Writes each element of `diff_dst`, times the derivative by one side, to `terms`.
    pub(crate) fn map_gradient(
        self,
        isa: Isa,
        side: Side,
        [diff_dst, a, b]: [Operand<'_>; 3],
        terms: &mut [f32],
    ) {
        let (own, other) = if side == Side::A { (a, b) } else { (b, a) };
        dispatch!(isa, |simd| {
            let zero = simd.splat(0.0);
            match (self, side) {
                (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, _) => {
                    let factor = match (self, side) {
                        (BinaryOp::Mul, _) => other,
                        (BinaryOp::Sub, Side::B) => Operand::Repeated(-1.0),
                        _ => Operand::Repeated(1.0),
                    };
                    map_lanes!(simd, terms, |dy = diff_dst, factor = factor| dy * factor);
                }
                (BinaryOp::Div, Side::A) => map_lanes!(simd, terms, |dy = diff_dst, b = b| dy / b),
                (BinaryOp::Div, Side::B) => {
                    map_lanes!(simd, terms, |dy = diff_dst, a = a, b = b| -dy * (a / b / b));
                }
                (BinaryOp::Max | BinaryOp::Min, _) => {
                    // This side loses where `low` is indeed the lower.
                    let (low, high) =
                        if self == BinaryOp::Max { (own, other) } else { (other, own) };
                    map_lanes!(simd, terms, |dy = diff_dst, low = low, high = high| {
                        low.lt(high).select(zero, low.eq(high).select(dy * 0.5, dy))
                    });
                }
                (BinaryOp::Prelu, _) => {
                    map_lanes!(simd, terms, |dy = diff_dst, a = a, other = other| {
                        a.gt(zero).select(if side == Side::A { dy } else { zero }, dy * other)
                    })
                }
            }
        });
    }

    pub(crate) fn gradient_reference(self, side: Side, dy: f64, a: f64, b: f64) -> f64 {
        let [by_a, by_b] = match self {
            BinaryOp::Add => [dy, dy],
            BinaryOp::Sub => [dy, -dy],
            BinaryOp::Mul => [dy * b, dy * a],
            BinaryOp::Div => [dy / b, -dy * a / (b * b)],
            BinaryOp::Max | BinaryOp::Min if a.is_nan() || b.is_nan() => [dy, dy],
            BinaryOp::Max | BinaryOp::Min if a == b => [dy / 2.0, dy / 2.0],
            BinaryOp::Max | BinaryOp::Min if self.reference(a, b) == a => [dy, 0.0],
            BinaryOp::Max | BinaryOp::Min => [0.0, dy],
            BinaryOp::Prelu if a > 0.0 => [dy, 0.0],
            BinaryOp::Prelu => [dy * b, dy * a],
        };
        if side == Side::A { by_a } else { by_b }
    }
}
