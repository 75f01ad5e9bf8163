//! The register tile: one vector at some neighbouring positions.
//!
//! Forward, it holds sums, and each run of weights is added into them. For the weight gradient it holds
//! the result's gradient, and is added into each run of weights.

use super::channels::{Lanes, order};
use super::geometry::{Geometry, MAX_RUN, MAX_TILE, Region, Row, Run, WIDE_TILE};
use super::stream::Streams;
use crate::gemm::Activation;
use oxidnn_simd::{F32, MAX_LANES, Simd};
use std::ops::Range;

const WHOLE: usize = MAX_LANES;

/// Where one vector of the result, or of its gradient, lies for a region's first step.
#[derive(Clone, Copy)]
pub(super) struct ResultRows {
    pub(super) start: *mut f32,
    pub(super) line_stride: usize,
    pub(super) step_stride: usize,
}

/// One vector of channels over all lines of a region.
#[derive(Clone, Copy)]
pub(super) struct Sweep<'a, S: Simd> {
    pub(super) geometry: &'a Geometry,
    pub(super) region: &'a Region,
    pub(super) runs: &'a [Run],
    pub(super) patch: &'a [f32],
    /// One filter, which only the weight gradient writes.
    pub(super) weights: *mut f32,
    pub(super) place: ResultRows,
    /// Forward: what is added to the sums at the end, and what is done to them then.
    pub(super) bias: F32<S>,
    pub(super) activation: Activation,
    /// Those that are written or read at each place. Forward, fewer than 16 lanes are written whole.
    pub(super) channels: usize,
}

