//! What a model takes and gives.

use crate::{Error, Result, Value};
use oxidnn_ops::{DataType, Tensor};
use std::fmt;

/// An input or an output of a `Model`.
///
/// ```
/// use oxidnn_graph::Port;
/// use oxidnn_ops::DataType;
///
/// let image = Port::new("image", DataType::F32).with_dims([None, Some(3), None, None]);
/// assert_eq!(image.to_string(), "image: f32[?, 3, ?, ?]");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    name: String,
    data_type: Option<DataType>,
    dims: Option<Vec<Option<usize>>>,
    axis_names: Vec<Option<String>>,
    is_sequence: bool,
    is_optional: bool,
}

impl Port {
    /// A port for tensors of this type and any shape.
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Port { data_type: Some(data_type), ..Port::untyped(name) }
    }

    /// A port of which only the name is known.
    #[doc(hidden)]
    pub fn untyped(name: impl Into<String>) -> Self {
        Port {
            name: name.into(),
            data_type: None,
            dims: None,
            axis_names: Vec::new(),
            is_sequence: false,
            is_optional: false,
        }
    }

    /// Fixes the rank, and the size of each axis that is not `None`.
    pub fn with_dims(self, dims: impl IntoIterator<Item = Option<usize>>) -> Self {
        Port { dims: Some(dims.into_iter().collect()), ..self }
    }

    /// Names the axes.
    pub fn with_axis_names(self, names: impl IntoIterator<Item = Option<String>>) -> Self {
        Port { axis_names: names.into_iter().collect(), ..self }
    }

    /// Says whether its value is a sequence of such tensors, and whether it may be absent.
    #[doc(hidden)]
    pub fn holding(self, is_sequence: bool, is_optional: bool) -> Self {
        Port { is_sequence, is_optional, ..self }
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The element type, unless the file leaves it out, as it may for an output.
    pub fn data_type(&self) -> Option<DataType> {
        self.data_type
    }

    /// The size of each axis, or `None` for one that may have any. `None` if even the rank is open.
    pub fn dims(&self) -> Option<&[Option<usize>]> {
        self.dims.as_deref()
    }

    /// The name that the file gives an open axis, such as `batch`.
    pub fn axis_name(&self, axis: usize) -> Option<&str> {
        self.axis_names.get(axis)?.as_deref()
    }

    /// Whether its value is a [`Value::Sequence`] of such tensors.
    pub fn is_sequence(&self) -> bool {
        self.is_sequence
    }

    /// Whether its value may be [`Value::Absent`].
    pub fn is_optional(&self) -> bool {
        self.is_optional
    }

    /// Refuses a value of another kind, type or shape.
    #[doc(hidden)]
    pub fn check_value(&self, value: &Value) -> Result<()> {
        let fits = match value {
            Value::Absent => self.is_optional,
            own => self.is_sequence == matches!(own, Value::Sequence(_)),
        };
        match fits {
            true => value.tensors().iter().try_for_each(|tensor| self.check(tensor)),
            false => Err(self.refusal(value)),
        }
    }

    fn refusal(&self, given: &Value) -> Error {
        Error::input(format!(
            "input {:?} should be {}, but is {given}",
            self.name,
            self.value_type()
        ))
    }

    /// Refuses a tensor of another type or shape.
    #[doc(hidden)]
    pub fn check(&self, tensor: &Tensor) -> Result<()> {
        let (data_type, dims) = (tensor.data_type(), tensor.dims());
        let dims_fit = self.dims().is_none_or(|own| {
            own.len() == dims.len()
                && own.iter().zip(dims).all(|(own, &size)| own.is_none_or(|own| own == size))
        });
        if dims_fit && self.data_type.is_none_or(|own| own == data_type) {
            return Ok(());
        }
        Err(self.refusal(&tensor.clone().into()))
    }

    fn value_type(&self) -> String {
        let optional = if self.is_optional { "optional " } else { "" };
        format!(
            "{optional}{}{}",
            if self.is_sequence { "sequence of " } else { "" },
            self.tensor_type()
        )
    }

    fn tensor_type(&self) -> String {
        let data_type = self.data_type.map_or("?", DataType::name);
        let Some(dims) = self.dims() else { return format!("{data_type}[...]") };
        let size = |size: &Option<usize>| size.map_or("?".into(), |size| size.to_string());
        format!("{data_type}[{}]", Vec::from_iter(dims.iter().map(size)).join(", "))
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name.escape_debug(), self.value_type())
    }
}
