//! What the products share: their inputs, their fused steps and their gradients.

use super::{Backward, BinaryOp, Eltwise};
use crate::kernel::{Gradient, Saved};
use crate::{Error, MemoryDesc, Operator, Result};
use oxidnn_primitives::{PostOp, ensure};
use std::hash::Hash;

/// A step fused into a [`Conv`](super::Conv), [`Linear`](super::Linear) or [`Matmul`](super::Matmul).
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
    /// The most steps that one operator takes.
    pub const MAX_STEPS: usize = 8;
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

/// The inputs of a product, by role.
pub(super) struct ProductInputs<'a> {
    pub(super) src: &'a MemoryDesc,
    pub(super) weights: &'a MemoryDesc,
    bias: Option<&'a MemoryDesc>,
    pub(super) post_ops: Vec<PostOp>,
}

impl<'a> ProductInputs<'a> {
    pub(super) fn new(
        op: &dyn Operator,
        inputs: &'a [MemoryDesc],
        fused: &[Fused],
    ) -> Result<Self> {
        let operand_count = fused.iter().filter(|step| matches!(step, Fused::Binary(_))).count();
        let (own, operands) = inputs.split_at(inputs.len().saturating_sub(operand_count));
        let ([src, weights] | [src, weights, _]) = own else {
            return Err(Error::invalid(
                op.name(),
                format!(
                    "it takes data, weights, perhaps a bias, and {operand_count} fused operands, but got {inputs:?}"
                ),
            ));
        };
        ensure!(
            fused.len() <= Fused::MAX_STEPS,
            op.name(),
            "{} fused steps are more than {}",
            fused.len(),
            Fused::MAX_STEPS
        );
        let mut operands = operands.iter();
        let post_op = |step: &Fused| match *step {
            Fused::Unary(function) => Some(function.into()),
            Fused::Binary(op) => operands.next().map(|operand| PostOp::binary(op, operand)),
        };
        Ok(ProductInputs {
            src,
            weights,
            bias: own.get(2),
            post_ops: fused.iter().filter_map(post_op).collect(),
        })
    }

    /// Whether there is a bias, after checking that it is a vector of floats for these channels.
    pub(super) fn has_bias(&self, op: &dyn Operator, channels: usize) -> Result<bool> {
        let Some(bias) = self.bias else { return Ok(false) };
        super::check_parameter(op, "bias", bias, &[channels]).map(|()| true)
    }
}

/// One backward operator for each input of a product, so that each saves only what it reads.
/// `names` are theirs.
pub(super) fn product_gradients(
    op: &(impl Operator + Clone + Eq + Hash),
    fused: &[Fused],
    inputs: &[MemoryDesc],
    names: [&'static str; 3],
) -> Result<Vec<Gradient>> {
    if !fused.is_empty() {
        let reason = format!("it has no gradient with {fused:?} fused; apply those separately");
        return Err(Error::unsupported(op.name(), reason));
    }
    let saved: [&[Saved]; 3] = [&[Saved::Input(1)], &[Saved::Input(0)], &[]];
    let gradient =
        |index: usize| Backward::gradient(names[index], op, inputs, saved[index], [index]);
    Ok((0..inputs.len()).map(gradient).collect())
}

/// Prepares one of the [`product_gradients`] from the forward primitive, of whichever kind.
macro_rules! prepare_product_backward {
    ($forward:expr, $diff_dst:expr, $backward:expr, $call:expr) => {{
        let forward = $crate::operators::backward::hint($forward, $call)?;
        match $backward.of_inputs[..] {
            [0] => $call.primitive_outputs(&forward.backward_data($diff_dst), &[0]),
            [1] => $call.primitive_outputs(&forward.backward_weights($diff_dst), &[0]),
            _ => $call.primitive_outputs(&forward.backward_bias($diff_dst), &[0]),
        }
    }};
}
pub(super) use prepare_product_backward;

/// Defines `then` for an operator that has a `fused` field.
macro_rules! fusion_setter {
    () => {
        /// Appends a fused step.
        pub fn then(mut self, step: impl Into<$crate::operators::Fused>) -> Self {
            self.fused.push(step.into());
            self
        }
    };
}
pub(super) use fusion_setter;
