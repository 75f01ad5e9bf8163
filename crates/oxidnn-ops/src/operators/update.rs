//! An optimiser's step.

use super::{UpdateRule, check_parameter};
use crate::{MemoryDesc, Operator, Result};
use oxidnn_primitives::{self as primitives, ensure};

/// Moves weights against their gradient. An optimiser runs it in place.
///
/// The inputs are the weights, the rule's moments, the gradient, and the rule's settings as a vector
/// of `f64`. Those are data, so a new learning rate needs no new kernel. The outputs are the new
/// weights and moments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Update {
    /// The arithmetic.
    pub rule: UpdateRule,
}

impl Update {
    /// Follows `rule`.
    pub fn new(rule: UpdateRule) -> Self {
        Update { rule }
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Update> {
        let (moments, settings) = (self.rule.moments(), self.rule.settings());
        let fits = inputs.len() == moments.len() + 3
            && inputs[moments.len() + 2].dims() == [settings.len()];
        ensure!(
            fits,
            self.name(),
            "it takes weights, the moments {moments:?}, a gradient and a vector of {settings:?}, but got {inputs:?}"
        );
        let weights = &inputs[0];
        for (role, given) in moments.iter().chain(&["the gradient"]).zip(&inputs[1..]) {
            check_parameter(self, role, given, weights.dims())?;
        }
        Ok(primitives::Update::new(weights, self.rule))
    }
}

on_primitive!(forward Update, "update");
