//! Loading a model, in either format.

use super::Model;
use crate::{Device, Result};
use oxidnn_formats::{self as formats, Imported};
use oxidnn_graph::Executor;
use std::path::Path;

impl Model {
    /// Loads an ONNX file or an MXNet checkpoint, to run on [`Device::cpu`].
    ///
    /// | The name ends in | It is |
    /// | --- | --- |
    /// | `.json` | MXNet's `NAME-symbol.json`, which gets the `NAME-0000.params` of the latest epoch |
    /// | `.params` | That epoch of the `NAME-symbol.json` beside it |
    /// | Anything else | ONNX |
    ///
    /// [`onnx`](crate::onnx) and [`mxnet`](crate::mxnet) list the operators.
    pub fn load(path: impl AsRef<Path>) -> Result<Model> {
        Model::load_on(path, &Device::cpu()?)
    }

    /// Like [`Model::load`], to run on `device`.
    pub fn load_on(path: impl AsRef<Path>, device: &Device) -> Result<Model> {
        Ok(Model::imported(formats::load(path.as_ref(), device.host())?, device))
    }

    /// Loads the two files of an MXNet checkpoint, whatever their names, to run on `device`.
    pub fn load_mxnet(
        symbol: impl AsRef<Path>,
        params: impl AsRef<Path>,
        device: &Device,
    ) -> Result<Model> {
        Ok(Model::imported(
            formats::load_mxnet(symbol.as_ref(), params.as_ref(), device.host())?,
            device,
        ))
    }

    /// Loads the contents of an ONNX file, to run on `device`.
    pub fn from_onnx_bytes(bytes: &[u8], device: &Device) -> Result<Model> {
        Ok(Model::imported(formats::from_onnx_bytes(bytes, device.host())?, device))
    }

    /// Loads the contents of an MXNet checkpoint's two files, to run on `device`.
    pub fn from_mxnet_bytes(symbol: &[u8], params: &[u8], device: &Device) -> Result<Model> {
        Ok(Model::imported(formats::from_mxnet_bytes(symbol, params, device.host())?, device))
    }

    fn imported(
        Imported { inputs, defaults, outputs, network, summary }: Imported,
        device: &Device,
    ) -> Model {
        let executor = Executor::of_network(device, network, &inputs).into();
        Model { inputs, defaults, outputs, summary: Some(summary), executor }
    }
}
