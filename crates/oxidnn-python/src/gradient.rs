//! Backward operators, for another library's autograd to call.

use crate::detached::detached;
use crate::device::Device;
use crate::dlpack::{Array, Bfloat16Results, Input, import};
use crate::error::Result;
use oxidnn::kernel::{self, Saved};
use oxidnn::ops::Convert;
use oxidnn::{MemoryDesc, OperatorError, Output, Tensor, compute};
use pyo3::prelude::*;
use std::sync::Arc;

/// One step of a call's backward pass. It holds no tensor.
#[pyclass(frozen, module = "oxidnn._native")]
pub(crate) struct Gradient {
    op: Arc<dyn oxidnn::Operator>,
    /// The forward outputs whose gradients it takes.
    #[pyo3(get)]
    of_outputs: Vec<usize>,
    /// What it reads, as indices into the forward call's inputs followed by its outputs.
    #[pyo3(get)]
    saved: Vec<usize>,
    /// The forward inputs whose gradients it gives.
    #[pyo3(get)]
    of_inputs: Vec<usize>,
    /// A gradient lies as its input did, so that autograd and optimisers have no reason to copy it.
    layouts: Vec<MemoryDesc>,
}

impl Gradient {
    pub(crate) fn new(gradient: kernel::Gradient, inputs: &[MemoryDesc]) -> Result<Self> {
        let kernel::Gradient { op, of_outputs, saved, of_inputs, .. } = gradient;
        let index = |saved| match saved {
            Saved::Input(index) => Ok(index),
            Saved::Output(index) => Ok(inputs.len() + index),
            other => Err(OperatorError::unsupported(op.name(), format!("it reads {other:?}"))),
        };
        let saved = saved.into_iter().map(index).collect::<std::result::Result<_, _>>()?;
        let layouts = of_inputs.iter().map(|&index| inputs[index].compact()).collect();
        Ok(Gradient { op, of_outputs, saved, of_inputs, layouts })
    }
}

#[pymethods]
impl Gradient {
    /// Takes the outputs' gradients and then what was saved, and gives the gradients of those
    /// forward inputs that are `needed`.
    fn run(
        &self,
        py: Python<'_>,
        device: &Device,
        inputs: Vec<Input<'_>>,
        needed: Vec<bool>,
    ) -> Result<Vec<(usize, Array)>> {
        let inputs = import(device, &inputs)?;
        let is_needed = |index: &usize| needed.get(*index) == Some(&true);
        let request = |index| if is_needed(index) { Output::Write } else { Output::Null };
        let mut requests = Vec::from_iter(self.of_inputs.iter().map(request));
        let targets =
            self.of_inputs.iter().zip(&self.layouts).filter(|(index, _)| is_needed(index));
        let laid_out = |((&index, layout), mut result): ((&usize, &MemoryDesc), Tensor)| {
            if result.desc() != layout {
                result = result.apply(Convert::new(layout), &[])?;
            }
            Ok((index, Array::new(result, Bfloat16Results::Widened)?))
        };
        detached(py, || {
            let results = compute(&*self.op, &Vec::from_iter(&inputs), &mut requests)?;
            targets.zip(results).map(laid_out).collect()
        })
    }
}
