//! `oxidnn bench model`.

use super::Sample;
use super::profile::{self, LayerReport};
use super::timing::{Budget, Timings, milliseconds, parse_seconds};
use crate::model::ModelFiles;
use anyhow::Result;
use clap::Args;
use oxidnn::{RunOptions, Value};
use serde::Serialize;
use std::time::{Duration, Instant};
use std::{io::Write, num::NonZero};

/// Time whole calls of a model, from plain input to plain output
///
/// An input without a file is made up: floats are random and other types are zeros. Its shape is
/// that of --shape, or else the one that the model declares, with 1 for an open batch size.
#[derive(Args)]
pub(crate) struct BenchModel {
    #[command(flatten)]
    files: ModelFiles,
    #[command(flatten)]
    sample: Sample,
    /// How long to repeat the call, after a warm-up
    #[arg(long, default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,
    /// The fewest calls to time
    #[arg(long, value_name = "N", default_value = "5")]
    calls: NonZero<usize>,
    /// Also show each layer's implementation, arithmetic, time, share and GFLOP/s
    #[arg(long)]
    profile: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    model: String,
    inputs: Vec<String>,
    device: String,
    isa: &'static str,
    threads: usize,
    /// With planning and packing.
    first_ms: f64,
    calls: usize,
    median_ms: f64,
    min_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    layers: Option<Vec<LayerReport>>,
}

impl BenchModel {
    pub(super) fn run(self, out: &mut dyn Write) -> Result<()> {
        let report = self.measure()?;
        if self.json {
            return Ok(writeln!(out, "{}", serde_json::to_string(&report)?)?);
        }
        let Report { model, isa, threads, first_ms, calls, median_ms, min_ms, .. } = &report;
        if let Some(layers) = &report.layers {
            profile::print(layers, out)?;
            writeln!(out)?;
        }
        writeln!(out, "model: {model}")?;
        report.inputs.iter().try_for_each(|input| writeln!(out, "input {input}"))?;
        writeln!(out, "device: {}", report.device)?;
        writeln!(out, "threads: {threads} ({isa})")?;
        writeln!(out, "first call: {first_ms:.3} ms")?;
        Ok(writeln!(out, "median: {median_ms:.3} ms (fastest of {calls} calls: {min_ms:.3} ms)")?)
    }

    fn measure(&self) -> Result<Report> {
        let loaded = self.files.load()?;
        let (device, cpu) = (&loaded.device, loaded.device.engine());
        let (model, inputs) = (&loaded.model, self.sample.make(&loaded)?);

        let call = || {
            let outputs = model.run_with(&inputs, RunOptions::new())?;
            let mut tensors = outputs.iter().flat_map(Value::tensors);
            Ok(tensors.try_for_each(|tensor| tensor.to(device.host()).map(drop))?)
        };
        let start = Instant::now();
        call()?;
        let first = start.elapsed();
        let _warm_up = Timings::measure(Budget { calls: 1, time: self.seconds / 10 }, call)?;
        let budget = |time| Budget { calls: self.calls.get(), time };
        let timings = Timings::measure(budget(self.seconds), call)?;
        let layers =
            self.profile.then(|| profile::measure(model, &inputs, budget(self.seconds / 2)));

        Ok(Report {
            model: self.files.name(),
            inputs: inputs.iter().map(|(name, value)| format!("{name}: {value}")).collect(),
            device: device.name().into(),
            isa: cpu.isa().name(),
            threads: cpu.threads(),
            first_ms: milliseconds(first),
            calls: timings.count(),
            median_ms: milliseconds(timings.median()),
            min_ms: milliseconds(timings.fastest()),
            layers: layers.transpose()?,
        })
    }
}
