//! From an operator and its inputs to a running kernel.

mod adapt;
mod eager;
mod gradient;
mod operator;
mod prepared;
mod registry;

pub(crate) use eager::execute;
pub use eager::{Output, compute};
pub use gradient::{Gradient, Saved};
pub use operator::{Attributes, Operator};
pub use prepared::{Call, Prepared, RunArgs};
pub use registry::{Backend, Key, Registry};
