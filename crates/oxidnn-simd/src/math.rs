//! Elementary functions on vectors.
//!
//! Each states its greatest error in units in the last place (ULP), which holds on every
//! instruction set. NaN gives NaN. The polynomials are weighted minimax fits on the ranges named.

use crate::{F32, Lanewise};
use std::f32::consts::{LN_2, LOG2_E};

/// ln 2 in two parts. The first has few bits, so that its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = -2.121_944_4e-4;
/// Adding this to a small number rounds it to a whole one, `n`. The low bits are then the exponent of `2^n`.
const ROUNDER: f32 = 12_582_912.0 + 127.0;
/// The least argument whose exponential is a normal number.
const EXP_UNDERFLOW: f32 = -87.336_54;

/// `(e^r - 1 - r) / r^2` for `|r| <= 0.35`.
const EXP: [f32; 5] = [0.001_394_758_5, 0.008_367_239_5, 0.041_666_266, 0.166_665_38, 0.5];
/// `2^r` for `|r| <= 0.5`.
const EXP2: [f32; 7] =
    [0.000_154_686_28, 0.001_338_780_9, 0.009_618_036, 0.055_503_68, 0.240_226_5, LN_2, 1.0];
/// `(ln(1 + f) - f) / f^2` for `|f| <= 1/3`.
const LN: [f32; 9] = [
    -0.133_117_32,
    0.140_062_29,
    -0.120_781_52,
    0.140_008_24,
    -0.166_895_03,
    0.200_107_71,
    -0.249_995_07,
    0.333_332_1,
    -0.5,
];
/// `(tanh(x) / x - 1) / x^2` in `x^2`, for `|x| <= 0.625`.
const TANH: [f32; 5] =
    [-0.005_717_044_7, 0.020_650_586, -0.053_743_497, 0.133_314_91, -0.333_332_84];
/// `erf(x) / x - 1` in `x^2`, for `|x| <= 1`.
const ERF: [f32; 7] = [
    7.889_123e-5,
    -0.000_802_084_2,
    0.005_189_535_7,
    -0.026_854_444,
    0.112_836,
    -0.376_126_26,
    0.128_379_17,
];
/// `ln(1 - erf(x))` in `x - 1`, for `1 <= x <= 4`.
const LN_ERFC: [f32; 7] = [
    0.000_154_234_61,
    -0.001_713_626,
    0.009_749_345_5,
    -0.041_424_546,
    -0.843_135_36,
    -2.638_965_6,
    -1.849_605_6,
];

/// `log2(2 Φ(−x)) / x`, for `0 <= x <= 6`. Beyond that it keeps falling.
const LOG2_NORMAL_TAIL: [f32; 8] = [
    -0.000_001_243_826_1,
    0.000_020_681_779,
    -0.000_100_294_86,
    -0.000_333_856_85,
    0.007_301_605_3,
    -0.052_643_41,
    -0.459_167_18,
    -1.151_108_9,
];

impl<S: Lanewise> F32<S> {
    /// Horner's rule, highest power first.
    #[inline(always)]
    fn polynomial<const N: usize>(self, coefficients: [f32; N]) -> Self {
        let mut sum = self.constant(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            sum = sum.mul_add(self, self.constant(coefficient));
        }
        sum
    }

    /// For a finite `self`, gives `r` and `2^n` with `e^self = e^r * 2^n`. The power is infinite if `n` is 128.
    #[inline(always)]
    fn reduce_for_exp(self) -> (Self, Self) {
        let rounded = self.mul_add(self.constant(LOG2_E), self.constant(ROUNDER));
        let n = rounded - ROUNDER;
        let r = n.mul_add(self.constant(-LN_2_LOW), n.mul_add(self.constant(-LN_2_HIGH), self));
        (r, rounded.power_of_two())
    }

    /// `2^n`, of `n + ROUNDER`.
    #[inline(always)]
    fn power_of_two(self) -> Self {
        self.with(self.simd.bits_to_exponent(self.raw))
    }

    /// Half of a power of two, even of the infinite one.
    #[inline(always)]
    fn lower_power(self) -> Self {
        self.add_bits(self.constant(f32::from_bits((1u32 << 23).wrapping_neg())))
    }

    /// `e^self - 1` for `|self| <= 0.35`.
    #[inline(always)]
    fn small_exp_m1(self) -> Self {
        self.polynomial(EXP).mul_add(self * self, self)
    }

    #[inline(always)]
    fn add_bits(self, other: Self) -> Self {
        self.with(self.simd.bits_add(self.raw, other.raw))
    }

    /// `e^self`, within 2 ULP. A result that would be subnormal, and so slow to use, is 0.
    #[inline(always)]
    pub fn exp(self) -> Self {
        let (r, power) = self.at_most(self.constant(89.0)).reduce_for_exp();
        // 2^n itself can overflow where the result does not, so a factor 2 moves between the two.
        let large = self.gt(self.constant(1.0));
        let factor = large.select(self.constant(2.0), self.constant(1.0));
        let result =
            r.small_exp_m1().mul_add(factor, factor) * large.select(power.lower_power(), power);
        self.lt(self.constant(EXP_UNDERFLOW)).select(self.constant(0.0), result)
    }

    /// [`F32::exp`] in fewer instructions, for a `self` that is known not to be positive.
    #[inline(always)]
    pub fn exp_non_positive(self) -> Self {
        self.lt(self.constant(EXP_UNDERFLOW)).select(self.constant(0.0), self.moderate_exp())
    }

