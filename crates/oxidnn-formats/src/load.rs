//! Choosing the format, and reading the files.

use crate::mxnet::{self, Checkpoint};
use crate::{Error, Imported, Result, onnx};
use oxidnn_ops::Device;
use std::fs;
use std::path::Path;

/// Reads an ONNX file, or either file of an MXNet checkpoint, going by the end of its name.
pub fn load(path: &Path, device: &Device) -> Result<Imported> {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("json") => {
            Checkpoint::new(&read(path)?)?.import(&read(&mxnet::latest_params(path)?)?, device)
        }
        Some("params") => load_mxnet(&mxnet::symbol_beside(path)?, path, device),
        _ => onnx::load(path, device),
    }
}

/// Reads the two files of an MXNet checkpoint.
pub fn load_mxnet(symbol: &Path, params: &Path, device: &Device) -> Result<Imported> {
    Checkpoint::new(&read(symbol)?)?.import(&read(params)?, device)
}

/// Reads the contents of an ONNX file.
pub fn from_onnx_bytes(bytes: &[u8], device: &Device) -> Result<Imported> {
    onnx::from_bytes(bytes, device)
}

/// Reads the contents of an MXNet checkpoint's two files.
pub fn from_mxnet_bytes(symbol: &[u8], params: &[u8], device: &Device) -> Result<Imported> {
    Checkpoint::new(symbol)?.import(params, device)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| Error::io(path, error))
}
