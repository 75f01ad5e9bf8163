//! Local response normalisation on panels.

use super::{Lrn, LrnBackward};
use crate::lines::{Batch, Spot, Sweep};
use crate::plan::{Call, Choice, Decline, decline_unless};
use oxidnn_simd::{F32, MAX_LANES, Simd, dispatch};

/// The terms of the windows' sums are laid out with zeros between the panels, so that no window
/// needs cutting. A whole batch is laid out first: a load across two recent stores would stall.
#[derive(Clone, Copy)]
struct Formula {
    reach: [usize; 2],
    weight: f32,
    beta: f32,
    bias: f32,
    /// The values from one channel to the next in a panel.
    step: usize,
    /// The zeros before each panel's terms, and after the last.
    margin: usize,
    /// The values from one panel's terms to the next.
    pitch: usize,
    /// The values that the terms of a batch take.
    terms_len: usize,
}

pub(super) fn forward(lrn: &Lrn, call: &Call) -> Result<Choice, Decline> {
    let sweep = Sweep::new(call, 1, 1..2);
    let formula = Formula::new(lrn, &sweep)?;
    Ok(sweep.choice(call, formula.terms_len, Default::default(), move |sweep, mut args| {
        let isa = args.isa;
        sweep.run(&mut args, &|batch| dispatch!(isa, |simd| formula.forward(simd, sweep, batch)));
    }))
}

pub(super) fn backward(gradient: &LrnBackward, call: &Call) -> Result<Choice, Decline> {
    let sweep = Sweep::new(call, 2, 1..2);
    let formula = Formula::new(&gradient.forward, &sweep)?;
    Ok(sweep.choice(call, 2 * formula.terms_len, Default::default(), move |sweep, mut args| {
        let isa = args.isa;
        sweep.run(&mut args, &|batch| dispatch!(isa, |simd| formula.backward(simd, sweep, batch)));
    }))
}

impl Formula {
    fn new(lrn: &Lrn, sweep: &Sweep) -> Result<Self, Decline> {
        let (alpha, beta, bias, reach) = (lrn.alpha.0, lrn.beta.0, lrn.bias.0, lrn.reach());
        decline_unless(
            alpha >= 0.0 && bias >= 0.0 && beta != 0.0,
            "the power cannot be taken through a logarithm",
        )?;
        let margin = (reach[0].max(reach[1]) * sweep.width).next_multiple_of(MAX_LANES);
        let pitch = margin + sweep.panel_len();
        let (weight, terms_len) = (alpha / lrn.size as f32, sweep.batch_panels() * pitch + margin);
        Ok(Formula { reach, weight, beta, bias, step: sweep.width, margin, pitch, terms_len })
    }

    /// Where the terms of a panel go, after zeroing the margins around them.
    #[inline(always)]
    fn room<S: Simd>(self, simd: S, terms: &mut [f32], panel: usize) -> &mut [f32] {
        let terms = &mut terms[panel * self.pitch..];
        for start in (0..self.margin).step_by(S::LANES) {
            simd.splat(0.0).store(&mut terms[start..]);
            simd.splat(0.0).store(&mut terms[self.pitch + start..]);
        }
        &mut terms[self.margin..self.pitch]
    }

    #[inline(always)]
    fn lay_out_squares<S: Simd>(self, simd: S, sweep: &Sweep, batch: &mut Batch<'_>, input: usize) {
        for (index, panel) in sweep.panels(simd, &batch.lines).enumerate() {
            let src = panel.of(batch.inputs[input]);
            panel.write::<4>(
                self.room(simd, batch.spare, index),
                #[inline(always)]
                |spot, _| spot.load(src) * spot.load(src),
            );
        }
    }

    /// The sum of a panel's terms from `down` channels below a spot to `up` above it.
    #[inline(always)]
    fn window<S: Simd>(
        self,
        terms: &[f32],
        panel: usize,
        spot: Spot<S>,
        [down, up]: [usize; 2],
    ) -> F32<S> {
        let lowest = &terms[panel * self.pitch + self.margin - down * self.step..];
        spot.sum_of_shifts(lowest, self.step, down + up + 1)
    }

    /// `base^−beta` and `1 / base`, for a window's sum of squares.
    #[inline(always)]
    fn powers<S: Simd>(self, squares: F32<S>) -> [F32<S>; 2] {
        let simd = squares.simd();
        let base = squares.mul_add(simd.splat(self.weight), simd.splat(self.bias));
        if self.beta == 0.75 {
            let inverse = simd.splat(1.0) / base;
            let root = inverse.sqrt();
            [root * root.sqrt(), inverse]
        } else {
            [(base.ln() * -self.beta).exp(), simd.splat(1.0) / base]
        }
    }

    #[inline(always)]
    fn forward<S: Simd>(self, simd: S, sweep: &Sweep, mut batch: Batch<'_>) {
        self.lay_out_squares(simd, sweep, &mut batch, 0);
        for (index, panel) in sweep.panels(simd, &batch.lines).enumerate() {
            let src = panel.of(batch.inputs[0]);
            panel.write::<1>(
                panel.of_mut(batch.output),
                #[inline(always)]
                |spot, _| {
                    spot.load(src)
                        * self.powers(self.window(batch.spare, index, spot, self.reach))[0]
                },
            );
        }
    }

    /// A value gets its own result's gradient, and a share from each window that holds it.
    #[inline(always)]
    fn backward<S: Simd>(self, simd: S, sweep: &Sweep, mut batch: Batch<'_>) {
        self.lay_out_squares(simd, sweep, &mut batch, 1);
        let (squares, shares) = batch.spare.split_at_mut(self.terms_len);
        for (index, panel) in sweep.panels(simd, &batch.lines).enumerate() {
            let (diff_dst, src) = (panel.of(batch.inputs[0]), panel.of(batch.inputs[1]));
            let diff_src = panel.of_mut(batch.output);
            panel.write::<1>(
                self.room(simd, shares, index),
                #[inline(always)]
                |spot, _| {
                    let [power, inverse] =
                        self.powers(self.window(squares, index, spot, self.reach));
                    let own = spot.load(diff_dst) * power;
                    spot.store(diff_src, own);
                    own * spot.load(src) * inverse
                },
            );
        }
        let ([down, up], factor) = (self.reach, -2.0 * self.beta * self.weight);
        for (index, panel) in sweep.panels(simd, &batch.lines).enumerate() {
            let src = panel.of(batch.inputs[1]);
            panel.write::<1>(
                panel.of_mut(batch.output),
                #[inline(always)]
                |spot, own| {
                    let shared = self.window(shares, index, spot, [up, down]);
                    shared.mul_add(spot.load(src) * factor, spot.load(own))
                },
            );
        }
    }
}
