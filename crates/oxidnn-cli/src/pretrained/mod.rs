//! Image classifiers as timm and transformers save them, in a folder or on the hub.

#[cfg(feature = "hub")]
mod hub;
mod source;
mod timm;
mod transformers;

use crate::photo::Preprocessing;
use anyhow::{Context, Result};
use oxidnn::models::{ResNet, ResNetConfig};
use oxidnn::nn::Weights;
use serde_json::Value;
use source::Source;
use std::{collections::BTreeMap, path::Path};

const IMAGENET_CLASSES: &str = include_str!("../../assets/imagenet_classes.txt");

/// The names of classes by number. Some or all may be missing.
pub(crate) type Labels = BTreeMap<usize, String>;

/// What a model's configuration files say.
struct Description {
    network: ResNetConfig,
    preprocessing: Preprocessing,
    labels: Labels,
}

pub(crate) struct Pretrained {
    pub(crate) network: ResNet,
    pub(crate) preprocessing: Preprocessing,
    pub(crate) labels: Labels,
}

impl Pretrained {
    /// Loads a folder or a hub id.
    pub(crate) fn load(name: &Path) -> Result<Self> {
        let loaded = Source::find(name).and_then(|source| Pretrained::from_source(&source));
        loaded.with_context(|| format!("cannot load {}", name.display()))
    }

    fn from_source(source: &Source) -> Result<Self> {
        // The weights come last, so that a model that we cannot run costs no large download.
        let config: Value = source.read_json("config.json")?;
        let Description { network, preprocessing, mut labels } = match config.get("architecture") {
            Some(_) => timm::describe(&config).context("config.json")?,
            None => transformers::describe(&config, source)?,
        };
        preprocessing.check()?;
        if labels.is_empty() && network.classes == IMAGENET_CLASSES.lines().count() {
            labels.extend(IMAGENET_CLASSES.lines().map(str::to_owned).enumerate());
        }

        let weights = source.read("model.safetensors", |bytes| Ok(Weights::from_bytes(bytes)?))?;
        let network = ResNet::load(&network, &weights);
        let network = network.context("model.safetensors does not fit config.json")?;
        Ok(Pretrained { network, preprocessing, labels })
    }
}
