//! The steps that usually follow a product of bytes, compiled to one pass over its sums.

use super::Fused::{self, Binary, Unary};
use crate::BinaryOp::{Add, Mul};
use crate::Eltwise::{Clip, Linear, Round};
use crate::elementwise::clamp;
use oxidnn_simd::{F32, Simd};
use std::slice;

/// What takes scaled sums to bytes: `round(clamp(x)) + zero_point`, perhaps by way of a residual sum.
#[derive(Clone, Copy)]
pub(crate) struct Requantisation {
    bounds: [f32; 2],
    pub(super) residual: Option<ResidualSum>,
    zero_point: u8,
}

/// A requantisation with one execution's buffers, for some columns.
#[derive(Clone, Copy)]
pub(crate) struct Requantiser<'a> {
    pub(crate) scaling: Scaling<'a>,
    pub(crate) steps: Requantisation,
    /// It may be `dst`.
    pub(super) residual: *const u8,
    pub(crate) dst: *mut u8,
}

/// `round(clamp((x * scale + shift + residual) * factor))`, where the residual is bytes too.
#[derive(Clone, Copy)]
pub(super) struct ResidualSum {
    scale: f32,
    shift: f32,
    factor: f32,
    bounds: [f32; 2],
}

impl Requantisation {
    /// The one that does these steps in turn, if any does.
    pub(super) fn of(steps: &[Fused]) -> Option<Self> {
        let [Unary(Clip { min, max }), Unary(Round), ref middle @ .., Unary(last)] = *steps else {
            return None;
        };
        let Linear { scale: 1.0, shift: zero_point } = last else { return None };
        let residual = match *middle {
            [] => None,
            [
                Unary(Linear { scale, shift }),
                Binary(Add),
                Unary(Linear { scale: factor, shift: 0.0 }),
                Unary(Clip { min, max }),
                Unary(Round),
            ] => Some(ResidualSum { scale, shift, factor, bounds: [min, max] }),
            _ => return None,
        };
        let last_bounds = residual.map_or([min, max], |sum| sum.bounds);
        let fits = f32::from(zero_point as u8) == zero_point
            && last_bounds.iter().all(|bound| bound.abs() < 1e9);
        fits.then_some(Requantisation {
            bounds: [min, max],
            residual,
            zero_point: zero_point as u8,
        })
    }

    /// Without a residual sum: writes one vector of scaled sums.
    #[inline(always)]
    pub(crate) fn store_vector<S: Simd>(&self, scaled: F32<S>, bytes: &mut [u8]) {
        let [min, max] = self.bounds;
        F32::store_four_as_bytes([clamp(scaled, min, max); 4], self.zero_point, bytes);
    }
}

impl Requantiser<'_> {
    /// What [`Requantiser::store`] accesses first: the residual, or else the result.
    #[inline(always)]
    pub(super) fn first_touched(&self) -> *const u8 {
        if self.steps.residual.is_some() { self.residual } else { self.dst }
    }

    /// Fetches what [`Requantiser::store`] will read and write, while the sums are made.
    #[inline(always)]
    pub(super) fn prefetch<S: Simd>(&self, simd: S, offsets: &[usize], shift: usize) {
        let start = self.first_touched();
        for offset in offsets {
            simd.prefetch(start.wrapping_add(offset + shift).cast());
        }
    }

    /// Writes `M` rows of `V` vectors of scaled sums, of which `count` lanes count.
    ///
    /// # Safety
    /// Those bytes must be writable at each offset from `dst`, and readable at each from `residual` if
    /// there is such a sum.
    #[inline(always)]
    pub(super) unsafe fn store<S: Simd, const M: usize, const V: usize>(
        &self,
        simd: S,
        mut sums: [[F32<S>; V]; M],
        offsets: &[usize],
        count: usize,
    ) {
        let &Requantiser { steps, residual, dst, .. } = self;
        let (offsets, [min, max]): ([usize; M], _) =
            (*offsets.first_chunk().expect("each row has one"), steps.bounds);
        let lanes =
            |vector: usize| if vector + 1 < V { S::LANES } else { count - vector * S::LANES };
        for sum in sums.as_flattened_mut() {
            *sum = clamp(*sum, min, max);
        }
        if let Some(ResidualSum { scale, shift, factor, bounds: [min, max] }) = steps.residual {
            for row in 0..M {
                for (vector, value) in sums[row].iter_mut().enumerate() {
                    // SAFETY: the caller vouches for the residual, and this slice ends before the writes.
                    let bytes = unsafe {
                        slice::from_raw_parts(
                            residual.add(offsets[row] + vector * S::LANES),
                            lanes(vector),
                        )
                    };
                    let own = value.round().mul_add(simd.splat(scale), simd.splat(shift));
                    *value = clamp((own + F32::load_bytes(simd, bytes)) * factor, min, max);
                }
            }
        }
        for row in 0..M {
            let mut four = [sums[row][0]; 4];
            four[..V].copy_from_slice(&sums[row]);
            // SAFETY: the caller vouches for `dst`.
            let bytes = unsafe { slice::from_raw_parts_mut(dst.add(offsets[row]), count) };
            F32::store_four_as_bytes(four, steps.zero_point, bytes);
        }
    }

    /// Scales and writes sums that lie in memory, one row for each offset.
    ///
    /// # Safety
    /// As for [`Requantiser::store`], with a byte for each scale.
    #[inline(always)]
    pub(super) unsafe fn store_rows<S: Simd>(&self, simd: S, sums: &[f32], offsets: &[usize]) {
        let len = self.scaling.scales.len();
        for (sums, offset) in sums.chunks_exact(sums.len() / offsets.len()).zip(offsets) {
            for (column, sums) in (0..len).step_by(S::LANES).zip(sums.chunks_exact(S::LANES)) {
                let (mut vector, count) = ([[simd.load(sums)]], S::LANES.min(len - column));
                self.scaling.apply(simd, &mut vector, [column, count]);
                // SAFETY: the caller's promise is passed on.
                unsafe { self.store(simd, vector, &[offset + column], count) };
            }
        }
    }
}

