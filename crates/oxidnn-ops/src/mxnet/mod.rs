//! Operators by their MXNet names, with attributes as a symbol file spells them.
//!
//! Each is a function over the operators of [`ops`](crate::ops), so it runs on tensors, is
//! recorded on placeholders, and has a gradient. The results are those of MXNet 1.9, without its
//! defects. Moving statistics change in the training forward pass, not the backward one.
//!
//! ```
//! use oxidnn_ops::Tensor;
//! use oxidnn_ops::mxnet::{Context, Op};
//!
//! let pool = Op::new("Pooling", [("kernel", "(2,)"), ("stride", "(2,)"), ("pool_type", "avg")])?;
//! let line = Tensor::from_slice(&[1, 1, 4], &[1f32, 3.0, 5.0, 9.0])?;
//! assert_eq!(pool.apply(&mut [line], &Context::new())?[0].to_vec::<f32>()?, [2.0, 7.0]);
//! # Ok::<(), oxidnn_ops::Error>(())
//! ```

mod activations;
mod arrays;
mod attributes;
mod norms;
mod products;
mod windows;

use crate::{Error, Result, Tensor};
use attributes::Attributes;
use oxidnn_primitives::ensure;
use std::fmt;
use std::sync::Arc;

/// Reads an operator's attributes, and gives its function.
type Parser = fn(&mut Attributes) -> Result<Function>;
type Function = Arc<dyn Fn(Inputs<'_>) -> Result<Vec<Tensor>> + Send + Sync>;

/// The first name is the operator's own, and the others are aliases.
const OPERATORS: &[(&[&str], Parser)] = &[
    (&["Activation"], activations::activation),
    (&["BatchNorm"], norms::batch_norm),
    (&["Cast", "cast"], arrays::cast),
    (&["Concat", "concat"], arrays::concat),
    (&["Convolution"], products::convolution),
    (&["Deconvolution"], products::deconvolution),
    (&["Dropout"], activations::dropout),
    (&["Flatten", "flatten"], arrays::flatten),
    (&["FullyConnected"], products::fully_connected),
    (&["LRN"], norms::lrn),
    (&["LayerNorm"], norms::layer_norm),
    (&["LeakyReLU"], activations::leaky_relu),
    (&["Pooling"], windows::pooling),
    (&["SoftmaxOutput", "Softmax"], norms::softmax_output),
    (&["UpSampling"], windows::up_sampling),
    (&["_contrib_AdaptiveAvgPooling2D"], windows::adaptive_average),
    (&["add_n", "ElementWiseSum"], arrays::add_n),
    (&["clip"], activations::clip),
    (&["elemwise_add", "_Plus", "_plus"], arrays::elemwise_add),
    (&["log_softmax"], norms::log_softmax),
    (&["softmax"], norms::softmax),
];

/// An MXNet operator with its attributes, which were parsed once.
#[derive(Clone)]
pub struct Op {
    name: &'static str,
    function: Function,
}

impl Op {
    /// The operator with this name or alias.
    ///
    /// Values are Python text, such as `(3, 3)`, `True` or `None`. An absent attribute takes
    /// MXNet's default, the last of repeated ones counts, annotations such as `__lr_mult__` are
    /// skipped, and any other that the operator does not have is an error.
    pub fn new(
        name: &str,
        attributes: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Op> {
        let Some((names, parse)) = OPERATORS.iter().find(|(names, _)| names.contains(&name)) else {
            let known = Vec::from_iter(OPERATORS.iter().map(|(names, _)| names[0])).join(", ");
            return Err(Error::unsupported(
                "this MXNet operator",
                format!("{name:?} is none of {known}"),
            ));
        };
        let pairs = attributes.into_iter().map(|(key, value)| (key.into(), value.into()));
        let mut attributes = Attributes::new(names[0], pairs);
        let function = parse(&mut attributes)?;
        attributes.finish()?;
        Ok(Op { name: names[0], function })
    }

    /// The operator's own name, even if it was made by an alias.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Gives the visible outputs for these inputs, both in MXNet's order.
    ///
    /// Only auxiliary inputs change: in training, `BatchNorm` replaces its moving statistics. At
    /// inference the label of `SoftmaxOutput` may be left out.
    pub fn apply(&self, inputs: &mut [Tensor], context: &Context) -> Result<Vec<Tensor>> {
        (self.function)(Inputs { op: self.name, tensors: inputs, context })
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Op({})", self.name)
    }
}

/// The circumstances of one call of an [`Op`].
#[derive(Clone, Debug, Default)]
pub struct Context {
    training: bool,
    seed: Option<Tensor>,
}

impl Context {
    /// Inference, without a seed.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether this is training.
    pub fn training(self, training: bool) -> Self {
        Context { training, ..self }
    }

    /// Sets the seed, one `i64`, of an operator that draws random numbers. Each call wants a new
    /// one. For `Dropout` it may be [a mask](crate::ops::Dropout).
    pub fn seed(self, seed: &Tensor) -> Self {
        Context { seed: Some(seed.clone()), ..self }
    }
}

/// What an operator's function is given.
struct Inputs<'a> {
    op: &'static str,
    tensors: &'a mut [Tensor],
    context: &'a Context,
}

impl Inputs<'_> {
    fn counted(&self, count: usize) -> Result<&[Tensor]> {
        let tensors = &*self.tensors;
        ensure!(tensors.len() == count, self.op, "it takes {count} inputs, but got {tensors:?}");
        Ok(tensors)
    }

    fn exactly<const N: usize>(&self) -> Result<[&Tensor; N]> {
        self.counted(N).map(|tensors| std::array::from_fn(|index| &tensors[index]))
    }

    /// The first input and the others, which are `num_args` in all if that is given.
    fn variadic(&self, num_args: Option<usize>) -> Result<(&Tensor, Vec<&Tensor>)> {
        let tensors = self.counted(num_args.unwrap_or(self.tensors.len()))?;
        let split = tensors.split_first().map(|(first, others)| (first, others.iter().collect()));
        split.ok_or_else(|| Error::invalid(self.op, "it has no input"))
    }

    fn seed(&self) -> Result<&Tensor> {
        let lacking =
            || Error::invalid(self.op, "it draws random numbers, but the context has no seed");
        self.context.seed.as_ref().ok_or_else(lacking)
    }
}

/// A function with one output.
fn function(
    body: impl Fn(&Inputs<'_>) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Function> {
    Ok(Arc::new(move |inputs| Ok(vec![body(&inputs)?])))
}

/// The function that applies an operator to one input.
fn unary(op: impl crate::Operator + Clone) -> Result<Function> {
    function(move |inputs| inputs.counted(1)?[0].apply(op.clone(), &[]))
}
