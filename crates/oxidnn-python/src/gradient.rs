//! Backward operators, for another library's autograd to call.

use crate::detached::detached;
use crate::device::Device;
use crate::dlpack::{Array, Bfloat16Results, Input, Target, import};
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

/// Where the gradient of a forward input goes.
#[derive(FromPyObject)]
enum GradientTarget<'py> {
    /// Whether it is needed, as an array of oxidnn's own.
    Own(bool),
    Array(Input<'py>),
}

#[pymethods]
impl Gradient {
    /// Takes the outputs' gradients and then what was saved. There is a place for each forward input. It gives
    /// the gradients that are needed as arrays of its own.
    fn run(
        &self,
        py: Python<'_>,
        device: &Device,
        inputs: Vec<Input<'_>>,
        places: Vec<GradientTarget<'_>>,
    ) -> Result<Vec<(usize, Array)>> {
        let inputs = import(device, &inputs)?;
        let (mut targets, mut own) = (Vec::new(), Vec::new());
        for (&index, layout) in self.of_inputs.iter().zip(&self.layouts) {
            let place = places.get(index);
            let target = if let Some(GradientTarget::Array(array)) = place {
                Some(Target::new(array)?)
            } else {
                None
            };
            let is_own = matches!(place, Some(GradientTarget::Own(true)));
            own.extend(is_own.then_some((index, layout)));
            targets.push((target, is_own));
        }
        let laid_out = |((index, layout), mut result): ((usize, &MemoryDesc), Tensor)| {
            if result.desc() != layout {
                result = result.apply(Convert::new(layout), &[])?;
            }
            Ok((index, Array::new(result, Bfloat16Results::AsTheyAre)?))
        };
        detached(py, || {
            let mut requests = Vec::from_iter(targets.iter_mut().map(|target| match target {
                (Some(target), _) => target.output(),
                (None, true) => Output::Write,
                (None, false) => Output::Null,
            }));
            let results = compute(&*self.op, &Vec::from_iter(&inputs), &mut requests)?;
            own.into_iter().zip(results).map(laid_out).collect()
        })
    }
}