/// `sum * scale + shift`, with one scale and one shift for each column of a row.
#[derive(Clone, Copy)]
pub(crate) struct Scaling<'a> {
    pub(super) scales: &'a [f32],
    pub(super) shifts: &'a [f32],
    /// The sums are `i32`, not floats.
    pub(super) converts: bool,
}

impl Scaling<'_> {
    /// How many of the first steps a scaling does, if their operands have a value for each channel.
    pub(super) fn step_count(steps: &[Fused], is_per_channel: [bool; 2]) -> usize {
        let wanted = [Binary(Mul), Binary(Add)];
        (0..2).take_while(|&at| steps.get(at) == Some(&wanted[at]) && is_per_channel[at]).count()
    }

    #[inline(always)]
    fn value<S: Simd>(&self, sums: F32<S>) -> F32<S> {
        if self.converts { sums.integer_value() } else { sums }
    }

    /// Scales `M` rows of sums: `V` vectors from `column` on, of which `count` lanes count.
    #[inline(always)]
    pub(super) fn apply<S: Simd, const M: usize, const V: usize>(
        &self,
        simd: S,
        sums: &mut [[F32<S>; V]; M],
        [column, count]: [usize; 2],
    ) {
        let (scales, shifts) = (&self.scales[column..][..count], &self.shifts[column..][..count]);
        assert!((count - 1) / S::LANES == V - 1);
        for vector in 0..V {
            let at = vector * S::LANES;
            let [scales, shifts] = match vector + 1 < V || count == V * S::LANES {
                true => [simd.load(&scales[at..]), simd.load(&shifts[at..])],
                false => [simd.load_partial(&scales[at..]), simd.load_partial(&shifts[at..])],
            };
            for sums in sums.iter_mut() {
                sums[vector] = self.value(sums[vector]).mul_add(scales, shifts);
            }
        }
    }

    /// The scales and the shifts of one vector of columns.
    #[inline(always)]
    pub(crate) fn factors<S: Simd>(&self, simd: S, column: usize) -> [F32<S>; 2] {
        [simd.load_partial(&self.scales[column..]), simd.load_partial(&self.shifts[column..])]
    }

    /// Replaces rows of sums, which are whole vectors, by their scaled values.
    #[inline(always)]
    pub(super) fn replace<S: Simd>(&self, simd: S, sums: &mut [f32], width: usize) {
        for column in (0..self.scales.len()).step_by(S::LANES) {
            let [scales, shifts] = self.factors(simd, column);
            for row in sums.chunks_exact_mut(width) {
                let own = self.value(simd.load(&row[column..]));
                own.mul_add(scales, shifts).store(&mut row[column..]);
            }
        }
    }
}
