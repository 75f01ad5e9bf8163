//! The models that `run` and `bench model` take.

use crate::architecture::Network;
use crate::pretrained::Pretrained;
use anyhow::{Context, Result};
use oxidnn::nn::Mode;
use oxidnn::{DataType, Device, Model, Port};
use std::path::Path;

pub(crate) struct Loaded {
    pub(crate) model: Model,
    /// What a classifier was trained on, though it takes other sizes too.
    pub(crate) image_dims: Option<[usize; 4]>,
}

/// Loads an ONNX file, or a ResNet from a folder or the hub.
pub(crate) fn load(name: &Path) -> Result<Loaded> {
    // A mistyped `models/net.onnx` has the form of a hub id, but is not one.
    let is_onnx = name.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"));
    if !name.is_dir() && (is_onnx || name.exists()) {
        let model = Model::load(name).with_context(|| format!("cannot load {}", name.display()))?;
        return Ok(Loaded { model, image_dims: None });
    }
    let Pretrained { network, preprocessing, .. } = Pretrained::load(name)?;
    Ok(Loaded { model: from_classifier(network)?, image_dims: Some(preprocessing.dims()) })
}

/// Optimises a network from images to logits for inference.
pub(crate) fn from_classifier(network: Network) -> Result<Model> {
    let images = Port::new("images", DataType::F32).with_dims([None; 4]);
    let model = Model::from_fn(&Device::cpu()?, vec![images], move |inputs| {
        Ok(vec![network.forward(&inputs[0], Mode::Eval)?])
    });
    Ok(model.with_outputs(vec![Port::new("logits", DataType::F32)]))
}
