//! Layer normalisation, one element at a time.

use super::{LayerNorm, LayerNormBackward};
use crate::lines::Lines;
use crate::plan::{Args, Call, Choice, Decline};

/// The mean and the biased variance of one line.
fn moments(src: &[f32], lines: Lines, line: usize, centred: bool) -> (f64, f64) {
    let values = lines.offsets(line).map(|at| f64::from(src[at]));
    let mean = if centred { values.clone().sum::<f64>() / lines.len as f64 } else { 0.0 };
    (mean, values.map(|x| (x - mean).powi(2)).sum::<f64>() / lines.len as f64)
}

pub(super) fn forward(norm: &LayerNorm, call: &Call) -> Result<Choice, Decline> {
    let &LayerNorm { epsilon, scale, shift, statistics, centred, .. } = norm;
    let lines = Lines::new(norm.src.dims(), norm.axes.clone());
    let tensors = norm.tensors();
    let kernel = move |mut args: Args<'_>| {
        let mut src = args.input::<f32>(0);
        if tensors > 1 {
            let (sum, terms) = (args.output::<f32>(1), src.iter().zip(args.input::<f32>(1)));
            sum.iter_mut().zip(terms).for_each(|(sum, (x, residual))| *sum = x + residual);
            src = sum;
        }
        let scales = scale.then(|| args.input::<f32>(tensors));
        let shifts = shift.then(|| args.input::<f32>(tensors + usize::from(scale)));
        let [dst, means, variances] = [0, tensors, tensors + 1].map(|at| args.output::<f32>(at));
        for line in 0..lines.count() {
            let (mean, variance) = moments(src, lines, line, centred);
            let deviation = (variance + f64::from(epsilon.0)).sqrt();
            for (position, at) in lines.offsets(line).enumerate() {
                let scale = scales.map_or(1.0, |scales| f64::from(scales[position]));
                let shift = shifts.map_or(0.0, |shifts| f64::from(shifts[position]));
                dst[at] = (scale * (f64::from(src[at]) - mean) / deviation + shift) as f32;
            }
            if statistics {
                (means[line], variances[line]) = (mean as f32, variance as f32);
            }
        }
    };
    Ok(Choice::plain_f32(kernel, call))
}

pub(super) fn backward(gradient: &LayerNormBackward, call: &Call) -> Result<Choice, Decline> {
    let LayerNorm { epsilon, scale, shift, centred, .. } = gradient.forward;
    let lines = Lines::new(gradient.forward.src.dims(), gradient.forward.axes.clone());
    let tensors = gradient.forward.tensors();
    let given = gradient.reads_statistics.then(|| call.inputs.len() - 2);
    let kernel = move |mut args: Args<'_>| {
        let (diff_dst, src, diff_src) =
            (args.input::<f32>(0), args.input::<f32>(tensors), args.output::<f32>(0));
        let scales = scale.then(|| args.input::<f32>(tensors + 1));
        // For each position, the gradients of the scale and of the shift.
        let sums: &mut [[f64; 2]] =
            bytemuck::cast_slice_mut(&mut std::mem::take(&mut args.scratch)[..4 * lines.len]);
        sums.fill([0.0; 2]);
        for line in 0..lines.count() {
            let value = |input: usize| f64::from(args.input::<f32>(input)[line]);
            let (mean, variance) = match given {
                Some(first) => (if centred { value(first) } else { 0.0 }, value(first + 1)),
                None => moments(src, lines, line, centred),
            };
            let deviation = (variance + f64::from(epsilon.0)).sqrt();
            let normal = |at: usize| (f64::from(src[at]) - mean) / deviation;
            let scaled = lines.offsets(line).enumerate().map(|(position, at)| {
                (at, f64::from(diff_dst[at]) * scales.map_or(1.0, |scales| scales[position].into()))
            });
            let plain = if centred { scaled.clone().map(|(_, g)| g).sum() } else { 0.0 };
            let weighted: f64 = scaled.clone().map(|(at, g)| g * normal(at)).sum();
            for ((at, g), [diff_scale, diff_shift]) in scaled.zip(&mut *sums) {
                diff_src[at] =
                    ((g - (plain + normal(at) * weighted) / lines.len as f64) / deviation) as f32;
                *diff_scale += f64::from(diff_dst[at]) * normal(at);
                *diff_shift += f64::from(diff_dst[at]);
            }
        }
        if tensors > 1 {
            diff_src.iter_mut().zip(args.input::<f32>(1)).for_each(|(own, direct)| *own += direct);
            args.output(1).copy_from_slice(diff_src);
        }
        for (output, kind) in (tensors..).zip((0..2).filter(|&kind| [scale, shift][kind])) {
            args.output::<f32>(output)
                .iter_mut()
                .zip(&*sums)
                .for_each(|(result, sums)| *result = sums[kind] as f32);
        }
    };
    Ok(Choice::plain_f32(kernel, call).shared_scratch(4 * lines.len))
}
