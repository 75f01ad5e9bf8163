//! The `config.json` and `preprocessor_config.json` of transformers.

use super::source::Source;
use super::{Description, Labels};
use crate::architecture::Architecture;
use crate::photo::{Centring, Filter, Fit, Preprocessing};
use anyhow::{Context, Result, bail, ensure};
use oxidnn::models::{ResNetBlock, ResNetConfig};
use serde::Deserialize;
use serde_json::Value;

const ARCHITECTURE: &str = "ResNetForImageClassification";
const PROCESSOR_FILE: &str = "preprocessor_config.json";
/// From this size on, the processor squashes the whole image and ignores `crop_pct`.
const UNCROPPED_SIDE: u32 = 384;

/// What is absent is as in ResNet-50.
#[derive(Deserialize)]
struct Config {
    layer_type: Option<String>,
    hidden_act: Option<String>,
    num_channels: Option<usize>,
    embedding_size: Option<usize>,
    hidden_sizes: Option<Vec<usize>>,
    depths: Option<Vec<usize>>,
    #[serde(default)]
    downsample_in_first_stage: bool,
    #[serde(default)]
    downsample_in_bottleneck: bool,
    num_labels: Option<usize>,
    id2label: Option<Labels>,
}

/// The settings of `ConvNextImageProcessor`, which serves ResNets too.
#[derive(Deserialize)]
struct Processor {
    image_processor_type: Option<String>,
    feature_extractor_type: Option<String>,
    do_resize: Option<bool>,
    do_center_crop: Option<bool>,
    do_rescale: Option<bool>,
    do_normalize: Option<bool>,
    size: Option<Size>,
    crop_pct: Option<f64>,
    /// Pillow's number for the filter.
    resample: Option<u32>,
    rescale_factor: Option<f64>,
    image_mean: Option<[f32; 3]>,
    image_std: Option<[f32; 3]>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "the size should be a number, or have a shortest_edge")]
enum Size {
    Number(u32),
    Named { shortest_edge: u32 },
}

pub(super) fn describe(json: &Value, source: &Source) -> Result<Description> {
    let architecture = json["architectures"][0].as_str().or(json["model_type"].as_str());
    let architecture = architecture.context("config.json names no architecture")?;
    ensure!(
        [ARCHITECTURE, "resnet"].contains(&architecture),
        "the architecture {architecture:?} is not supported; of transformers', {ARCHITECTURE} is"
    );
    let config = Config::deserialize(json).context("config.json")?;
    let labels = config.id2label.clone().unwrap_or_default();
    let network = config.network().context("config.json")?;
    let processor: Processor = source.read_json(PROCESSOR_FILE)?;
    let preprocessing = processor.preprocessing().context(PROCESSOR_FILE)?;
    Ok(Description { architecture: Architecture::ResNet(network), preprocessing, labels })
}

impl Config {
    fn network(self) -> Result<ResNetConfig> {
        let activation = self.hidden_act.as_deref().unwrap_or("relu");
        ensure!(activation == "relu", "hidden_act {activation:?} is not supported");
        let channels = self.num_channels.unwrap_or(3);
        ensure!(channels == 3, "num_channels is {channels}, but should be 3");

        let mut network = ResNetConfig::standard(50)?;
        network.block = match self.layer_type.as_deref() {
            Some("basic") => ResNetBlock::Basic,
            Some("bottleneck") | None => ResNetBlock::Bottleneck,
            Some(other) => bail!("layer_type {other:?} is not supported"),
        };
        network.stem_width = self.embedding_size.unwrap_or(network.stem_width);
        network.widths = self.hidden_sizes.unwrap_or(network.widths);
        network.depths = self.depths.unwrap_or(network.depths);
        network.downsample_in_first_stage = self.downsample_in_first_stage;
        network.downsample_in_bottleneck = self.downsample_in_bottleneck;
        network.classes = self.id2label.map(|labels| labels.len()).or(self.num_labels).unwrap_or(2);
        Ok(network)
    }
}

impl Processor {
    fn preprocessing(self) -> Result<Preprocessing> {
        if let Some(kind) = self.image_processor_type.or(self.feature_extractor_type) {
            ensure!(kind.starts_with("ConvNext"), "the processor {kind:?} is not supported");
        }
        ensure!(self.do_resize != Some(false), "do_resize should be true");
        ensure!(self.do_center_crop != Some(true), "do_center_crop is not supported");

        let side = match self.size {
            Some(Size::Number(side) | Size::Named { shortest_edge: side }) => side,
            None => UNCROPPED_SIDE,
        };
        let (fit, crop_fraction) = match side {
            UNCROPPED_SIDE.. => (Fit::Squash, 1.0),
            _ => (Fit::ShorterSide, self.crop_pct.unwrap_or(0.875)),
        };
        let filter = match self.resample {
            Some(2) => Filter::Bilinear,
            Some(3) | None => Filter::Bicubic,
            Some(other) => bail!("resample {other} should be 2 (bilinear) or 3 (bicubic)"),
        };
        let scale = match self.do_rescale {
            Some(false) => 1.0,
            _ => self.rescale_factor.unwrap_or(1.0 / 255.0),
        };
        let (mean, deviation) = match self.do_normalize {
            Some(false) => ([0.0; 3], [1.0; 3]),
            _ => (self.image_mean.unwrap_or([0.5; 3]), self.image_std.unwrap_or([0.5; 3])),
        };
        let centring = Centring::RoundDown;
        Ok(Preprocessing { side, crop_fraction, fit, centring, filter, scale, mean, deviation })
    }
}
