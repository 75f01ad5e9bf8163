//! The derivatives of the functions of one element.

use super::Eltwise;
use super::eltwise::{GELU_CUBIC, GELU_LINEAR, clamp, gelu_argument, softplus};
use super::lanes::{Operand, map_lanes};
use crate::Isa;
use oxidnn_simd::{F32, Simd, dispatch};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

/// The standard normal density at 0.
const NORMAL_PEAK: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;
/// Beyond this, the slope of `x` times a gate is 0 or 1. Holding `x` within it avoids `∞ * 0`.
const SATURATED: f32 = 1000.0;

impl Eltwise {
    /// Whether the gradient can be computed from the result, so that the source need not be kept.
    /// See [`UnaryBackward::reading_dst`](crate::UnaryBackward::reading_dst).
    #[doc(hidden)]
    pub fn gradient_follows_from_dst(self) -> bool {
        use Eltwise::*;
        match self {
            Relu | Relu6 | Selu | Sigmoid | Tanh | Sqrt | Exp | Reciprocal => true,
            HardSigmoid { .. } | Linear { .. } => true,
            LeakyRelu { slope: below } | Elu { alpha: below } => below >= 0.0,
            _ => false,
        }
    }
}

/// The derivative of a function, at a saved value: its argument `x` or its result `y`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Derivative {
    pub(crate) function: Eltwise,
    pub(crate) reads_dst: bool,
}

