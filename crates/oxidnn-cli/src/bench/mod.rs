//! `oxidnn bench`.

mod job;
mod model;
mod notation;
mod problems;
mod profile;
mod timing;
mod train;

use anyhow::Result;
use clap::Subcommand;
use fastrand::Rng;
use std::io::Write;

#[derive(Subcommand)]
pub(crate) enum Bench {
    Model(model::BenchModel),
    Train(train::BenchTrain),
    Problems(problems::Problems),
}

impl Bench {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        match self {
            Bench::Model(model) => model.run(out),
            Bench::Train(train) => train.run(out),
            Bench::Problems(problems) => problems.run(out),
        }
    }
}

/// Fills `values` evenly from `low` to 1. Zeros would be unfair: they draw less power, and
/// make every comparison come out the same way.
fn fill_randomly(values: &mut [f32], low: f32, rng: &mut Rng) {
    values.fill_with(|| low + (1.0 - low) * rng.f32());
}
