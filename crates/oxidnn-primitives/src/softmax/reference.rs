//! Softmax, one element at a time.

use super::{Softmax, SoftmaxBackward};
use crate::lines::Lines;
use crate::plan::{Args, Call, Choice, Decline};

pub(super) fn forward(softmax: &Softmax, call: &Call) -> Result<Choice, Decline> {
    let &Softmax { axis, log, temperature, .. } = softmax;
    let lines = Lines::new(softmax.src.dims(), axis..axis + 1);
    let kernel = move |mut args: Args<'_>| {
        let (src, dst) = (args.input::<f32>(0), args.output::<f32>(0));
        for line in (0..lines.count()).map(|line| lines.offsets(line)) {
            let max = line.clone().map(|at| src[at]).fold(f32::NEG_INFINITY, f32::max);
            let z = |at: usize| (f64::from(src[at]) - f64::from(max)) / f64::from(temperature.0);
            let sum: f64 = line.clone().map(|at| z(at).exp()).sum();
            for at in line {
                dst[at] = if log { z(at) - sum.ln() } else { z(at).exp() / sum } as f32;
            }
        }
    };
    Ok(Choice::plain_f32(kernel, call))
}

pub(super) fn backward(gradient: &SoftmaxBackward, call: &Call) -> Result<Choice, Decline> {
    let Softmax { axis, log, temperature, .. } = gradient.forward;
    let lines = Lines::new(gradient.forward.src.dims(), axis..axis + 1);
    let kernel = move |mut args: Args<'_>| {
        let (diff_dst, dst, diff_src) =
            (args.input::<f32>(0), args.input::<f32>(1), args.output::<f32>(0));
        let probability = |at: usize| if log { f64::from(dst[at]).exp() } else { dst[at].into() };
        // The gradient with respect to the logarithm of a probability.
        let diff_log =
            |at: usize| f64::from(diff_dst[at]) * if log { 1.0 } else { probability(at) };
        for line in (0..lines.count()).map(|line| lines.offsets(line)) {
            let sum: f64 = line.clone().map(diff_log).sum();
            for at in line {
                diff_src[at] =
                    ((diff_log(at) - probability(at) * sum) / f64::from(temperature.0)) as f32;
            }
        }
    };
    Ok(Choice::plain_f32(kernel, call))
}
