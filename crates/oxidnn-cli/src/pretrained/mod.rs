//! Image classifiers as timm and transformers save them, in a folder or on the hub.

mod absent;
mod classes;
#[cfg(feature = "hub")]
mod hub;
mod json;
mod source;
mod timm;
mod transformers;
mod weights;

pub(crate) use classes::{Labels, Scoring};

use crate::architecture::{Architecture, Network};
use crate::photo::Preprocessing;
use anyhow::{Context, Result, ensure};
use json::Document;
use source::Source;
use std::path::Path;

const IMAGENET_CLASSES: &str = include_str!("../../assets/imagenet_classes.txt");

/// All that a model's configuration files say.
struct Configuration {
    description: Description,
    scoring: Scoring,
    /// The files that may hold the weights, the preferred first.
    weight_files: Vec<String>,
}

/// The part of a configuration that `train` keeps.
pub(crate) struct Description {
    pub(crate) architecture: Architecture,
    pub(crate) preprocessing: Preprocessing,
    pub(crate) labels: Labels,
}

impl Description {
    /// Reads the text of timm's `config.json`.
    pub(crate) fn from_timm(text: &str) -> Result<Self> {
        let description = timm::read(&Document::new(text.to_owned())?, true)?.description;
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
    pub(crate) scoring: Scoring,
}

impl Pretrained {
    /// Loads a folder or a hub id.
    pub(crate) fn load(name: &Path) -> Result<Self> {
        let loaded = Source::find(name).and_then(|source| Pretrained::from_source(&source));
        loaded.with_context(|| format!("cannot load {}", name.display()))
    }

    fn from_source(source: &Source) -> Result<Self> {
        // The weights come last, so that a model that we cannot run costs no large download.
        let config = source.read_json("config.json")?;
        let Configuration { description, scoring, weight_files } =
            match config.value.get("architecture") {
                Some(_) => timm::read(&config, source.is_folder()).context("config.json")?,
                None => transformers::read(&config, source)?,
            };
        let Description { architecture, preprocessing, mut labels } = description;
        preprocessing.check()?;
        if labels.is_empty() && architecture.classes() == IMAGENET_CLASSES.lines().count() {
            labels.extend(IMAGENET_CLASSES.lines().map(str::to_owned).enumerate());
        }

        let (file, weights) = weights::read(source, &weight_files)?;
        let network = architecture.load(&weights);
        let network = network.with_context(|| format!("{file} does not fit config.json"))?;
        Ok(Pretrained { architecture, network, preprocessing, labels, scoring })
    }
}
