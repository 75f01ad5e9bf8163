//! `oxidnn train`.

mod checkpoint;
mod data;
mod output;
mod parallel;
mod plot;
mod progress;
mod rate;
mod run;
mod settings;

use anyhow::Result;
use checkpoint::Epoch;
use clap::Args;
use data::{Dataset, Reading};
use output::Output;
use progress::Progress;
use run::Run;
use serde::Serialize;
use settings::Options;
use std::{io::Write, path::PathBuf, time::Instant};

/// More would bury the rest of the opening lines.
const MAX_LISTED_CLASSES: usize = 12;

/// Train an image classifier, or fine-tune a pretrained one
///
/// Each epoch ends with a checkpoint, from which --resume reaches the same weights as an unbroken
/// run. The result is a model for `oxidnn classify --model`, and a plot of loss and accuracy.
#[derive(Args)]
pub(crate) struct Train {
    /// One folder of images for each class; or train and val folders that each hold such folders;
    /// or the four IDX files of MNIST
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    #[command(flatten)]
    options: Options,
    /// The folder for the model, the checkpoint and the plot. Nothing in it is overwritten
    #[arg(long, value_name = "DIR", default_value = "trained")]
    out: PathBuf,
    /// Go on with the run in --out, or begin if it has no checkpoint yet
    #[arg(long)]
    resume: bool,
    /// End with a line that is one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    /// On the held-out images after the last epoch, from 0 to 1.
    accuracy: f64,
    seconds: f64,
    out: String,
    classes: &'a [String],
    training_images: usize,
    held_out_images: usize,
    learning_rate: f64,
    history: &'a [Epoch],
}

impl Train {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        let start = Instant::now();
        // Reading the data can take minutes, which a wrong folder or model should not cost.
        let (output, checkpoint, data);
        if Output::ensure_usable(&self.out, self.resume)? {
            output = Output::claim(&self.out, self.resume)?;
            checkpoint = output.checkpoint()?;
            let reading = checkpoint.as_ref().map_or(Reading::Current, |old| old.record.reading());
            data = Dataset::open(&self.data, reading)?;
        } else {
            self.options.check_model()?;
            data = Dataset::open(&self.data, Reading::Current)?;
            output = Output::claim(&self.out, self.resume)?;
            // Another run may have written one while the data were read.
            checkpoint = output.checkpoint()?;
        }
        let mut run = match checkpoint {
            Some(checkpoint) => Run::resume(checkpoint, &self.options, &data)?,
            None => Run::begin(&self.options, &data)?,
        };

        // A reader that goes away must not cost the run, so only the last line's error counts.
        _ = introduce(&run, &data, self.resume, out);
        let progress = Progress::new(run.images_left() as u64)?;
        while !run.is_finished() {
            let summary = run.epoch(&progress)?;
            output.save_epoch(&run)?;
            _ = progress.suspend(|| writeln!(out, "{summary}"));
        }
        drop(progress);
        output.save_model(&run)?;

        let report = Report {
            accuracy: run.record.history.last().map_or(0.0, |epoch| epoch.accuracy),
            seconds: start.elapsed().as_secs_f64(),
            out: self.out.display().to_string(),
            classes: &data.classes,
            training_images: run.split.training.len(),
            held_out_images: run.split.held_out.len(),
            learning_rate: run.record.settings.learning_rate,
            history: &run.record.history,
        };
        if self.json {
            return Ok(writeln!(out, "{}", serde_json::to_string(&report)?)?);
        }
        let (percent, Report { seconds, out: folder, .. }) = (report.accuracy * 100.0, &report);
        writeln!(out, "accuracy: {percent:.2}% after {seconds:.1} s")?;
        Ok(writeln!(out, "saved in: {folder} (the plot is {})", output::PLOT)?)
    }
}

fn introduce(run: &Run<'_>, data: &Dataset, resume: bool, out: &mut dyn Write) -> Result<()> {
    let (training, held_out) = (run.split.training.len(), run.split.held_out.len());
    let mut listed = Vec::from_iter(data.classes.iter().map(String::as_str));
    if listed.len() > MAX_LISTED_CLASSES {
        listed.splice(MAX_LISTED_CLASSES.., ["..."]);
    }
    writeln!(out, "images: {training} to train on, {held_out} held out")?;
    if let Some([training, held_out]) = &data.part_folders {
        writeln!(
            out,
            "folders: {} to train on, {} held out",
            training.display(),
            held_out.display()
        )?;
    }
    writeln!(out, "classes: {} ({})", data.classes.len(), listed.join(", "))?;
    writeln!(out, "model: {}", run.record.settings)?;
    if !run.record.history.is_empty() {
        writeln!(out, "resuming after epoch {}", run.record.history.len())?;
    } else if resume {
        writeln!(out, "there is no checkpoint to resume from, so this is a new run")?;
    }
    Ok(())
}
