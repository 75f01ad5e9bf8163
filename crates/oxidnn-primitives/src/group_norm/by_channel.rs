//! Group normalisation on the kernels of batch normalisation.
//!
//! Those find the statistics of each channel of a sample, and later normalise each channel. Between the
//! two, the channels of a group get its statistics. A row-major batch counts as one sample with all its
//! channels, and a channels-last one is taken sample by sample.

use super::Problem;
use crate::cpu::carve;
use crate::plan::{Args, Call, Choice, Decline};
use crate::{
    BatchNorm, Buffer, BufferMut, Cpu, DataType, Layout, MemoryDesc, Plan, Request, Result,
};
use bytemuck::cast_slice_mut;
use smallvec::SmallVec;

/// The part of a tensor that one run of a batch norm takes.
struct Sample {
    problem: Problem,
    /// Of the whole tensors.
    layout: MemoryDesc,
    norm: BatchNorm,
    channels: usize,
    statistics: Plan<BatchNorm>,
}

impl Sample {
    fn new(&problem: &Problem, cpu: &Cpu, src: &MemoryDesc) -> Result<Sample> {
        let Problem { batch, channels, positions, epsilon, .. } = problem;
        let is_planar = src.compact().is_row_major();
        let (layout, channels, own) = match is_planar {
            true => (src.row_major(), batch * channels, Layout::RowMajor),
            false => (src.channels_last(), channels, Layout::ChannelsLast),
        };
        let norm = BatchNorm::new(&MemoryDesc::new(&[1, channels, positions], DataType::F32, own)?)
            .epsilon(epsilon);
        let statistics = Plan::new(&norm.clone().training(), cpu, &[Request::Null])?;
        Ok(Sample { problem, layout: layout.f32(), norm, channels, statistics })
    }

    fn len(&self) -> usize {
        self.channels * self.problem.positions
    }

    /// Gives each channel the mean and the variance of its group. `any` has some value for each channel.
    fn find_statistics(
        &self,
        cpu: &Cpu,
        [src, any]: [&[f32]; 2],
        [means, variances]: [&mut [f32]; 2],
        scratch: &mut [f32],
    ) -> Result<()> {
        run(&self.statistics, cpu, &[src, any, any], [&mut [], means, variances], scratch)?;
        let len = self.problem.group_len;
        for (means, variances) in means.chunks_exact_mut(len).zip(variances.chunks_exact_mut(len)) {
            let mean = means.iter().map(|&own| f64::from(own)).sum::<f64>() / len as f64;
            let spread = |(&own, &variance): (&f32, &f32)| {
                (f64::from(own) - mean).powi(2) + f64::from(variance)
            };
            let variance = means.iter().zip(&*variances).map(spread).sum::<f64>() / len as f64;
            means.fill(mean as f32);
            variances.fill(variance as f32);
        }
        Ok(())
    }

