//! The models that `run`, `inspect` and `bench model` take.

use crate::architecture::Network;
use crate::device::DeviceChoice;
use crate::precision::{self, Precision};
use crate::pretrained::Pretrained;
use anyhow::{Context, Result};
use clap::Args;
use oxidnn::nn::Mode;
use oxidnn::onnx::{self, Contents};
use oxidnn::{DataType, Device, Model, Port};
use std::path::PathBuf;

pub(crate) struct Loaded {
    pub(crate) model: Model,
    pub(crate) device: Device,
    /// What a classifier was trained on, though it takes other sizes too.
    pub(crate) image_dims: Option<[usize; 4]>,
}

#[derive(Args)]
pub(crate) struct ModelFiles {
    /// An ONNX file, MXNet's NAME-symbol.json, or a ResNet's folder or hub id
    model: PathBuf,
    /// The weights of an MXNet symbol [default: NAME-0000.params beside it, of the latest epoch]
    #[arg(long, value_name = "FILE")]
    params: Option<PathBuf>,
    #[arg(long, default_value_t, help = precision::HELP)]
    precision: Precision,
    #[command(flatten)]
    device: DeviceChoice,
}

impl ModelFiles {
    pub(crate) fn name(&self) -> String {
        self.model.display().to_string()
    }

    /// What an ONNX file declares, even if it cannot be loaded.
    pub(crate) fn contents(&self) -> Option<Contents> {
        self.model.is_file().then(|| onnx::read_contents(&self.model).ok())?
    }

    pub(crate) fn load(&self) -> Result<Loaded> {
        let (name, device) = (&self.model, &self.device.open(self.precision)?);
        // A mistyped `models/net.onnx` has the form of a hub id, but is not one.
        let extension = name.extension().unwrap_or_default().to_ascii_lowercase();
        let is_file =
            matches!(extension.to_str(), Some("onnx" | "ort" | "json" | "params")) || name.exists();
        let model = match &self.params {
            Some(params) => Model::load_mxnet(name, params, device),
            None if is_file && !name.is_dir() => Model::load_on(name, device),
            None => {
                let Pretrained { network, preprocessing, .. } = Pretrained::load(name)?;
                let image_dims = Some(preprocessing.dims());
                return Ok(Loaded {
                    model: from_classifier(network, device),
                    device: device.clone(),
                    image_dims,
                });
            }
        };
        let model = model.with_context(|| format!("cannot load {}", name.display()))?;
        Ok(Loaded { model, device: device.clone(), image_dims: None })
    }
}

/// Optimises a network from images to logits for inference.
pub(crate) fn from_classifier(network: Network, device: &Device) -> Model {
    let images = Port::new("images", DataType::F32).with_dims([None; 4]);
    let model = Model::from_fn(device, vec![images], move |inputs| {
        Ok(vec![network.forward(&inputs[0], Mode::Eval)?])
    });
    model.with_outputs(vec![Port::new("logits", DataType::F32)])
}
