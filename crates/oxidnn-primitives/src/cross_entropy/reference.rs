//! Cross-entropy, one element at a time.

use super::{CrossEntropy, choice};
use crate::plan::{Args, Call, Choice, Decline};

impl CrossEntropy {
    /// For each class of a sample that counts, the logarithm of its probability and its target.
    fn terms(&self, logits: &[f32], label: i64) -> impl Iterator<Item = (f64, f64)> {
        let greatest = f64::from(logits.iter().copied().fold(f32::NEG_INFINITY, f32::max));
        let logs = logits.iter().map(move |&logit| f64::from(logit) - greatest);
        let log_total = logs.clone().map(f64::exp).sum::<f64>().ln();
        let (smoothing, own) = (f64::from(self.smoothing.0), self.class_of(label));
        let spread = smoothing / logits.len() as f64;
        logs.enumerate().filter_map(move |(class, log)| {
            Some((log - log_total, if class == own? { 1.0 - smoothing + spread } else { spread }))
        })
    }
}

pub(super) fn forward(problem: &CrossEntropy, call: &Call) -> Result<Choice, Decline> {
    let problem = problem.clone();
    let kernel = move |mut args: Args<'_>| {
        let (logits, labels) = (args.input::<f32>(0), args.input::<i64>(1));
        let count = match problem.count_samples(labels) {
            Ok(count) => count,
            Err(error) => return args.fail(error),
        };
        let samples = logits.chunks_exact(problem.classes()).zip(labels);
        let terms = samples.flat_map(|(logits, &label)| problem.terms(logits, label));
        let total: f64 = terms.filter(|term| term.1 > 0.0).map(|(log, target)| -log * target).sum();
        args.output(0)[0] = (total / count as f64) as f32;
    };
    Ok(choice(kernel, call))
}

pub(super) fn backward(problem: &CrossEntropy, call: &Call) -> Result<Choice, Decline> {
    let problem = problem.clone();
    let kernel = move |mut args: Args<'_>| {
        let (logits, labels) = (args.input::<f32>(1), args.input::<i64>(2));
        let weight = match problem.count_samples(labels) {
            Ok(count) => f64::from(args.input::<f32>(0)[0]) / count as f64,
            Err(error) => return args.fail(error),
        };
        let samples = logits.chunks_exact(problem.classes()).zip(labels);
        let lines = args.output::<f32>(0).chunks_exact_mut(problem.classes());
        for (slopes, (logits, &label)) in lines.zip(samples) {
            slopes.fill(0.0);
            for (slope, (log, target)) in slopes.iter_mut().zip(problem.terms(logits, label)) {
                *slope = ((log.exp() - target) * weight) as f32;
            }
        }
    };
    Ok(choice(kernel, call))
}