    /// `e^self - 1`, within 3 ULP, and so accurate near 0.
    #[inline(always)]
    pub fn exp_m1(self) -> Self {
        let (r, power) =
            self.at_least(self.constant(-20.0)).at_most(self.constant(89.0)).reduce_for_exp();
        let half_power = power.lower_power();
        let result = r.small_exp_m1().mul_add(half_power, half_power - 0.5) * 2.0;
        // Halving would cost a tiny argument its last bit.
        self.abs().lt(self.constant(1e-10)).select(self, result)
    }

    /// The natural logarithm, within 2 ULP: −∞ at 0, and NaN below.
    #[inline(always)]
    pub fn ln(self) -> Self {
        const TWO_THIRDS: u32 = 0x3F2A_AAAB;
        const MANTISSA_STEPS: f32 = (1 << 23) as f32;
        let zero = self.constant(0.0);
        let subnormal = self.lt(self.constant(f32::MIN_POSITIVE));
        let normal = subnormal.select(self * MANTISSA_STEPS, self);

        // normal = (1 + f) * 2^n, with 1 + f between 2/3 and 4/3.
        let shifted = normal.add_bits(self.constant(f32::from_bits(TWO_THIRDS.wrapping_neg())));
        let f = shifted.keep_bits(0x007F_FFFF).add_bits(self.constant(f32::from_bits(TWO_THIRDS)))
            - 1.0;
        let exponent_field =
            self.with(self.simd.bits_as_integer(shifted.keep_bits(0xFF80_0000).raw));
        let n = exponent_field.mul_add(
            self.constant(1.0 / MANTISSA_STEPS),
            subnormal.select(self.constant(-23.0), zero),
        );

        let small_terms = f.polynomial(LN).mul_add(f * f, n * LN_2_LOW) + f;
        let result = n.mul_add(self.constant(LN_2_HIGH), small_terms);
        let result = self.lt(self.constant(f32::INFINITY)).select(result, self);
        let outside_domain =
            self.eq(zero).select(self.constant(f32::NEG_INFINITY), self.constant(f32::NAN));
        self.gt(zero).select(result, outside_domain)
    }

    /// `ln(1 + self)`, within 3 ULP, and so accurate near 0.
    #[inline(always)]
    pub fn ln_1p(self) -> Self {
        let sum = self + 1.0;
        // What rounding the sum lost, times the logarithm's slope.
        let correction = (self - (sum - 1.0)) / sum;
        sum.ln() + correction.is_nan().select(self.constant(0.0), correction)
    }

    /// The hyperbolic tangent, within 2 ULP.
    #[inline(always)]
    pub fn tanh(self) -> Self {
        let (size, square) = (self.abs(), self * self);
        let near_zero = (square.polynomial(TANH) * square).mul_add(size, size);
        let growth = (size.at_most(self.constant(10.0)) * 2.0).moderate_exp();
        let further_out = self.constant(1.0) - self.constant(2.0) / (growth + 1.0);
        size.lt(self.constant(0.625)).select(near_zero, further_out).times_sign_of(self)
    }

    /// The error function, within 2 ULP.
    #[inline(always)]
    pub fn erf(self) -> Self {
        let (size, one) = (self.abs(), self.constant(1.0));
        let near_zero = (self * self).polynomial(ERF).mul_add(size, size);
        let further_out =
            one - (size.at_most(self.constant(4.0)) - one).polynomial(LN_ERFC).moderate_exp();
        size.lt(one).select(near_zero, further_out).times_sign_of(self)
    }

    /// The probability that a standard normal variable is less than `self`, within 2e-7.
    #[inline(always)]
    pub fn normal_distribution(self) -> Self {
        let size = self.abs();
        // Only the absolute error counts, so the exponent needs no second part.
        let exponent = size.polynomial(LOG2_NORMAL_TAIL).mul_add(size, self.constant(-1.0));
        let rounded = exponent + ROUNDER;
        let tail = (exponent - (rounded - ROUNDER)).polynomial(EXP2) * rounded.power_of_two();
        let tail = exponent.lt(self.constant(-126.0)).select(self.constant(0.0), tail);
        self.lt(self.constant(0.0)).select(tail, self.constant(1.0) - tail)
    }

    /// `1 / (1 + e^-self)`, within 3 ULP. A result that would be subnormal is 0.
    #[inline(always)]
    pub fn sigmoid(self) -> Self {
        let (one, decay) = (self.constant(1.0), (-self.abs()).exp_non_positive());
        self.lt(self.constant(0.0)).select(decay, one) / (decay + one)
    }

    /// `self * sigmoid(gate)`, within 4 ULP and in fewer instructions. It is 0 where the sigmoid would be
    /// subnormal, even if `self` is −∞.
    #[inline(always)]
    pub fn times_sigmoid(self, gate: Self) -> Self {
        // At the lower bound, the power of two is infinite.
        let bounded = gate.at_most(self.constant(87.0)).at_least(self.constant(-89.0));
        let (r, power) = (-bounded).reduce_for_exp();
        let one = self.constant(1.0);
        let growth = r.polynomial(EXP).mul_add(r, one).mul_add(r, one);
        self.at_least(self.constant(f32::MIN)) / growth.mul_add(power, one)
    }

    /// `e^self` for a `self` that is known to lie within ±87.
    #[inline(always)]
    fn moderate_exp(self) -> Self {
        let (r, power) = self.reduce_for_exp();
        r.small_exp_m1().mul_add(power, power)
    }
}
