//! The `config.json` and `preprocessor_config.json` of transformers.

use super::classes::LabelNames;
use super::json::{Document, PerChannel};
use super::source::Source;
use super::{Configuration, Description, Labels, Scoring, weights};
use crate::architecture::Architecture;
use crate::photo::{Centring, Filter, Fit, Preprocessing};
use anyhow::{Context, Result, bail, ensure};
use oxidnn::models::{ResNetBlock, ResNetConfig};
use serde::{Deserialize, Deserializer};
use serde_untagged::UntaggedEnumVisitor;

const ARCHITECTURE: &str = "ResNetForImageClassification";
const PROCESSOR_FILE: &str = "preprocessor_config.json";
/// From this size on, the processor squashes the whole image and ignores `crop_pct`.
const UNCROPPED_SIDE: u32 = 384;
/// Code of the model's own, quantised weights, and a configuration in another file.
pub(super) const UNSUPPORTED_KEYS: [&str; 3] =
    ["auto_map", "quantization_config", "configuration_files"];

/// The keys that say what kind of model it is.
#[derive(Deserialize)]
struct Kind {
    architectures: Option<Vec<String>>,
    model_type: Option<String>,
}

/// What is absent is as in ResNet-50.
#[derive(Deserialize)]
struct Config {
    layer_type: Option<String>,
    hidden_act: Option<String>,
    num_channels: Option<usize>,
    embedding_size: Option<usize>,
    hidden_sizes: Option<Vec<usize>>,
    depths: Option<Vec<usize>>,
    downsample_in_first_stage: Option<bool>,
    downsample_in_bottleneck: Option<bool>,
    num_labels: Option<usize>,
    id2label: Option<Labels>,
    problem_type: Option<Scoring>,
    transformers_weights: Option<String>,
    /// It counts if the processor's own file names no type.
    image_processor_type: Option<String>,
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
    size: Option<ShortestEdge>,
    crop_pct: Option<f64>,
    /// Pillow's number for the filter.
    resample: Option<u32>,
    rescale_factor: Option<f64>,
    image_mean: Option<PerChannel>,
    image_std: Option<PerChannel>,
}

/// A `size`: a number, or an object with a `shortest_edge`.
struct ShortestEdge(u32);

impl<'de> Deserialize<'de> for ShortestEdge {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Named {
            shortest_edge: u32,
        }
        UntaggedEnumVisitor::new()
            .expecting("a whole number, or an object with a shortest_edge")
            .u32(Ok)
            .map(|map| map.deserialize().map(|named: Named| named.shortest_edge))
            .deserialize(deserializer)
            .map(ShortestEdge)
    }
}

pub(super) fn read(document: &Document, source: &Source) -> Result<Configuration> {
    let in_config = || -> Result<_> {
        // The kind comes first, because other models give the same keys other types.
        document.parse::<Kind>()?.check()?;
        document.refuse(&UNSUPPORTED_KEYS)?;
        let config: Config = document.parse()?;
        let network = config.network()?;
        let scoring = Scoring::new(config.problem_type, network.classes)?;
        let labels = LabelNames::Numbered(config.id2label.unwrap_or_default());
        let labels = labels.into_labels("id2label", network.classes)?;
        let weight_files = match config.transformers_weights {
            Some(name) => vec![weights::named_file("transformers_weights", name)?],
            None => weights::usual_files(),
        };
        Ok((network, labels, scoring, weight_files, config.image_processor_type))
    };
    let (network, labels, scoring, weight_files, processor_kind) =
        in_config().context("config.json")?;

    let processor = source.read_json(PROCESSOR_FILE)?;
    let preprocessing = processor
        .refuse(&["auto_map"])
        .and_then(|()| processor.parse::<Processor>()?.preprocessing(processor_kind))
        .context(PROCESSOR_FILE)?;
    let description =
        Description { architecture: Architecture::ResNet(network), preprocessing, labels };
    Ok(Configuration { description, scoring, weight_files })
}

impl Kind {
    fn check(self) -> Result<()> {
        let class = self.architectures.unwrap_or_default().into_iter().next();
        ensure!(class.is_some() || self.model_type.is_some(), "it names no architecture");
        if let Some(class) = class.filter(|class| class != ARCHITECTURE) {
            bail!(
                "the architecture {class:?} is not supported; of transformers', {ARCHITECTURE} is"
            );
        }
        if let Some(kind) = self.model_type.filter(|kind| kind != "resnet") {
            bail!("model_type {kind:?} is not supported; of transformers', \"resnet\" is");
        }
        Ok(())
    }
}

impl Config {
    fn classes(&self) -> Result<usize> {
        let named = self.id2label.as_ref().map(Labels::len);
        if let Some((named, count)) = named.zip(self.num_labels) {
            ensure!(named == count, "id2label has {named} names, but num_labels is {count}");
        }
        Ok(named.or(self.num_labels).unwrap_or(2))
    }

    fn network(&self) -> Result<ResNetConfig> {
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
        network.widths = self.hidden_sizes.clone().unwrap_or(network.widths);
        network.depths = self.depths.clone().unwrap_or(network.depths);
        network.downsample_in_first_stage = self.downsample_in_first_stage.unwrap_or(false);
        network.downsample_in_bottleneck = self.downsample_in_bottleneck.unwrap_or(false);
        network.classes = self.classes()?;
        Ok(network)
    }
}

impl Processor {
    fn preprocessing(self, kind_in_config: Option<String>) -> Result<Preprocessing> {
        let kind = self.image_processor_type.or(self.feature_extractor_type);
        if let Some(kind) = kind.or(kind_in_config) {
            ensure!(kind.starts_with("ConvNext"), "image_processor_type {kind:?} is not supported");
        }
        ensure!(self.do_resize != Some(false), "do_resize should be true");
        ensure!(self.do_center_crop != Some(true), "do_center_crop is not supported");

        let side = self.size.map_or(UNCROPPED_SIDE, |size| size.0);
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
            _ => [self.image_mean, self.image_std]
                .map(|given| given.map_or([0.5; 3], |given| given.0))
                .into(),
        };
        let centring = Centring::RoundDown;
        Ok(Preprocessing { side, crop_fraction, fit, centring, filter, scale, mean, deviation })
    }
}
