//! The `config.json` of timm, which also says how to preprocess.
//!
//! Many settings have more than one place in it. Where timm reads several, its order holds here.

mod write;

pub(super) use write::write;

use super::classes::LabelNames;
use super::json::{Document, PerChannel};
use super::{Configuration, Description, Labels, Scoring, transformers, weights};
use crate::architecture::Architecture;
use crate::photo::{Filter, Fit, Preprocessing};
use anyhow::{Context, Result, bail, ensure};
use oxidnn::models::{ResNetBlock, ResNetConfig, ResNetPooling};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The values of `global_pool`.
const POOLINGS: [(&str, ResNetPooling); 4] = [
    ("avg", ResNetPooling::Average),
    ("max", ResNetPooling::Max),
    ("avgmax", ResNetPooling::MeanOfBoth),
    ("catavgmax", ResNetPooling::BothJoined),
];

/// Only the name, which is checked before another architecture's settings can fail to parse.
#[derive(Deserialize)]
struct Kind {
    architecture: String,
}

#[derive(Deserialize)]
struct Config {
    num_classes: Option<usize>,
    /// A record of how the model was trained. timm itself reads only the one in `model_args`.
    global_pool: Option<String>,
    label_names: Option<LabelNames>,
    labels: Option<LabelNames>,
    label_descriptions: Option<BTreeMap<String, String>>,
    model_args: Option<ModelArguments>,
    pretrained_cfg: Option<PretrainedConfig>,
    // transformers adds these when it saves a model of timm's.
    id2label: Option<LabelNames>,
    num_labels: Option<usize>,
    problem_type: Option<Scoring>,
    transformers_weights: Option<String>,
}

/// What was passed to the architecture's constructor. [`check_arguments`] deals with other keys.
#[derive(Default, Deserialize)]
struct ModelArguments {
    layers: Option<Vec<usize>>,
    channels: Option<Vec<usize>>,
    global_pool: Option<String>,
    num_classes: Option<usize>,
    in_chans: Option<usize>,
}

/// `test_input_size` and `test_crop_pct` are left out, as timm uses them only on request.
#[derive(Deserialize)]
struct PretrainedConfig {
    input_size: Option<[u32; 3]>,
    interpolation: Option<Filter>,
    crop_pct: Option<f64>,
    crop_mode: Option<Fit>,
    mean: Option<PerChannel>,
    std: Option<PerChannel>,
    num_classes: Option<usize>,
    global_pool: Option<String>,
    label_names: Option<LabelNames>,
    /// The older name of `label_names`.
    labels: Option<LabelNames>,
    /// From a label's name, which may be a mere code, to words.
    label_descriptions: Option<BTreeMap<String, String>>,
    label_offset: Option<usize>,
    hf_hub_filename: Option<String>,
}

pub(super) fn read(document: &Document, is_in_folder: bool) -> Result<Configuration> {
    let Kind { architecture: name } = document.parse()?;
    let standard = |side, classes| {
        Architecture::named(&name, side, classes).with_context(|| {
            format!(
                "the architecture {name:?} is not supported; of timm's, resnet18, resnet34, \
                 resnet50, resnet101 and resnet152 are"
            )
        })
    };
    standard(0, 0)?;
    document.refuse(&transformers::UNSUPPORTED_KEYS)?;

    let mut config: Config = document.parse()?;
    let mut pretrained = match config.pretrained_cfg.take() {
        Some(pretrained) => pretrained,
        // Older files have these settings at the top. There, `labels` goes before `label_names`.
        None => {
            config.label_names.take_if(|_| config.labels.is_some());
            PretrainedConfig { label_names: None, ..document.parse()? }
        }
    };
    let arguments = config.model_args.take().unwrap_or_default();
    check_arguments(&document.value["model_args"])?;
    let offset = pretrained.label_offset.unwrap_or(0);
    ensure!(offset == 0, "label_offset {offset} is not supported");

    let preprocessing = pretrained.preprocessing()?;
    let classes = config.classes(&pretrained, &arguments)?;
    let recorded_pool = config.global_pool.as_deref().or(pretrained.global_pool.as_deref());
    let architecture = arguments.apply(standard(preprocessing.side, classes)?, recorded_pool)?;
    let scoring = Scoring::new(config.problem_type, classes)?;
    let weight_files = config.weight_files(&pretrained, is_in_folder)?;
    let labels = config.labels(&mut pretrained, classes)?;
    let description = Description { architecture, preprocessing, labels };
    Ok(Configuration { description, scoring, weight_files })
}

/// timm's `channels` are those within a block, which a bottleneck widens at its end.
fn expansion(network: &ResNetConfig) -> usize {
    if network.block == ResNetBlock::Bottleneck { 4 } else { 1 }
}

/// Refuses each argument that [`ModelArguments`] lacks, unless it leaves the result alone.
fn check_arguments(arguments: &Value) -> Result<()> {
    for (name, value) in arguments.as_object().into_iter().flatten() {
        let default = match name.as_str() {
            "layers" | "channels" | "global_pool" | "num_classes" | "in_chans" => continue,
            // These matter only in training.
            "drop_rate" | "drop_path_rate" | "drop_block_rate" | "zero_init_last" => continue,
            "output_stride" => json!(32),
            "base_width" | "stem_width" => json!(64),
            "cardinality" | "block_reduce_first" | "down_kernel_size" => json!(1),
            "avg_down" | "replace_stem_pool" => json!(false),
            "stem_type" => json!(""),
            "act_layer" => json!("relu"),
            "aa_layer" | "block_args" => Value::Null,
            _ => bail!("the model argument {name:?} is not supported"),
        };
        ensure!(
            *value == default,
            "the model argument {name:?} is not supported, but for {default}"
        );
    }
    Ok(())
}

