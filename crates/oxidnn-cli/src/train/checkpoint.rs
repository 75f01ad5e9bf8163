//! The file from which a run resumes. `docs/training.md` describes its format.

use super::{data::Reading, settings::Settings};
use anyhow::{Context, Result, ensure};
use oxidnn::nn::{Parameters, Weights};
use oxidnn::optim::Optimiser;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const VERSION: u64 = 3;
/// All text is under one key, because several would be written in no fixed order.
const KEY: &str = "oxidnn.checkpoint";

/// All that a checkpoint holds beside tensors.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    version: u64,
    pub(super) settings: Settings,
    /// The data set's fingerprint.
    pub(super) data: String,
    /// The text of the model's `config.json`.
    pub(super) config: String,
    /// The finished epochs.
    pub(super) history: Vec<Epoch>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Epoch {
    /// The mean over the steps.
    pub(super) loss: f64,
    /// The same over equal parts of the epoch.
    pub(super) loss_curve: Vec<f64>,
    pub(super) held_out_loss: f64,
    pub(super) accuracy: f64,
}

pub(super) struct Checkpoint {
    pub(super) record: Record,
    pub(super) tensors: Weights,
}

impl Record {
    pub(super) fn new(settings: Settings, data: String, config: String) -> Self {
        Record { version: VERSION, settings, data, config, history: Vec::new() }
    }

    /// A run keeps the version with which it began, so this holds however often it is resumed.
    pub(super) fn reading(&self) -> Reading {
        if self.version < 3 { Reading::BeforeVersion3 } else { Reading::Current }
    }
}

/// What a checkpoint's tensors are saved from and loaded into.
pub(super) fn state(model: Parameters, optimisers: [&Optimiser; 2]) -> Parameters {
    let model = Parameters::new().with_part("model", model);
    optimisers.into_iter().fold(model, |all, each| all.with_part("optimiser", each.state()))
}

pub(super) fn encode(record: &Record, state: &Parameters) -> Result<Vec<u8>> {
    Ok(state.save()?.with_metadata(KEY, serde_json::to_string(record)?).to_bytes()?)
}

pub(super) fn decode(bytes: &[u8]) -> Result<Checkpoint> {
    let tensors = Weights::from_bytes(bytes)?;
    let text = tensors.metadata(KEY).context("it is not a checkpoint of oxidnn train")?;
    let json: Value = serde_json::from_str(text)?;
    // The version comes first, because another one may have other fields.
    let version = json["version"].as_u64().context("it has no format version")?;
    ensure!(
        version <= VERSION,
        "its format has version {version}, and this oxidnn reads up to {VERSION}; use a newer one"
    );
    let record = Record::deserialize(json)?;
    let Settings { epochs, batch, .. } = record.settings;
    let is_sound = batch >= 2 && (1..=epochs as usize).contains(&record.history.len());
    ensure!(is_sound, "its settings and history are damaged");
    Ok(Checkpoint { record, tensors })
}
