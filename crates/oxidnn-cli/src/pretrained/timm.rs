//! The `config.json` of timm, which also says how to preprocess.

use super::{Description, Labels};
use crate::photo::{Centring, Filter, Fit, Preprocessing};
use anyhow::{Context, Result, bail, ensure};
use oxidnn::models::{ResNetBlock, ResNetConfig};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Deserialize)]
struct Config {
    architecture: String,
    num_classes: Option<usize>,
    global_pool: Option<String>,
    /// A list, or a map from the class's number.
    label_names: Option<Value>,
    /// From a label's name, which may be a mere code, to words.
    #[serde(default)]
    label_descriptions: BTreeMap<String, String>,
    /// What was passed to the architecture's constructor.
    #[serde(default)]
    model_args: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(default)]
struct PretrainedConfig {
    input_size: [u32; 3],
    interpolation: Filter,
    crop_pct: f64,
    crop_mode: Fit,
    mean: [f32; 3],
    std: [f32; 3],
    num_classes: usize,
}

impl Default for PretrainedConfig {
    fn default() -> Self {
        PretrainedConfig {
            input_size: [3, 224, 224],
            interpolation: Filter::Bicubic,
            crop_pct: 0.875,
            crop_mode: Fit::ShorterSide,
            mean: [0.485, 0.456, 0.406],
            std: [0.229, 0.224, 0.225],
            num_classes: 1000,
        }
    }
}

pub(super) fn describe(json: &Value) -> Result<Description> {
    let config = Config::deserialize(json)?;
    let mut network = config.network()?;
    // Older files have these settings at the top.
    let pretrained = PretrainedConfig::deserialize(json.get("pretrained_cfg").unwrap_or(json))?;
    network.classes = config.num_classes.unwrap_or(pretrained.num_classes);

    let [channels, height, width] = pretrained.input_size;
    ensure!(
        channels == 3 && height == width,
        "input_size {:?} should be a square with three channels",
        pretrained.input_size
    );
    let preprocessing = Preprocessing {
        side: height,
        crop_fraction: pretrained.crop_pct,
        fit: pretrained.crop_mode,
        centring: Centring::RoundToEven,
        filter: pretrained.interpolation,
        scale: 1.0 / 255.0,
        mean: pretrained.mean,
        deviation: pretrained.std,
    };
    Ok(Description { network, preprocessing, labels: config.labels()? })
}

impl Config {
    fn network(&self) -> Result<ResNetConfig> {
        let architecture = &self.architecture;
        let depth = architecture.strip_prefix("resnet").and_then(|depth| depth.parse().ok());
        let mut network =
            depth.and_then(|depth| ResNetConfig::standard(depth).ok()).with_context(|| {
                format!(
                    "the architecture {architecture:?} is not supported; of timm's, resnet18, \
                     resnet34, resnet50, resnet101 and resnet152 are"
                )
            })?;
        if let Some(pool) = self.global_pool.as_ref().filter(|&pool| pool != "avg") {
            bail!("global_pool {pool:?} is not supported");
        }

        let expansion = if network.block == ResNetBlock::Bottleneck { 4 } else { 1 };
        for (name, value) in &self.model_args {
            match name.as_str() {
                "layers" => network.depths = Vec::deserialize(value)?,
                "channels" => {
                    let narrow = Vec::<usize>::deserialize(value)?.into_iter();
                    network.widths = narrow.map(|width| width.saturating_mul(expansion)).collect();
                }
                // These are repeated elsewhere in the file.
                "num_classes" | "in_chans" | "global_pool" => {}
                // These matter only in training.
                "drop_rate" | "drop_path_rate" | "drop_block_rate" | "zero_init_last" => {}
                _ => bail!("the model argument {name:?} is not supported"),
            }
        }
        Ok(network)
    }

    fn labels(self) -> Result<Labels> {
        let mut labels = match self.label_names {
            None => Labels::new(),
            Some(list @ Value::Array(_)) => (0..).zip(Vec::deserialize(list)?).collect(),
            Some(map) => Labels::deserialize(map)?,
        };
        for label in labels.values_mut() {
            if let Some(description) = self.label_descriptions.get(label) {
                label.clone_from(description);
            }
        }
        Ok(labels)
    }
}