impl<S: Simd> Sweep<'_, S> {
    /// Computes these steps of each line, counted from the region's first, in near-equal tiles.
    ///
    /// # Safety
    /// The runs must be the geometry's, or parts of them, and the patch the region's. Forward, the channels must be
    /// writable at the place of each step. With `BACKWARD`, the gradients must be readable there, and the filter writable.
    #[inline(always)]
    pub(super) unsafe fn run<const BACKWARD: bool>(
        &self,
        steps: Range<usize>,
        streams: &mut Streams,
    ) {
        assert!(steps.end <= self.region.steps.len());
        let most = if S::REGISTERS >= 32 { WIDE_TILE } else { MAX_TILE };
        let tiles = steps.len().div_ceil(most).max(1);
        let (least, longer) = (steps.len() / tiles, steps.len() % tiles);
        let middle = steps.start + longer * (least + 1);
        for (size, steps) in [(least + 1, steps.start..middle), (least, middle..steps.end)] {
            macro_rules! by_size {
                ($($size:literal)*) => {
                    match size {
                        $($size if const { $size <= MAX_TILE || S::REGISTERS >= 32 } => match self.geometry.channels.form {
                            Lanes::Results => Self::tiles::<$size, 1, BACKWARD>,
                            Lanes::Pairs => Self::tiles::<$size, 2, BACKWARD>,
                            _ => Self::tiles::<$size, WHOLE, BACKWARD>,
                        },)*
                        _ => unreachable!("the tile does not fit the registers"),
                    }
                };
            }
            if !steps.is_empty() {
                let kernel: unsafe fn(&Self, Range<usize>, &mut Streams) =
                    by_size!(1 2 3 4 5 6 7 8 9 10 11 12 13 14);
                // SAFETY: the caller's promise is passed on.
                unsafe { kernel(self, steps, streams) };
            }
        }
    }

    /// Each size is a function of its own, so that it has all the registers to itself. A term is `TERM`
    /// values of the patch, repeated, or a [`WHOLE`] vector.
    ///
    /// # Safety
    /// As for [`Sweep::run`].
    #[inline(never)]
    unsafe fn tiles<const M: usize, const TERM: usize, const BACKWARD: bool>(
        &self,
        steps: Range<usize>,
        streams: &mut Streams,
    ) {
        let simd = self.bias.simd();
        simd.enter(
            #[inline(always)]
            || {
                let (Region { rows, row_ends, .. }, mut first_row) = (self.region, 0);
                let (rows, place) = (&rows[..], self.place);
                let term_stride = if TERM == WHOLE { self.geometry.plane_len() } else { TERM };
                // From the order of the channels to that of pairs, or back.
                let order = simd.load(&order(|lane| match BACKWARD {
                    true => lane % 2 * S::LANES / 2 + lane / 2,
                    false => lane % (S::LANES / 2) * 2 + lane / (S::LANES / 2),
                }));
                for (line, &end) in row_ends.iter().enumerate() {
                    let (rows, mut step) = (&rows[first_row..end], steps.start);
                    while step < steps.end {
                        streams.fetch(simd, M);
                        let at = place
                            .start
                            .wrapping_add(line * place.line_stride + step * place.step_stride);
                        let mut tile = [simd.splat(0.0); M];
                        // SAFETY: the caller vouches for the place, the patch and the filter.
                        unsafe {
                            if BACKWARD {
                                self.read_gradients(at, &mut tile);
                                for gradient in tile.iter_mut().filter(|_| TERM == 2) {
                                    *gradient = gradient.pick(order);
                                }
                            }
                            let patch = self.patch.as_ptr().wrapping_add(step * S::LANES);
                            self.multiply::<M, TERM, BACKWARD>(&mut tile, rows, patch, term_stride);
                            if !BACKWARD {
                                for sum in &mut tile {
                                    *sum =
                                        if TERM == 2 { sum.pick(order) } else { *sum } + self.bias;
                                }
                                self.activation.apply(simd, &mut tile);
                                let mut at = at;
                                for sum in tile {
                                    // Only with 16 lanes does a partial vector cost no more than a whole one.
                                    if S::LANES == MAX_LANES {
                                        sum.write_partial(at, self.channels)
                                    } else {
                                        sum.write(at)
                                    }
                                    at = at.wrapping_add(place.step_stride);
                                }
                            }
                        }
                        step += M;
                    }
                    first_row = end;
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn read_gradients<const M: usize>(&self, mut at: *const f32, tile: &mut [F32<S>; M]) {
        let simd = self.bias.simd();
        macro_rules! each {
            ($value:expr) => {
                for gradient in tile {
                    // SAFETY: the caller vouches for the gradients.
                    *gradient = unsafe { $value };
                    at = at.wrapping_add(self.place.step_stride);
                }
            };
        }
        if self.channels == S::LANES {
            each!(simd.read(at))
        } else if self.channels == 1 {
            // That serves all lanes of `Lanes::Sources`, and elsewhere the others are filler.
            each!(simd.splat(*at))
        } else {
            each!(simd.read_partial(at, self.channels))
        }
    }

    #[inline(always)]
    unsafe fn multiply<const M: usize, const TERM: usize, const BACKWARD: bool>(
        &self,
        tile: &mut [F32<S>; M],
        rows: &[Row],
        patch: *const f32,
        term_stride: usize,
    ) {
        let mut others = [tile[0].simd().splat(0.0); M];
        for run in self.runs {
            let (values, weights) =
                (patch.wrapping_add(run.values), self.weights.wrapping_add(run.weights));
            macro_rules! with_taps {
                ($taps:literal) => {
                    for row in rows {
                        let (mut values, mut weights) =
                            (values.wrapping_add(row.values), weights.wrapping_add(row.weights));
                        let end = weights.wrapping_add(run.terms * S::LANES);
                        loop {
                            // SAFETY: the caller's promise is passed on.
                            unsafe {
                                multiply_term::<S, M, $taps, TERM, BACKWARD>(
                                    [&mut *tile, &mut others],
                                    values,
                                    weights,
                                    run.tap_stride,
                                )
                            };
                            (values, weights) =
                                (values.wrapping_add(term_stride), weights.wrapping_add(S::LANES));
                            if weights == end {
                                break;
                            }
                        }
                    }
                };
            }
            match run.taps {
                MAX_RUN => with_taps!(3),
                2 => with_taps!(2),
                _ => with_taps!(1),
            }
        }
        if const { !BACKWARD && has_two_sets::<S>(M) } {
            for (sum, other) in tile.iter_mut().zip(others) {
                *sum += other;
            }
        }
    }
}

/// Whether a run's second tap has sums of its own. So few would otherwise wait for their last multiplications.
const fn has_two_sets<S: Simd>(positions: usize) -> bool {
    positions < 8 && 2 * positions + MAX_RUN < S::REGISTERS
}

/// One term of `R` taps, which share `M + R - 1` values.
///
/// # Safety
/// Those values and weights must be accessible.
#[inline(always)]
unsafe fn multiply_term<
    S: Simd,
    const M: usize,
    const R: usize,
    const TERM: usize,
    const BACKWARD: bool,
>(
    [tile, others]: [&mut [F32<S>; M]; 2],
    values: *const f32,
    weights: *mut f32,
    tap_stride: isize,
) {
    let (simd, mut taps) = (tile[0].simd(), [tile[0]; R]);
    // SAFETY: the caller's promise is passed on.
    unsafe {
        for (index, tap) in (0..).zip(&mut taps) {
            *tap = simd.read(weights.offset(index * tap_stride));
        }
        // A loop this long would not be unrolled, and would put the tile in memory.
        macro_rules! for_indices {
            ($($index:literal)*) => {$(if const { $index < M + R - 1 } {
                let from = values.add($index * S::LANES);
                let value = match TERM { 1 => simd.splat(*from), 2 => simd.read_pair(from), _ => simd.read(from) };
                for tap in 0..R {
                    let set = if tap == 1 && const { !BACKWARD && has_two_sets::<S>(M) } { &mut *others } else { &mut *tile };
                    if let Some(own) = set.get_mut(usize::wrapping_sub($index, tap)) {
                        if BACKWARD {
                            taps[tap] = value.mul_add(*own, taps[tap]);
                        } else {
                            *own = value.mul_add(taps[tap], *own);
                        }
                    }
                }
            })*};
        }
        for_indices!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        if BACKWARD {
            for (index, tap) in (0..).zip(taps) {
                tap.write(weights.offset(index * tap_stride));
            }
        }
    }
}
