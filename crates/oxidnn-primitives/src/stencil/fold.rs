//! What a stencil does with the inputs under its taps.

use oxidnn_simd::{F32, Simd};

/// What a fold reads at a tap, carries from tap to tap, and gives. Most use only the first.
pub(crate) type Pair<S> = [F32<S>; 2];

/// How the inputs under an output's taps become that output.
pub(crate) trait Fold: Copy + Send + Sync + 'static {
    /// The one or two inputs that are read at each tap.
    const TAPPED: &'static [usize] = &[0];
    /// An input that is read at the output's own place.
    const LOCAL: Option<usize> = None;
    /// One or two.
    const OUTPUTS: usize = 1;
    /// Whether folding some axes and then the others gives the same as folding all at once.
    const SEPARABLE: bool = false;
    /// Whether a tap's value is the sum of its values on the axes, and not their product.
    const ADDS_VALUES: bool = false;
    /// Whether the first output is divided by the taps' divisor.
    const DIVIDES: bool = false;

    /// The state before the first tap, whose value is `first`.
    #[inline(always)]
    fn start<S: Simd>(self, _first: F32<S>, local: F32<S>) -> Pair<S> {
        // Adding to -0 changes nothing, not even a zero's sign.
        [local.simd().splat(-0.0), local]
    }

    /// The state after one more tap.
    fn step<S: Simd>(self, state: Pair<S>, tapped: Pair<S>, value: F32<S>) -> Pair<S>;

    /// The outputs, from the state after the last tap.
    #[inline(always)]
    fn finish<S: Simd>(self, state: Pair<S>) -> Pair<S> {
        state
    }

    /// The first output where there is no tap. The second is 0.
    #[inline(always)]
    fn without_taps(self) -> f32 {
        0.0
    }
}

/// The sum of the inputs times their taps' values, over the divisor.
#[derive(Clone, Copy)]
pub(crate) struct WeightedSum;

impl Fold for WeightedSum {
    const SEPARABLE: bool = true;
    const DIVIDES: bool = true;

    #[inline(always)]
    fn step<S: Simd>(self, [sum, _]: Pair<S>, [x, _]: Pair<S>, weight: F32<S>) -> Pair<S> {
        [x.mul_add(weight, sum); 2]
    }
}
