//! What passes into a model, out of it, and between its layers.

use oxidnn_ops::{Error, Result, Tensor};
use std::fmt;
use std::sync::Arc;

/// What a model takes or gives. Nearly all models have only tensors.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Value {
    /// One tensor.
    Tensor(Tensor),
    /// Any number of tensors of one type. `Value::from` makes it of a `Vec`.
    Sequence(Arc<Vec<Tensor>>),
    /// An optional value that is not there.
    Absent,
}

impl Value {
    /// The tensor, or an error if it is none.
    pub fn into_tensor(self) -> Result<Tensor> {
        match self {
            Value::Tensor(tensor) => Ok(tensor),
            other => Err(Error::invalid("value", format!("{other} is no tensor"))),
        }
    }

    /// The tensors that it has.
    pub fn tensors(&self) -> &[Tensor] {
        match self {
            Value::Tensor(tensor) => std::slice::from_ref(tensor),
            Value::Sequence(tensors) => tensors,
            Value::Absent => &[],
        }
    }

    pub(crate) fn tensors_mut(&mut self) -> &mut [Tensor] {
        match self {
            Value::Tensor(tensor) => std::slice::from_mut(tensor),
            Value::Sequence(tensors) => Arc::make_mut(tensors).as_mut_slice(),
            Value::Absent => &mut [],
        }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Value {
        Value::Tensor(tensor)
    }
}

impl From<Vec<Tensor>> for Value {
    fn from(tensors: Vec<Tensor>) -> Value {
        Value::Sequence(tensors.into())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Tensor(tensor) => write!(f, "{}{:?}", tensor.data_type(), tensor.dims()),
            Value::Sequence(tensors) => write!(f, "a sequence of {}", tensors.len()),
            Value::Absent => f.write_str("an absent value"),
        }
    }
}
