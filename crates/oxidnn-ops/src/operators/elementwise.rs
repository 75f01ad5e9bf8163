//! Operators that treat each element on its own.

use super::backward::{HasBackward, hint};
use super::convert::passed_on;
use super::{Backward, BinaryOp, Eltwise, exactly};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{MemoryDesc, Operator, Result};
use oxidnn_primitives as primitives;

/// An activation, a clip or another function of one element.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Unary {
    /// What is applied.
    pub function: Eltwise,
}

impl Unary {
    /// Applies `function`.
    pub fn new(function: Eltwise) -> Self {
        Unary { function }
    }

    pub(crate) fn scaling(scale: f32) -> Self {
        Unary::new(Eltwise::Linear { scale, shift: 0.0 })
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Unary> {
        let [src] = exactly(self, inputs)?;
        Ok(primitives::Unary::new(src, self.function))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        if let Eltwise::Linear { scale, .. } = self.function {
            return Ok(vec![Gradient::new(Unary::scaling(scale), [], [0])]);
        }
        // The next operator usually keeps the result anyway.
        let saved = if self.function.gradient_follows_from_dst() {
            Saved::Output(0)
        } else {
            Saved::Input(0)
        };
        Ok(vec![Backward::gradient("unary backward", self, inputs, [saved], [0])])
    }
}

on_primitive!(
    Unary,
    "unary",
    fn in_place_inputs(&self, count: usize) -> std::ops::Range<usize> {
        0..count
    }
);

impl HasBackward for Unary {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let forward = hint(&self.describe(&backward.inputs)?, call)?;
        let gradient = forward.backward().diff_dst(&call.inputs()[0]);
        call.primitive(&if backward.saved == [Saved::Output(0)] {
            gradient.reading_dst()
        } else {
            gradient
        })
    }
}

/// A function of two inputs, which broadcast by NumPy's rules. They are `f32`, `f16` or `bf16`,
/// or both of one other type. Integers wrap around, and their quotients round toward zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Binary {
    /// What is applied.
    pub op: BinaryOp,
    /// An activation that is fused after it.
    pub then: Option<Eltwise>,
}

impl Binary {
    /// Applies `op`.
    pub fn new(op: BinaryOp) -> Self {
        Binary { op, then: None }
    }

    setters! {
        /// Fuses an activation.
        then(activation: Eltwise) = Some(activation);
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Binary> {
        let [a, b] = exactly(self, inputs)?;
        Ok(self
            .then
            .into_iter()
            .fold(primitives::Binary::new(self.op, a, b), primitives::Binary::then))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        let result = self.infer(inputs)?[0].any();
        let (mut gradients, mut others) = (Vec::new(), Vec::new());
        for side in [0, 1] {
            let is_like_result = inputs[side].any() == result && self.then.is_none();
            match (is_like_result.then_some(self.op), side) {
                (Some(BinaryOp::Add), _) | (Some(BinaryOp::Sub), 0) => {
                    gradients.push(passed_on(result.data_type(), inputs, side));
                }
                (Some(BinaryOp::Mul), _) | (Some(BinaryOp::Div), 0) => {
                    gradients.push(Gradient::new(self.clone(), [Saved::Input(1 - side)], [side]));
                }
                _ => others.push(side),
            }
        }
        if !others.is_empty() {
            let is_linear = matches!(self.op, BinaryOp::Add | BinaryOp::Sub) && self.then.is_none();
            let saved: &[Saved] = if is_linear { &[] } else { &[Saved::Input(0), Saved::Input(1)] };
            gradients.push(Backward::gradient("binary backward", self, inputs, saved, others));
        }
        Ok(gradients)
    }
}

on_primitive!(
    Binary,
    "binary",
    fn in_place_inputs(&self, count: usize) -> std::ops::Range<usize> {
        0..count
    }
);

impl HasBackward for Binary {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let forward = hint(&self.describe(&backward.inputs)?, call)?;
        let gradient = forward.backward().diff_dst(&call.inputs()[0]);
        call.primitive_outputs(&gradient, &backward.of_inputs)
    }
}

/// The sum of any number of inputs with equal dimensions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Sum {}

impl Sum {
    /// Adds all its inputs.
    pub fn new() -> Self {
        Sum {}
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Sum> {
        Ok(primitives::Sum::new(inputs))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        Ok((0..inputs.len()).map(|index| passed_on(inputs[0].data_type(), inputs, index)).collect())
    }
}

on_primitive!(
    Sum,
    "sum",
    fn in_place_inputs(&self, count: usize) -> std::ops::Range<usize> {
        0..count
    }
);
