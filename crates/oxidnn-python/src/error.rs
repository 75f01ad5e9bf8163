//! Errors as Python's own exceptions.

use oxidnn::OperatorError;
use pyo3::PyErr;
use pyo3::exceptions::{PyMemoryError, PyNotImplementedError, PyValueError};

pub(crate) type Result<T> = std::result::Result<T, Raised>;

/// An exception, which `?` makes of any of oxidnn's errors too.
#[derive(Debug)]
pub(crate) struct Raised(PyErr);

impl From<oxidnn::Error> for Raised {
    fn from(error: oxidnn::Error) -> Self {
        use oxidnn::Error::{Io, Layer, Operator, UnsupportedOperators};
        let message = error.to_string();
        Raised(match error {
            // From the kind of the error, PyO3 picks a subclass such as `FileNotFoundError`.
            Io { error, .. } => std::io::Error::new(error.kind(), message).into(),
            UnsupportedOperators { .. } => PyNotImplementedError::new_err(message),
            Layer { error, .. } | Operator(error) => match error {
                OperatorError::Unsupported { .. } => PyNotImplementedError::new_err(message),
                OperatorError::OutOfMemory { .. } => PyMemoryError::new_err(message),
                _ => PyValueError::new_err(message),
            },
            _ => PyValueError::new_err(message),
        })
    }
}

impl From<OperatorError> for Raised {
    fn from(error: OperatorError) -> Self {
        oxidnn::Error::from(error).into()
    }
}

impl From<PyErr> for Raised {
    fn from(error: PyErr) -> Self {
        Raised(error)
    }
}

impl From<Raised> for PyErr {
    fn from(raised: Raised) -> Self {
        raised.0
    }
}
