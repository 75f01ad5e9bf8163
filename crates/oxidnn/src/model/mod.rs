//! A network with its inputs and outputs.

mod files;
mod options;
mod session;

pub use options::RunOptions;
pub use session::Session;

use crate::{DataType, Device, Error, Port, Result, StepProfile, Summary, Tensor, Value};
use oxidnn_graph::{Executor, Request};
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

/// A network that is ready for inference, on inputs of any shapes and from any number of threads.
///
/// The first call optimises the network and packs its weights. Each new set of shapes then only
/// prepares the layers that it changes. Memory depends on the shapes of the recent calls, and on
/// how many run at once.
///
/// ```
/// use oxidnn::{DataType, Device, Model, Port, Tensor, ops::Conv};
///
/// let weights = Tensor::full(&[8, 3, 3, 3], 0.5f32)?;
/// let inputs = vec![Port::new("image", DataType::F32)];
/// let model = Model::from_fn(&Device::cpu()?, inputs, move |inputs| {
///     Ok(vec![inputs[0].apply(Conv::new(), &[&weights])?.relu()?])
/// });
///
/// let image = Tensor::full(&[1, 3, 4, 4], 1f32)?;
/// assert_eq!(model.run(&[&image])?[0].to_vec::<f32>()?, [13.5; 32]);
/// assert_eq!(model.profile(&[&image])?[0].operator(), "convolution+relu");
/// # Ok::<(), oxidnn::Error>(())
/// ```
pub struct Model {
    inputs: Vec<Port>,
    defaults: Vec<Port>,
    outputs: Vec<Port>,
    summary: Option<Summary>,
    executor: Arc<Executor>,
}

impl Model {
    /// The model that computes `function`, which gets a tensor for each of `inputs`.
    ///
    /// The function is called once for each set of shapes, on placeholders, so it should do nothing
    /// but compute. It may look at dimensions; if it reads values that depend on its inputs, it is
    /// run as it stands on each call instead. Tensors that it captures are packed once, but those
    /// that it computes from them alone are made anew for each set of shapes.
    ///
    /// Each call uses the present values of the [`Parameter`](crate::autograd::Parameter)s that the
    /// function reads: after any in the process has changed, the function is traced again, and the
    /// weights that differ are packed again. Apart from those, it must do the same on every call.
    pub fn from_fn(
        device: &Device,
        inputs: Vec<Port>,
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Model {
        let executor = Executor::of_function(device, function).into();
        Model { inputs, defaults: Vec::new(), outputs: Vec::new(), summary: None, executor }
    }

    /// Describes the outputs of a model from [`Model::from_fn`], for those who use it.
    pub fn with_outputs(mut self, outputs: Vec<Port>) -> Model {
        self.outputs = outputs;
        self
    }

    /// What [`Model::run`] takes, in order.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// Further inputs, for which the file has values. A call may give others by name.
    pub fn defaults(&self) -> &[Port] {
        &self.defaults
    }

    /// What [`Model::run`] gives, in order, as the file or [`Model::with_outputs`] declares it.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// What the model's file holds. A model from [`Model::from_fn`] has no file.
    pub fn summary(&self) -> Option<&Summary> {
        self.summary.as_ref()
    }

    /// Computes the outputs, which are row-major. The inputs may have any layout.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        tensors(self.executor.run(&mut self.values(inputs)?, Request::default())?)
    }

