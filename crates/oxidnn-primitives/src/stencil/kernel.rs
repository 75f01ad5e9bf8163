//! Folding the taps of one tile, with channels in the lanes.

use super::taps::{Tap, Taps};
use crate::window::AXES;
use oxidnn_simd::{F32, Simd};
use std::ops::Range;

/// The vectors of channels that are folded side by side.
pub(super) const UNROLL: usize = 4;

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

    /// The value of a tap, from its values on two axes.
    #[inline(always)]
    fn join<S: Simd>(outer: F32<S>, inner: F32<S>) -> F32<S> {
        outer * inner
    }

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
    fn finish<S: Simd>(self, state: Pair<S>, _divisor: f32) -> Pair<S> {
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

    #[inline(always)]
    fn step<S: Simd>(self, [sum, _]: Pair<S>, [x, _]: Pair<S>, weight: F32<S>) -> Pair<S> {
        [x.mul_add(weight, sum); 2]
    }

    #[inline(always)]
    fn finish<S: Simd>(self, [sum, _]: Pair<S>, divisor: f32) -> Pair<S> {
        [if divisor == 1.0 { sum } else { sum / divisor }; 2]
    }
}

/// Pixels whose channels lie side by side.
#[derive(Clone, Copy, Default)]
pub(super) struct View {
    /// Where the tile's first channel of pixel (0, 0, 0) is, or would be.
    pub(super) origin: *mut f32,
    pub(super) strides: [usize; AXES],
}

impl View {
    #[inline(always)]
    fn moved(self, axis: usize, steps: usize) -> Self {
        View { origin: self.origin.wrapping_add(steps * self.strides[axis]), ..self }
    }

    #[inline(always)]
    fn at(self, [z, y, x]: [usize; AXES]) -> *mut f32 {
        self.moved(0, z).moved(1, y).moved(2, x).origin
    }
}

/// One call of the kernel.
pub(super) struct Tile<'a> {
    pub(super) taps: &'a [Taps; AXES],
    pub(super) channels: usize,
    pub(super) pixels: [Range<usize>; AXES],
    pub(super) tapped: [View; 2],
    pub(super) local: View,
    pub(super) outputs: [View; 2],
    /// Whether the first output is added to what is there.
    pub(super) add: bool,
}

/// One output pixel.
struct Pixel<'a> {
    taps: [&'a [Tap]; AXES],
    divisor: f32,
    tapped: [View; 2],
    local: *mut f32,
    outputs: [*mut f32; 2],
    add: bool,
}

/// # Safety
/// The views that the fold uses must hold the tile's channels: the tapped ones for every tap of
/// the tile's pixels, and the others for those pixels. Nothing else may access those of the outputs.
#[inline(always)]
pub(super) unsafe fn fold_tile<S: Simd, F: Fold>(simd: S, fold: F, tile: &Tile<'_>) {
    let &Tile { taps: [depth, height, width], channels, tapped, local, outputs, add, .. } = tile;
    let whole = channels - channels % (UNROLL * S::LANES);
    for z in tile.pixels[0].clone() {
        for y in tile.pixels[1].clone() {
            let (layers, rows) = (depth.of(z), height.of(y));
            let divisor = depth.divisor(z) * height.divisor(y);
            for x in tile.pixels[2].clone() {
                let pixel = Pixel {
                    taps: [layers, rows, width.of(x)],
                    divisor: divisor * width.divisor(x),
                    tapped,
                    local: local.at([z, y, x]),
                    outputs: [outputs[0].at([z, y, x]), outputs[1].at([z, y, x])],
                    add,
                };
                let mut channel = 0;
                while channel < whole {
                    // SAFETY: these channels are the tile's.
                    unsafe { fold_lanes(simd, fold, &pixel, channel, [S::LANES; UNROLL]) };
                    channel += UNROLL * S::LANES;
                }
                while channel < channels {
                    let first = S::LANES.min(channels - channel);
                    let second = S::LANES.min(channels - channel - first);
                    // SAFETY: as above.
                    unsafe { fold_lanes(simd, fold, &pixel, channel, [first, second]) };
                    channel += 2 * S::LANES;
                }
            }
        }
    }
}

/// Folds `N` vectors from `channel` on, which hold `counts` channels.
///
/// # Safety
/// As for [`fold_tile`], with those channels.
#[inline(always)]
unsafe fn fold_lanes<S: Simd, F: Fold, const N: usize>(
    simd: S,
    fold: F,
    pixel: &Pixel<'_>,
    channel: usize,
    counts: [usize; N],
) {
    let zero = simd.splat(0.0);
    let lanes = |pixel: *mut f32, vector: usize| pixel.wrapping_add(channel + vector * S::LANES);
    let read = {
        #[inline(always)]
        // SAFETY: every call below passes a pixel of a view that the caller vouches for.
        |pixel: *mut f32, vector: usize| unsafe {
            match N {
                UNROLL => simd.read(lanes(pixel, vector)),
                _ => simd.read_partial(lanes(pixel, vector), counts[vector]),
            }
        }
    };

    let mut states = [[simd.splat(fold.without_taps()), zero]; N];
    if let [layers @ [z, ..], rows @ [y, ..], columns @ [x, ..]] = pixel.taps {
        let first = F::join(F::join(simd.splat(z.value), simd.splat(y.value)), simd.splat(x.value));
        for (vector, state) in states.iter_mut().enumerate() {
            *state = fold
                .start(first, if F::LOCAL.is_some() { read(pixel.local, vector) } else { zero });
        }
        for z in layers {
            for y in rows {
                let row_value = F::join(simd.splat(z.value), simd.splat(y.value));
                for x in columns {
                    let at = [z.index as usize, y.index as usize, x.index as usize];
                    let (one, other) = (pixel.tapped[0].at(at), pixel.tapped[1].at(at));
                    let value = F::join(row_value, simd.splat(x.value));
                    for (vector, state) in states.iter_mut().enumerate() {
                        let second = if F::TAPPED.len() > 1 { read(other, vector) } else { zero };
                        *state = fold.step(*state, [read(one, vector), second], value);
                    }
                }
            }
        }
        for state in &mut states {
            *state = fold.finish(*state, pixel.divisor);
        }
    }
    if pixel.add {
        for (vector, state) in states.iter_mut().enumerate() {
            state[0] += read(pixel.outputs[0], vector);
        }
    }
    for (output, &place) in pixel.outputs[..F::OUTPUTS].iter().enumerate() {
        for (vector, state) in states.iter().enumerate() {
            // SAFETY: the caller vouches for these channels of the outputs.
            unsafe {
                match N {
                    UNROLL => state[output].write(lanes(place, vector)),
                    _ => state[output].write_partial(lanes(place, vector), counts[vector]),
                }
            }
        }
    }
}
