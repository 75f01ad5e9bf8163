//! Image classifiers as timm and transformers save them, in a folder or on the hub.

#[cfg(feature = "hub")]
mod hub;
mod source;
mod timm;
mod transformers;

use crate::architecture::{Architecture, Network};
use crate::photo::Preprocessing;
use anyhow::{Context, Result, ensure};
use oxidnn::nn::Weights;
use serde_json::Value;
use source::Source;
use std::{collections::BTreeMap, path::Path};

const IMAGENET_CLASSES: &str = include_str!("../../assets/imagenet_classes.txt");

/// The names of classes by number. Some or all may be missing.
pub(crate) type Labels = BTreeMap<usize, String>;

/// What a model's configuration files say.
pub(crate) struct Description {
    pub(crate) architecture: Architecture,
    pub(crate) preprocessing: Preprocessing,
    pub(crate) labels: Labels,
}

impl Description {
    /// Reads the text of timm's `config.json`.
    pub(crate) fn from_timm(text: &str) -> Result<Self> {
        let description = timm::describe(&serde_json::from_str(text)?)?;
        description.preprocessing.check()?;
        Ok(description)
    }

    /// Writes it.
    pub(crate) fn to_timm(&self) -> Result<String> {
        let text = timm::write(self)?;
        let is_faithful = Description::from_timm(&text)?.architecture == self.architecture;
        ensure!(is_faithful, "timm's config.json cannot describe its stem, strides or widths");
        Ok(text)
    }
}

pub(crate) struct Pretrained {
    pub(crate) architecture: Architecture,
    pub(crate) network: Network,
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
        let Description { architecture, preprocessing, mut labels } =
            match config.get("architecture") {
                Some(_) => timm::describe(&config).context("config.json")?,
                None => transformers::describe(&config, source)?,
            };
        preprocessing.check()?;
        if labels.is_empty() && architecture.classes() == IMAGENET_CLASSES.lines().count() {
            labels.extend(IMAGENET_CLASSES.lines().map(str::to_owned).enumerate());
        }

        let weights = source.read("model.safetensors", |bytes| Ok(Weights::from_bytes(bytes)?))?;
        let network = architecture.load(&weights);
        let network = network.context("model.safetensors does not fit config.json")?;
        Ok(Pretrained { architecture, network, preprocessing, labels })
    }
}
