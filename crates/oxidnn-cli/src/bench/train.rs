//! `oxidnn bench train`.

use super::timing::{Budget, Timings, milliseconds, parse_seconds};
use crate::architecture::{self, Architecture};
use crate::device::DeviceChoice;
use crate::precision::{self, Precision};
use anyhow::{Context, Result};
use clap::Args;
use oxidnn::nn::{Mode, Random, cross_entropy};
use oxidnn::{Device, Tensor, optim::Sgd};
use serde::Serialize;
use std::{io::Write, num::NonZero, time::Duration};

const SIDE: u32 = 224;
const CLASSES: usize = 1000;
const WARM_UP_STEPS: usize = 3;

/// Time a step of training: forward, cross-entropy, backward, and SGD with momentum
///
/// The weights, the 224x224 images and their labels among 1,000 classes are random.
#[derive(Args)]
pub(crate) struct BenchTrain {
    /// The network
    #[arg(value_parser = architecture::NAMES)]
    model: String,
    /// How many images a step takes
    #[arg(long, value_name = "N", default_value = "16")]
    batch: NonZero<usize>,
    /// How long to repeat the step, after a warm-up
    #[arg(long, default_value = "1.5", value_parser = parse_seconds)]
    seconds: Duration,
    /// The fewest steps to time
    #[arg(long, value_name = "N", default_value = "5")]
    steps: NonZero<usize>,
    #[arg(long, default_value_t, help = precision::HELP)]
    precision: Precision,
    #[command(flatten)]
    device: DeviceChoice,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    model: String,
    batch: usize,
    device: String,
    isa: &'static str,
    threads: usize,
    steps: usize,
    median_ms: f64,
    min_ms: f64,
}

impl BenchTrain {
    pub(super) fn run(self, out: &mut dyn Write) -> Result<()> {
        let device = self.device.open(self.precision)?;
        let (cpu, timings) = (device.engine(), self.measure(&device)?);
        let report = Report {
            model: self.model,
            batch: self.batch.get(),
            device: device.name().into(),
            isa: cpu.isa().name(),
            threads: cpu.threads(),
            steps: timings.count(),
            median_ms: milliseconds(timings.median()),
            min_ms: milliseconds(timings.fastest()),
        };
        if self.json {
            return Ok(writeln!(out, "{}", serde_json::to_string(&report)?)?);
        }
        let Report { model, batch, device, isa, threads, steps, median_ms, min_ms } = report;
        writeln!(out, "model: {model}")?;
        writeln!(out, "batch: {batch}")?;
        writeln!(out, "device: {device}")?;
        writeln!(out, "threads: {threads} ({isa})")?;
        writeln!(out, "median: {median_ms:.1} ms (fastest of {steps} steps: {min_ms:.1} ms)")?;
        Ok(writeln!(out, "images per second: {:.1}", batch as f64 * 1e3 / median_ms)?)
    }

    fn measure(&self, device: &Device) -> Result<Timings> {
        let (batch, random) = (self.batch.get(), &mut Random::new(0));
        let architecture = Architecture::named(&self.model, SIDE, CLASSES);
        let network = architecture.context("there is no such network")?.random(random)?;
        let images = random.normal(&[batch, 3, SIDE as usize, SIDE as usize], 1.0)?.to(device)?;
        let labels = Vec::from_iter((0..batch).map(|_| random.below(CLASSES) as i64));
        let labels = Tensor::from_slice(&[batch], &labels)?.to(device)?;
        network.parameters().move_to(device)?;
        let mut optimiser = Sgd::new().momentum(0.9).build(&network.parameters())?;

        let mut step = || {
            let mode = Mode::Train { seed: random.next_u64() };
            cross_entropy(&network.forward(&images, mode)?, &labels)?.backward()?;
            optimiser.step(0.001)?;
            Ok(device.wait()?)
        };
        (0..WARM_UP_STEPS).try_for_each(|_| step())?;
        Timings::measure(Budget { calls: self.steps.get(), time: self.seconds }, step)
    }
}
