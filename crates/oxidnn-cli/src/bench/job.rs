//! Turning a problem into a plan with buffers that are ready to run.

use super::fill_randomly;
use super::notation::{Kind, Pass, Problem};
use super::timing::Timings;
use anyhow::{Result, ensure};
use fastrand::Rng;
use oxidnn::primitives::{BatchNorm, Conv, Cpu, DataType::F32, Layout, Memory, MemoryDesc};
use oxidnn::primitives::{Plan, PoolKind, Pooling, Primitive};
use std::time::Duration;

/// A plan with random inputs, already in the layouts that it chose.
pub(super) struct Job {
    pub(super) plan: Plan,
    inputs: Vec<Memory>,
    outputs: Vec<Memory>,
}

impl Job {
    pub(super) fn prepare(cpu: &Cpu, problem: &Problem) -> Result<Job> {
        let valid = problem.kind == Kind::Conv || problem.pass != Pass::BackwardWeights;
        ensure!(valid, "only conv has a bwd_w pass");
        let sizes = &problem.sizes;
        let dims = [sizes.batch, sizes.in_channels, sizes.side, sizes.side];
        let src = MemoryDesc::new(&dims, F32, problem.layout)?;
        match problem.kind {
            Kind::Conv => convolution(cpu, problem, &src),
            Kind::PoolMax => pooling(cpu, problem, &src, PoolKind::Max),
            Kind::PoolAvg => pooling(cpu, problem, &src, PoolKind::Average),
            Kind::Bnorm => batch_norm(cpu, problem.pass, &src),
        }
    }

    fn new<P: Primitive>(cpu: &Cpu, plan: Plan<P>) -> Result<Job> {
        let mut rng = Rng::with_seed(1);
        let inputs = plan.input_descs().iter().map(|desc| random(cpu, desc, -1.0, &mut rng));
        let inputs = inputs.collect::<Result<_>>()?;
        let outputs = plan.output_descs().iter().map(Memory::zeroed).collect::<Result<_, _>>()?;
        Ok(Job { plan: plan.erase(), inputs, outputs })
    }

    /// Times the plan, with at least as many calls as fill `budget`.
    pub(super) fn measure(&mut self, cpu: &Cpu, budget: Duration) -> Result<Timings> {
        let inputs: Vec<_> = self.inputs.iter().map(Memory::view).collect();
        let mut outputs: Vec<_> = self.outputs.iter_mut().map(Memory::view_mut).collect();
        Timings::measure(budget, || Ok(self.plan.run(cpu, &inputs, &mut outputs, None)?))
    }

    /// Takes from a real forward pass what it saves for this backward one: its outputs after the
    /// first are the last inputs here.
    fn after(mut self, cpu: &Cpu, mut forward: Job) -> Result<Job> {
        forward.measure(cpu, Duration::ZERO)?;
        let saved = forward.outputs.split_off(1);
        self.inputs.splice(self.inputs.len() - saved.len().., saved);
        Ok(self)
    }
}

fn random(cpu: &Cpu, desc: &MemoryDesc, low: f32, rng: &mut Rng) -> Result<Memory> {
    let mut plain = Memory::zeroed(&desc.row_major().with_type(F32))?;
    fill_randomly(plain.view_mut().into_slice()?, low, rng);
    Ok(plain.reorder(cpu, desc)?)
}

fn convolution(cpu: &Cpu, problem: &Problem, src: &MemoryDesc) -> Result<Job> {
    let sizes = &problem.sizes;
    let (groups, kernel) = (sizes.groups, sizes.kernel);
    let filter = [groups, sizes.out_channels / groups, sizes.in_channels / groups, kernel, kernel];
    let weights = MemoryDesc::new(&filter, F32, Layout::Any)?;
    let conv = Conv::new(src, &weights)
        .stride([sizes.stride; 2])
        .dilation([sizes.dilation; 2])
        .padding([sizes.padding; 2]);
    let dst = MemoryDesc::new(conv.infer()?[0].dims(), F32, problem.layout)?;
    let forward = conv.dst(&dst).plan_forward(cpu)?;
    match problem.pass {
        Pass::Infer | Pass::Train => Job::new(cpu, forward),
        Pass::BackwardData => Job::new(cpu, forward.backward_data(&dst).diff_src(src).plan(cpu)?),
        Pass::BackwardWeights => {
            let backward = forward.backward_weights(&dst).diff_weights(&weights);
            Job::new(cpu, backward.plan(cpu)?)
        }
    }
}

fn pooling(cpu: &Cpu, problem: &Problem, src: &MemoryDesc, kind: PoolKind) -> Result<Job> {
    let sizes = &problem.sizes;
    let pooling = Pooling::new(src, kind, [sizes.kernel; 2])
        .stride([sizes.stride; 2])
        .dilation([sizes.dilation; 2])
        .padding([sizes.padding; 2]);
    let pooling = if problem.pass == Pass::Infer { pooling } else { pooling.training() };
    let forward = pooling.plan_forward(cpu)?;
    if problem.pass != Pass::BackwardData {
        return Job::new(cpu, forward);
    }
    Job::new(cpu, forward.backward().plan(cpu)?)?.after(cpu, Job::new(cpu, forward)?)
}

fn batch_norm(cpu: &Cpu, pass: Pass, src: &MemoryDesc) -> Result<Job> {
    if pass == Pass::Infer {
        let mut job = Job::new(cpu, BatchNorm::new(src).plan_forward(cpu)?)?;
        if let Some(variance) = job.inputs.last_mut() {
            *variance = random(cpu, variance.desc(), 0.5, &mut Rng::with_seed(2))?;
        }
        return Ok(job);
    }
    let forward = BatchNorm::new(src).training().plan_forward(cpu)?;
    if pass == Pass::Train {
        return Job::new(cpu, forward);
    }
    Job::new(cpu, forward.backward().plan(cpu)?)?.after(cpu, Job::new(cpu, forward)?)
}
