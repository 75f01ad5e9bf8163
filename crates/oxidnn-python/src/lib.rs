//! `oxidnn._native`, the private extension module of the Python package in `python/`.
//!
//! It only translates: DLPack capsules into tensors and back, names into operators, and errors into
//! exceptions. Arguments are tidied, and documented, on the Python side.

mod detached;
mod device;
mod dlpack;
mod error;
mod gradient;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod heap;
mod model;
mod names;
mod operator;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        device::Device, dlpack::Array, gradient::Gradient, model::Model, model::Session,
        operator::Operator,
    };
    use pyo3::prelude::*;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        crate::heap::guard_against_fork();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
