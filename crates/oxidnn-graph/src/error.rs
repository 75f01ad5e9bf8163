//! What can go wrong.

use std::io;
use std::path::PathBuf;

/// The result of loading or running a model.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be loaded or run. An operator's error converts into it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read.
    #[error("cannot read {}: {error}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        error: io::Error,
    },
    /// A file is corrupt or inconsistent, or uses a part of its format that is not implemented.
    #[error("cannot read the {format} data: {reason}")]
    #[non_exhaustive]
    Format {
        /// The name of the format.
        format: &'static str,
        /// What is wrong.
        reason: String,
    },
    /// The model has operators that are not implemented.
    #[error("the model has operators that are not supported: {}", names.join(", "))]
    #[non_exhaustive]
    UnsupportedOperators {
        /// All of them, once each and in alphabetical order.
        names: Vec<String>,
    },
    /// The tensors that a model was given are not those that it takes.
    #[error("{reason}")]
    #[non_exhaustive]
    Input {
        /// Which input is wrong, and how.
        reason: String,
    },
    /// A layer of a model was refused.
    #[error("in layer {name:?}: {error}")]
    #[non_exhaustive]
    Layer {
        /// Its name in the model's file.
        name: String,
        /// Why it was refused.
        error: oxidnn_ops::Error,
    },
    /// The caller cancelled the call.
    #[error("the call was cancelled")]
    Cancelled,
    /// An operator or a primitive refused a call.
    #[error(transparent)]
    Operator(#[from] oxidnn_ops::Error),
}

impl Error {
    /// The error of reading a file.
    #[doc(hidden)]
    pub fn io(path: impl Into<PathBuf>, error: io::Error) -> Error {
        Error::Io { path: path.into(), error }
    }

    /// The error of a file's contents.
    #[doc(hidden)]
    pub fn format(format: &'static str, reason: impl Into<String>) -> Error {
        Error::Format { format, reason: reason.into() }
    }

    /// The error of a model with these operators.
    #[doc(hidden)]
    pub fn unsupported_operators(names: impl IntoIterator<Item = String>) -> Error {
        Error::UnsupportedOperators { names: names.into_iter().collect() }
    }

    /// The error of what a model was given.
    #[doc(hidden)]
    pub fn input(reason: String) -> Error {
        Error::Input { reason }
    }

    /// Makes an operator's error that of a layer.
    #[doc(hidden)]
    pub fn in_layer(name: &str) -> impl FnOnce(oxidnn_ops::Error) -> Error {
        |error| Error::Layer { name: name.into(), error }
    }
}
