//! Pooling and its gradient as stencils.

use super::PoolKind;
use super::geometry::Geometry;
use crate::plan::{Call, Choice, Decline, decline_unless};
use crate::stencil::{self, Fold, Pair, Taps, WeightedSum};
use crate::window::AXES;
use oxidnn_simd::{F32, MAX_LANES, Simd};

pub(super) fn forward(geometry: &Geometry, call: &Call) -> Result<Choice, Decline> {
    let (lowest, training) = (geometry.lowest, call.outputs.len() > 1);
    let taps = taps(geometry, training)?;
    match (geometry.kind, Norm::of(geometry.kind)) {
        (PoolKind::Max, _) if training => stencil::plan(call, Winner { lowest }, taps),
        (PoolKind::Max, _) => stencil::plan(call, Max { lowest }, taps),
        (_, Some(norm)) => stencil::plan(call, norm, taps),
        (_, None) => stencil::plan(call, WeightedSum, taps),
    }
}

pub(super) fn backward(geometry: &Geometry, call: &Call) -> Result<Choice, Decline> {
    let taps = taps(geometry, geometry.kind == PoolKind::Max)?;
    match (geometry.kind, Norm::of(geometry.kind)) {
        (PoolKind::Max, _) => stencil::plan_backward(call, MaxGradient, taps),
        (_, Some(norm)) => stencil::plan_backward(call, NormGradient(norm), taps),
        (_, None) => stencil::plan_backward(call, WeightedSum, taps),
    }
}

/// The windows' taps. Their values are 1 or, if `numbered`, add up to their positions.
fn taps(geometry: &Geometry, numbered: bool) -> Result<[Taps; AXES], Decline> {
    let exact = geometry.window_taps() <= 1 << f32::MANTISSA_DIGITS;
    decline_unless(exact || !numbered, "f32 cannot number so large a window")?;
    let [depth, height, width] = std::array::from_fn(|index| {
        let (axis, stride) = (geometry.axes[index], geometry.position_strides()[index]);
        let value = move |tap: usize| if numbered { (tap * stride) as f32 } else { 1.0 };
        let elements =
            |at| axis.span(at).elements().map(move |(tap, element)| (element, value(tap)));
        let taps = Taps::new(axis.input, axis.output, axis.period(), elements)?;
        match geometry.kind {
            kind @ (PoolKind::Average | PoolKind::AverageWithPadding) => {
                taps.with_divisors(|at| axis.span(at).divisor(kind) as f32)
            }
            _ => Ok(taps),
        }
    });
    Ok([depth?, height?, width?])
}

#[derive(Clone, Copy)]
struct Max {
    lowest: f32,
}

impl Fold for Max {
    const SEPARABLE: bool = true;

    #[inline(always)]
    fn start<S: Simd>(self, first: F32<S>, _: F32<S>) -> Pair<S> {
        [first.simd().splat(f32::NEG_INFINITY); 2]
    }

    #[inline(always)]
    fn step<S: Simd>(self, [best, _]: Pair<S>, [x, _]: Pair<S>, _: F32<S>) -> Pair<S> {
        [best.max(x); 2]
    }

    #[inline(always)]
    fn without_taps(self) -> f32 {
        self.lowest
    }
}

/// The maximum and its position.
#[derive(Clone, Copy)]
struct Winner {
    lowest: f32,
}

impl Fold for Winner {
    const OUTPUTS: usize = 2;
    const ADDS_VALUES: bool = true;

    #[inline(always)]
    fn start<S: Simd>(self, first: F32<S>, _: F32<S>) -> Pair<S> {
        [first.simd().splat(f32::NEG_INFINITY), first]
    }

    #[inline(always)]
    fn step<S: Simd>(self, [best, winner]: Pair<S>, [x, _]: Pair<S>, position: F32<S>) -> Pair<S> {
        let wins = x.gt(best) | x.is_nan();
        [wins.select(x, best), wins.select(position, winner)]
    }

    #[inline(always)]
    fn without_taps(self) -> f32 {
        self.lowest
    }
}

/// Sums the gradients of the windows that an element won.
#[derive(Clone, Copy)]
struct MaxGradient;

impl Fold for MaxGradient {
    const TAPPED: &'static [usize] = &[0, 1];
    const ADDS_VALUES: bool = true;

    #[inline(always)]
    fn step<S: Simd>(self, [sum, _]: Pair<S>, [dy, winner]: Pair<S>, position: F32<S>) -> Pair<S> {
        [sum + winner.eq(position).select(dy, dy.simd().splat(0.0)); 2]
    }
}

#[derive(Clone, Copy)]
struct Norm {
    power: u32,
    absolute: bool,
}

impl Norm {
    fn of(kind: PoolKind) -> Option<Self> {
        match kind {
            PoolKind::Lp(power) => Some(Norm { power, absolute: false }),
            PoolKind::LpAbs(power) => Some(Norm { power, absolute: true }),
            _ => None,
        }
    }

    #[inline(always)]
    fn base<S: Simd>(self, x: F32<S>) -> F32<S> {
        if self.absolute { x.abs() } else { x }
    }
}

#[inline(always)]
fn raise<S: Simd>(mut base: F32<S>, mut power: u32) -> F32<S> {
    let mut result = base.simd().splat(1.0);
    while power > 0 {
        if power % 2 == 1 {
            result = result * base;
        }
        (base, power) = (base * base, power / 2);
    }
    result
}

#[inline(never)]
fn roots(sums: &mut [f32; MAX_LANES], lanes: usize, power: u32) {
    for sum in &mut sums[..lanes] {
        *sum = libm::pow(sum.abs().into(), 1.0 / f64::from(power)).copysign((*sum).into()) as f32;
    }
}

impl Fold for Norm {
    #[inline(always)]
    fn step<S: Simd>(self, [sum, _]: Pair<S>, [x, _]: Pair<S>, _: F32<S>) -> Pair<S> {
        [sum + raise(self.base(x), self.power); 2]
    }

    #[inline(always)]
    fn finish<S: Simd>(self, [sum, _]: Pair<S>) -> Pair<S> {
        let root = match self.power {
            1 => sum,
            2 => sum.sqrt(),
            power => {
                let mut lanes = sum.to_array();
                roots(&mut lanes, S::LANES, power);
                sum.simd().load(&lanes)
            }
        };
        [root; 2]
    }
}

/// Sums `dy·(x/y)^(p−1)` over the windows of an element `x`.
#[derive(Clone, Copy)]
struct NormGradient(Norm);

impl Fold for NormGradient {
    const TAPPED: &'static [usize] = &[0, 2];
    const LOCAL: Option<usize> = Some(1);

    #[inline(always)]
    fn step<S: Simd>(self, [sum, x]: Pair<S>, [dy, y]: Pair<S>, _: F32<S>) -> Pair<S> {
        let zero = x.simd().splat(0.0);
        let ratio = y.eq(zero).select(zero, self.0.base(x) / y);
        [dy.mul_add(raise(ratio, self.0.power - 1), sum), x]
    }

    #[inline(always)]
    fn finish<S: Simd>(self, [sum, x]: Pair<S>) -> Pair<S> {
        let zero = x.simd().splat(0.0);
        [if self.0.absolute { x.eq(zero).select(zero, sum.times_sign_of(x)) } else { sum }; 2]
    }
}
