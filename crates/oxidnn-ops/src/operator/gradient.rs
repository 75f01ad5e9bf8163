//! How an operator names the operators of its backward pass.

use crate::Operator;
use std::sync::Arc;

/// A tensor of the forward call that a backward operator reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Saved {
    /// The input with this index.
    Input(usize),
    /// The output with this index.
    Output(usize),
}

/// A backward operator, and how it connects to its forward call.
///
/// Its inputs are the gradients of some of the forward call's outputs, then the saved tensors. Its
/// outputs are the gradients of some of the forward call's inputs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gradient {
    /// The backward operator.
    pub op: Arc<dyn Operator>,
    /// The forward outputs whose gradients it takes. One that the loss does not depend on is zeros.
    pub of_outputs: Vec<usize>,
    /// Its inputs after those gradients.
    pub saved: Vec<Saved>,
    /// For each of its outputs, the index of the forward input whose gradient that is.
    pub of_inputs: Vec<usize>,
    /// Its first output is best computed in place of its first input.
    pub(crate) in_place: bool,
}

impl Gradient {
    /// `op` reads the first output's gradient and `saved`, and gives the gradients of the inputs `of_inputs`.
    pub fn new(
        op: impl Operator,
        saved: impl Into<Vec<Saved>>,
        of_inputs: impl Into<Vec<usize>>,
    ) -> Self {
        Gradient {
            op: Arc::new(op),
            of_outputs: vec![0],
            saved: saved.into(),
            of_inputs: of_inputs.into(),
            in_place: false,
        }
    }

    /// Lets it take the gradients of these outputs, as a recurrent layer needs for its last state.
    pub fn of_outputs(self, outputs: impl Into<Vec<usize>>) -> Self {
        Gradient { of_outputs: outputs.into(), ..self }
    }

    /// Lets the first output replace the incoming gradient, which spares the cache a tensor.
    pub(crate) fn in_place(self) -> Self {
        Gradient { in_place: true, ..self }
    }
}
