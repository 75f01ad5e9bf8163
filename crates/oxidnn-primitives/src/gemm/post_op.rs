//! The steps that can follow a product before its result is stored.
//!
//! [`Fused`] is the one vocabulary for them, from the graph's passes down to the kernels. A step's
//! operand is always the product's next input, so each level only says which of its own tensors that is.

use crate::{BinaryOp, Eltwise, MemoryDesc};

/// What a post-op does: a step that is fused into a convolution or a matrix product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fused {
    /// An activation.
    Unary(Eltwise),
    /// Combines the result, on the left, with one more input, after any bias. That has the result's
    /// dimensions, or broadcasts to them as one value for each channel or one for all.
    Binary(BinaryOp),
}

impl Fused {
    /// The most steps that one product takes.
    pub const MAX_STEPS: usize = 13;
}

impl From<Eltwise> for Fused {
    fn from(function: Eltwise) -> Self {
        Fused::Unary(function)
    }
}

impl From<BinaryOp> for Fused {
    fn from(op: BinaryOp) -> Self {
        Fused::Binary(op)
    }
}

/// A [`Fused`] step of a convolution, inner product or matmul, with the descriptor of its operand.
///
/// An [`Eltwise`] converts into one. The others each take an operand as one more input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PostOp {
    pub(super) step: Fused,
    /// For a binary step, `None` stands for an `f32` vector with one value for each channel.
    pub(super) operand: Option<MemoryDesc>,
}

impl PostOp {
    /// Combines the result, on the left, with an operand. That has the result's dimensions, in any
    /// layout, or it broadcasts to them as one value for each channel or one for all.
    pub fn binary(op: BinaryOp, operand: &MemoryDesc) -> Self {
        PostOp::new(op.into(), Some(operand))
    }

    /// Adds a residual. Plan with [`Request::InPlace`](crate::Request::InPlace) for it to be the
    /// destination's contents.
    pub fn sum(residual: &MemoryDesc) -> Self {
        Self::binary(BinaryOp::Add, residual)
    }

    /// Multiplies by an `f32` vector that has one value for each channel.
    pub fn scale_channels() -> Self {
        PostOp::new(BinaryOp::Mul.into(), None)
    }

    /// Any step, for code that holds steps and operands apart.
    #[doc(hidden)]
    pub fn new(step: Fused, operand: Option<&MemoryDesc>) -> Self {
        PostOp { step, operand: operand.cloned() }
    }
}

impl From<Eltwise> for PostOp {
    fn from(function: Eltwise) -> Self {
        PostOp::new(function.into(), None)
    }
}
