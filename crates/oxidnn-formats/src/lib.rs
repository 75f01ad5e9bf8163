//! Model files. Each format has one folder, which only translates: what it gives is a
//! [`Network`] of oxidnn's own operators.

#![forbid(unsafe_code)]

mod half;
mod load;
pub mod mxnet;
pub mod onnx;
mod summary;

pub use load::{from_mxnet_bytes, from_onnx_bytes, load, load_mxnet};
pub use summary::{Metadata, Summary};

use oxidnn_graph::{Error, Network, Port, Result};

/// What a model's file gives.
#[derive(Debug)]
pub struct Imported {
    /// What the network takes, in order.
    pub inputs: Vec<Port>,
    /// The inputs that have a default, in the order of the network's.
    pub defaults: Vec<Port>,
    /// What it gives, in order.
    pub outputs: Vec<Port>,
    /// The computation, with its weights.
    pub network: Network,
    /// What the file holds.
    pub summary: Summary,
}

fn refuse_lfs_pointer(format: &'static str, beginning: &[u8]) -> Result<()> {
    oxidnn_files::lfs::refuse_pointer(beginning).map_err(|reason| Error::format(format, reason))
}