fn pooling_named(name: &str) -> Result<ResNetPooling> {
    // The `fast` kinds compute the same values in another way.
    let lower = name.to_lowercase();
    let plain = match lower.strip_prefix("fast") {
        Some("") => "avg",
        Some(rest) => rest.trim_start_matches('_'),
        None => &lower,
    };
    let found = POOLINGS.into_iter().find(|pair| pair.0 == plain);
    Ok(found.with_context(|| format!("global_pool {name:?} is not supported"))?.1)
}

impl ModelArguments {
    fn apply(
        self,
        mut architecture: Architecture,
        recorded_pool: Option<&str>,
    ) -> Result<Architecture> {
        let channels = self.in_chans.unwrap_or(3);
        ensure!(channels == 3, "model_args.in_chans is {channels}, but should be 3");
        let pooling =
            pooling_named(self.global_pool.as_deref().or(recorded_pool).unwrap_or("avg"))?;
        let is_average = pooling == ResNetPooling::Average;
        if let Some(pool) = recorded_pool.filter(|_| !is_average && self.global_pool.is_none()) {
            bail!(
                "global_pool is {pool:?}, but timm would average, as model_args has no global_pool; \
                 add it there"
            );
        }

        if let Architecture::ResNet(network) = &mut architecture {
            network.pooling = pooling;
            if let Some(depths) = self.layers {
                network.depths = depths;
            }
            if let Some(narrow) = self.channels {
                let times = expansion(network);
                network.widths = narrow.iter().map(|width| width.saturating_mul(times)).collect();
            }
            return Ok(architecture);
        }
        ensure!(is_average && self.layers.is_none(), "only a ResNet takes layers or global_pool");
        match (&mut architecture, self.channels) {
            (_, None) => {}
            (Architecture::Small { widths, .. }, Some(given)) => {
                *widths = given.try_into().ok().context("model_args.channels should have three")?;
            }
            _ => bail!("the model argument \"channels\" is not supported"),
        }
        Ok(architecture)
    }
}

impl PretrainedConfig {
    fn preprocessing(&self) -> Result<Preprocessing> {
        let size @ [channels, height, width] = self.input_size.unwrap_or([3, 224, 224]);
        ensure!(
            channels == 3 && height == width,
            "input_size {size:?} should be a square with three channels"
        );
        let usual = Preprocessing::imagenet(height);
        Ok(Preprocessing {
            crop_fraction: self.crop_pct.unwrap_or(usual.crop_fraction),
            fit: self.crop_mode.unwrap_or(usual.fit),
            filter: self.interpolation.unwrap_or(usual.filter),
            mean: self.mean.map_or(usual.mean, |mean| mean.0),
            deviation: self.std.map_or(usual.deviation, |deviation| deviation.0),
            ..usual
        })
    }
}

impl Config {
    fn classes(&self, pretrained: &PretrainedConfig, arguments: &ModelArguments) -> Result<usize> {
        let of_transformers = self.num_labels.or(self.id2label.as_ref().map(LabelNames::len));
        let stored = self.num_classes.or(of_transformers).or(pretrained.num_classes);
        // timm would replace the last layer by a random one.
        if let Some((stored, wanted)) = stored.zip(arguments.num_classes) {
            ensure!(stored == wanted, "num_classes is {stored}, but {wanted} in model_args");
        }
        Ok(stored.or(arguments.num_classes).unwrap_or(1000))
    }

    fn weight_files(
        &self,
        pretrained: &PretrainedConfig,
        is_in_folder: bool,
    ) -> Result<Vec<String>> {
        if let Some(name) = self.transformers_weights.clone() {
            return Ok(vec![weights::named_file("transformers_weights", name)?]);
        }
        // In place of a pickle, timm takes the safetensors file beside it.
        let named = match pretrained.hf_hub_filename.as_deref() {
            None | Some("pytorch_model.bin") => return Ok(weights::usual_files()),
            Some(name) => match name.strip_suffix(".bin") {
                Some(stem) => format!("{stem}.safetensors"),
                None => name.to_owned(),
            },
        };
        let named = weights::named_file("hf_hub_filename", named);
        // In a folder, timm prefers the usual file.
        Ok(match is_in_folder {
            true => weights::usual_files().into_iter().chain(named.ok()).collect(),
            false => vec![named?],
        })
    }

    fn labels(self, pretrained: &mut PretrainedConfig, classes: usize) -> Result<Labels> {
        let places = [
            ("label_names", self.label_names),
            ("pretrained_cfg.label_names", pretrained.label_names.take()),
            ("labels", self.labels),
            ("pretrained_cfg.labels", pretrained.labels.take()),
            ("id2label", self.id2label),
        ];
        let given = places.into_iter().find_map(|(key, names)| {
            Some(names.filter(|names| names.len() > 0)?.into_labels(key, classes))
        });
        let mut labels = given.transpose()?.unwrap_or_default();
        let descriptions = self.label_descriptions.or(pretrained.label_descriptions.take());
        let descriptions = descriptions.unwrap_or_default();
        for label in labels.values_mut() {
            if let Some(description) = descriptions.get(label) {
                label.clone_from(description);
            }
        }
        Ok(labels)
    }
}
