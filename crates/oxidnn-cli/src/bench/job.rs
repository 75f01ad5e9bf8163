//! A planned problem with buffers that are ready to run.
//!
//! `bench/onednn_driver.cpp` makes the same data, so that the two results can be compared.

use super::notation::{Kind, Pass, Problem};
use super::plans::Plans;
use super::random::{random_values, uniform};
use super::timing::{Budget, Timings};
use anyhow::Result;
use oxidnn::primitives::{Cpu, Memory, MemoryDesc, Plan};

const PROBE_SEED: u64 = 99;

/// A plan with random inputs, already in the layouts that it chose.
pub(super) struct Job {
    pub(super) plan: Plan,
    inputs: Vec<Memory>,
    outputs: Vec<Memory>,
}

impl Job {
    /// Seeds count up from 1 for a forward pass and from 0 for a backward one, which takes the
    /// result's gradient first. So both see the same source and parameters.
    pub(super) fn prepare(cpu: &Cpu, problem: &Problem) -> Result<Job> {
        let Plans { forward, backward } = Plans::new(cpu, problem)?;
        let Some(backward) = backward else {
            let mut job = Job::new(cpu, forward, 1)?;
            if let (Kind::Bnorm, Pass::Infer, [.., variance]) =
                (problem.kind, problem.pass, &mut job.inputs[..])
            {
                *variance = random(cpu, variance.desc(), 5, 0.5)?;
            }
            return Ok(job);
        };

        // What a forward pass saves is its outputs after the first, and the backward's last inputs.
        let mut job = Job::new(cpu, backward, 0)?;
        if forward.output_descs().len() > 1 {
            let mut forward = Job::new(cpu, forward, 1)?;
            forward.measure(cpu, Budget::ONE_CALL)?;
            let saved = forward.outputs.split_off(1);
            job.inputs.splice(job.inputs.len() - saved.len().., saved);
        }
        Ok(job)
    }

    fn new(cpu: &Cpu, plan: Plan, first_seed: u64) -> Result<Job> {
        let inputs = plan.input_descs().iter().zip(first_seed..);
        let inputs = inputs.map(|(desc, seed)| random(cpu, desc, seed, -1.0));
        let inputs = inputs.collect::<Result<_>>()?;
        let outputs = plan.output_descs().iter().map(Memory::zeroed).collect::<Result<_, _>>()?;
        Ok(Job { plan, inputs, outputs })
    }

    pub(super) fn measure(&mut self, cpu: &Cpu, budget: Budget) -> Result<Timings> {
        let inputs: Vec<_> = self.inputs.iter().map(Memory::view).collect();
        let mut outputs: Vec<_> = self.outputs.iter_mut().map(Memory::view_mut).collect();
        Timings::measure(budget, || Ok(self.plan.run(cpu, &inputs, &mut outputs, None)?))
    }

    /// The latest result's dot product with a fixed random vector, over its norm. Two probes differ
    /// by about the relative error between their results.
    pub(super) fn probe(&self, cpu: &Cpu) -> Result<f64> {
        let (mut dot, mut squares) = (0.0, 0.0);
        let result = self.outputs[0].to_vec::<f32>(cpu)?;
        for (value, weight) in result.into_iter().map(f64::from).zip(uniform(PROBE_SEED, -1.0)) {
            dot += value * f64::from(weight);
            squares += value * value;
        }
        Ok(dot / squares.sqrt())
    }
}

fn random(cpu: &Cpu, desc: &MemoryDesc, seed: u64, low: f32) -> Result<Memory> {
    let mut values = random_values(desc.dims(), seed, low)?;
    if !desc.data_type().is_float() {
        // The only scalar is a zero point, which is 0. Bytes keep to 7 bits, at which the peers do not saturate.
        let range = if desc.rank() == 0 { 0.0 } else { 127.0 };
        values.view_mut().into_slice::<f32>()?.iter_mut().for_each(|value| *value *= range);
    }
    Ok(values.reorder(cpu, desc)?)
}
