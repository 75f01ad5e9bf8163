//! The descriptor of a recurrent layer's gradients.

use super::{BACKWARD_IMPLEMENTATIONS, Problem, Recurrence, Recurrent, RecurrentInput};
use crate::plan::{Describe, Implementation, Signature, list_methods};
use crate::{Error, MemoryDesc, Plan, Result};

/// The gradients of a [`Recurrent`]. The forward pass must have no clip, and only activations whose
/// derivative follows from their result, as that of the sigmoid, the hyperbolic tangent and ReLU does.
///
/// The inputs are the gradients of `dst`, of `last_state` and of any `last_cell_state`, then `record`, and
/// then the forward pass's inputs from `weights` on. The outputs are the gradients of all its float inputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RecurrentBackward {
    layer: Recurrent,
    diff_weights: MemoryDesc,
}

impl RecurrentBackward {
    /// Gives the layout of `diff_weights`, which is open by default.
    pub fn diff_weights(self, diff_weights: &MemoryDesc) -> Self {
        RecurrentBackward { diff_weights: diff_weights.clone(), ..self }
    }
}

impl Plan<Recurrent> {
    /// Describes the gradients. Those of the results are row-major, and the weights lie as they were described.
    pub fn backward(&self) -> RecurrentBackward {
        let layer = self.descriptor().clone();
        RecurrentBackward { diff_weights: layer.weights.any(), layer }
    }
}

list_methods!(RecurrentBackward, plan);

impl Recurrence {
    /// Refuses settings that [`RecurrentBackward`] does not take.
    pub fn check_gradient(&self) -> Result<()> {
        let refuse = |reason| Err(Error::unsupported(RecurrentBackward::NAME, reason));
        match self.activations.iter().find(|function| !function.gradient_follows_from_dst()) {
            Some(function) => refuse(format!("its activation {function:?} has no gradient here")),
            None if self.clip.is_some() => refuse("it has no gradient with a clip".into()),
            None if self.rounding.is_some() => {
                refuse("it has no gradient with a quantised state".into())
            }
            None => Ok(()),
        }
    }
}

impl Describe for RecurrentBackward {
    const NAME: &'static str = "recurrent layer backward";
    const IMPLEMENTATIONS: &'static [Implementation<Problem>] = BACKWARD_IMPLEMENTATIONS;
    type Problem = Problem;

    fn describe(&self) -> Result<(Problem, Signature)> {
        let (layer, mut signature) = (&self.layer, Signature::default());
        layer.recurrence.check_gradient()?;
        let results = Problem::new(layer, 1)?.results(layer.src.data_type())?;
        let problem = Problem::new(layer, results.len() + 1)?;
        for (role, desc) in
            ["diff_dst", "diff_last_state", "diff_last_cell_state"].into_iter().zip(&results)
        {
            signature = signature.input(role, &desc.row_major());
        }
        signature = signature
            .input("record", &problem.record_desc(layer.src.data_type())?)
            .output("diff_src", &layer.src.any())
            .output("diff_weights", &self.diff_weights)
            .expect_dims(Self::NAME, "diff_weights", layer.weights.dims())?;
        for (input, desc) in layer.given().filter(|own| own.0 != RecurrentInput::Lengths) {
            signature = signature.output(input.roles()[1], &desc.any());
        }
        Ok((
            problem,
            problem.add_inputs(layer, signature)?.flops(problem.flops().saturating_mul(2)),
        ))
    }
}
