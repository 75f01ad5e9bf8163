//! Softmax on strips.

use super::{Softmax, SoftmaxBackward};
use crate::lines::{StripRun, Sweep};
use crate::plan::{Call, Choice, Decline};
use oxidnn_simd::{Simd, dispatch};

#[derive(Clone, Copy)]
struct Definition {
    log: bool,
    /// The inverse of the temperature.
    sharpness: f32,
}

pub(super) fn forward(softmax: &Softmax, call: &Call) -> Result<Choice, Decline> {
    let (definition, sweep) = prepare(softmax, call, 1);
    Ok(sweep.choice(call, 0, Default::default(), move |sweep, mut args| {
        let isa = args.isa;
        sweep
            .run(&mut args, &|batch| dispatch!(isa, |simd| definition.forward(simd, sweep, batch)));
    }))
}

pub(super) fn backward(gradient: &SoftmaxBackward, call: &Call) -> Result<Choice, Decline> {
    let (definition, sweep) = prepare(&gradient.forward, call, 2);
    Ok(sweep.choice(call, 0, Default::default(), move |sweep, mut args| {
        let isa = args.isa;
        sweep.run(&mut args, &|batch| {
            dispatch!(isa, |simd| definition.backward(simd, sweep, batch))
        });
    }))
}

fn prepare(softmax: &Softmax, call: &Call, operands: usize) -> (Definition, Sweep) {
    let &Softmax { axis, log, temperature, .. } = softmax;
    (
        Definition { log, sharpness: temperature.0.recip() },
        Sweep::new(call, operands, axis..axis + 1),
    )
}

impl Definition {
    /// Where the maximum is not finite, or a value is NaN, some `z` is NaN and so is the sum.
    #[inline(always)]
    fn forward<S: Simd>(self, simd: S, sweep: &Sweep, batch: StripRun<'_>) {
        for strip in sweep.strips(simd, &batch.lines) {
            let (src, dst) = (strip.of(batch.inputs[0]), strip.of_mut(batch.output));
            let max = strip.max(src);
            let (zero, one) = (simd.splat(0.0), simd.splat(1.0));
            let (factor, addend) = if self.log {
                let rest = strip.sum_of_powers_less_one(
                    #[inline(always)]
                    |spot| {
                        spot.prefetch(src);
                        spot.prefetch(dst);
                        let z = (spot.load(src) - max) * self.sharpness;
                        spot.store(dst, z);
                        z
                    },
                );
                (one, -rest.ln_1p())
            } else {
                let [sum] = strip.sums::<2, 1>(
                    #[inline(always)]
                    |spot| {
                        spot.prefetch(src);
                        spot.prefetch(dst);
                        let power = ((spot.load(src) - max) * self.sharpness).exp_non_positive();
                        spot.store(dst, power);
                        [power]
                    },
                );
                (one / sum, zero)
            };
            strip.write::<4>(
                dst,
                #[inline(always)]
                |spot, dst| spot.load(dst).mul_add(factor, addend),
            );
        }
    }

    #[inline(always)]
    fn backward<S: Simd>(self, simd: S, sweep: &Sweep, batch: StripRun<'_>) {
        for strip in sweep.strips(simd, &batch.lines) {
            let (diff_dst, dst) = (strip.of(batch.inputs[0]), strip.of(batch.inputs[1]));
            let diff_src = strip.of_mut(batch.output);
            if self.log {
                let [sum] = strip.sums::<4, 1>(
                    #[inline(always)]
                    |spot| [spot.load(diff_dst)],
                );
                strip.write::<1>(
                    diff_src,
                    #[inline(always)]
                    |spot, _| {
                        spot.load(dst).exp().mul_add(-sum, spot.load(diff_dst)) * self.sharpness
                    },
                );
            } else {
                let [sum] = strip.sums::<4, 1>(
                    #[inline(always)]
                    |spot| [spot.load(diff_dst) * spot.load(dst)],
                );
                strip.write::<4>(
                    diff_src,
                    #[inline(always)]
                    |spot, _| (spot.load(diff_dst) - sum) * spot.load(dst) * self.sharpness,
                );
            }
        }
    }
}
