//! `oxidnn classify`.

use crate::device::DeviceChoice;
use crate::precision::{self, Precision};
use crate::pretrained::{Labels, Pretrained, Scoring};
use crate::{model, photo};
use anyhow::{Result, ensure};
use clap::Args;
use oxidnn::{Tensor, ops::Eltwise};
use serde::Serialize;
use std::{io::Write, num::NonZero, path::PathBuf};

const SAMPLE: &[u8] = include_bytes!("../assets/chelsea.png");
const SAMPLE_NAME: &str = "chelsea.png (built in; CC0, by Stéfan van der Walt)";

/// Name what is in photos, with a pretrained ResNet
///
/// A model from the hub is downloaded once and then kept. An image that cannot be read is reported
/// and the others are still classified, but the exit status is 1.
#[derive(Args)]
pub(crate) struct Classify {
    /// PNG, JPEG, GIF, BMP, TIFF or WebP files [default: a built-in photo of a cat]
    #[arg(value_name = "IMAGE")]
    images: Vec<PathBuf>,
    /// A ResNet saved by transformers or timm, such as timm/resnet18.a1_in1k, or a result of train
    #[arg(long, value_name = "HUB_ID|FOLDER", default_value = "microsoft/resnet-50")]
    model: PathBuf,
    /// How many classes to show for each image
    #[arg(long, value_name = "N", default_value = "5")]
    top: NonZero<usize>,
    #[arg(long, default_value_t, help = precision::HELP)]
    precision: Precision,
    #[command(flatten)]
    device: DeviceChoice,
    /// Print one JSON array, with an object for each image
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Classification {
    image: String,
    /// The likeliest first.
    predictions: Vec<Prediction>,
}

#[derive(Serialize)]
struct Prediction {
    class: usize,
    label: String,
    #[serde(flatten)]
    score: Score,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Score {
    Probability(f32),
    /// An output of a regression model.
    Value(f32),
}

impl Classify {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        let device = self.device.open(self.precision)?;
        let Pretrained { network, preprocessing, labels, scoring, .. } =
            Pretrained::load(&self.model)?;
        let model = model::from_classifier(network, &device);
        let sample = self.images.is_empty().then(|| (SAMPLE_NAME.into(), photo::decode(SAMPLE)));
        let given = self.images.iter().map(|path| (path.display().to_string(), photo::open(path)));

        let (mut results, mut broken) = (Vec::new(), 0);
        for (name, image) in sample.into_iter().chain(given) {
            let Ok(image) = image.inspect_err(crate::report) else {
                broken += 1;
                continue;
            };
            let logits = &model.run(&[&preprocessing.apply(&image)?])?[0];
            let predictions = self.rank(logits, &labels, scoring)?;
            let result = Classification { image: name, predictions };
            if self.json {
                results.push(result);
            } else {
                result.print(out)?;
            }
        }
        if self.json {
            writeln!(out, "{}", serde_json::to_string(&results)?)?;
        }
        ensure!(broken == 0, "{broken} of {} images could not be read", self.images.len());
        Ok(())
    }

    fn rank(&self, logits: &Tensor, labels: &Labels, scoring: Scoring) -> Result<Vec<Prediction>> {
        let (figures, score): (_, fn(f32) -> Score) = match scoring {
            Scoring::Softmax => (logits.softmax(-1)?, Score::Probability),
            Scoring::Sigmoid => (logits.map(Eltwise::Sigmoid)?, Score::Probability),
            Scoring::Regression => (logits.clone(), Score::Value),
        };
        let figures = figures.to_vec::<f32>()?;
        ensure!(!figures.iter().any(|value| value.is_nan()), "the model's output is NaN");

        // Logits keep apart the classes whose probabilities all round to zero.
        let logits = logits.to_vec::<f32>()?;
        let mut classes = Vec::from_iter(0..logits.len());
        classes.sort_by(|&left, &right| logits[right].total_cmp(&logits[left]));
        let prediction = |class| Prediction {
            class,
            label: labels.get(&class).cloned().unwrap_or_else(|| format!("class {class}")),
            score: score(figures[class]),
        };
        Ok(classes.into_iter().take(self.top.get()).map(prediction).collect())
    }
}

impl Classification {
    fn print(&self, out: &mut dyn Write) -> Result<()> {
        writeln!(out, "{}", self.image)?;
        for Prediction { label, score, .. } in &self.predictions {
            match score {
                Score::Probability(share) => writeln!(out, "{:7.2}%  {label}", share * 100.0)?,
                Score::Value(value) => writeln!(out, "{value:8.4}  {label}")?,
            }
        }
        Ok(())
    }
}
