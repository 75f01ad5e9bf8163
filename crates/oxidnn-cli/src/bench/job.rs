//! Turning a problem into a plan with buffers that are ready to run.

use super::fill_randomly;
use super::notation::{Kind, Pass, Problem};
use anyhow::{Result, ensure};
use fastrand::Rng;
use oxidnn_primitives::{BatchNorm, Conv, Cpu, DataType::F32, Layout, Memory, MemoryDesc};
use oxidnn_primitives::{Plan, PoolKind, Pooling, Primitive};

/// A plan with random inputs, already in the layouts that it chose.
pub(super) struct Job {
    pub(super) plan: Plan,
    pub(super) inputs: Vec<Memory>,
    pub(super) outputs: Vec<Memory>,
}

impl Job {
    pub(super) fn prepare(cpu: &Cpu, problem: &Problem) -> Result<Job> {
        ensure!(problem.pass == Pass::Infer, "only the infer pass can be timed");
        let sizes = &problem.sizes;
        let dims = [sizes.batch, sizes.in_channels, sizes.side, sizes.side];
        let src = MemoryDesc::new(&dims, F32, problem.layout)?;
        match problem.kind {
            Kind::Conv => convolution(cpu, problem, &src),
            Kind::PoolMax => pooling(cpu, problem, &src, PoolKind::Max),
            Kind::PoolAvg => pooling(cpu, problem, &src, PoolKind::Average),
            Kind::Bnorm => batch_norm(cpu, &src),
        }
    }

    fn new<P: Primitive>(cpu: &Cpu, plan: Plan<P>) -> Result<Job> {
        let mut rng = Rng::with_seed(1);
        let inputs = plan.input_descs().iter().map(|desc| random(cpu, desc, -1.0, &mut rng));
        let inputs = inputs.collect::<Result<_>>()?;
        let outputs = plan.output_descs().iter().map(Memory::zeroed).collect::<Result<_, _>>()?;
        Ok(Job { plan: plan.erase(), inputs, outputs })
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
    let conv = Conv::new(src, &MemoryDesc::new(&filter, F32, Layout::Any)?)
        .stride([sizes.stride; 2])
        .dilation([sizes.dilation; 2])
        .padding([sizes.padding; 2]);
    let dst = MemoryDesc::new(conv.infer()?[0].dims(), F32, problem.layout)?;
    Job::new(cpu, conv.dst(&dst).plan_forward(cpu)?)
}

fn pooling(cpu: &Cpu, problem: &Problem, src: &MemoryDesc, kind: PoolKind) -> Result<Job> {
    let sizes = &problem.sizes;
    let pooling = Pooling::new(src, kind, [sizes.kernel; 2])
        .stride([sizes.stride; 2])
        .dilation([sizes.dilation; 2])
        .padding([sizes.padding; 2]);
    Job::new(cpu, pooling.plan_forward(cpu)?)
}

fn batch_norm(cpu: &Cpu, src: &MemoryDesc) -> Result<Job> {
    const VARIANCE: usize = 4;
    let mut job = Job::new(cpu, BatchNorm::new(src).plan_forward(cpu)?)?;
    job.inputs[VARIANCE] = random(cpu, job.inputs[VARIANCE].desc(), 0.5, &mut Rng::with_seed(2))?;
    Ok(job)
}
