//! Local response normalisation on strips.

use super::{Lrn, LrnBackward};
use crate::Isa;
use crate::lines::{StripRun, Sweep};
use crate::plan::{Call, Choice, Decline, decline_unless};
use oxidnn_simd::{F32, MAX_LANES, Simd, dispatch};

/// The vectors whose windows are summed together.
const UNROLL: usize = 4;

/// The terms of the windows' sums are laid out with zeros between the strips, so that no window
/// needs cutting and one loop sums those of a whole batch.
#[derive(Clone, Copy)]
struct Definition {
    reach: [usize; 2],
    weight: f32,
    beta: f32,
    bias: f32,
    /// The values from one channel to the next in a strip.
    step: usize,
    /// The zeros before each strip's terms, and after the last.
    margin: usize,
    /// The values from one strip's terms to the next.
    pitch: usize,
    /// The values that the terms of a batch take.
    terms_len: usize,
}

pub(super) fn forward(lrn: &Lrn, call: &Call) -> Result<Choice, Decline> {
    let sweep = Sweep::new(call, 1, 1..2);
    let definition = Definition::new(lrn, &sweep, call.isa)?;
    Ok(sweep.choice(call, definition.terms_len, Default::default(), move |sweep, mut args| {
        let isa = args.isa;
        sweep
            .run(&mut args, &|batch| dispatch!(isa, |simd| definition.forward(simd, sweep, batch)));
    }))
}

pub(super) fn backward(gradient: &LrnBackward, call: &Call) -> Result<Choice, Decline> {
    let sweep = Sweep::new(call, 2, 1..2);
    let definition = Definition::new(&gradient.forward, &sweep, call.isa)?;
    Ok(sweep.choice(call, 2 * definition.terms_len, Default::default(), move |sweep, mut args| {
        let isa = args.isa;
        sweep.run(&mut args, &|batch| {
            dispatch!(isa, |simd| definition.backward(simd, sweep, batch))
        });
    }))
}

impl Definition {
    fn new(lrn: &Lrn, sweep: &Sweep, isa: Isa) -> Result<Self, Decline> {
        let (alpha, beta, bias, reach) = (lrn.alpha.0, lrn.beta.0, lrn.bias.0, lrn.reach());
        decline_unless(
            alpha >= 0.0 && bias >= 0.0 && beta != 0.0,
            "the power cannot be taken through a logarithm",
        )?;
        let margin = (reach[0].max(reach[1]) * sweep.width).next_multiple_of(isa.lanes());
        let pitch = margin + sweep.strip_len();
        let (weight, terms_len) =
            (alpha / lrn.size as f32, sweep.batch_strips() * pitch + margin + UNROLL * MAX_LANES);
        Ok(Definition { reach, weight, beta, bias, step: sweep.width, margin, pitch, terms_len })
    }

    /// Where the terms of a strip go, after zeroing the margins around them.
    #[inline(always)]
    fn room<S: Simd>(self, simd: S, terms: &mut [f32], strip: usize) -> &mut [f32] {
        let terms = &mut terms[strip * self.pitch..];
        for start in (0..self.margin).step_by(S::LANES) {
            simd.splat(0.0).store(&mut terms[start..]);
            simd.splat(0.0).store(&mut terms[self.pitch + start..]);
        }
        &mut terms[self.margin..self.pitch]
    }

    /// Replaces the terms of `strips` with the sums from `down` channels below each to `up` above.
    /// The sums lie one margin earlier, and so never overwrite a term that is still needed.
    #[inline(always)]
    fn sum_windows<S: Simd>(
        self,
        simd: S,
        terms: &mut [f32],
        strips: usize,
        [down, up]: [usize; 2],
    ) {
        let block = UNROLL * S::LANES;
        // The last block reads this far. What lay there could be subnormal, and so slow.
        terms[strips * self.pitch + self.margin..][..block].fill(0.0);
        for start in (0..strips * self.pitch - self.margin).step_by(block) {
            let mut rest =
                &terms[start + self.margin - down * self.step..][..(down + up) * self.step + block];
            let mut sums = [simd.splat(0.0); UNROLL];
            while rest.len() >= block {
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum += simd.load(&rest[index * S::LANES..]);
                }
                rest = &rest[self.step..];
            }
            for (sum, lanes) in
                sums.iter().zip(terms[start..start + block].chunks_exact_mut(S::LANES))
            {
                sum.store(lanes);
            }
        }
    }

    /// Leaves the windows' sums of the squares of an input at the start of the batch's scratch.
    #[inline(always)]
    fn sum_squares<S: Simd>(self, simd: S, sweep: &Sweep, batch: &mut StripRun<'_>, input: usize) {
        for (index, strip) in sweep.strips(simd, &batch.lines).enumerate() {
            let src = strip.of(batch.inputs[input]);
            strip.write::<4>(
                self.room(simd, batch.spare, index),
                #[inline(always)]
                |spot, _| spot.load(src) * spot.load(src),
            );
        }
        self.sum_windows(simd, batch.spare, batch.lines.len().div_ceil(sweep.width), self.reach);
    }

    #[inline(always)]
    fn sums(self, terms: &[f32], strip: usize) -> &[f32] {
        &terms[strip * self.pitch..][..self.pitch - self.margin]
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
    fn forward<S: Simd>(self, simd: S, sweep: &Sweep, mut batch: StripRun<'_>) {
        self.sum_squares(simd, sweep, &mut batch, 0);
        for (index, strip) in sweep.strips(simd, &batch.lines).enumerate() {
            let (src, squares) = (strip.of(batch.inputs[0]), self.sums(batch.spare, index));
            strip.write::<1>(
                strip.of_mut(batch.output),
                #[inline(always)]
                |spot, dst| {
                    spot.prefetch(src);
                    spot.prefetch(dst);
                    spot.load(src) * self.powers(spot.load(squares))[0]
                },
            );
        }
    }

    /// A value gets its own result's gradient, and a share from each window that holds it.
    #[inline(always)]
    fn backward<S: Simd>(self, simd: S, sweep: &Sweep, mut batch: StripRun<'_>) {
        self.sum_squares(simd, sweep, &mut batch, 1);
        let (squares, shares) = batch.spare.split_at_mut(self.terms_len);
        for (index, strip) in sweep.strips(simd, &batch.lines).enumerate() {
            let (diff_dst, src) = (strip.of(batch.inputs[0]), strip.of(batch.inputs[1]));
            let (squares, diff_src) = (self.sums(squares, index), strip.of_mut(batch.output));
            strip.write::<1>(
                self.room(simd, shares, index),
                #[inline(always)]
                |spot, _| {
                    spot.prefetch(diff_dst);
                    spot.prefetch(src);
                    spot.prefetch(diff_src);
                    let [power, inverse] = self.powers(spot.load(squares));
                    let own = spot.load(diff_dst) * power;
                    spot.store(diff_src, own);
                    own * spot.load(src) * inverse
                },
            );
        }
        let ([down, up], factor) = (self.reach, -2.0 * self.beta * self.weight);
        self.sum_windows(simd, shares, batch.lines.len().div_ceil(sweep.width), [up, down]);
        for (index, strip) in sweep.strips(simd, &batch.lines).enumerate() {
            let (src, shares) = (strip.of(batch.inputs[1]), self.sums(shares, index));
            strip.write::<4>(
                strip.of_mut(batch.output),
                #[inline(always)]
                |spot, own| spot.load(shares).mul_add(spot.load(src) * factor, spot.load(own)),
            );
        }
    }
}
