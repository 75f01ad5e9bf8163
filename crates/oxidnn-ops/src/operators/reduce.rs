//! Reducing axes.

use super::backward::{HasBackward, hint};
use super::{Backward, Broadcast, Builtin, ReduceOp, exactly, resolve_axis, wide_arithmetic};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{DataType, MemoryDesc, Operator, Result};
use oxidnn_primitives::{Primitive, Reduction};

/// Reduces some axes to length 1. It takes any type; integers wrap around, and round toward zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Reduce {
    /// How the values are combined.
    pub op: ReduceOp,
    /// Which axes are reduced.
    pub axes: Vec<isize>,
}

impl Reduce {
    /// Combines the values along `axes` with `op`.
    pub fn new(op: ReduceOp, axes: impl Into<Vec<isize>>) -> Self {
        Reduce { op, axes: axes.into() }
    }

    fn resolve_axes(&self, src: &MemoryDesc) -> Result<Vec<usize>> {
        self.axes.iter().map(|&axis| resolve_axis(self, axis, src)).collect()
    }

    fn describe(&self, src: &MemoryDesc) -> Result<Reduction> {
        Ok(Reduction::new(src, self.op, &self.resolve_axes(src)?))
    }
}

impl Operator for Reduce {
    fn name(&self) -> &'static str {
        "reduction"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        let [src] = exactly(self, inputs)?;
        let in_f32 = self.describe(&src.with_type(DataType::F32))?.infer()?;
        Ok(vec![in_f32[0].with_type(src.data_type())])
    }

    fn gradients(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        self.infer(inputs)?;
        let saved: &[Saved] = match self.op {
            ReduceOp::Sum => {
                return Ok(vec![Gradient::new(Broadcast::new(inputs[0].dims()), [], [0])]);
            }
            ReduceOp::Mean => &[],
            _ => &[Saved::Input(0)],
        };
        Ok(vec![Backward::gradient("reduction backward", self, inputs, saved, [0])])
    }
}

impl Builtin for Reduce {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        let src = &call.inputs()[0];
        match src.data_type().computes_in_f32() {
            true => call.primitive(&self.describe(src)?),
            false => wide_arithmetic::reduce(self.op, &self.resolve_axes(src)?, call),
        }
    }
}

impl HasBackward for Reduce {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let forward = hint(&self.describe(&backward.inputs[0])?, call)?;
        call.primitive(&forward.backward().diff_dst(&call.inputs()[0]))
    }
}
