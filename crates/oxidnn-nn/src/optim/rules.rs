//! The settings of each kind of optimiser.

use super::optimiser::{Optimiser, ensure_size};
use crate::nn::Parameters;
use oxidnn_ops::Result;
use oxidnn_ops::ops::UpdateRule;
use oxidnn_primitives::ensure;

/// Stochastic gradient descent. [`UpdateRule`] has the formulas.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sgd {
    momentum: f64,
    weight_decay: f64,
}

impl Sgd {
    /// Without momentum or weight decay.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the share of the last step's direction that the next keeps.
    pub fn momentum(self, momentum: f64) -> Self {
        Sgd { momentum, ..self }
    }

    /// Sets the multiple of each weight that is added to its gradient.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Sgd { weight_decay, ..self }
    }

    /// An optimiser for those of `parameters` that are not frozen now.
    pub fn build(self, parameters: &Parameters) -> Result<Optimiser> {
        let Sgd { momentum, weight_decay } = self;
        ensure_size("momentum", momentum)?;
        ensure_size("weight decay", weight_decay)?;
        if momentum == 0.0 {
            Optimiser::new(UpdateRule::Sgd, vec![weight_decay], parameters)
        } else {
            Optimiser::new(UpdateRule::Momentum, vec![weight_decay, momentum], parameters)
        }
    }
}

/// Adam with decoupled weight decay. [`UpdateRule::AdamW`] has the formulas.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdamW {
    betas: [f64; 2],
    epsilon: f64,
    weight_decay: f64,
}

impl Default for AdamW {
    fn default() -> Self {
        AdamW { betas: [0.9, 0.999], epsilon: 1e-8, weight_decay: 0.01 }
    }
}

impl AdamW {
    /// With betas of 0.9 and 0.999, an epsilon of 1e-8 and a weight decay of 0.01.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the share of the past in the averages of the gradient and of its square.
    pub fn betas(self, betas: [f64; 2]) -> Self {
        AdamW { betas, ..self }
    }

    /// Sets what is added to the divisor.
    pub fn epsilon(self, epsilon: f64) -> Self {
        AdamW { epsilon, ..self }
    }

    /// Sets the share of each weight that a step removes, for a learning rate of 1.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        AdamW { weight_decay, ..self }
    }

    /// An optimiser for those of `parameters` that are not frozen now.
    pub fn build(self, parameters: &Parameters) -> Result<Optimiser> {
        let AdamW { betas, epsilon, weight_decay } = self;
        let in_range = betas.iter().all(|beta| (0.0..1.0).contains(beta));
        ensure!(in_range, "optimiser", "the betas {betas:?} should be at least 0 and below 1");
        ensure_size("epsilon", epsilon)?;
        ensure_size("weight decay", weight_decay)?;
        Optimiser::new(
            UpdateRule::AdamW,
            vec![weight_decay, betas[0], betas[1], epsilon],
            parameters,
        )
    }
}
