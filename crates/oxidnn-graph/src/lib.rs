//! Whole networks, optimised for the shapes that they are given.
//!
//! A network is a function over tensors, and a [`Model`] holds one: your own, or the one that an
//! ONNX file or an MXNet checkpoint spells out. The first time that it sees a set of input shapes,
//! the model
//!
//! 1. runs the function on placeholders, which records a flat graph and folds shape arithmetic;
//! 2. rewrites the graph, folding batch norm into weights and fusing residuals and activations;
//! 3. prepares a kernel for each node, in the layouts that the kernels prefer;
//! 4. places all intermediate results in one block of memory.
//!
//! Later calls with those shapes only run the kernels. Packed weights are shared between shapes and
//! between threads.

#![forbid(unsafe_code)]

mod error;
mod graph;
mod model;
mod network;
mod passes;
mod port;
mod program;

pub use error::{Error, Result};
pub use model::{Model, StepProfile};
pub use network::{Layer, Network, Slot, Translation};
pub use port::Port;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Everything behind this crate's locks is valid between any two statements, so poison means nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
