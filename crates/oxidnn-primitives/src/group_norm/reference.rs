//! Group normalisation, one element at a time.

use super::Problem;
use crate::plan::{Args, Call, Choice, Decline};
use std::ops::Range;

impl Problem {
    /// Each group's elements in a row-major tensor, with their mean and their deviation.
    fn groups(self, src: &[f32]) -> impl Iterator<Item = (Range<usize>, f64, f64)> {
        let len = (self.group_len * self.positions).max(1);
        src.chunks_exact(len).enumerate().map(move |(group, values)| {
            let values = values.iter().map(|&value| f64::from(value));
            let mean = values.clone().sum::<f64>() / len as f64;
            let variance = values.map(|value| (value - mean).powi(2)).sum::<f64>() / len as f64;
            (group * len..(group + 1) * len, mean, (variance + f64::from(self.epsilon)).sqrt())
        })
    }

    fn channel(self, element: usize) -> usize {
        element / self.positions % self.channels
    }
}

pub(super) fn forward(&problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let kernel = move |mut args: Args<'_>| {
        let ([src, scales, shifts], dst) =
            ([0, 1, 2].map(|at| args.input::<f32>(at)), args.output::<f32>(0));
        for (elements, mean, deviation) in problem.groups(src) {
            for at in elements {
                let [scale, shift] =
                    [scales, shifts].map(|own| f64::from(own[problem.channel(at)]));
                dst[at] = (scale * (f64::from(src[at]) - mean) / deviation + shift) as f32;
            }
        }
    };
    Ok(Choice::plain_f32(kernel, call))
}

pub(super) fn backward(&problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let len = 4 * problem.channels;
    let kernel = move |mut args: Args<'_>| {
        let [diff_dst, src, scales] = [0, 1, 2].map(|at| args.input::<f32>(at));
        let [diff_src, diff_scale, diff_shift] = [0, 1, 2].map(|at| args.output::<f32>(at));
        let sums: &mut [[f64; 2]] = bytemuck::cast_slice_mut(&mut args.scratch[..len]);
        sums.fill([0.0; 2]);
        for (elements, mean, deviation) in problem.groups(src) {
            let normal = |at: usize| (f64::from(src[at]) - mean) / deviation;
            let scaled =
                |at: usize| f64::from(diff_dst[at]) * f64::from(scales[problem.channel(at)]);
            let count = elements.len() as f64;
            let plain = elements.clone().map(scaled).sum::<f64>() / count;
            let weighted = elements.clone().map(|at| scaled(at) * normal(at)).sum::<f64>() / count;
            for at in elements {
                diff_src[at] = ((scaled(at) - plain - normal(at) * weighted) / deviation) as f32;
                sums[problem.channel(at)][0] += f64::from(diff_dst[at]) * normal(at);
                sums[problem.channel(at)][1] += f64::from(diff_dst[at]);
            }
        }
        for (channel, sums) in sums.iter().enumerate() {
            [diff_scale[channel], diff_shift[channel]] = sums.map(|sum| sum as f32);
        }
    };
    Ok(Choice::plain_f32(kernel, call).shared_scratch(len))
}
