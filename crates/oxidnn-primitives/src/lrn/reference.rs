//! Local response normalisation, one element at a time.

use super::{Lrn, LrnBackward};
use crate::lines::Lines;
use crate::plan::{Args, Call, Choice, Decline};

#[derive(Clone, Copy)]
struct Definition {
    lines: Lines,
    reach: [usize; 2],
    weight: f64,
    beta: f64,
    bias: f64,
}

impl Definition {
    fn new(lrn: &Lrn) -> Self {
        Definition {
            lines: Lines::new(lrn.src.dims(), 1..2),
            reach: lrn.reach(),
            weight: f64::from(lrn.alpha.0) / lrn.size as f64,
            beta: lrn.beta.0.into(),
            bias: lrn.bias.0.into(),
        }
    }

    /// The elements on the channels from `down` below that of element `at` to `up` above it.
    fn window(self, at: usize, [down, up]: [usize; 2]) -> impl Iterator<Item = usize> {
        let Lines { len, inner, .. } = self.lines;
        let channel = at / inner % len;
        (at - down.min(channel) * inner..=at + up.min(len - 1 - channel) * inner).step_by(inner)
    }

    /// What is raised to `−beta` for element `at`.
    fn base(self, src: &[f32], at: usize) -> f64 {
        let squares = self.window(at, self.reach).map(|other| f64::from(src[other]).powi(2));
        self.bias + self.weight * squares.sum::<f64>()
    }
}

pub(super) fn forward(lrn: &Lrn, call: &Call) -> Result<Choice, Decline> {
    let definition = Definition::new(lrn);
    let kernel = move |mut args: Args<'_>| {
        let (src, dst) = (args.input::<f32>(0), args.output::<f32>(0));
        for (at, result) in dst.iter_mut().enumerate() {
            *result = (f64::from(src[at]) * definition.base(src, at).powf(-definition.beta)) as f32;
        }
    };
    Ok(Choice::plain_f32(kernel, call))
}

pub(super) fn backward(gradient: &LrnBackward, call: &Call) -> Result<Choice, Decline> {
    let definition = Definition::new(&gradient.forward);
    let Definition { reach: [down, up], weight, beta, .. } = definition;
    let kernel = move |mut args: Args<'_>| {
        let (diff_dst, src, diff_src) =
            (args.input::<f32>(0), args.input::<f32>(1), args.output::<f32>(0));
        let own = |at: usize| f64::from(diff_dst[at]) * definition.base(src, at).powf(-beta);
        let diff_base = |at: usize| -beta * own(at) * f64::from(src[at]) / definition.base(src, at);
        for (at, result) in diff_src.iter_mut().enumerate() {
            // The windows that hold an element belong to the channels of the mirrored window.
            let shared: f64 = definition.window(at, [up, down]).map(diff_base).sum();
            *result = (own(at) + 2.0 * weight * f64::from(src[at]) * shared) as f32;
        }
    };
    Ok(Choice::plain_f32(kernel, call))
}
