//! Primitives that treat each element on its own.

mod binary;
mod binary_op;
mod eltwise;
pub(crate) mod lanes;
pub(crate) mod reference;
mod sum;
mod unary;

pub use binary::Binary;
pub use binary_op::BinaryOp;
pub use eltwise::Eltwise;
pub use sum::Sum;
pub use unary::Unary;

use crate::{MemoryDesc, Result, ensure};

/// Checks that the argument with this role has the dimensions `dims`.
pub(crate) fn ensure_dims(
    operation: &'static str,
    role: &str,
    desc: &MemoryDesc,
    dims: &[usize],
) -> Result<()> {
    ensure!(
        desc.dims() == dims,
        operation,
        "{role} is {desc}, but should have dimensions {dims:?}"
    );
    Ok(())
}
