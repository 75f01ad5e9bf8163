//! `oxidnn bench layer`.

use super::timing::{Budget, Timings, milliseconds, parse_seconds};
use crate::device::DeviceChoice;
use crate::precision::{self, Precision};
use anyhow::Result;
use clap::{Args, Subcommand};
use oxidnn::autograd::Parameter;
use oxidnn::nn::{Layer, Mode, Parameters, Random, Recurrent, RecurrentBuilder};
use oxidnn::ops::{Attention, Eltwise, Scoring, Unary};
use oxidnn::{OperatorResult, Tensor};
use serde_json::json;
use std::{io::Write, time::Duration};

const MIN_CALLS: usize = 5;

/// Time the forward and the backward pass of attention or of a recurrent layer, on random data
#[derive(Args)]
pub(crate) struct BenchLayer {
    #[command(subcommand)]
    kind: Kind,
    /// How long to repeat the passes, after a warm-up
    #[arg(long, global = true, default_value = "1.5", value_parser = parse_seconds)]
    seconds: Duration,
    #[arg(long, global = true, default_value_t, help = precision::HELP)]
    precision: Precision,
    #[command(flatten)]
    device: DeviceChoice,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Kind {
    /// Scaled dot-product attention, without projections
    Attention {
        batch: usize,
        heads: usize,
        positions: usize,
        depth: usize,
        /// Hide later positions
        #[arg(long)]
        causal: bool,
    },
    /// One LSTM layer
    Lstm(Sequences),
    /// One GRU layer
    Gru(Sequences),
}

#[derive(Args)]
struct Sequences {
    steps: usize,
    batch: usize,
    inputs: usize,
    hidden: usize,
    /// Read the sequences both ways
    #[arg(long)]
    bidirectional: bool,
}

type Forward = Box<dyn Fn() -> OperatorResult<Tensor>>;

impl Kind {
    /// All that gets a gradient, the data too, and the forward pass.
    fn build(&self, random: &mut Random) -> Result<(Parameters, Forward)> {
        let mut data = |dims: &[usize]| random.normal(dims, 1.0).map(Parameter::new);
        let (new, sequences): (fn(_, _) -> RecurrentBuilder, _) = match *self {
            Kind::Attention { batch, heads, positions, depth, causal } => {
                let dims = [batch, heads, positions, depth];
                let factors = [data(&dims)?, data(&dims)?, data(&dims)?];
                let op =
                    Attention::new(if causal { Scoring::new().causal() } else { Scoring::new() });
                let all = ["query", "key", "value"].into_iter().zip(factors.clone()).collect();
                let forward = move || {
                    let [query, key, value] = factors.each_ref().map(Parameter::tracked);
                    query.apply(op.clone(), &[&key, &value])
                };
                return Ok((all, Box::new(forward)));
            }
            Kind::Lstm(ref sequences) => (Recurrent::lstm, sequences),
            Kind::Gru(ref sequences) => (Recurrent::gru, sequences),
        };
        let Sequences { steps, batch, inputs, hidden, bidirectional } = *sequences;
        let (input, builder) = (data(&[steps, batch, inputs])?, new(inputs, hidden));
        let layer = if bidirectional { builder.bidirectional() } else { builder }.build(random)?;
        let all = layer.parameters().with("input", &input);
        Ok((all, Box::new(move || layer.forward(&input.tracked(), Mode::Train { seed: 0 }))))
    }
}

impl BenchLayer {
    pub(super) fn run(self, out: &mut dyn Write) -> Result<()> {
        let (device, random) = (self.device.open(self.precision)?, &mut Random::new(0));
        let (parameters, forward) = self.kind.build(random)?;
        parameters.move_to(&device)?;
        let gradient = random.normal(forward()?.dims(), 1.0)?.to(&device)?;
        let passes = || {
            forward()?.backward_with(&gradient)?;
            // As after an optimiser's step: no gradient is left, and no weight stays packed.
            for (name, parameter) in parameters.iter() {
                parameter.take_grad();
                if name.starts_with("weight") {
                    parameter
                        .update(Unary::new(Eltwise::Linear { scale: 1.0, shift: 0.0 }), &[])?;
                }
            }
            Ok(device.wait()?)
        };
        passes()?;
        let timings = Timings::measure(Budget { calls: MIN_CALLS, time: self.seconds }, passes)?;
        let [median, fastest] = [timings.median(), timings.fastest()].map(milliseconds);
        let calls = timings.count();
        if self.json {
            let report = json!({ "calls": calls, "median_ms": median, "min_ms": fastest });
            return Ok(writeln!(out, "{report}")?);
        }
        Ok(writeln!(out, "median: {median:.2} ms (fastest of {calls} calls: {fastest:.2} ms)")?)
    }
}
