//! Computing again the weight gradients that came out infinite or NaN.
//!
//! The fast kernels multiply padding by the result's gradient, or mix a tile's values. Either makes
//! NaN of sums that are finite or infinite by definition. A sum that came out finite is right.

use super::Tensors;
use crate::MemoryDesc;
use crate::conv::Problem;
use crate::conv::gather::dense_strides;
use crate::cpu::{Disjoint, Workers};
use crate::indices::Indices;
use crate::memory::Float;
use crate::window::AXES;
use oxidnn_simd::{F32, Simd, dispatch};
use std::array;
use std::ops::Range;

/// The source's channels that are summed at once, each for one vector of the result's.
const CHANNELS: usize = 8;

pub(in crate::conv) struct Repair {
    conv: Problem,
    /// How the sums of one part lie.
    weights: MemoryDesc,
    /// The axis of `weights` that counts the result's channels.
    dst_axis: usize,
}

/// One tap of the filters from some channels of a group's source.
struct Filters {
    group: usize,
    tap: [usize; AXES],
    channels: Range<usize>,
}

impl Repair {
    pub(in crate::conv) fn new(conv: &Problem, weights: &MemoryDesc, src_rank: usize) -> Self {
        Repair { conv: conv.clone(), weights: weights.clone(), dst_axis: weights.rank() - src_rank }
    }

    /// For each weight whose sum is not finite in some part, writes the whole sum to the first part
    /// and zero to the others.
    #[cold]
    pub(in crate::conv) fn run<T: Float>(
        &self,
        tensors: Tensors<'_, T>,
        workers: &mut Workers<'_>,
        sums: &mut [f32],
    ) {
        let (conv, parts) = (&self.conv, sums.len() / self.weights.span());
        let (sums, blocks) = (Disjoint::new(sums), conv.src_channels.div_ceil(CHANNELS));
        let [_, height, width] = conv.window.map(|axis| axis.kernel);
        workers.for_each(conv.groups * blocks * conv.taps(), |task, _| {
            let (block, tap) = (task / conv.taps(), task % conv.taps());
            let first = block % blocks * CHANNELS;
            let filters = Filters {
                group: block / blocks,
                tap: [tap / width / height, tap / width % height, tap % width],
                channels: first..conv.src_channels.min(first + CHANNELS),
            };
            // SAFETY: tasks differ in their group, channels or tap, and each runs once.
            dispatch!(tensors.isa, |simd| unsafe {
                self.repair(simd, tensors, &filters, &sums, parts)
            });
        });
    }

    /// # Safety
    /// Nothing else may access the sums of these filters.
    #[inline(always)]
    unsafe fn repair<S: Simd, T: Float>(
        &self,
        simd: S,
        tensors: Tensors<'_, T>,
        filters: &Filters,
        sums: &Disjoint<'_, f32>,
        parts: usize,
    ) {
        let (weights, span) = (&self.weights, self.weights.span());
        let along = |axis: usize, at: usize| weights.axis_offset(axis, at).unsigned_abs();
        let kernel_axes = (self.dst_axis + 2..weights.rank()).rev();
        let start = kernel_axes.zip(filters.tap.iter().rev()).map(|(axis, &at)| along(axis, at));
        let start = start.sum::<usize>() + along(0, filters.group);
        let rows: [usize; CHANNELS] =
            array::from_fn(|row| start + along(self.dst_axis + 1, filters.channels.start + row));
        let rows = &rows[..filters.channels.len()];
        // SAFETY: the caller vouches for these filters, and each reference is used at once.
        let sum_at = |offset: usize| unsafe { &mut sums.slice(offset..offset + 1)[0] };

        for first in (0..self.conv.dst_channels).step_by(S::LANES) {
            let columns = first..self.conv.dst_channels.min(first + S::LANES);
            let mut exact = None;
            for (lane, column) in columns.clone().enumerate() {
                let column = along(self.dst_axis, column);
                for (row, offset) in rows.iter().map(|row| row + column).enumerate() {
                    if (0..parts).all(|part| sum_at(part * span + offset).is_finite()) {
                        continue;
                    }
                    let totals = match &exact {
                        Some(totals) => totals,
                        None => exact.insert(self.sum(simd, tensors, filters, columns.clone())),
                    };
                    *sum_at(offset) = totals[row].to_array()[lane];
                    (1..parts).for_each(|part| *sum_at(part * span + offset) = 0.0);
                }
            }
        }
    }

    /// The positions of the result, on each axis, at which a tap lies within the source.
    fn positions(&self, tap: [usize; AXES]) -> [Range<usize>; AXES] {
        array::from_fn(|axis| {
            let window = self.conv.window[axis];
            let first_at = |at: usize| {
                let shifted = (at + window.pad_begin).saturating_sub(tap[axis] * window.dilation);
                shifted.div_ceil(window.stride).min(self.conv.dst_size[axis])
            };
            first_at(0)..first_at(self.conv.src_size[axis])
        })
    }

    /// The gradients of the filters, by their definition, for up to a vector of the result's channels.
    #[inline(always)]
    fn sum<S: Simd, T: Float>(
        &self,
        simd: S,
        Tensors { src, diff_dst, .. }: Tensors<'_, T>,
        Filters { group, tap, channels }: &Filters,
        columns: Range<usize>,
    ) -> [F32<S>; CHANNELS] {
        let (conv, [layers, lines, line]) = (&self.conv, self.positions(*tap));
        let src_strides = dense_strides(conv.src_size, conv.groups * conv.src_channels);
        let dst_strides = dense_strides(conv.dst_size, conv.groups * conv.dst_channels);
        let mut totals = [simd.splat(0.0); CHANNELS];
        if line.is_empty() {
            return totals;
        }
        for index in Indices::new(&[conv.batch, layers.len(), lines.len()]) {
            let position = [layers.start + index[1], lines.start + index[2], line.start];
            let mut value = index[0] * src_strides[0] + group * conv.src_channels + channels.start;
            let mut gradient =
                index[0] * dst_strides[0] + group * conv.dst_channels + columns.start;
            for (axis, window) in conv.window.iter().enumerate() {
                let at = position[axis] * window.stride + tap[axis] * window.dilation;
                value += (at - window.pad_begin) * src_strides[1 + axis];
                gradient += position[axis] * dst_strides[1 + axis];
            }
            let mut sums = [simd.splat(0.0); CHANNELS];
            for _ in line.clone() {
                let gradients = T::load(simd, &diff_dst[gradient..][..columns.len()]);
                let values = &src[value..][..channels.len()];
                for (row, sum) in sums.iter_mut().enumerate() {
                    *sum = simd
                        .splat(values[row.min(values.len() - 1)].into())
                        .mul_add(gradients, *sum);
                }
                value += conv.window[AXES - 1].stride * src_strides[AXES];
                gradient += dst_strides[AXES];
            }
            // NaN stays NaN, so a training run that has diverged need not take long over it.
            let mut all_nan = true;
            for (total, sum) in totals.iter_mut().zip(sums) {
                *total += sum;
                all_nan &= !(simd.first_lanes(columns.len()) & !total.is_nan()).any();
            }
            if all_nan {
                break;
            }
        }
        totals
    }
}
