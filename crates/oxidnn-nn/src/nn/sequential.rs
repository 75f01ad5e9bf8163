//! Layers one after another.

use super::{Layer, Mode, Parameters};
use oxidnn_ops::{Result, Tensor};
use std::fmt;

/// Feeds each layer's output to the next. A layer's position is the prefix of its parameters' names.
#[derive(Default)]
pub struct Sequential {
    layers: Vec<Box<dyn Layer>>,
}

impl Sequential {
    /// No layers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a layer.
    pub fn then(mut self, layer: impl Layer + 'static) -> Self {
        self.layers.push(Box::new(layer));
        self
    }
}

impl Layer for Sequential {
    fn forward(&self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        self.layers.iter().try_fold(input.clone(), |data, layer| layer.forward(&data, mode))
    }

    fn parameters(&self) -> Parameters {
        let layers = self.layers.iter().enumerate();
        layers.fold(Parameters::new(), |all, (at, layer)| all.with_part(at, layer.parameters()))
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sequential({} layers)", self.layers.len())
    }
}