impl Derivative {
    /// Writes each element of `diff_dst`, times the derivative at that of `saved`, to `diff_src`.
    pub(crate) fn map(self, isa: Isa, [diff_dst, saved]: [Operand<'_>; 2], diff_src: &mut [f32]) {
        dispatch!(isa, |simd| self.map_vectors(simd, diff_dst, saved, diff_src));
    }

    #[inline(always)]
    fn map_vectors<S: Simd>(
        self,
        simd: S,
        diff_dst: Operand<'_>,
        saved: Operand<'_>,
        diff_src: &mut [f32],
    ) {
        use Eltwise::*;
        let Derivative { function, reads_dst } = self;
        let (zero, one) = (simd.splat(0.0), simd.splat(1.0));
        macro_rules! gradient {
            (|$dy:ident, $saved:ident| $body:expr) => {
                map_lanes!(simd, diff_src, |$dy = diff_dst, $saved = saved| $body)
            };
        }
        match function {
            Relu | Relu6 | Clip { .. } => {
                let [first, last] = match function {
                    Clip { min, max } => [min, max],
                    Relu6 => [0f32.next_up(), 6f32.next_down()],
                    _ => [0f32.next_up(), f32::INFINITY],
                };
                let (first, last) = (simd.splat(first), simd.splat(last));
                gradient!(|dy, x| (x.ge(first) & x.le(last)).select(dy, zero));
            }
            LeakyRelu { slope } => gradient!(|dy, x| x.gt(zero).select(dy, dy * slope)),
            Elu { .. } | Selu => {
                let [above, below] = function.elu_factors().map(|factor| factor as f32);
                gradient!(|dy, saved| {
                    let curved =
                        if reads_dst { saved + below } else { saved.exp_non_positive() * below };
                    dy * saved.gt(zero).select(simd.splat(above), curved)
                });
            }
            Gelu => gradient!(|dy, x| {
                let x = clamp(x, -SATURATED, SATURATED);
                dy * (x * x * -0.5)
                    .exp_non_positive()
                    .mul_add(x * NORMAL_PEAK as f32, x.normal_distribution())
            }),
            GeluTanh => gradient!(|dy, x| {
                let x = clamp(x, -SATURATED, SATURATED);
                let steepness = x * x * (3.0 * GELU_CUBIC) as f32 + GELU_LINEAR as f32;
                dy * gated_slope(x * steepness, gelu_argument(x).sigmoid())
            }),
            Sigmoid => gradient!(|dy, saved| {
                let y = if reads_dst { saved } else { (-saved.abs()).sigmoid() };
                dy * (y * (one - y))
            }),
            Tanh => gradient!(|dy, saved| {
                let y = if reads_dst { saved } else { saved.tanh() };
                dy * ((one - y) * (one + y))
            }),
            Softsign => gradient!(|dy, x| dy / ((x.abs() + one) * (x.abs() + one))),
            Softplus { beta, threshold } => gradient!(|dy, x| {
                let scaled = x * beta;
                scaled.gt(simd.splat(threshold)).select(dy, dy * scaled.sigmoid())
            }),
            HardSigmoid { slope, offset } => gradient!(|dy, saved| {
                let y = if reads_dst { saved } else { saved * slope + offset };
                (y.gt(zero) & y.lt(one)).select(dy * slope, zero)
            }),
            HardSwish => gradient!(|dy, x| {
                let above = x.ge(simd.splat(3.0)).select(dy, dy * (x * (1.0 / 3.0) + 0.5));
                x.le(simd.splat(-3.0)).select(zero, above)
            }),
            Silu => {
                gradient!(|dy, x| dy * gated_slope(clamp(x, -SATURATED, SATURATED), x.sigmoid()))
            }
            Mish => gradient!(|dy, x| {
                // As in the function itself, the gate is n / (n + 2).
                let x = clamp(x, -SATURATED, 20.0);
                let e = x.exp();
                let n = e * (e + 2.0);
                let inverse = one / (n + 2.0);
                dy * ((x * 4.0 * e * (e + one)).mul_add(inverse, n) * inverse)
            }),
            Linear { scale, .. } => map_lanes!(simd, diff_src, |dy = diff_dst| dy * scale),
            Abs => gradient!(|dy, x| x.abs().gt(zero).select(dy.times_sign_of(x), zero)),
            Sqrt => gradient!(|dy, saved| dy * 0.5 / if reads_dst { saved } else { saved.sqrt() }),
            Exp => gradient!(|dy, saved| dy * if reads_dst { saved } else { saved.exp() }),
            Log => gradient!(|dy, x| dy / x),
            Erf => gradient!(|dy, x| dy * ((-(x * x)).exp_non_positive() * FRAC_2_SQRT_PI as f32)),
            Round => gradient!(|_dy, _x| zero),
            Square => gradient!(|dy, x| dy * x * 2.0),
            Reciprocal => gradient!(|dy, saved| {
                let y = if reads_dst { saved } else { one / saved };
                -dy * y * y
            }),
        }
    }

    pub(crate) fn reference(self, dy: f64, saved: f64) -> f64 {
        use Eltwise::*;
        let Derivative { function, reads_dst } = self;
        let (x, y) = (saved, if reads_dst { saved } else { function.reference(saved) });
        let passes = |open: bool| if open { dy } else { 0.0 };
        let gated = |gate: f64, gate_slope: f64| match x.is_infinite() {
            true => dy * gate,
            false => dy * (gate + x * gate_slope),
        };
        let sigmoid = |x| Sigmoid.reference(x);
        match function {
            Relu => passes(y > 0.0),
            Relu6 => passes(y > 0.0 && y < 6.0),
            Clip { min, max } => passes(x >= min.into() && x <= max.into()),
            LeakyRelu { .. } if saved > 0.0 => dy,
            LeakyRelu { slope } => dy * f64::from(slope),
            Elu { .. } | Selu if saved > 0.0 => dy * function.elu_factors()[0],
            Elu { .. } | Selu => dy * (y + function.elu_factors()[1]),
            Gelu => gated(libm::erfc(-x * FRAC_1_SQRT_2) / 2.0, NORMAL_PEAK * (-x * x / 2.0).exp()),
            GeluTanh => {
                let gate = sigmoid(GELU_LINEAR * x + GELU_CUBIC * x.powi(3));
                gated(gate, gate * (1.0 - gate) * (GELU_LINEAR + 3.0 * GELU_CUBIC * x * x))
            }
            Sigmoid => dy * y * (1.0 - y),
            Tanh => dy * (1.0 - y * y),
            Softsign => dy / (1.0 + x.abs()).powi(2),
            Softplus { beta, threshold } if f64::from(beta) * x > threshold.into() => dy,
            Softplus { beta, .. } => dy * sigmoid(f64::from(beta) * x),
            HardSigmoid { slope, .. } => passes(y > 0.0 && y < 1.0) * f64::from(slope),
            HardSwish if x <= -3.0 => 0.0,
            HardSwish if x >= 3.0 => dy,
            HardSwish => dy * (x / 3.0 + 0.5),
            Silu => gated(sigmoid(x), sigmoid(x) * sigmoid(-x)),
            Mish => gated(softplus(x).tanh(), sigmoid(x) / softplus(x).cosh().powi(2)),
            Linear { scale, .. } => dy * f64::from(scale),
            Abs => passes(x > 0.0) - passes(x < 0.0),
            Sqrt => dy / (2.0 * y),
            Exp => dy * y,
            Log => dy / x,
            Erf => dy * FRAC_2_SQRT_PI * (-x * x).exp(),
            Round => 0.0,
            Square => dy * 2.0 * x,
            Reciprocal => -dy * y * y,
        }
    }
}

/// The slope of `x * sigmoid(u)`, given `x` times the slope of `u`, and the sigmoid.
#[inline(always)]
fn gated_slope<S: Simd>(scaled: F32<S>, gate: F32<S>) -> F32<S> {
    (gate * (gate.simd().splat(1.0) - gate)).mul_add(scaled, gate)
}
