//! Writing a `config.json` that timm can load.

use super::{POOLINGS, expansion};
use crate::architecture::{self, Architecture};
use crate::photo::{Filter, Fit};
use crate::pretrained::Description;
use anyhow::Result;
use oxidnn::models::{ResNetBlock, ResNetConfig, ResNetPooling};
use serde::Serialize;
use serde_json::{Map, Value, json};

#[derive(Serialize)]
struct Config<'a> {
    architecture: &'static str,
    num_classes: usize,
    label_names: Vec<&'a String>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    model_args: Map<String, Value>,
    pretrained_cfg: PretrainedConfig,
}

#[derive(Serialize)]
struct PretrainedConfig {
    input_size: [u32; 3],
    interpolation: Filter,
    crop_pct: f64,
    crop_mode: Fit,
    mean: [f32; 3],
    std: [f32; 3],
    num_classes: usize,
    /// The layer that timm replaces when it is asked for other classes.
    classifier: &'static str,
}

/// The text of a `config.json`. It needs a label for every class.
pub(in crate::pretrained) fn write(
    Description { architecture, preprocessing, labels }: &Description,
) -> Result<String> {
    let mut model_args = Map::new();
    let name = match architecture {
        Architecture::Small { widths, .. } => {
            model_args.insert("channels".into(), json!(widths));
            architecture::SMALL
        }
        Architecture::MobileNet { .. } => architecture::MOBILENET,
        Architecture::ResNet(network) => name_resnet(network.clone(), &mut model_args),
    };
    // timm always divides by 255, so any other scale moves into the mean and the deviation.
    let rescale = |value: f32| value / (preprocessing.scale * 255.0) as f32;
    let pretrained_cfg = PretrainedConfig {
        input_size: [3, preprocessing.side, preprocessing.side],
        interpolation: preprocessing.filter,
        crop_pct: preprocessing.crop_fraction,
        crop_mode: preprocessing.fit,
        mean: preprocessing.mean.map(rescale),
        std: preprocessing.deviation.map(rescale),
        num_classes: architecture.classes(),
        classifier: architecture.head(),
    };
    let config = Config {
        architecture: name,
        num_classes: architecture.classes(),
        label_names: labels.values().collect(),
        model_args,
        pretrained_cfg,
    };
    Ok(serde_json::to_string_pretty(&config)? + "\n")
}

/// The name of the nearest standard ResNet. What differs from it goes into `model_args`.
fn name_resnet(mut network: ResNetConfig, model_args: &mut Map<String, Value>) -> &'static str {
    if network.pooling != ResNetPooling::Average {
        let name = POOLINGS.into_iter().find(|pair| pair.1 == network.pooling).map(|pair| pair.0);
        model_args.insert("global_pool".into(), json!(name));
        network.pooling = ResNetPooling::Average;
    }
    let own = Some(Architecture::ResNet(network.clone()));
    let is_own = |name: &&str| Architecture::named(name, 0, network.classes) == own;
    if let Some(name) = architecture::NAMES.into_iter().find(is_own) {
        return name;
    }
    let channels = network.widths.iter().map(|width| width / expansion(&network));
    model_args.insert("channels".into(), channels.collect());
    model_args.insert("layers".into(), json!(network.depths));
    if network.block == ResNetBlock::Bottleneck { "resnet50" } else { "resnet18" }
}
