//! The `config.json` of timm, which also says how to preprocess.

use super::{Description, Labels};
use crate::architecture::{self, Architecture};
use crate::photo::{Filter, Fit, Preprocessing};
use anyhow::{Context, Result, bail, ensure};
use oxidnn::models::{ResNetBlock, ResNetConfig};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Deserialize, Serialize)]
struct Config {
    architecture: String,
    num_classes: Option<usize>,
    #[serde(skip_serializing)]
    global_pool: Option<String>,
    /// A list, or a map from the class's number.
    label_names: Option<Value>,
    /// From a label's name, which may be a mere code, to words.
    #[serde(default, skip_serializing)]
    label_descriptions: BTreeMap<String, String>,
    /// What was passed to the architecture's constructor.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    model_args: BTreeMap<String, Value>,
}

#[derive(Deserialize, Serialize)]
#[serde(default)]
struct PretrainedConfig {
    input_size: [u32; 3],
    interpolation: Filter,
    crop_pct: f64,
    crop_mode: Fit,
    mean: [f32; 3],
    std: [f32; 3],
    num_classes: usize,
    /// The layer that timm replaces when it is asked for other classes.
    #[serde(skip_deserializing)]
    classifier: &'static str,
}

impl PretrainedConfig {
    fn new(preprocessing: &Preprocessing, num_classes: usize, classifier: &'static str) -> Self {
        // timm always divides by 255, so any other scale moves into the mean and the deviation.
        let rescale = |value: f32| value / (preprocessing.scale * 255.0) as f32;
        PretrainedConfig {
            input_size: [3, preprocessing.side, preprocessing.side],
            interpolation: preprocessing.filter,
            crop_pct: preprocessing.crop_fraction,
            crop_mode: preprocessing.fit,
            mean: preprocessing.mean.map(rescale),
            std: preprocessing.deviation.map(rescale),
            num_classes,
            classifier,
        }
    }
}

impl Default for PretrainedConfig {
    fn default() -> Self {
        PretrainedConfig::new(&Preprocessing::imagenet(224), 1000, "")
    }
}

pub(super) fn describe(json: &Value) -> Result<Description> {
    let config = Config::deserialize(json)?;
    // Older files have these settings at the top.
    let pretrained = PretrainedConfig::deserialize(json.get("pretrained_cfg").unwrap_or(json))?;
    let classes = config.num_classes.unwrap_or(pretrained.num_classes);
    let architecture = config.architecture(pretrained.input_size[1], classes)?;

    let [channels, height, width] = pretrained.input_size;
    ensure!(
        channels == 3 && height == width,
        "input_size {:?} should be a square with three channels",
        pretrained.input_size
    );
    let preprocessing = Preprocessing {
        crop_fraction: pretrained.crop_pct,
        fit: pretrained.crop_mode,
        filter: pretrained.interpolation,
        mean: pretrained.mean,
        deviation: pretrained.std,
        ..Preprocessing::imagenet(height)
    };
    Ok(Description { architecture, preprocessing, labels: config.labels()? })
}

/// The text of a `config.json`. It needs a label for every class.
pub(super) fn write(
    Description { architecture, preprocessing, labels }: &Description,
) -> Result<String> {
    #[derive(Serialize)]
    struct File {
        #[serde(flatten)]
        config: Config,
        pretrained_cfg: PretrainedConfig,
    }
    let (name, model_args) = match architecture {
        Architecture::Small { widths, .. } => (architecture::SMALL, json!({ "channels": widths })),
        Architecture::MobileNet { .. } => (architecture::MOBILENET, json!({})),
        Architecture::ResNet(network) => name_resnet(network),
    };
    let config = Config {
        architecture: name.to_owned(),
        num_classes: Some(architecture.classes()),
        global_pool: None,
        label_names: Some(labels.values().cloned().collect()),
        label_descriptions: BTreeMap::new(),
        model_args: BTreeMap::deserialize(model_args)?,
    };
    let pretrained_cfg =
        PretrainedConfig::new(preprocessing, architecture.classes(), architecture.head());
    Ok(serde_json::to_string_pretty(&File { config, pretrained_cfg })? + "\n")
}

/// A standard ResNet's name, or a relative's with the arguments that make the difference.
fn name_resnet(network: &ResNetConfig) -> (&'static str, Value) {
    let own = Some(Architecture::ResNet(network.clone()));
    let is_own = |name: &&str| Architecture::named(name, 0, network.classes) == own;
    if let Some(name) = architecture::NAMES.into_iter().find(is_own) {
        return (name, json!({}));
    }
    let name = if network.block == ResNetBlock::Bottleneck { "resnet50" } else { "resnet18" };
    let channels = Vec::from_iter(network.widths.iter().map(|width| width / expansion(network)));
    (name, json!({ "layers": network.depths, "channels": channels }))
}

/// timm's `channels` are those within a block, which a bottleneck widens at its end.
fn expansion(network: &ResNetConfig) -> usize {
    if network.block == ResNetBlock::Bottleneck { 4 } else { 1 }
}

impl Config {
    fn architecture(&self, side: u32, classes: usize) -> Result<Architecture> {
        let name = &self.architecture;
        let mut architecture = Architecture::named(name, side, classes).with_context(|| {
            format!(
                "the architecture {name:?} is not supported; of timm's, resnet18, resnet34, \
                 resnet50, resnet101 and resnet152 are"
            )
        })?;
        if let Some(pool) = self.global_pool.as_ref().filter(|&pool| pool != "avg") {
            bail!("global_pool {pool:?} is not supported");
        }

        for (name, value) in &self.model_args {
            match (name.as_str(), &mut architecture) {
                ("layers", Architecture::ResNet(network)) => {
                    network.depths = Vec::deserialize(value)?
                }
                ("channels", Architecture::ResNet(network)) => {
                    let (narrow, times) = (Vec::<usize>::deserialize(value)?, expansion(network));
                    network.widths =
                        narrow.iter().map(|width| width.saturating_mul(times)).collect();
                }
                ("channels", Architecture::Small { widths, .. }) => {
                    *widths = Deserialize::deserialize(value)?;
                }
                // These are repeated elsewhere in the file.
                ("num_classes" | "in_chans" | "global_pool", _) => {}
                // These matter only in training.
                ("drop_rate" | "drop_path_rate" | "drop_block_rate" | "zero_init_last", _) => {}
                _ => bail!("the model argument {name:?} is not supported"),
            }
        }
        Ok(architecture)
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
