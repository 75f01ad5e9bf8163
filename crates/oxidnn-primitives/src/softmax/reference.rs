//! Softmax, one element at a time.

use super::Softmax;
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
