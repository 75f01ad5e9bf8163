//! Whole networks: optimised once, and bound to sizes on each call.
//!
//! A [`Network`] is a list of layers, each a function that applies operators to tensors. It comes
//! from a model's file, of which this crate knows nothing. An [`Executor`] runs it:
//!
//! 1. On the first call it *traces* the layers into a graph of operators. A layer that needs an
//!    open size, such as a reshape to the length of a sentence, stays a function in that graph.
//! 2. The *passes* fold batch norm into weights, and fuse residuals and activations.
//! 3. For each new set of sizes it *binds* the graph: it evaluates the shape arithmetic, prepares
//!    the kernels whose inputs have changed, and places the intermediate results in one arena.
//! 4. It runs the binding's steps.
//!
//! A layer whose result's size depends on values ends a *segment*. The layers after it have a
//! graph of their own, which is bound when that result exists.

#![forbid(unsafe_code)]

mod binding;
mod constant;
mod error;
mod executor;
mod expansion;
mod graph;
mod network;
mod passes;
mod port;
mod profile;
mod segment;
mod trace;
mod value;

pub use error::{Error, Result};
pub use executor::{CallOptions, Executor, Ties};
pub use expansion::Translation;
pub use network::{Action, Body, Layer, Loop, Network, Procedure, Sequence, Slot};
pub use port::Port;
pub use profile::StepProfile;
pub use value::Value;
