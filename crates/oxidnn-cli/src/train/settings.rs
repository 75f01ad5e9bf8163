//! What a user may choose, and the defaults that suit the data.

use super::{data::Dataset, rate};
use crate::device::DeviceChoice;
use crate::precision::{self, Precision};
use crate::{architecture, photo::Preprocessing, pretrained::Pretrained};
use anyhow::{Context, Result, bail, ensure};
use clap::{Args, value_parser};
use oxidnn::nn::{Random, Weights};
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};
use std::path::Path;

const PRETRAINED: &str = "timm/resnet18.a1_in1k";
/// A small data set gets more epochs, to make up about this many steps.
const WANTED_STEPS: usize = 200;

#[derive(Args)]
pub(super) struct Options {
    /// A pretrained ResNet or an earlier result, which gets a new head; or, with random weights,
    /// small, mobilenet_v2, resnet18, resnet34, resnet50, resnet101 or resnet152
    /// [default: timm/resnet18.a1_in1k for images, small for IDX]
    #[arg(long, value_name = "NAME|HUB_ID|FOLDER")]
    model: Option<String>,
    /// How often to go through the data [default: 3, and up to 15 for few images]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    epochs: Option<u32>,
    /// Decides the split, the first weights, the order and the augmentation [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many images a step takes [default: 16 for images, 64 for IDX]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(2..))]
    batch: Option<u32>,
    /// The peak of the schedule. A new head gets three times as much
    /// [default: in proportion to the size of pretrained weights; 0.003 from random ones, or with --freeze]
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    learning_rate: Option<f64>,
    /// The height and width to which images are brought [default: the model's own]
    #[arg(long, value_name = "PIXELS")]
    pub(super) image_size: Option<u32>,
    /// Only the new head learns. The other layers keep their pretrained weights and statistics
    #[arg(long)]
    freeze: bool,
    #[arg(long, help = format!("{} [default: f32]", precision::HELP))]
    precision: Option<Precision>,
    #[command(flatten)]
    pub(super) device: DeviceChoice,
}

fn parse_rate(text: &str) -> Result<f64> {
    let rate: f64 = text.parse()?;
    ensure!(rate.is_finite() && rate > 0.0, "it should be a positive number");
    Ok(rate)
}

/// All that decides a run's weights, beside the data.
#[derive(Serialize, Deserialize)]
pub(super) struct Settings {
    pub(super) model: String,
    pub(super) epochs: u32,
    pub(super) seed: u64,
    pub(super) batch: u32,
    pub(super) learning_rate: f64,
    /// The last layer's learning rate over that of the others.
    #[serde(default = "head_factor_of_version_one")]
    pub(super) head_factor: f64,
    #[serde(default)]
    pub(super) precision: Precision,
    /// Only the last layer learns.
    #[serde(default)]
    pub(super) freeze: bool,
}

fn head_factor_of_version_one() -> f64 {
    1.0
}

/// What random numbers are for. The numbers are part of the checkpoint's format.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Split = 0,
    Weights = 1,
    Order = 2,
    Augmentation = 3,
    Dropout = 4,
}

impl Options {
    /// Refuses a `--model` that cannot be loaded, or that the other options do not suit.
    pub(super) fn check_model(&self) -> Result<()> {
        self.check_freeze(self.model.as_deref().unwrap_or(PRETRAINED))?;
        self.image_size
            .map_or(Ok(()), |side| Preprocessing::imagenet(side).check())
            .context("--image-size is wrong")?;
        let Some(name) = self.model.as_deref().filter(|name| !is_built_in(name)) else {
            return Ok(());
        };
        let is_bare_word = !name.contains('/') && !Path::new(name).exists();
        let known = architecture::NAMES.join(", ");
        ensure!(!is_bare_word, "--model {name} is not a folder, a hub id or one of {known}");
        Pretrained::load(name.as_ref()).map(drop)
    }

    pub(super) fn check_freeze(&self, model: &str) -> Result<()> {
        ensure!(
            !(self.freeze && is_built_in(model)),
            "--freeze needs a pretrained --model, but {model} has random weights"
        );
        Ok(())
    }

    /// `--model`, or its default.
    pub(super) fn model(&self, data: &Dataset) -> &str {
        let default = if data.side().is_some() { architecture::SMALL } else { PRETRAINED };
        self.model.as_deref().unwrap_or(default)
    }

    /// Fills in the defaults, for a run that starts from `pretrained` or else from random weights.
    pub(super) fn settle(&self, data: &Dataset, pretrained: Option<&Weights>) -> Result<Settings> {
        let batch = self.batch.unwrap_or(if data.side().is_some() { 64 } else { 16 });
        let steps = data.training_pool().div_ceil(batch as usize);
        let learning_rate = match (self.learning_rate, pretrained) {
            (Some(rate), _) => rate,
            (None, Some(_)) if self.freeze => rate::FROM_SCRATCH,
            (None, Some(weights)) => rate::of_fine_tuning(weights)?,
            (None, None) => rate::FROM_SCRATCH,
        };
        Ok(Settings {
            model: self.model(data).to_owned(),
            epochs: self.epochs.unwrap_or(WANTED_STEPS.div_ceil(steps).clamp(3, 15) as u32),
            seed: self.seed.unwrap_or(0),
            batch,
            learning_rate,
            head_factor: if pretrained.is_some() { rate::NEW_HEAD_FACTOR } else { 1.0 },
            precision: self.precision.unwrap_or_default(),
            freeze: self.freeze,
        })
    }

    /// Those that are left out agree with anything.
    pub(super) fn ensure_agree(&self, earlier: &Settings, image_size: u32) -> Result<()> {
        ensure!(
            earlier.freeze || !self.freeze,
            "cannot resume with --freeze: the run began without it; leave it out, or begin a new run in another --out"
        );
        ensure_same("--image-size", &self.image_size, &image_size)?;
        ensure_same("--model", &self.model, &earlier.model)?;
        ensure_same("--epochs", &self.epochs, &earlier.epochs)?;
        ensure_same("--seed", &self.seed, &earlier.seed)?;
        ensure_same("--batch", &self.batch, &earlier.batch)?;
        ensure_same("--precision", &self.precision, &earlier.precision)?;
        ensure_same("--learning-rate", &self.learning_rate, &earlier.learning_rate)
    }
}

/// Such a network starts from random weights.
pub(super) fn is_built_in(model: &str) -> bool {
    architecture::NAMES.contains(&model)
}

fn ensure_same<T: PartialEq + Display>(option: &str, given: &Option<T>, earlier: &T) -> Result<()> {
    match given {
        Some(given) if given != earlier => bail!(
            "cannot resume with {option} {given}: the run began with {option} {earlier}; leave the \
             option out, or begin a new run in another --out"
        ),
        _ => Ok(()),
    }
}

impl Settings {
    pub(super) fn random(&self, purpose: Purpose) -> Random {
        Random::new(self.seed).fork(purpose as u64)
    }
}

impl Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { model, seed, batch, learning_rate, .. } = self;
        let start = match (is_built_in(model), self.freeze) {
            (true, _) => "from random weights",
            (false, false) => "with a new head",
            (false, true) => "with a new head, which alone learns",
        };
        write!(f, "{model} {start} (batch {batch}, learning rate {learning_rate}, seed {seed})")
    }
}
