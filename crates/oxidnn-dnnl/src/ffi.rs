//! What crosses the boundary: the caller's pointers, and statuses.
//!
//! Exported functions take handles as `Option<&T>` or `Option<Box<T>>`, and other pointers as the
//! types below. Only C can make those, and oneDNN's headers bind it to make them valid, so the
//! functions themselves are safe code.

use crate::constants::status;
use crate::verbose;
use oxidnn_primitives::{Error, Result, ensure};
use std::ffi::c_void;
use std::panic::{self, AssertUnwindSafe};
use std::{ptr, slice};

/// One of `constants::status`.
pub(crate) type Status = i32;

/// Runs the body of an exported function, and turns its error or panic into a status.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> Status {
    match panic::catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => status::success,
        Ok(Err(error)) => {
            verbose::refusal(&error);
            match error {
                Error::Invalid { .. } => status::invalid_arguments,
                Error::Unsupported { .. } => status::unimplemented,
                Error::OutOfMemory { .. } => status::out_of_memory,
                _ => status::runtime_error,
            }
        }
        Err(_) => status::runtime_error,
    }
}

/// As `ensure!`, for a valid request that we do not implement.
macro_rules! supported {
    ($condition:expr, $operation:expr, $($lack:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err(oxidnn_primitives::Error::unsupported($operation, format!($($lack)+)));
        }
    }};
}
pub(crate) use supported;

/// Refuses a null pointer.
pub(crate) fn need<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Error::invalid("call", "a required pointer is null"))
}

/// Frees an object. As with `free`, null is allowed.
pub(crate) fn destroy<T>(object: Option<Box<T>>) -> Status {
    drop(object);
    status::success
}

/// Where the caller wants a result.
#[repr(transparent)]
pub(crate) struct Out<T>(*mut T);

impl<T> Out<T> {
    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn set(self, value: T) -> Result<()> {
        need((!self.is_null()).then_some(()))?;
        // SAFETY: the caller has room for a `T` there.
        unsafe { self.0.write(value) };
        Ok(())
    }

    /// For a result that the caller may decline by passing null.
    pub(crate) fn offer(self, value: T) {
        _ = self.set(value);
    }
}

/// The result of a query. Each query has the type that the headers give it.
#[derive(Clone, Copy)]
pub(crate) enum Answer {
    Int(i32),
    Long(i64),
    Float(f32),
    Pointer(*const c_void),
}

impl Answer {
    /// The value must live as long as the object that was asked.
    pub(crate) fn address<T: ?Sized>(value: &T) -> Self {
        Answer::Pointer(ptr::from_ref(value).cast())
    }
}

impl Out<c_void> {
    /// For a result whose type only the caller and an object know.
    pub(crate) fn set_bytes(self, bytes: &[u8]) -> Result<()> {
        need((!self.is_null()).then_some(()))?;
        // SAFETY: the caller has room for a value of that type.
        unsafe { self.0.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    pub(crate) fn answer(self, answer: Answer) -> Result<()> {
        match answer {
            Answer::Int(value) => Out(self.0.cast()).set(value),
            Answer::Long(value) => Out(self.0.cast()).set(value),
            Answer::Float(value) => Out(self.0.cast()).set(value),
            Answer::Pointer(value) => Out(self.0.cast()).set(value),
        }
    }
}

/// The caller's array, whose length follows from other arguments.
#[repr(transparent)]
pub(crate) struct Array<T>(*const T);

impl<T> Array<T> {
    pub(crate) fn null() -> Self {
        Array(ptr::null())
    }

    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// `len` must be the length that the headers promise.
    pub(crate) fn get(&self, len: impl TryInto<usize>) -> Result<&[T]> {
        match len.try_into() {
            Ok(0) => Ok(&[]),
            Ok(len) => {
                ensure!(!self.is_null(), "call", "an array of {len} elements is null");
                // SAFETY: the caller passed that many elements, and leaves them alone during the call.
                Ok(unsafe { slice::from_raw_parts(self.0, len) })
            }
            Err(_) => Err(Error::invalid("call", "an array's length is negative")),
        }
    }
}
