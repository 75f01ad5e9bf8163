//! Functions of two elements.

use oxidnn_simd::{F32, Simd};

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
}
