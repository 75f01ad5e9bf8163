//! Primitives that treat each element on its own.

mod arithmetic;
mod binary;
pub(crate) mod binary_op;
mod eltwise;
pub(crate) mod engine;
mod evaluate;
mod formula;
mod formula_kernels;
mod gated;
pub(crate) mod gradient;
pub(crate) mod lanes;
pub(crate) mod reference;
pub(crate) mod source;
mod sum;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod typed;
mod unary;
mod unary_backward;
pub(crate) mod walk;
mod waves;

pub use binary::Binary;
pub use binary_op::BinaryOp;
pub use eltwise::Eltwise;
pub(crate) use eltwise::{clamp, gelu, hard_swish};
pub use evaluate::Evaluate;
pub use formula::Formula;
pub use gated::{Gated, GatedBackward};
pub(crate) use lanes::Operand;
pub use sum::Sum;
pub use unary::Unary;
pub use unary_backward::UnaryBackward;
