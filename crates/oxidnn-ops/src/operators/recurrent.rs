//! The recurrence of RNN, LSTM and GRU layers.

use super::backward::{HasBackward, hint};
use super::{Backward, Recurrence, RecurrentInput};
use crate::kernel::{Call, Gradient, Prepared, Saved};
use crate::{MemoryDesc, Operator, Precision, Result};
use oxidnn_primitives::{self as primitives, ensure};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Runs a recurrent cell over all the steps of a batch of sequences.
/// [`Tensor::recurrent_layer`](crate::Tensor::recurrent_layer) is a whole layer, with the product of its input.
///
/// The inputs are the gates' inputs, `[steps, batch, directions × gates × hidden]`; the state's weights,
/// `[directions, gates, hidden, width]`; and then each [`RecurrentInput`] that it was given. The width is
/// `hidden` unless there is a projection. The outputs are every step's state,
/// `[steps, batch, directions × width]`; the last state; and an LSTM's last cell state. All have gradients.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Recurrent {
    /// What a step computes.
    pub recurrence: Recurrence,
    /// The inputs that follow the weights.
    pub optional: BTreeSet<RecurrentInput>,
    /// A last output holds what the backward pass reads.
    pub training: bool,
    /// How exact the factors are, if less so than the device's.
    pub precision: Precision,
}

impl Recurrent {
    /// With no optional input.
    pub fn new(recurrence: Recurrence) -> Self {
        Recurrent {
            recurrence,
            optional: BTreeSet::new(),
            training: false,
            precision: Precision::F32,
        }
    }

    /// Adds an optional input.
    pub fn with(mut self, input: RecurrentInput) -> Self {
        self.optional.insert(input);
        self
    }

    setters! {
        /// Sets the precision of its products, if that is lower than the device's.
        precision(precision: Precision) = precision;
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Recurrent> {
        let optional = &self.optional;
        ensure!(
            inputs.len() == 2 + optional.len(),
            self.name(),
            "it takes the gates' inputs, weights and {optional:?}, but got {inputs:?}"
        );
        // With their layouts open, the caller packs the matrices once.
        let mut layer = primitives::Recurrent::new(self.recurrence, &inputs[0], &inputs[1].any());
        for (&input, desc) in optional.iter().zip(&inputs[2..]) {
            layer = layer.with(
                input,
                &if input == RecurrentInput::Projection { desc.any() } else { desc.clone() },
            );
        }
        Ok(if self.training { layer.keep_record() } else { layer }.precision(self.precision))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        self.recurrence.check_gradient()?;
        let forward = Recurrent { training: true, ..self.clone() };
        let record = forward.infer(inputs)?.len() - 1;
        let saved = Vec::from_iter(
            [Saved::Output(record)].into_iter().chain((1..inputs.len()).map(Saved::Input)),
        );
        let floats =
            Vec::from_iter((0..inputs.len()).filter(|&at| inputs[at].data_type().is_float()));
        let (name, results) = ("recurrent layer backward", Vec::from_iter(0..record));
        Ok(vec![Backward::gradient_of_outputs(name, &forward, inputs, results, saved, floats)])
    }
}

on_primitive!(
    Recurrent,
    "recurrent layer",
    fn for_training(&self) -> Option<Arc<dyn Operator>> {
        (!self.training).then(|| Arc::new(Recurrent { training: true, ..self.clone() }) as _)
    }
);

impl HasBackward for Recurrent {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        call.primitive(&hint(&self.describe(&backward.inputs)?, call)?.backward())
    }
}
