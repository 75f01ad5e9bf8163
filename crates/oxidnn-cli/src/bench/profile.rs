//! The table of `bench model --profile`.

use super::timing::{Budget, Timings, gflops, milliseconds};
use crate::table;
use anyhow::Result;
use oxidnn::{Model, RunOptions, StepProfile, Value};
use serde::Serialize;
use std::{io::Write, time::Duration};

#[derive(Serialize)]
pub(super) struct LayerReport {
    layer: String,
    operator: String,
    implementation: String,
    arithmetic: String,
    output: Vec<usize>,
    /// The median.
    ms: f64,
    /// Of the sum of all layers' times, from 0 to 1.
    share: f64,
    /// Zero where memory bounds the work.
    gflops: f64,
}

pub(super) fn measure(
    model: &Model,
    inputs: &[(&str, Value)],
    budget: Budget,
) -> Result<Vec<LayerReport>> {
    let steps = steps(model, inputs)?;
    let mut times = vec![Vec::new(); steps.len()];
    Timings::measure(budget, || {
        let profile = self::steps(model, inputs)?;
        times.iter_mut().zip(profile).for_each(|(times, step)| times.push(step.time()));
        Ok(())
    })?;

    let medians = Vec::from_iter(times.into_iter().map(|times| Timings::new(times).median()));
    let total = medians.iter().sum::<Duration>().max(Duration::from_nanos(1));
    let report = |(step, time): (&StepProfile, Duration)| LayerReport {
        layer: step.layer().to_owned(),
        operator: step.operator().to_owned(),
        implementation: step.implementation().to_owned(),
        arithmetic: step.arithmetic().to_owned(),
        output: step.output().dims().to_vec(),
        ms: milliseconds(time),
        share: time.div_duration_f64(total),
        gflops: gflops(step.flops(), time),
    };
    Ok(steps.iter().zip(medians).map(report).collect())
}

/// The steps of one call.
pub(crate) fn steps(model: &Model, inputs: &[(&str, Value)]) -> Result<Vec<StepProfile>> {
    let mut steps = Vec::new();
    model.run_with(inputs, RunOptions::new().profile(&mut steps))?;
    Ok(steps)
}

pub(super) fn print(layers: &[LayerReport], out: &mut dyn Write) -> Result<()> {
    const TEXT_COLUMNS: usize = 5;
    let heading =
        ["layer", "operator", "implementation", "arithmetic", "output", "ms", "share", "GFLOP/s"];
    let rows = layers.iter().map(|layer| {
        [
            layer.layer.clone(),
            layer.operator.clone(),
            layer.implementation.clone(),
            layer.arithmetic.clone(),
            table::shape(&layer.output),
            format!("{:.3}", layer.ms),
            format!("{:.1}%", layer.share * 100.0),
            if layer.gflops > 0.0 { format!("{:.1}", layer.gflops) } else { "-".into() },
        ]
    });
    table::print(heading, rows, TEXT_COLUMNS, out)
}
