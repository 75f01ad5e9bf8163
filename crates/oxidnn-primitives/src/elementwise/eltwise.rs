//! Functions of one element.

use super::lanes::{Operand, map_bundles, map_lanes};
use crate::{Isa, Result, ensure};
use oxidnn_simd::{F32, Lanewise, Simd, dispatch};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::hash;

pub(super) const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
pub(super) const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
/// The tanh form of GELU is `x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x^3)`.
pub(super) const GELU_LINEAR: f64 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
pub(super) const GELU_CUBIC: f64 = 0.044715 * GELU_LINEAR;

/// A function of one element, `x`. NaN stays NaN, and an infinity gives the function's limit.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Eltwise {
    /// `max(x, 0)`.
    Relu,
    /// `x` held within 0 and 6.
    Relu6,
    /// `x` held within bounds.
    Clip {
        /// The lower bound.
        min: f32,
        /// The upper bound, which may not be less.
        max: f32,
    },
    /// `x` if it is positive, and else `slope * x`.
    LeakyRelu {
        /// The slope below zero.
        slope: f32,
    },
    /// `x` if it is positive, and else `alpha * (e^x - 1)`.
    Elu {
        /// How far below zero the function levels off.
        alpha: f32,
    },
    /// 1.0507 times [`Eltwise::Elu`] with an `alpha` of 1.6733.
    Selu,
    /// `x / 2 * (1 + erf(x / √2))`.
    Gelu,
    /// `x / 2 * (1 + tanh(√(2 / π) * (x + 0.044715 * x^3)))`.
    GeluTanh,
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x / (1 + |x|)`.
    Softsign,
    /// `ln(1 + e^(beta * x)) / beta`, without overflow.
    Softplus {
        /// The sharpness of the bend, which may not be 0.
        beta: f32,
        /// Once `beta * x` exceeds this, the result is `x`. It may be infinite.
        threshold: f32,
    },
    /// `slope * x + offset`, held within 0 and 1.
    HardSigmoid {
        /// The slope between the bounds.
        slope: f32,
        /// The value at 0.
        offset: f32,
    },
    /// `x * relu6(x + 3) / 6`.
    HardSwish,
    /// `x * sigmoid(x)`, also called swish.
    Silu,
    /// `x * tanh(ln(1 + e^x))`.
    Mish,
    /// `scale * x + shift`.
    Linear {
        /// The factor.
        scale: f32,
        /// What is added to the product.
        shift: f32,
    },
    /// `|x|`.
    Abs,
    /// The square root.
    Sqrt,
    /// `e^x`.
    Exp,
    /// The natural logarithm.
    Log,
    /// The error function.
    Erf,
    /// `x * x`.
    Square,
    /// `1 / x`.
    Reciprocal,
    /// The nearest whole number, with ties to the even one. Its gradient is 0.
    Round,
}

impl Eltwise {
    pub(crate) fn validate(self, operation: &'static str) -> Result<()> {
        match self {
            Eltwise::Clip { min, max } => {
                ensure!(min <= max, operation, "clip's bounds {min} and {max} are not in order");
            }
            Eltwise::Softplus { beta, threshold } => ensure!(
                beta.is_normal() && !threshold.is_nan(),
                operation,
                "softplus needs a finite beta other than 0 and a threshold, got {beta} and {threshold}"
            ),
            _ => {}
        }
        Ok(())
    }

    /// The bounds, if the function only holds values within bounds. Kernels fuse that in registers.
    pub(crate) fn as_clamp(self) -> Option<[f32; 2]> {
        match self {
            Eltwise::Relu => Some([0.0, f32::INFINITY]),
            Eltwise::Relu6 => Some([0.0, 6.0]),
            Eltwise::Clip { min, max } => Some([min, max]),
            _ => None,
        }
    }

    /// Replaces each value by the function of it.
    pub(crate) fn apply(self, isa: Isa, values: &mut [f32]) {
        self.map(isa, Operand::Dst, values);
    }

    /// Writes the function of each element of `src` to `dst`.
    pub(crate) fn map(self, isa: Isa, src: Operand<'_>, dst: &mut [f32]) {
        dispatch!(isa, |simd| self.map_vectors(simd, src, dst));
    }

    #[inline(always)]
    fn map_vectors<S: Simd>(self, simd: S, src: Operand<'_>, dst: &mut [f32]) {
        use Eltwise::*;
        let (zero, one) = (simd.splat(0.0), simd.splat(1.0));
        match self {
            Relu | Relu6 | Clip { .. } => {
                let [min, max] = self.as_clamp().expect("these functions are clamps");
                map_lanes!(simd, dst, |x = src| clamp(x, min, max));
            }
            LeakyRelu { slope } => map_lanes!(simd, dst, |x = src| x.gt(zero).select(x, x * slope)),
            Elu { .. } | Selu => {
                let [above, below] = self.elu_factors().map(|factor| factor as f32);
                map_lanes!(simd, dst, |x = src| x.gt(zero).select(x * above, x.exp_m1() * below));
            }
            Gelu => map_bundles!(simd, dst, |x = src| gelu(x)),
            GeluTanh => map_bundles!(simd, dst, |x = src| x.times_sigmoid(gelu_argument(x))),
            Sigmoid => map_bundles!(simd, dst, |x = src| x.sigmoid()),
            Tanh => map_bundles!(simd, dst, |x = src| x.tanh()),
            Softsign => map_lanes!(simd, dst, |x = src| {
                let finite = clamp(x, f32::MIN, f32::MAX);
                finite / (finite.abs() + one)
            }),
            Softplus { beta, threshold } => map_lanes!(simd, dst, |x = src| {
                let scaled = x * beta;
                let ramp = scaled.gt(zero).select(x, zero);
                let bent = (-scaled.abs()).exp_non_positive().ln_1p().mul_add(simd.splat(beta.recip()), ramp);
                scaled.gt(simd.splat(threshold)).select(x, bent)
            }),
            HardSigmoid { slope, offset } => {
                map_lanes!(simd, dst, |x = src| clamp(x * slope + offset, 0.0, 1.0));
            }
            HardSwish => map_lanes!(simd, dst, |x = src| hard_swish(x)),
            Silu => map_bundles!(simd, dst, |x = src| x.times_sigmoid(x)),
            Mish => map_lanes!(simd, dst, |x = src| {
                // tanh(ln(1 + e)) is n / (n + 2) with n = e * (e + 2), and 1 from x = 20 on.
                let e = x.at_most(simd.splat(20.0)).exp();
                let n = e * (e + 2.0);
                gated(x, n / (n + 2.0))
            }),
            Linear { scale, shift } => {
                map_lanes!(simd, dst, |x = src| x.mul_add(simd.splat(scale), simd.splat(shift)));
            }
            Abs => map_lanes!(simd, dst, |x = src| x.abs()),
            Sqrt => map_lanes!(simd, dst, |x = src| x.sqrt()),
            Exp => map_bundles!(simd, dst, |x = src| x.exp()),
            Log => map_lanes!(simd, dst, |x = src| x.ln()),
            Erf => map_bundles!(simd, dst, |x = src| x.erf()),
            Square => map_lanes!(simd, dst, |x = src| x * x),
            Reciprocal => map_lanes!(simd, dst, |x = src| one / x),
            Round => map_lanes!(simd, dst, |x = src| x.round()),
        }
    }

    pub(crate) fn reference(self, x: f64) -> f64 {
        use Eltwise::*;
        let gated = |gate: f64| if gate == 0.0 { 0.0 } else { x * gate };
        match self {
            Relu => x.clamp(0.0, f64::INFINITY),
            Relu6 => x.clamp(0.0, 6.0),
            Clip { min, max } => x.clamp(min.into(), max.into()),
            LeakyRelu { .. } if x > 0.0 => x,
            LeakyRelu { slope } => f64::from(slope) * x,
            Elu { .. } | Selu if x > 0.0 => self.elu_factors()[0] * x,
            Elu { .. } | Selu => self.elu_factors()[1] * x.exp_m1(),
            Gelu => gated(libm::erfc(-x * FRAC_1_SQRT_2) / 2.0),
            GeluTanh => gated(Sigmoid.reference(GELU_LINEAR * x + GELU_CUBIC * x.powi(3))),
            Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Tanh => x.tanh(),
            Softsign if x.is_infinite() => x.signum(),
            Softsign => x / (1.0 + x.abs()),
            Softplus { beta, threshold } if f64::from(beta) * x > threshold.into() => x,
            Softplus { beta, .. } => softplus(f64::from(beta) * x) / f64::from(beta),
            HardSigmoid { slope, offset } => {
                (f64::from(slope) * x + f64::from(offset)).clamp(0.0, 1.0)
            }
            HardSwish => gated((x + 3.0).clamp(0.0, 6.0) / 6.0),
            Silu => gated(Sigmoid.reference(x)),
            Mish => gated(softplus(x).tanh()),
            Linear { scale, shift } => f64::from(scale) * x + f64::from(shift),
            Abs => x.abs(),
            Sqrt => x.sqrt(),
            Exp => x.exp(),
            Log => x.ln(),
            Erf => libm::erf(x),
            Square => x * x,
            Reciprocal => x.recip(),
            Round => x.round_ties_even(),
        }
    }

    /// For ELU and SELU, the factors of `x` above zero and of `e^x - 1` below.
    pub(super) fn elu_factors(self) -> [f64; 2] {
        match self {
            Eltwise::Elu { alpha } => [1.0, alpha.into()],
            _ => [SELU_SCALE, SELU_SCALE * SELU_ALPHA],
        }
    }

    fn key(self) -> impl Eq + hash::Hash {
        let parameters = match self {
            Eltwise::LeakyRelu { slope: only } | Eltwise::Elu { alpha: only } => [only, 0.0],
            Eltwise::Clip { min, max } => [min, max],
            Eltwise::Softplus { beta, threshold } => [beta, threshold],
            Eltwise::HardSigmoid { slope, offset } => [slope, offset],
            Eltwise::Linear { scale, shift } => [scale, shift],
            _ => [0.0; 2],
        };
        (std::mem::discriminant(&self), parameters.map(f32::to_bits))
    }
}

#[inline(always)]
pub(crate) fn clamp<S: Simd>(x: F32<S>, min: f32, max: f32) -> F32<S> {
    x.at_least(x.simd().splat(min)).at_most(x.simd().splat(max))
}

#[inline(always)]
pub(crate) fn hard_swish<S: Simd>(x: F32<S>) -> F32<S> {
    gated(x, clamp(x + 3.0, 0.0, 6.0) * (1.0 / 6.0))
}

#[inline(always)]
pub(crate) fn gelu<S: Lanewise>(x: F32<S>) -> F32<S> {
    gated(x, x.normal_distribution())
}

/// `x * gate` for a gate that is 0 at −∞, where the product should be 0 too.
#[inline(always)]
fn gated<S: Lanewise>(x: F32<S>, gate: F32<S>) -> F32<S> {
    x.at_least(x.constant(f32::MIN)) * gate
}

#[inline(always)]
pub(super) fn gelu_argument<S: Lanewise>(x: F32<S>) -> F32<S> {
    (x * x).mul_add(x.constant(GELU_CUBIC as f32), x.constant(GELU_LINEAR as f32)) * x
}

pub(super) fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

impl PartialEq for Eltwise {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Eltwise {}

impl hash::Hash for Eltwise {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}
