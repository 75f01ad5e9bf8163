//! The kernels of sines in `f32`.

use super::typed::{Refusal, map};
use crate::Isa;
use bytemuck::{cast_slice, cast_slice_mut};
use oxidnn_simd::dispatch;
use std::f64::consts::FRAC_1_PI;

/// π/2 in two parts. The first has 31 bits, so its product with a whole number below 2²² is exact.
const HALF_PI: [f64; 2] = [1.570_796_326_734_125_6, 6.077_100_506_506_192e-11];
/// Up to this size, an angle has fewer than 2²² quarter turns.
const MAX_ANGLE: f32 = 6.5e6;
/// Adding this to a small number rounds it to a whole one, which then lies in the low bits.
const ROUNDER: f64 = 6_755_399_441_055_744.0;
/// The Taylor series of `sin(r) / r` in `r²`, highest power first. Within ±π/2 it is good to 2e-16.
const SINE: [f64; 10] = {
    let (mut terms, mut power) = ([1.0; 10], 1);
    while power < 10 {
        terms[9 - power] = -terms[10 - power] / (2 * power * (2 * power + 1)) as f64;
        power += 1;
    }
    terms
};

/// The sine or cosine of `f32` angles. It is found in `f64`, because the angles of rotary
/// embeddings are large, and taking whole turns from them in `f32` would leave few good bits.
pub(super) fn wave(isa: Isa, src: &[u8], dst: &mut [u8], is_cosine: bool) -> Result<(), Refusal> {
    let shift = if is_cosine { 0.5 } else { 0.0 };
    map(
        isa,
        [src, &[], &[]],
        dst,
        #[inline(always)]
        move |x: f32| {
            // x + shift·π = r + k·π, whose sine is that of r, negated if k is odd.
            let rounded = f64::from(x) * FRAC_1_PI + shift + ROUNDER;
            let quarters = 2.0 * (rounded - ROUNDER - shift);
            let r = f64::from(x) - quarters * HALF_PI[0] - quarters * HALF_PI[1];
            let mut series = SINE[0];
            for term in &SINE[1..] {
                series = series * (r * r) + term;
            }
            f64::from_bits((r * series).to_bits() ^ (rounded.to_bits() << 63)) as f32
        },
    )?;
    let angles: &[f32] = cast_slice(src);
    if angles.iter().fold(false, |found, x| found | (x.abs() > MAX_ANGLE)) {
        let function = if is_cosine { f64::cos } else { f64::sin };
        let pairs = cast_slice_mut::<_, f32>(dst).iter_mut().zip(angles);
        for (dst, &x) in pairs.filter(|(_, x)| x.abs() > MAX_ANGLE) {
            *dst = function(x.into()) as f32;
        }
    }
    Ok(())
}

/// π in three parts. The first two have 11 bits, so their products with a whole number below 2¹³ are exact.
const PI_PARTS: [f32; 3] = [3.140_625, 9.675_026e-4, 1.509_958e-7];
/// Up to this size, an angle has fewer than 2¹³ half turns.
const MAX_SNAKE_ANGLE: f32 = 25_000.0;
/// As [`ROUNDER`], in `f32`.
const SINGLE_ROUNDER: f32 = 12_582_912.0;

/// The square drops the sine's sign, and the sum with `x` hides its last bits, so `f32` serves.
pub(super) fn snake(isa: Isa, tiles: [&[u8]; 3], dst: &mut [u8]) -> Result<(), Refusal> {
    let ([x, frequency, gain], dst): ([&[f32]; 3], &mut [f32]) =
        (tiles.map(cast_slice), cast_slice_mut(dst));
    let operands = || x.iter().zip(frequency).zip(gain);
    let has_large = dispatch!(isa, |_simd| {
        let mut has_large = false;
        for (dst, ((x, frequency), gain)) in dst.iter_mut().zip(operands()) {
            let angle = x * frequency;
            let turns = angle * FRAC_1_PI as f32 + SINGLE_ROUNDER - SINGLE_ROUNDER;
            let r = angle - turns * PI_PARTS[0] - turns * PI_PARTS[1] - turns * PI_PARTS[2];
            let mut series = SINE[3] as f32;
            for &term in &SINE[4..] {
                series = series * (r * r) + term as f32;
            }
            *dst = x + gain * ((r * series) * (r * series));
            has_large |= angle.abs() > MAX_SNAKE_ANGLE;
        }
        has_large
    });
    if has_large {
        for (dst, ((x, frequency), gain)) in dst.iter_mut().zip(operands()) {
            if (x * frequency).abs() > MAX_SNAKE_ANGLE {
                *dst = x + gain * f64::from(x * frequency).sin().powi(2) as f32;
            }
        }
    }
    Ok(())
}
