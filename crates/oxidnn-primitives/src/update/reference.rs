//! The rules as they are written, one weight at a time.

use super::{MAX_OUTPUTS, Update, UpdateRule, choice};
use crate::plan::{Args, Call, Choice, Decline};
use std::array;

pub(super) fn plan(update: &Update, call: &Call) -> Result<Choice, Decline> {
    let (rule, count) = (update.rule, update.output_count());
    let kernel = move |mut args: Args<'_>| {
        let (gradient, settings) = (args.input::<f32>(count), args.input::<f64>(count + 1));
        for output in 0..count {
            for (at, result) in args.output::<f32>(output).iter_mut().enumerate() {
                let old =
                    |index| if index < count { args.input::<f32>(index)[at].into() } else { 0.0 };
                *result =
                    step(rule, array::from_fn(old), gradient[at].into(), settings)[output] as f32;
            }
        }
    };
    Ok(choice(kernel, call))
}

fn step(
    rule: UpdateRule,
    [w, m, v]: [f64; MAX_OUTPUTS],
    g: f64,
    settings: &[f64],
) -> [f64; MAX_OUTPUTS] {
    let (rate, decay) = (settings[0], settings[1]);
    match rule {
        UpdateRule::Sgd => [w - rate * (g + decay * w), m, v],
        UpdateRule::Momentum => {
            let m = settings[2] * m + g + decay * w;
            [w - rate * m, m, v]
        }
        UpdateRule::AdamW => {
            let [beta1, beta2, epsilon, step] = array::from_fn(|index| settings[index + 2]);
            let (m, v) = (beta1 * m + (1.0 - beta1) * g, beta2 * v + (1.0 - beta2) * g * g);
            let (mean, square) = (m / (1.0 - beta1.powf(step)), v / (1.0 - beta2.powf(step)));
            [w - rate * (mean / (square.sqrt() + epsilon) + decay * w), m, v]
        }
    }
}
