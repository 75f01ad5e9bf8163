//! `oxidnn bench`.

mod job;
mod layer;
mod model;
mod notation;
mod plans;
mod problems;
mod profile;
mod random;
mod sample;
mod timing;
mod train;

pub(crate) use profile::steps;
pub(crate) use sample::Sample;

use anyhow::Result;
use clap::Subcommand;
use std::io::Write;

#[derive(Subcommand)]
pub(crate) enum Bench {
    Model(model::BenchModel),
    Train(train::BenchTrain),
    Layer(layer::BenchLayer),
    Problems(problems::Problems),
}

impl Bench {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        match self {
            Bench::Model(model) => model.run(out),
            Bench::Train(train) => train.run(out),
            Bench::Layer(layer) => layer.run(out),
            Bench::Problems(problems) => problems.run(out),
        }
    }
}
