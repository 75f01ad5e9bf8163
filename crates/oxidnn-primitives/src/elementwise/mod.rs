//! Primitives that treat each element on its own.

mod binary_op;
mod eltwise;

pub use binary_op::BinaryOp;
pub use eltwise::Eltwise;
