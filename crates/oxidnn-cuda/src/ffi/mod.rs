//! NVIDIA's libraries, behind safe interfaces.
//!
//! All work goes to one stream, in the order of the calls. So memory may be used again as soon as its
//! last use is queued.

mod convolution;
mod cublas;
mod cudnn;
mod driver;
mod layers;
mod memory;
mod nvrtc;
mod queue;
#[cfg(test)]
mod tests;

pub(crate) use convolution::Convolution;
pub(crate) use driver::Gpu;
pub(crate) use layers::{Averaging, BatchNorm, Softmax};
pub(crate) use queue::{Address, Queue};

use oxidnn_ops::{Error, Result};
use std::ffi::c_void;
use std::{fmt, io, ptr};

const NAME: &str = "CUDA";

/// Using a library that is missing would panic.
fn need(is_present: bool, library: &str, file: &str) -> Result<()> {
    let reason = || {
        format!(
            "{library} is missing: {file} was not found. Install it, or add its folder to LD_LIBRARY_PATH"
        )
    };
    if is_present { Ok(()) } else { Err(Error::io(NAME, io::ErrorKind::NotFound, reason())) }
}

fn failure(library: &str, reason: impl fmt::Display) -> Error {
    Error::io(NAME, io::ErrorKind::Other, format!("{library} failed: {reason}"))
}

/// A factor of a result, or of what its memory held before. With 0, that is not read.
fn factor(is_one: bool) -> *const c_void {
    static FACTORS: [f32; 2] = [0.0, 1.0];
    ptr::from_ref(&FACTORS[usize::from(is_one)]).cast()
}

/// A handle of one of the libraries, which any thread may use.
#[derive(Clone, Copy)]
struct Shared<T>(*mut T);

// SAFETY: the libraries' objects are not tied to a thread. Descriptors are only read once they are set up,
// and the handles that calls change are used only through a `Queue`, which holds a lock.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Shared<T> {}
