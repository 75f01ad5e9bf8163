//! Loops over the vectors of a strip.

use super::BATCH_VALUES;
use oxidnn_simd::{F32, MAX_LANES, Simd};
use std::ops::Range;

/// How many terms an accumulator takes before its sum joins the compensated total.
const BLOCK: usize = 128;

/// The contiguous values that a kernel treats at once: either one line, or as many lines as there
/// are lanes, with one vector for each position.
///
/// Either way a quantity that belongs to a line is one vector, so a kernel is written once. Its
/// closures must be `#[inline(always)]`. `UNROLL` vectors share each bounds check, and each of them
/// has accumulators of its own: 4 suits a light body and 1 a heavy one.
pub(crate) struct Strip<S> {
    pub(crate) simd: S,
    /// Where it lies in each operand of its batch.
    pub(crate) values: Range<usize>,
    /// The numbers of its lines. Lanes without a line hold zeros.
    pub(crate) lines: Range<usize>,
    pub(super) across: bool,
}

/// Where one vector lies in a strip.
#[derive(Clone, Copy)]
pub(crate) struct Spot<S> {
    simd: S,
    /// The start and the length of what is checked against the bounds.
    checked: [usize; 2],
    offset: usize,
    partial: bool,
}

impl<S: Simd> Spot<S> {
    #[inline(always)]
    pub(crate) fn load(self, strip: &[f32]) -> F32<S> {
        let [start, len] = self.checked;
        let lanes = &strip[start..start + len][self.offset..];
        if self.partial { self.simd.load_partial(lanes) } else { self.simd.load(lanes) }
    }

    #[inline(always)]
    pub(crate) fn store(self, strip: &mut [f32], vector: F32<S>) {
        let [start, len] = self.checked;
        let lanes = &mut strip[start..start + len][self.offset..];
        if self.partial { vector.store_partial(lanes) } else { vector.store(lanes) }
    }

    /// Asks for this spot of the next batch, so that memory works while the kernel computes.
    #[inline(always)]
    pub(crate) fn prefetch(self, strip: &[f32]) {
        if self.offset.is_multiple_of(MAX_LANES) {
            let ahead = self.checked[0] + self.offset + strip.len().max(BATCH_VALUES);
            self.simd.prefetch(strip.as_ptr().wrapping_add(ahead));
        }
    }

    /// `vector`, with `filler` in the lanes past the strip's end.
    #[inline(always)]
    fn or(self, vector: F32<S>, filler: f32) -> F32<S> {
        match self.partial {
            true => self.simd.first_lanes(self.checked[1]).select(vector, self.simd.splat(filler)),
            false => vector,
        }
    }
}

impl<S: Simd> Strip<S> {
    /// A contiguous line that is a batch of its own.
    #[inline(always)]
    pub(crate) fn of_line(simd: S, len: usize) -> Self {
        Strip { simd, values: 0..len, lines: 0..1, across: false }
    }

