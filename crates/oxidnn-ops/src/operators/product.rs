//! What the products share: their inputs, their fused steps and their gradients.

use super::{Backward, Fused};
use crate::kernel::{Gradient, Saved};
use crate::{DataType, Error, MemoryDesc, Operator, Precision, Result};
use oxidnn_primitives::PostOp;
use std::hash::Hash;

/// Which of a product's `count` inputs belong to its fused steps.
pub(super) fn operand_inputs(fused: &[Fused], count: usize) -> std::ops::Range<usize> {
    count.saturating_sub(operand_count(fused))..count
}

fn operand_count(fused: &[Fused]) -> usize {
    fused.iter().filter(|step| matches!(step, Fused::Binary(_))).count()
}

/// The fused steps, each with its operand.
pub(super) fn post_ops(fused: &[Fused], operands: &[MemoryDesc]) -> impl Iterator<Item = PostOp> {
    let mut operands = operands.iter();
    fused.iter().map(move |&step| {
        PostOp::new(step, matches!(step, Fused::Binary(_)).then(|| operands.next()).flatten())
    })
}

/// The inputs of a product, by role.
pub(super) struct ProductInputs<'a> {
    pub(super) src: &'a MemoryDesc,
    pub(super) weights: &'a MemoryDesc,
    bias: Option<&'a MemoryDesc>,
    fused: &'a [Fused],
    operands: &'a [MemoryDesc],
}

impl<'a> ProductInputs<'a> {
    pub(super) fn new(
        op: &dyn Operator,
        inputs: &'a [MemoryDesc],
        fused: &'a [Fused],
    ) -> Result<Self> {
        let (own, operands) = inputs.split_at(operand_inputs(fused, inputs.len()).start);
        let operand_count = operand_count(fused);
        let ([src, weights] | [src, weights, _]) = own else {
            return Err(Error::invalid(
                op.name(),
                format!(
                    "it takes data, weights, perhaps a bias, and {operand_count} fused operands, but got {inputs:?}"
                ),
            ));
        };
        Ok(ProductInputs { src, weights, bias: own.get(2), fused, operands })
    }

    pub(super) fn post_ops(&self) -> impl Iterator<Item = PostOp> {
        post_ops(self.fused, self.operands)
    }

    /// That of a product whose operator asks for `own`: factors in `bf16` lose nothing by it.
    pub(super) fn precision(&self, own: Precision) -> Precision {
        let are_bf16 =
            [self.src, self.weights].iter().all(|factor| factor.data_type() == DataType::Bf16);
        if are_bf16 { Precision::Bf16 } else { own }
    }

    /// Whether there is a bias, after checking that it is floats of dimensions `[channels]`, or
    /// `[1, ..., 1, channels]` with up to `max_rank` axes.
    pub(super) fn has_bias(
        &self,
        op: &dyn Operator,
        channels: usize,
        max_rank: usize,
    ) -> Result<bool> {
        let Some(bias) = self.bias else { return Ok(false) };
        let is_row = bias.rank() <= max_rank
            && bias.dims().split_last().is_some_and(|(&last, others)| {
                last == channels && others.iter().all(|&size| size == 1)
            });
        let dims = if is_row { bias.dims() } else { &[channels] };
        super::check_parameter(op, "bias", bias, dims).map(|()| true)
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

/// Defines `then` and `precision` for an operator that has the fields `fused` and `precision`.
macro_rules! product_setters {
    () => {
        /// Appends a fused step.
        pub fn then(mut self, step: impl Into<$crate::operators::Fused>) -> Self {
            self.fused.push(step.into());
            self
        }

        /// Sets the precision of this product alone, if that is lower than the device's.
        pub fn precision(mut self, precision: $crate::Precision) -> Self {
            self.precision = precision;
            self
        }
    };
}
pub(super) use product_setters;
