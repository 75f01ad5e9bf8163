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
/// Its inputs are the gradient of the forward call's first output, then the saved tensors. Its
/// outputs are the gradients of some of the forward call's inputs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gradient {
    /// The backward operator.
    pub op: Arc<dyn Operator>,
    /// Its inputs after the first.
    pub saved: Vec<Saved>,
    /// For each of its outputs, the index of the forward input whose gradient that is.
    pub of_inputs: Vec<usize>,
    /// Its first output is best computed in place of its first input.
    pub(crate) in_place: bool,
}

impl Gradient {
    /// `op` reads `saved`, and gives the gradients of the inputs `of_inputs`.
    pub fn new(
        op: impl Operator,
        saved: impl Into<Vec<Saved>>,
        of_inputs: impl Into<Vec<usize>>,
    ) -> Self {
        Gradient {
            op: Arc::new(op),
            saved: saved.into(),
            of_inputs: of_inputs.into(),
            in_place: false,
        }
    }

    /// Lets the first output replace the incoming gradient, which spares the cache a tensor.
    pub(crate) fn in_place(self) -> Self {
        Gradient { in_place: true, ..self }
    }
}