    /// Like [`Model::run`], with the inputs by name and in any order.
    pub fn run_named(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<Tensor>> {
        let values = inputs.iter().map(|&(name, tensor)| (name, tensor.clone().into()));
        tensors(self.run_with(&Vec::from_iter(values), RunOptions::new())?)
    }

    /// Like [`Model::run_named`], with options, and with sequences and optional values too. An optional
    /// input may be left out.
    pub fn run_with(
        &self,
        inputs: &[(&str, Value)],
        options: RunOptions<'_>,
    ) -> Result<Vec<Value>> {
        let is_default = |name: &str| position(&self.defaults, name).is_some();
        let (overrides, inputs): (Vec<_>, Vec<_>) =
            inputs.iter().map(|(name, value)| (*name, value)).partition(|own| is_default(own.0));
        let mut values = Vec::with_capacity(self.inputs.len());
        for (given, port) in in_order(&self.inputs, &inputs)?.into_iter().zip(&self.inputs) {
            let given = given.or(port.is_optional().then_some(&Value::Absent));
            let given = given.ok_or_else(|| refusal(&self.inputs, port.name(), "is missing"))?;
            port.check_value(given)?;
            values.push(given.clone());
        }
        let mut replaced = Vec::new();
        for (index, given) in in_order(&self.defaults, &overrides)?.into_iter().enumerate() {
            let Some(given) = given else { continue };
            self.defaults[index].check_value(given)?;
            // A network holds its constants of half types in `f32`.
            let tensor = given.clone().into_tensor()?;
            let is_half = matches!(tensor.data_type(), DataType::F16 | DataType::Bf16);
            values.push(if is_half { tensor.cast(DataType::F32)? } else { tensor }.into());
            replaced.push(index);
        }

        let RunOptions { outputs: names, is_cancelled, profile } = options;
        let request = Request { replaced: &replaced, is_cancelled, profile, ..Request::default() };
        let Some(names) = names else { return self.executor.run(&mut values, request) };
        let asked = names.iter().map(|name| output_position(&self.outputs, name));
        let asked = asked.collect::<Result<Vec<_>>>()?;
        let wanted = Vec::from_iter(BTreeSet::from_iter(asked.iter().copied()));
        let outputs =
            self.executor.run(&mut values, Request { outputs: Some(&wanted), ..request })?;
        let output = |index: &usize| {
            let found = outputs.get(wanted.partition_point(|own| own < index)).cloned();
            found.ok_or_else(|| {
                Error::input("the function gives fewer outputs than the model declares".into())
            })
        };
        asked.iter().map(output).collect()
    }

    /// A new [`Session`], which keeps state between calls and shares this model's weights.
    pub fn session(&self) -> Session {
        Session::new(&self.inputs, &self.outputs, self.executor.clone())
    }

    /// Runs the model once, and times each step. Binding a new shape is left out.
    pub fn profile(&self, inputs: &[&Tensor]) -> Result<Vec<StepProfile>> {
        let mut steps = Vec::new();
        let request = Request { profile: Some(&mut steps), ..Request::default() };
        self.executor.run(&mut self.values(inputs)?, request)?;
        Ok(steps)
    }

    fn values(&self, inputs: &[&Tensor]) -> Result<Vec<Value>> {
        if inputs.len() != self.inputs.len() {
            let (names, count) = (names(&self.inputs), inputs.len());
            let reason = format!("the model takes the inputs {names:?}, but was given {count}");
            return Err(Error::input(reason));
        }
        let values = Vec::from_iter(inputs.iter().map(|&tensor| Value::from(tensor.clone())));
        self.inputs.iter().zip(&values).try_for_each(|(port, value)| port.check_value(value))?;
        Ok(values)
    }
}

fn tensors(outputs: Vec<Value>) -> Result<Vec<Tensor>> {
    let tensor = |output| match output {
        Value::Tensor(tensor) => Ok(tensor),
        other => {
            Err(Error::input(format!("the model gives {other}, but this call gives only tensors")))
        }
    };
    outputs.into_iter().map(tensor).collect()
}

fn position(ports: &[Port], name: &str) -> Option<usize> {
    ports.iter().position(|port| port.name() == name)
}

fn output_position(ports: &[Port], name: &str) -> Result<usize> {
    position(ports, name).ok_or_else(|| {
        Error::input(format!("output {name:?} is unknown; the model gives {:?}", names(ports)))
    })
}

fn names(ports: &[Port]) -> Vec<&str> {
    ports.iter().map(Port::name).collect()
}

fn refusal(ports: &[Port], name: &str, problem: &str) -> Error {
    Error::input(format!("input {name:?} {problem}; the model takes {:?}", names(ports)))
}

/// For each port, the value of its name.
fn in_order<'a, T>(ports: &[Port], named: &[(&str, &'a T)]) -> Result<Vec<Option<&'a T>>> {
    let mut ordered = vec![None; ports.len()];
    for &(name, value) in named {
        let position = position(ports, name).ok_or_else(|| refusal(ports, name, "is unknown"))?;
        if ordered[position].replace(value).is_some() {
            return Err(refusal(ports, name, "is given twice"));
        }
    }
    Ok(ordered)
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields.field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}