    /// A kernel's choice, which has so many vectors in its scratch and then what the plans need.
    fn choice(
        self,
        call: &Call,
        vectors: usize,
        plan_bytes: usize,
        kernel: impl Fn(&Sample, &mut Args<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Choice {
        let wanted = |descs: &[MemoryDesc]| {
            Vec::from_iter(descs.iter().map(|own| {
                if own.rank() > 1 { self.layout.clone() } else { own.row_major().f32() }
            }))
        };
        let (inputs, outputs) = (wanted(&call.inputs), wanted(&call.outputs));
        let plans = plan_bytes.max(self.statistics.scratch_size()).div_ceil(size_of::<f32>());
        let scratch = vectors * self.channels + plans;
        let kernel = move |mut args: Args<'_>| {
            if let Err(error) = kernel(&self, &mut args) {
                args.fail(error);
            }
        };
        Choice::new(kernel, inputs, outputs).shared_scratch(scratch)
    }
}

fn run<P, const N: usize>(
    plan: &Plan<P>,
    cpu: &Cpu,
    inputs: &[&[f32]],
    outputs: [&mut [f32]; N],
    scratch: &mut [f32],
) -> Result<()> {
    let inputs: SmallVec<[Buffer<'_>; 6]> = inputs.iter().map(|&input| input.into()).collect();
    plan.run(cpu, &inputs, &mut outputs.map(BufferMut::from), Some(cast_slice_mut(scratch)))
}

fn repeat(values: &[f32], dst: &mut [f32]) {
    dst.chunks_exact_mut(values.len()).for_each(|part| part.copy_from_slice(values));
}

const TOO_LARGE: Decline = "a sample is too large";

pub(super) fn forward(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let sample = Sample::new(problem, &call.cpu, &call.inputs[0]).map_err(|_| TOO_LARGE)?;
    let normalise = sample.norm.plan_forward(&call.cpu).map_err(|_| TOO_LARGE)?;
    Ok(sample.choice(call, 4, normalise.scratch_size(), move |sample, args| {
        let (cpu, mut scratch, len) = (args.cpu, std::mem::take(&mut args.scratch), sample.len());
        let [scales, shifts, means, variances] = carve(&mut scratch, [sample.channels; 4]);
        repeat(args.input(1), scales);
        repeat(args.input(2), shifts);
        for (src, dst) in args.input(0).chunks_exact(len).zip(args.output(0).chunks_exact_mut(len))
        {
            sample.find_statistics(cpu, [src, scales], [means, variances], scratch)?;
            run(&normalise, cpu, &[src, scales, shifts, means, variances], [dst], scratch)?;
        }
        Ok(())
    }))
}

/// The gradient with the statistics held fixed also gives each channel's sums. What the statistics pass
/// back is an affine function of the normalised source, which a forward pass adds.
pub(super) fn backward(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let plans = || -> Result<_> {
        let sample = Sample::new(problem, &call.cpu, &call.inputs[1])?;
        let add = Plan::new(&sample.norm, &call.cpu, &[Request::Add])?;
        Ok((sample, add.backward().plan(&call.cpu)?, add))
    };
    let (sample, direct, add) = plans().map_err(|_| TOO_LARGE)?;
    let plan_bytes = direct.scratch_size().max(add.scratch_size());
    Ok(sample.choice(call, 5, plan_bytes, move |sample, args| {
        let (cpu, mut scratch, len) = (args.cpu, std::mem::take(&mut args.scratch), sample.len());
        let Problem { channels, positions, group_len, epsilon, .. } = sample.problem;
        let [scales, means, variances, weighted, plain] = carve(&mut scratch, [sample.channels; 5]);
        let [diff_src, diff_scale, diff_shift] = [0, 1, 2].map(|at| args.output::<f32>(at));
        repeat(args.input(2), scales);
        diff_scale.fill(0.0);
        diff_shift.fill(0.0);
        let inputs = args.input(0).chunks_exact(len).zip(args.input(1).chunks_exact(len));
        for ((diff_dst, src), diff_src) in inputs.zip(diff_src.chunks_exact_mut(len)) {
            sample.find_statistics(cpu, [src, scales], [means, variances], scratch)?;
            let inputs = [diff_dst, src, scales, scales, means, variances];
            run(&direct, cpu, &inputs, [diff_src, weighted, plain], scratch)?;
            for (sums, totals) in
                [(&mut *weighted, &mut *diff_scale), (&mut *plain, &mut *diff_shift)]
            {
                for (first, sums) in (0..).step_by(group_len).zip(sums.chunks_exact_mut(group_len))
                {
                    let mut total = 0.0;
                    for (channel, sum) in (first..).zip(&*sums) {
                        totals[channel % channels] += sum;
                        total += f64::from(scales[channel]) * f64::from(*sum);
                    }
                    let deviation = f64::from(variances[first] + epsilon).sqrt();
                    sums.fill((-total / deviation / (group_len * positions) as f64) as f32);
                }
            }
            run(&add, cpu, &[src, weighted, plain, means, variances], [diff_src], scratch)?;
        }
        Ok(())
    }))
}
