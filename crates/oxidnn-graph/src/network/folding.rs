//! Running the layers that read only constants, once, when a network is loaded.

use super::{Action, Body, Layer};
use crate::{Error, Result};
use oxidnn_ops::Tensor;
use std::mem;

struct Folder<'a> {
    constants: &'a mut [Option<Tensor>],
    /// By slot: the reads that are left.
    reads: Vec<usize>,
    /// By slot: the bytes of a result that is held.
    sizes: Vec<usize>,
    /// Their sum. Each result is within the size limit, but a small file could ask for many.
    held: usize,
}

/// Replaces such layers by their results, and frees the constants that nothing reads afterwards.
/// Gives how often each slot is still read.
pub(super) fn fold(body: &mut Body, constants: &mut [Option<Tensor>]) -> Result<Vec<usize>> {
    let zeros = vec![0; constants.len()];
    let mut folder = Folder { constants, reads: zeros.clone(), sizes: zeros, held: 0 };
    folder.count_reads(body);
    folder.fold(body, true)?;
    for (constant, &reads) in folder.constants.iter_mut().zip(&folder.reads) {
        constant.take_if(|_| reads == 0);
    }
    Ok(folder.reads)
}

impl Folder<'_> {
    fn count_reads(&mut self, body: &mut Body) {
        body.outputs.iter().for_each(|&slot| self.reads[slot] += 1);
        for layer in &mut body.layers {
            layer.inputs.iter().flatten().for_each(|&slot| self.reads[slot] += 1);
            layer.bodies_mut().iter_mut().for_each(|inner| self.count_reads(inner));
        }
    }

    /// In a body that may never run, a layer that fails stays, and fails only if it does run.
    fn fold(&mut self, body: &mut Body, always_runs: bool) -> Result<()> {
        for mut layer in mem::take(&mut body.layers) {
            layer.bodies_mut().iter_mut().try_for_each(|inner| self.fold(inner, false))?;
            match self.evaluate(&layer) {
                Some(Ok(outputs)) => self.keep(&layer, outputs)?,
                Some(Err(error)) if always_runs => return Err(Error::in_layer(&layer.name)(error)),
                _ => body.layers.push(layer),
            }
        }
        Ok(())
    }

    fn evaluate(&self, layer: &Layer) -> Option<oxidnn_ops::Result<Vec<Tensor>>> {
        let Action::Apply(translation) = &layer.action else { return None };
        if layer.is_lazy {
            return None;
        }
        let input = |slot: &Option<usize>| match *slot {
            Some(slot) => self.constants[slot].as_ref().map(Some),
            None => Some(None),
        };
        Some(translation(&layer.inputs.iter().map(input).collect::<Option<Vec<_>>>()?))
    }

    fn keep(&mut self, layer: &Layer, outputs: Vec<Tensor>) -> Result<()> {
        for &slot in layer.inputs.iter().flatten() {
            self.reads[slot] -= 1;
            if self.reads[slot] == 0 {
                self.constants[slot] = None;
                self.held -= mem::take(&mut self.sizes[slot]);
            }
        }
        for (&slot, output) in layer.outputs.iter().zip(outputs) {
            let Some(slot) = slot else { continue };
            let limit = output.device().size_limit();
            self.sizes[slot] = output.desc().size_in_bytes();
            self.held += self.sizes[slot];
            self.constants[slot] = Some(output);
            if self.held > limit {
                let reason =
                    format!("the constants that it computes are above the limit of {limit} bytes");
                let error = oxidnn_ops::Error::invalid("model", reason);
                return Err(Error::in_layer(&layer.name)(error));
            }
        }
        Ok(())
    }
}
