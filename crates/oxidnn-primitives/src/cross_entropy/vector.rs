//! Cross-entropy on strips of one sample each. The forward pass stores no probabilities.

use super::{CrossEntropy, choice};
use crate::cpu::TASK_ELEMENTS;
use crate::lines::Strip;
use crate::plan::{Args, Call, Choice, Decline};
use oxidnn_simd::{Simd, dispatch};

pub(super) fn forward(problem: &CrossEntropy, call: &Call) -> Result<Choice, Decline> {
    let (problem, batch) = (problem.clone(), problem.labels.element_count());
    let kernel = move |mut args: Args<'_>| {
        let (isa, logits, labels) = (args.isa, args.input::<f32>(0), args.input::<i64>(1));
        let count = match problem.count_samples(labels) {
            Ok(count) => count,
            Err(error) => return args.fail(error),
        };
        let (classes, per_task) = (problem.classes(), problem.samples_per_task());
        let losses = &mut args.scratch[..batch];
        args.workers.for_each_chunk(losses, per_task, |task, losses, _| {
            dispatch!(isa, |simd| for (loss, sample) in losses.iter_mut().zip(task * per_task..) {
                let logits = &logits[sample * classes..][..classes];
                *loss = match problem.class_of(labels[sample]) {
                    Some(class) => problem.sample_loss(simd, logits, class),
                    None => 0.0,
                };
            })
        });
        let total: f64 = losses.iter().copied().map(f64::from).sum();
        args.output(0)[0] = (total / count as f64) as f32;
    };
    Ok(choice(kernel, call).shared_scratch(batch))
}

pub(super) fn backward(problem: &CrossEntropy, call: &Call) -> Result<Choice, Decline> {
    let problem = problem.clone();
    let kernel = move |mut args: Args<'_>| {
        let (isa, logits, labels) = (args.isa, args.input::<f32>(1), args.input::<i64>(2));
        let weight = match problem.count_samples(labels) {
            Ok(count) => args.input::<f32>(0)[0] / count as f32,
            Err(error) => return args.fail(error),
        };
        let (classes, per_task) = (problem.classes(), problem.samples_per_task());
        let slopes = args.output::<f32>(0);
        args.workers.for_each_chunk(slopes, per_task * classes, |task, slopes, _| {
            let samples = slopes.chunks_exact_mut(classes).zip(task * per_task..);
            dispatch!(isa, |simd| for (slopes, sample) in samples {
                let logits = &logits[sample * classes..][..classes];
                match problem.class_of(labels[sample]) {
                    Some(class) => problem.sample_slopes(simd, logits, class, weight, slopes),
                    None => slopes.fill(0.0),
                }
            })
        });
    };
    Ok(choice(kernel, call))
}

impl CrossEntropy {
    fn samples_per_task(&self) -> usize {
        (TASK_ELEMENTS / 2).div_ceil(self.classes())
    }

    #[inline(always)]
    fn sample_loss<S: Simd>(&self, simd: S, logits: &[f32], class: usize) -> f32 {
        let (strip, smoothing) = (Strip::of_line(simd, logits.len()), self.smoothing.0);
        let max = strip.max(logits);
        let rest = strip.sum_of_powers_less_one(
            #[inline(always)]
            |spot| spot.load(logits) - max,
        );
        let mut loss = f64::from(rest.to_array()[0]).ln_1p();
        // A share of zero takes nothing from a logit of −∞.
        if smoothing < 1.0 {
            let gap = f64::from(max.to_array()[0]) - f64::from(logits[class]);
            loss += (1.0 - f64::from(smoothing)) * gap;
        }
        if smoothing > 0.0 {
            let spread = smoothing / logits.len() as f32;
            let [gaps] = strip.sums::<4, 1>(
                #[inline(always)]
                |spot| [(max - spot.load(logits)) * spread],
            );
            // A compensated sum makes NaN of an infinite term. A true NaN is in the loss already.
            loss += f64::from(gaps.to_array()[0].min(f32::INFINITY));
        }
        loss as f32
    }

    #[inline(always)]
    fn sample_slopes<S: Simd>(
        &self,
        simd: S,
        logits: &[f32],
        class: usize,
        weight: f32,
        slopes: &mut [f32],
    ) {
        let (strip, smoothing) = (Strip::of_line(simd, logits.len()), self.smoothing.0);
        let (max, spread) = (strip.max(logits), smoothing / logits.len() as f32);
        let rest = strip.sum_of_powers_less_one(
            #[inline(always)]
            |spot| spot.load(logits) - max,
        );
        let inverse = simd.splat(1.0) / (rest + 1.0);
        strip.write::<2>(
            slopes,
            #[inline(always)]
            |spot, _| ((spot.load(logits) - max).exp_non_positive() * inverse - spread) * weight,
        );
        // A probability near 1 has lost the digits that remain of it less its target.
        let [max, rest] = [max, rest].map(|own| f64::from(own.to_array()[0]));
        let less_one = (f64::from(logits[class]) - max - rest.ln_1p()).exp_m1();
        slopes[class] = (less_one + f64::from(smoothing) - f64::from(spread)) as f32 * weight;
    }
}
