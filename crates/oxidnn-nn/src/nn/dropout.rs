//! The layer that drops elements in training.

use super::{Layer, Mode, Random};
use oxidnn_ops::{Result, Tensor, ops};

/// In training, sets elements to zero at random and scales the rest up. In inference it does nothing.
///
/// What it drops depends on the layer and on the step's seed alone. So give each place in a network
/// a layer of its own: one that is called twice in a step drops the same elements twice.
#[derive(Debug)]
pub struct Dropout {
    op: ops::Dropout,
    seeds: Random,
}

impl Dropout {
    /// Drops each element with this probability.
    pub fn new(probability: f32, random: &mut Random) -> Self {
        Dropout { op: ops::Dropout::new(probability), seeds: Random::new(random.next_u64()) }
    }
}

impl Layer for Dropout {
    fn forward(&self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        let Mode::Train { seed } = mode else { return Ok(input.clone()) };
        let seed = self.seeds.fork(seed).next_u64().cast_signed();
        input.apply(self.op.clone(), &[&Tensor::from_slice(&[], &[seed])?.to(input.device())?])
    }
}
