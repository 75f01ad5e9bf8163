//! A network with its inputs and outputs.

mod call;
mod files;
mod options;
mod session;

pub use options::RunOptions;
pub use session::Session;

use crate::{Device, Error, Port, Result, StepProfile, Summary, Tensor, Value};
use call::{names, tensors};
use oxidnn_graph::{CallOptions, Executor, Ties};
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

    /// Computes the outputs, which are row-major and on the model's device. The inputs may have any layout,
    /// and be on any device.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        tensors(self.executor.run(&mut self.values(inputs)?, CallOptions::default())?)
    }

    /// Like [`Model::run`], with the inputs by name and in any order.
    pub fn run_named(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<Tensor>> {
        tensors(self.run_with(&call::values(inputs), RunOptions::new())?)
    }

    /// Like [`Model::run_named`], with options, and with sequences and optional values too. An optional
    /// input may be left out.
    pub fn run_with(
        &self,
        inputs: &[(&str, Value)],
        options: RunOptions<'_>,
    ) -> Result<Vec<Value>> {
        let [given, defaults] = self.in_order(inputs)?;
        let value = |(given, port): (Option<&Value>, _)| {
            given.cloned().map_or_else(|| self.absent(port), Ok)
        };
        let mut values = given.into_iter().zip(&self.inputs).map(value).collect::<Result<_>>()?;
        self.compute(&mut values, &defaults, Ties::default(), options)?.into_asked(|_| true)
    }

    /// A new [`Session`], which keeps state between calls and shares this model's weights.
    pub fn session(&self) -> Session {
        let [inputs, defaults, outputs] =
            [&self.inputs, &self.defaults, &self.outputs].map(Vec::clone);
        Session::new(Model {
            inputs,
            defaults,
            outputs,
            summary: None,
            executor: self.executor.clone(),
        })
    }

    /// Runs the model once, and times each step. Binding a new shape is left out.
    pub fn profile(&self, inputs: &[&Tensor]) -> Result<Vec<StepProfile>> {
        let mut steps = Vec::new();
        let request = CallOptions { profile: Some(&mut steps), ..CallOptions::default() };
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

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields.field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}
