//! Models.

use crate::detached::detached;
use crate::device::Device;
use crate::dlpack::{Array, Bfloat16Results, Input, import};
use crate::error::Result;
use oxidnn::{DataType, Port};
use pyo3::prelude::*;
use std::path::PathBuf;

/// A port's name, type and dimensions.
type Described<'a> = (&'a str, Option<&'static str>, Option<Vec<Option<usize>>>);

fn describe(port: &Port) -> Described<'_> {
    (port.name(), port.data_type().map(DataType::name), port.dims().map(<[_]>::to_vec))
}

#[pyclass(frozen, module = "oxidnn._native")]
pub(crate) struct Model {
    model: oxidnn::Model,
    device: Device,
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, device: &Device) -> Result<Self> {
        let model = detached(py, || Ok(oxidnn::Model::load_on(path, &device.0)?))?;
        Ok(Model { model, device: Device(device.0.clone()) })
    }

    fn inputs(&self) -> Vec<Described<'_>> {
        self.model.inputs().iter().map(describe).collect()
    }

    fn outputs(&self) -> Vec<Described<'_>> {
        self.model.outputs().iter().map(describe).collect()
    }

    fn run(
        &self,
        py: Python<'_>,
        names: Vec<String>,
        inputs: Vec<Input<'_>>,
    ) -> Result<Vec<Array>> {
        let bfloat16 = Bfloat16Results::for_inputs(&inputs);
        let inputs = import(&self.device, &inputs)?;
        let named = Vec::from_iter(names.iter().map(String::as_str).zip(&inputs));
        let export = |output| Array::new(output, bfloat16);
        detached(py, || self.model.run_named(&named)?.into_iter().map(export).collect())
    }
}
