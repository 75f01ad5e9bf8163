//! What can go wrong.

use std::{fmt, io};

/// The result of a call into oxidnn.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused. The message names the operation and the offending values.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Shapes, types, attributes or buffers that do not fit together.
    #[error("{operation}: {reason}")]
    #[non_exhaustive]
    Invalid {
        /// The operation that refused.
        operation: &'static str,
        /// What is wrong.
        reason: String,
    },
    /// A valid problem that no implementation takes.
    #[error("{operation} is not supported here: {reason}")]
    #[non_exhaustive]
    Unsupported {
        /// The operation that was asked for.
        operation: &'static str,
        /// What is lacking.
        reason: String,
    },
    /// A file could not be read or written.
    #[error("{operation}: {reason}")]
    #[non_exhaustive]
    Io {
        /// The operation that used the file.
        operation: &'static str,
        /// What the system gave as the cause.
        kind: io::ErrorKind,
        /// The file, and what went wrong.
        reason: String,
    },
    /// The system refused an allocation.
    #[error("out of memory: could not allocate {bytes} bytes")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size that was asked for.
        bytes: usize,
    },
}

impl Error {
    /// An [`Error::Invalid`].
    #[cold]
    pub fn invalid(operation: &'static str, reason: impl Into<String>) -> Self {
        Error::Invalid { operation, reason: reason.into() }
    }

    /// The same for [`ensure`](crate::ensure). Planning is mostly checks, and runs from cold memory, so their
    /// failures should take no room among them.
    #[doc(hidden)]
    #[cold]
    #[inline(never)]
    pub fn failed_check(operation: &'static str, reason: fmt::Arguments<'_>) -> Self {
        Error::invalid(operation, fmt::format(reason))
    }

    /// An [`Error::Io`].
    pub fn io(operation: &'static str, kind: io::ErrorKind, reason: impl Into<String>) -> Self {
        Error::Io { operation, kind, reason: reason.into() }
    }

    /// An [`Error::Unsupported`].
    #[cold]
    pub fn unsupported(operation: &'static str, reason: impl Into<String>) -> Self {
        Error::Unsupported { operation, reason: reason.into() }
    }
}

/// Returns an [`Error::Invalid`] for the operation, with a formatted reason, unless the condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $operation:expr, $($reason:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::failed_check($operation, format_args!($($reason)+)).into());
        }
    }};
}
