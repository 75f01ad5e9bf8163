//! Models and their sessions.

use crate::detached::{detached, interruptible};
use crate::device::Device;
use crate::dlpack::{Array, Bfloat16Results, Input, import};
use crate::error::Result;
use oxidnn::{DataType, Metadata, Port, RunOptions, StepProfile, Tensor, Value};
use pyo3::prelude::*;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

/// A port's name, type, size and name of each axis, and whether it is a sequence and optional.
type Described<'a> =
    (&'a str, Option<&'static str>, Option<Vec<(Option<usize>, Option<&'a str>)>>, bool, bool);

fn describe(port: &Port) -> Described<'_> {
    let axis = |(axis, &size)| (size, port.axis_name(axis));
    let axes = port.dims().map(|dims| dims.iter().enumerate().map(axis).collect());
    (
        port.name(),
        port.data_type().map(DataType::name),
        axes,
        port.is_sequence(),
        port.is_optional(),
    )
}

/// The fields of Python's `Step`.
type Step = (String, String, String, String, Vec<usize>, f64, u64);

fn step(own: &StepProfile) -> Step {
    let [layer, operator, implementation, arithmetic] =
        [own.layer(), own.operator(), own.implementation(), own.arithmetic()].map(str::to_owned);
    let dims = own.output().dims().to_vec();
    (layer, operator, implementation, arithmetic, dims, own.time().as_secs_f64(), own.flops())
}

/// A model's input, unless it is absent.
#[derive(FromPyObject)]
enum Given<'py> {
    Tensor(Input<'py>),
    Sequence(Vec<Input<'py>>),
}

impl<'py> Given<'py> {
    fn arrays(&self) -> &[Input<'py>] {
        match self {
            Given::Tensor(array) => std::slice::from_ref(array),
            Given::Sequence(arrays) => arrays,
        }
    }

    fn import(&self, device: &Device) -> Result<Value> {
        let mut tensors = import(device, self.arrays())?;
        Ok(match self {
            Given::Tensor(_) => Value::Tensor(tensors.remove(0)),
            Given::Sequence(_) => tensors.into(),
        })
    }
}

/// A model's output, unless it is absent.
#[derive(IntoPyObject)]
enum Computed {
    Tensor(Array),
    Sequence(Vec<Array>),
}

fn export(value: Value, bfloat16: Bfloat16Results) -> Result<Option<Computed>> {
    let array = |tensor| Array::new(tensor, bfloat16);
    Ok(match value {
        Value::Tensor(tensor) => Some(Computed::Tensor(array(tensor)?)),
        Value::Sequence(all) => Some(Computed::Sequence(
            Arc::unwrap_or_clone(all).into_iter().map(array).collect::<Result<_>>()?,
        )),
        _ => None,
    })
}

/// The inputs' names, their values, the names of the outputs, and whether to profile.
type Request<'py> = (Vec<String>, Vec<Option<Given<'py>>>, Option<Vec<String>>, bool);
type Answer = (Vec<Option<Computed>>, Vec<Step>);

fn run(
    py: Python<'_>,
    device: &Device,
    (names, inputs, outputs, is_profiled): Request<'_>,
    call: impl FnOnce(&[(&str, Value)], RunOptions<'_>) -> oxidnn::Result<Vec<Value>> + Send,
) -> Result<Answer> {
    let bfloat16 = Bfloat16Results::for_inputs(inputs.iter().flatten().flat_map(Given::arrays));
    let value = |given: &Option<Given<'_>>| {
        given.as_ref().map_or(Ok(Value::Absent), |own| own.import(device))
    };
    let values = inputs.iter().map(value).collect::<Result<Vec<_>>>()?;
    let named = Vec::from_iter(names.iter().map(String::as_str).zip(values));
    interruptible(py, |is_interrupted| {
        let mut steps = Vec::new();
        let mut options = RunOptions::new().cancel_if(is_interrupted);
        if let Some(names) = &outputs {
            options = options.outputs(names.iter().map(String::as_str));
        }
        if is_profiled {
            options = options.profile(&mut steps);
        }
        let values = call(&named, options)?.into_iter();
        let computed = values.map(|value| export(value, bfloat16)).collect::<Result<_>>()?;
        Ok((computed, steps.iter().map(step).collect()))
    })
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

    #[staticmethod]
    fn from_onnx_bytes(py: Python<'_>, bytes: &[u8], device: &Device) -> Result<Self> {
        let model = detached(py, || Ok(oxidnn::Model::from_onnx_bytes(bytes, &device.0)?))?;
        Ok(Model { model, device: Device(device.0.clone()) })
    }

    /// Its texts in the order of Python's `Metadata`, its version, and its entries.
    fn metadata(&self) -> ([String; 6], Option<i64>, BTreeMap<String, String>) {
        let own = self.model.summary().map_or_else(Metadata::default, |own| own.metadata().clone());
        let texts = [
            own.producer,
            own.producer_version,
            own.domain,
            own.description,
            own.graph_name,
            own.graph_description,
        ];
        (texts, own.version, own.entries)
    }

    fn defaults(&self) -> Vec<Described<'_>> {
        self.model.defaults().iter().map(describe).collect()
    }

    fn inputs(&self) -> Vec<Described<'_>> {
        self.model.inputs().iter().map(describe).collect()
    }

    fn outputs(&self) -> Vec<Described<'_>> {
        self.model.outputs().iter().map(describe).collect()
    }

    fn run(&self, py: Python<'_>, request: Request<'_>) -> Result<Answer> {
        run(py, &self.device, request, |named, options| self.model.run_with(named, options))
    }

    fn session(&self, limit: Option<usize>) -> Session {
        let mut session = self.model.session();
        session.set_limit(limit.unwrap_or(oxidnn::Session::DEFAULT_LIMIT));
        Session { session, device: Device(self.device.0.clone()) }
    }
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

    fn run(&mut self, py: Python<'_>, request: Request<'_>) -> Result<Answer> {
        run(py, &self.device, request, |named, options| self.session.run_with(named, options))
    }
}
