//! MXNet's operators, as functions over ours.

mod activations;
mod arithmetic;
mod arrays;
mod attributes;
mod norms;
mod products;
mod shapes;
mod slices;
mod table;
mod windows;

use attributes::Attributes;
use oxidnn_ops::{DataType, Error, Result, Tensor};
use oxidnn_primitives::ensure;
use std::fmt;
use std::sync::Arc;

/// Reads an operator's attributes, and gives its function.
type Parser = fn(&mut Attributes) -> Result<Function>;
type Function = Arc<dyn Fn(Inputs<'_>) -> Result<Vec<Tensor>> + Send + Sync>;

/// An MXNet operator with its attributes, which were parsed once.
#[derive(Clone)]
pub struct Op {
    name: &'static str,
    function: Function,
    result_type: Option<DataType>,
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
        let (name, parse) = table::find(name).ok_or_else(|| {
            Error::unsupported("this MXNet operator", format!("{name:?} is unknown"))
        })?;
        let pairs = attributes.into_iter().map(|(key, value)| (key.into(), value.into()));
        let mut attributes = Attributes::new(name, pairs);
        let function = parse(&mut attributes)?;
        Ok(Op { name, function, result_type: attributes.finish()? })
    }

    /// The own name of the operator that has this name or alias, if there is one.
    #[doc(hidden)]
    pub fn find(name: &str) -> Option<&'static str> {
        table::find(name).map(|(name, _)| name)
    }

    /// The operator's own name, even if it was made by an alias.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The type that the `dtype` attribute asks for. Without one, results have the first input's.
    #[doc(hidden)]
    pub fn result_type(&self) -> Option<DataType> {
        self.result_type
    }

    /// Gives the visible outputs for these inputs, both in MXNet's order.
    ///
    /// Only auxiliary inputs change: in training, `BatchNorm` replaces its moving statistics. At
    /// inference the label of a loss layer such as `SoftmaxOutput` may be left out.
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
    /// one. For `Dropout` it may be [a mask](oxidnn_ops::ops::Dropout).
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
        split.ok_or_else(|| self.invalid("it has no input"))
    }

    fn axis(&self, axis: isize, rank: usize) -> Result<usize> {
        oxidnn_ops::internal::resolve_axis(self.op, axis, rank)
    }

    fn axes(&self, axes: &[isize], data: &Tensor) -> Result<Vec<usize>> {
        axes.iter().map(|&axis| self.axis(axis, data.rank())).collect()
    }

    fn invalid(&self, reason: impl Into<String>) -> Error {
        Error::invalid(self.op, reason)
    }

    fn seed(&self) -> Result<&Tensor> {
        let lacking = || self.invalid("it draws random numbers, but the context has no seed");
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
fn unary(op: impl oxidnn_ops::Operator + Clone) -> Result<Function> {
    function(move |inputs| inputs.counted(1)?[0].apply(op.clone(), &[]))
}
