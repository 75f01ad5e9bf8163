//! A file's graph as a function over tensors.

use crate::program::Weights;
use crate::{Error, Result, lock};
use oxidnn_ops::Tensor;
use std::mem;
use std::sync::Arc;

/// The number of a named tensor. The model's inputs have the first numbers.
pub type Slot = usize;

/// Computes a node's outputs from its inputs, of which those that are left out are `None`.
pub type Translation =
    Box<dyn Fn(&[Option<&Tensor>]) -> oxidnn_ops::Result<Vec<Tensor>> + Send + Sync>;

/// A translated node. `None` stands for an input that is left out, or an output that nothing reads.
#[expect(missing_docs, missing_debug_implementations)]
pub struct Layer {
    pub name: Arc<str>,
    pub translation: Translation,
    pub inputs: Vec<Option<Slot>>,
    pub outputs: Vec<Option<Slot>>,
}

impl Layer {
    fn run(&self, values: &mut [Option<Arc<Tensor>>]) -> Result<()> {
        let inputs: Vec<_> = self.inputs.iter().map(|&slot| values[slot?].as_deref()).collect();
        let outputs = (self.translation)(&inputs).map_err(Error::in_layer(&self.name))?;
        for (slot, output) in self.outputs.iter().zip(outputs) {
            if let Some(slot) = *slot {
                values[slot] = Some(output.into());
            }
        }
        Ok(())
    }
}

/// A file's layers, with the constants that they read.
pub struct Network {
    /// By slot: those that `layers` or `outputs` read.
    constants: Weights,
    /// Those that depend on an input, each with the slots that nothing reads after it.
    layers: Vec<(Layer, Vec<Slot>)>,
    outputs: Vec<Slot>,
}

impl Network {
    /// Runs the layers that read only constants, so that their results are the same tensors for every shape.
    pub fn new(
        constants: Vec<Option<Tensor>>,
        layers: Vec<Layer>,
        outputs: Vec<Slot>,
    ) -> Result<Network> {
        let mut constants = Vec::from_iter(constants.into_iter().map(|own| own.map(Arc::new)));
        let mut reads = vec![0usize; constants.len()];
        let inputs = layers.iter().flat_map(|layer| layer.inputs.iter().flatten());
        inputs.chain(&outputs).for_each(|&slot| reads[slot] += 1);
        let mut remaining = Vec::new();
        // Each result is within the size limit, but a small file could ask for many of them.
        let (mut sizes, mut folded_bytes) = (vec![0; constants.len()], 0);
        for layer in layers {
            if layer.inputs.iter().flatten().all(|&slot| constants[slot].is_some()) {
                layer.run(&mut constants)?;
                for slot in last_reads(&layer, &mut reads) {
                    constants[slot] = None;
                    folded_bytes -= mem::take(&mut sizes[slot]);
                }
                for &slot in layer.outputs.iter().flatten() {
                    let Some(result) = &constants[slot] else { continue };
                    sizes[slot] = result.desc().size_in_bytes();
                    folded_bytes += sizes[slot];
                    let limit = result.device().size_limit();
                    if folded_bytes > limit {
                        let reason = format!(
                            "the constants that it computes are above the limit of {limit} bytes"
                        );
                        return Err(Error::in_layer(&layer.name)(oxidnn_ops::Error::invalid(
                            "model", reason,
                        )));
                    }
                }
            } else {
                remaining.push(layer);
            }
        }
        for (constant, &reads) in constants.iter_mut().zip(&reads) {
            constant.take_if(|_| reads == 0);
        }
        let with_last_reads = |layer| {
            let slots = last_reads(&layer, &mut reads);
            (layer, slots)
        };
        let layers = remaining.into_iter().map(with_last_reads).collect();
        Ok(Network { constants: Weights::new(constants.into()), layers, outputs })
    }

    /// How many floats the constants hold.
    pub fn parameter_count(&self) -> usize {
        let constants = lock(&self.constants);
        let floats = constants.iter().flatten().filter(|tensor| tensor.data_type().is_float());
        floats.map(|tensor| tensor.desc().element_count()).fold(0, usize::saturating_add)
    }

    pub(crate) fn constants(&self) -> &Weights {
        &self.constants
    }

    pub(crate) fn run(&self, inputs: &[Tensor], enter: &dyn Fn(&Arc<str>)) -> Result<Vec<Tensor>> {
        let mut values = lock(&self.constants).clone();
        values
            .iter_mut()
            .zip(inputs)
            .for_each(|(value, input)| *value = Some(input.clone().into()));
        for (layer, last_reads) in &self.layers {
            enter(&layer.name);
            layer.run(&mut values)?;
            last_reads.iter().for_each(|&slot| values[slot] = None);
        }
        let output = |&slot: &Slot| {
            values[slot].as_deref().cloned().expect("a layer gives each output that is read")
        };
        Ok(self.outputs.iter().map(output).collect())
    }
}

impl std::fmt::Debug for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Network({} layers)", self.layers.len())
    }
}

/// Counts down the reads that are left of a layer's inputs, and gives those that have no more.
fn last_reads(layer: &Layer, reads: &mut [usize]) -> Vec<Slot> {
    let is_last = |&slot: &Slot| {
        reads[slot] -= 1;
        reads[slot] == 0
    };
    layer.inputs.iter().flatten().copied().filter(is_last).collect()
}
