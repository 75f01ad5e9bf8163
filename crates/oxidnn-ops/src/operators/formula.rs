//! Comparisons, logic, selection, and the rarer functions of elements.

use super::{Builtin, Formula};
use crate::kernel::{Call, Prepared};
use crate::{MemoryDesc, Operator, Result};
use oxidnn_primitives::{Evaluate, Primitive};

/// Each formula is an operator.
///
/// ```
/// use oxidnn_ops::{Tensor, ops::Formula};
///
/// let (x, limit) = (Tensor::from_slice(&[3], &[1i64, 5, 9])?, Tensor::full(&[], 5i64)?);
/// let is_small = x.apply(Formula::Less, &[&limit])?;
/// assert_eq!(is_small.apply(Formula::Select, &[&x, &limit])?.to_vec::<i64>()?, [1, 5, 5]);
/// # Ok::<(), oxidnn_ops::Error>(())
/// ```
impl Operator for Formula {
    fn name(&self) -> &'static str {
        "formula"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        Evaluate::new(*self, inputs).infer()
    }
}

impl Builtin for Formula {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        call.primitive(&Evaluate::new(*self, call.inputs()))
    }
}
