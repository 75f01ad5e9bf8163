//! Models and their sessions.

use crate::detached::detached;
use crate::device::Device;
use crate::dlpack::{Array, Bfloat16Results, Input, import};
use crate::error::Result;
use oxidnn::{DataType, Port, Tensor};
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
        run_named(py, &self.device, &names, &inputs, |named| self.model.run_named(named))
    }

    fn session(&self, limit: Option<usize>) -> Session {
        let mut session = self.model.session();
        session.set_limit(limit.unwrap_or(oxidnn::Session::DEFAULT_LIMIT));
        Session { session, device: Device(self.device.0.clone()) }
    }
}

fn run_named(
    py: Python<'_>,
    device: &Device,
    names: &[String],
    inputs: &[Input<'_>],
    run: impl FnOnce(&[(&str, &Tensor)]) -> oxidnn::Result<Vec<Tensor>> + Send,
) -> Result<Vec<Array>> {
    let bfloat16 = Bfloat16Results::for_inputs(inputs);
    let inputs = import(device, inputs)?;
    let named = Vec::from_iter(names.iter().map(String::as_str).zip(&inputs));
    detached(py, || run(&named)?.into_iter().map(|output| Array::new(output, bfloat16)).collect())
}

/// PyO3 refuses a second call while one runs.
#[pyclass(module = "oxidnn._native")]
pub(crate) struct Session {
    session: oxidnn::Session,
    device: Device,
}

#[pymethods]
impl Session {
    fn tie(&mut self, output: &str, input: &str) -> Result<()> {
        Ok(self.session.tie(output, input)?)
    }

    fn inputs(&self) -> Vec<Described<'_>> {
        self.session.inputs().map(describe).collect()
    }

    fn outputs(&self) -> Vec<Described<'_>> {
        self.session.outputs().map(describe).collect()
    }

    fn state(&self, py: Python<'_>, input: &str) -> Result<Option<Array>> {
        let export = |state: &Tensor| Array::new(state.clone(), Bfloat16Results::Widened);
        detached(py, || self.session.state(input).map(export).transpose())
    }

    fn reset(&mut self) {
        self.session.reset();
    }

    fn copy(&self) -> Session {
        Session { session: self.session.clone(), device: Device(self.device.0.clone()) }
    }

    fn run(
        &mut self,
        py: Python<'_>,
        names: Vec<String>,
        inputs: Vec<Input<'_>>,
    ) -> Result<Vec<Array>> {
        run_named(py, &self.device, &names, &inputs, |named| self.session.run(named))
    }
}