    /// The strip's part of an input of its batch.
    #[inline(always)]
    pub(crate) fn of<'a>(&self, operand: &'a [f32]) -> &'a [f32] {
        &operand[self.values.clone()]
    }

    /// The strip's part of the output of its batch.
    #[inline(always)]
    pub(crate) fn of_mut<'a>(&self, operand: &'a mut [f32]) -> &'a mut [f32] {
        &mut operand[self.values.clone()]
    }

    /// `per_line`, with zeros in the lanes without a line.
    #[inline(always)]
    pub(crate) fn only_lines(&self, per_line: F32<S>) -> F32<S> {
        let used = self.simd.first_lanes(if self.across { self.lines.len() } else { S::LANES });
        used.select(per_line, self.simd.splat(0.0))
    }

    /// Calls `body` with each spot of `range`, and the number of the accumulator to use.
    #[inline(always)]
    fn visit<const UNROLL: usize>(
        &self,
        range: Range<usize>,
        mut body: impl FnMut(Spot<S>, usize),
    ) {
        let (simd, mut start) = (self.simd, range.start);
        let spot =
            |start, len, offset, partial| Spot { simd, checked: [start, len], offset, partial };
        while UNROLL > 1 && start + UNROLL * S::LANES <= range.end {
            for index in 0..UNROLL {
                body(spot(start, UNROLL * S::LANES, index * S::LANES, false), index);
            }
            start += UNROLL * S::LANES;
        }
        while start + S::LANES <= range.end {
            body(spot(start, S::LANES, 0, false), 0);
            start += S::LANES;
        }
        if start < range.end {
            body(spot(start, range.end - start, 0, true), UNROLL - 1);
        }
    }

    /// Overwrites each vector of `output` with what `value` makes of its spot and of `output`.
    #[inline(always)]
    pub(crate) fn write<const UNROLL: usize>(
        &self,
        output: &mut [f32],
        mut value: impl FnMut(Spot<S>, &[f32]) -> F32<S>,
    ) {
        self.visit::<UNROLL>(
            0..self.values.len(),
            #[inline(always)]
            |spot, _| {
                let vector = value(spot, output);
                spot.store(output, vector);
            },
        );
    }

    /// The greatest of each line's `values`. A line that holds NaN can give anything.
    #[inline(always)]
    pub(crate) fn max(&self, values: &[f32]) -> F32<S> {
        let mut maxima = [self.simd.splat(f32::NEG_INFINITY); 4];
        self.visit::<4>(
            0..values.len(),
            #[inline(always)]
            |spot, index| {
                maxima[index] =
                    maxima[index].at_least(spot.or(spot.load(values), f32::NEG_INFINITY));
            },
        );
        let max = maxima[0].at_least(maxima[1]).at_least(maxima[2].at_least(maxima[3]));
        if self.across {
            max
        } else {
            self.simd.splat(max.reduce(
                #[inline(always)]
                |a, b| a.at_least(b),
            ))
        }
    }

    /// Each line's `Σ eᶻ − 1`, for exponents whose greatest is 0. Those are counted apart, or their 1 would
    /// swallow a small rest.
    #[inline(always)]
    pub(crate) fn sum_of_powers_less_one(&self, mut z: impl FnMut(Spot<S>) -> F32<S>) -> F32<S> {
        let (zero, one) = (self.simd.splat(0.0), self.simd.splat(1.0));
        let [rest, ones] = self.sums::<2, 2>(
            #[inline(always)]
            |spot| {
                let z = z(spot);
                let greatest = z.eq(zero).select(one, zero);
                [z.exp_non_positive() - greatest, greatest]
            },
        );
        rest + (ones - one)
    }

    /// Each line's sums of `N` kinds of terms. Their error does not grow with the line's length.
    #[inline(always)]
    pub(crate) fn sums<const UNROLL: usize, const N: usize>(
        &self,
        mut terms: impl FnMut(Spot<S>) -> [F32<S>; N],
    ) -> [F32<S>; N] {
        let zeros = [self.simd.splat(0.0); N];
        let (mut totals, mut lost, mut start) = (zeros, zeros, 0);
        loop {
            let end = self.values.len().min(start + BLOCK * UNROLL * S::LANES);
            let mut parts = [zeros; UNROLL];
            parts[0] = lost;
            self.visit::<UNROLL>(
                start..end,
                #[inline(always)]
                |spot, index| {
                    let terms = terms(spot);
                    for kind in 0..N {
                        parts[index][kind] += spot.or(terms[kind], 0.0);
                    }
                },
            );
            for kind in 0..N {
                let mut part = parts[0][kind];
                for other in &parts[1..] {
                    part += other[kind];
                }
                let total = totals[kind] + part;
                (totals[kind], lost[kind]) = (total, part - (total - totals[kind]));
            }
            start = end;
            if start == self.values.len() {
                break;
            }
        }
        if !self.across {
            for total in &mut totals {
                *total = self.simd.splat(total.sum());
            }
        }
        totals
    }
}
