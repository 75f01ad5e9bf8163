//! One vector pass over the weights, their moments and their gradient.

use super::{Update, UpdateRule, choice};
use crate::Request;
use crate::cpu::{Disjoint, TASK_ELEMENTS};
use crate::plan::{Args, Call, Choice, Decline};
use oxidnn_simd::{F32, Simd, dispatch};
use std::array;

pub(super) fn plan(update: &Update, call: &Call) -> Result<Choice, Decline> {
    let choice = match update.rule {
        UpdateRule::Sgd => choice(run::<Sgd, _>, call),
        UpdateRule::Momentum => choice(run::<Momentum, _>, call),
        UpdateRule::AdamW => choice(run::<AdamW, _>, call),
    };
    let in_place =
        (0..call.outputs.len()).filter(|&index| call.requests[index] == Request::InPlace(index));
    Ok(in_place.fold(choice, Choice::honours_request))
}

/// The arithmetic of a rule with `N` outputs.
trait Rule<const N: usize>: Copy + Sync {
    fn new(settings: &[f64]) -> Self;
    fn step<S: Simd>(self, old: [F32<S>; N], gradient: F32<S>) -> [F32<S>; N];
}

#[derive(Clone, Copy)]
struct Sgd {
    rate: f32,
    decay: f32,
}

impl Sgd {
    #[inline(always)]
    fn direction<S: Simd>(self, w: F32<S>, g: F32<S>) -> F32<S> {
        w.mul_add(w.simd().splat(self.decay), g)
    }

    #[inline(always)]
    fn descend<S: Simd>(self, w: F32<S>, direction: F32<S>) -> F32<S> {
        direction.mul_add(w.simd().splat(-self.rate), w)
    }
}

impl Rule<1> for Sgd {
    fn new(settings: &[f64]) -> Self {
        Sgd { rate: settings[0] as f32, decay: settings[1] as f32 }
    }

    #[inline(always)]
    fn step<S: Simd>(self, [w]: [F32<S>; 1], g: F32<S>) -> [F32<S>; 1] {
        [self.descend(w, self.direction(w, g))]
    }
}

#[derive(Clone, Copy)]
struct Momentum {
    sgd: Sgd,
    momentum: f32,
}

impl Rule<2> for Momentum {
    fn new(settings: &[f64]) -> Self {
        Momentum { sgd: Sgd::new(settings), momentum: settings[2] as f32 }
    }

    #[inline(always)]
    fn step<S: Simd>(self, [w, m]: [F32<S>; 2], g: F32<S>) -> [F32<S>; 2] {
        let m = m * self.momentum + self.sgd.direction(w, g);
        [self.sgd.descend(w, m), m]
    }
}

/// Its factors are worked out in `f64`, where `1 - beta` keeps its digits.
#[derive(Clone, Copy)]
struct AdamW {
    kept: f32,
    betas: [f32; 2],
    complements: [f32; 2],
    /// The rate and epsilon, with both bias corrections folded in.
    step_size: f32,
    epsilon: f32,
}

impl Rule<3> for AdamW {
    fn new(settings: &[f64]) -> Self {
        let [rate, decay, beta1, beta2, epsilon, step] = array::from_fn(|index| settings[index]);
        let correction = (1.0 - beta2.powf(step)).sqrt();
        AdamW {
            kept: (1.0 - rate * decay) as f32,
            betas: [beta1, beta2].map(|beta| beta as f32),
            complements: [beta1, beta2].map(|beta| (1.0 - beta) as f32),
            step_size: (rate * correction / (1.0 - beta1.powf(step))) as f32,
            epsilon: (epsilon * correction) as f32,
        }
    }

    #[inline(always)]
    fn step<S: Simd>(self, [w, m, v]: [F32<S>; 3], g: F32<S>) -> [F32<S>; 3] {
        let m = m * self.betas[0] + g * self.complements[0];
        let v = v * self.betas[1] + g * self.complements[1] * g;
        [w * self.kept - m * self.step_size / (v.sqrt() + self.epsilon), m, v]
    }
}

fn run<R: Rule<N>, const N: usize>(mut args: Args<'_>) {
    let (isa, gradient, rule) = (args.isa, args.input::<f32>(N), R::new(args.input(N + 1)));
    // An input that is in place is empty.
    let old: [&[f32]; N] = array::from_fn(|index| args.input(index));
    let new: [Disjoint<'_, f32>; N] = array::from_fn(|index| Disjoint::new(args.output(index)));
    args.workers.for_each(gradient.len().div_ceil(TASK_ELEMENTS), |task, _| {
        let part = task * TASK_ELEMENTS..gradient.len().min((task + 1) * TASK_ELEMENTS);
        // SAFETY: each task comes once, and the parts of different tasks do not overlap.
        let mut state = new.each_ref().map(|whole| unsafe { whole.slice(part.clone()) });
        for (values, old) in state.iter_mut().zip(old).filter(|(_, old)| !old.is_empty()) {
            values.copy_from_slice(&old[part.clone()]);
        }
        dispatch!(isa, |simd| sweep(simd, rule, state, &gradient[part]));
    });
}

#[inline(always)]
fn sweep<S: Simd, const N: usize>(
    simd: S,
    rule: impl Rule<N>,
    mut state: [&mut [f32]; N],
    gradient: &[f32],
) {
    let whole = gradient.len() - gradient.len() % S::LANES;
    let mut old = [simd.splat(0.0); N];
    for at in (0..whole).step_by(S::LANES) {
        for (vector, values) in old.iter_mut().zip(&state) {
            *vector = simd.load(&values[at..]);
        }
        for (vector, values) in rule.step(old, simd.load(&gradient[at..])).iter().zip(&mut state) {
            vector.store(&mut values[at..]);
        }
    }
    for (vector, values) in old.iter_mut().zip(&state) {
        *vector = simd.load_partial(&values[whole..]);
    }
    for (vector, values) in rule.step(old, simd.load_partial(&gradient[whole..])).iter().zip(state)
    {
        vector.store_partial(&mut values[whole..]);
    }
}
