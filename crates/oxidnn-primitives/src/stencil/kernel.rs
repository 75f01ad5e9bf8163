//! Folding the same taps at many places.

use super::fold::Fold;
use crate::memory::CACHE_LINE;
use oxidnn_simd::{F32, Simd};
use std::cell::Cell;

/// The vectors that are folded side by side.
pub(super) const UNROLL: usize = 4;

/// The kernel's arguments are two tapped inputs, the local input and two outputs.
pub(super) const ARGUMENTS: usize = 5;
pub(super) const TAPPED: usize = 0;
pub(super) const LOCAL: usize = 2;
pub(super) const OUTPUTS: usize = 3;

/// An address in each argument. Those that a fold does not use may be anything.
#[derive(Clone, Copy)]
pub(super) struct Addresses(pub(super) [*mut f32; ARGUMENTS]);

impl Addresses {
    #[inline(always)]
    pub(super) fn moved(mut self, strides: &[usize; ARGUMENTS], steps: usize) -> Self {
        for (address, stride) in self.0.iter_mut().zip(strides) {
            *address = address.wrapping_add(steps.wrapping_mul(*stride));
        }
        self
    }
}

/// One loop of a [`Sweep`].
#[derive(Clone, Copy)]
pub(super) struct Steps {
    pub(super) count: usize,
    pub(super) strides: [usize; ARGUMENTS],
}

/// A grid of output vectors that all have the same taps.
#[derive(Clone, Copy)]
pub(super) struct Sweep<'a> {
    /// How far each tap lies from the place, in both tapped inputs.
    pub(super) offsets: &'a [[usize; 2]],
    pub(super) values: &'a [f32],
    pub(super) divisor: f32,
    /// Whether the first output is added to what is there.
    pub(super) add: bool,
    /// Memory to fetch, in order and at the pace of the output.
    pub(super) ahead: Option<&'a Cell<*const f32>>,
    pub(super) start: Addresses,
    /// Outermost first.
    pub(super) loops: [Steps; 3],
    /// The channels in each vector.
    pub(super) lanes: usize,
}

/// # Safety
/// At every place of the sweep, its lanes must be readable under each tap and in the local input,
/// and writable in the outputs, where nothing else may access them.
#[inline(always)]
pub(super) unsafe fn sweep<S: Simd, F: Fold>(simd: S, fold: F, sweep: &Sweep<'_>) {
    // A copy can stay in registers, where the original might be what an output overwrites.
    let sweep = &{ *sweep };
    let [outer, middle, inner] = &sweep.loops;
    let blocks = if sweep.lanes == S::LANES { inner.count / UNROLL } else { 0 };
    for i in 0..outer.count {
        for j in 0..middle.count {
            let mut place = sweep.start.moved(&outer.strides, i).moved(&middle.strides, j);
            for _ in 0..blocks {
                if let Some(ahead) = sweep.ahead {
                    let from = ahead.replace(ahead.get().wrapping_add(UNROLL * S::LANES));
                    for line in (0..UNROLL * S::LANES).step_by(CACHE_LINE / size_of::<f32>()) {
                        simd.prefetch(from.wrapping_add(line));
                    }
                }
                // SAFETY: the caller vouches for these places.
                unsafe { fold_vectors::<S, F, UNROLL>(simd, fold, sweep, place) };
                place = place.moved(&inner.strides, UNROLL);
            }
            for _ in blocks * UNROLL..inner.count {
                // SAFETY: as above.
                unsafe { fold_vectors::<S, F, 1>(simd, fold, sweep, place) };
                place = place.moved(&inner.strides, 1);
            }
        }
    }
}

/// Folds `N` places of the innermost loop. Only a single vector may be partial.
///
/// # Safety
/// As for [`sweep`], at those places.
#[inline(always)]
unsafe fn fold_vectors<S: Simd, F: Fold, const N: usize>(
    simd: S,
    fold: F,
    sweep: &Sweep<'_>,
    first: Addresses,
) {
    let zero = simd.splat(0.0);
    let address =
        |vector, argument: usize| first.moved(&sweep.loops[2].strides, vector).0[argument];
    let read = {
        #[inline(always)]
        |from: *mut f32| -> F32<S> {
            // SAFETY: every call below passes an address for which the caller vouches.
            unsafe { if N == 1 { simd.read_partial(from, sweep.lanes) } else { simd.read(from) } }
        }
    };

    let mut states = [[simd.splat(fold.without_taps()), zero]; N];
    if let Some(&first_value) = sweep.values.first() {
        for (vector, state) in states.iter_mut().enumerate() {
            let local = if F::LOCAL.is_some() { read(address(vector, LOCAL)) } else { zero };
            *state = fold.start(simd.splat(first_value), local);
        }
        for (offsets, &value) in sweep.offsets.iter().zip(sweep.values) {
            for (vector, state) in states.iter_mut().enumerate() {
                let mut tapped = [zero; 2];
                for input in 0..F::TAPPED.len() {
                    tapped[input] =
                        read(address(vector, TAPPED + input).wrapping_add(offsets[input]));
                }
                *state = fold.step(*state, tapped, simd.splat(value));
            }
        }
        for state in &mut states {
            *state = fold.finish(*state);
        }
        if F::DIVIDES && sweep.divisor != 1.0 {
            for state in &mut states {
                state[0] = state[0] / sweep.divisor;
            }
        }
    }
    if sweep.add {
        for (vector, state) in states.iter_mut().enumerate() {
            state[0] += read(address(vector, OUTPUTS));
        }
    }
    for output in 0..F::OUTPUTS {
        for (vector, state) in states.iter().enumerate() {
            let (result, to) = (state[output], address(vector, OUTPUTS + output));
            // SAFETY: the caller vouches for the outputs at these places.
            unsafe { if N == 1 { result.write_partial(to, sweep.lanes) } else { result.write(to) } }
        }
    }
}
