//! Layer normalisation, one element at a time.

use super::LayerNorm;
use crate::lines::Lines;
use crate::plan::{Args, Call, Choice, Decline};

/// The mean and the biased variance of one line.
fn moments(src: &[f32], lines: Lines, line: usize) -> (f64, f64) {
    let values = lines.offsets(line).map(|at| f64::from(src[at]));
    let mean = values.clone().sum::<f64>() / lines.len as f64;
    (mean, values.map(|x| (x - mean).powi(2)).sum::<f64>() / lines.len as f64)
}

pub(super) fn forward(norm: &LayerNorm, call: &Call) -> Result<Choice, Decline> {
    let &LayerNorm { epsilon, scale, shift, statistics, .. } = norm;
    let lines = Lines::new(norm.src.dims(), norm.axes.clone());
    let kernel = move |mut args: Args<'_>| {
        let src = args.input::<f32>(0);
        let scales = scale.then(|| args.input::<f32>(1));
        let shifts = shift.then(|| args.input::<f32>(1 + usize::from(scale)));
        let [dst, means, variances] = [0, 1, 2].map(|index| args.output::<f32>(index));
        for line in 0..lines.count() {
            let (mean, variance) = moments(src, lines, line);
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
