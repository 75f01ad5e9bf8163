//! The inner loops for a patch of very few channels, as in a network's first layer.
//!
//! A piece of the microkernel would be a few steps long there, and a line a few tiles. So the sum is a
//! list of offsets instead, which also serves a patch of planes, and one call takes all the lines. The
//! terms are added in the microkernel's order, so the bits are the same.

use super::Problem;
use super::gather::Image;
use super::patch::FEW_CHANNELS;
use crate::Isa;
use crate::gemm::{Activation, Destination, Factors, InRegisters, Panels, even_part};
use crate::memory::LINE_VALUES;
use oxidnn_simd::{F32, Simd, dispatch};
use std::array;
use std::ops::Range;

/// Longer sums repay the microkernel.
pub(super) const MAX_TERMS: usize = 128;
/// The most positions that are finished from scratch memory at a time.
pub(super) const MAX_SPAN: usize = 112;
/// A line needs so many positions for the lowest tile.
pub(super) const MIN_SPAN: usize = 8;
/// The distances between neighbouring windows that have loops: one plane or three channels, at a
/// stride of 1 or 2. With a distance that is no constant, the sums spill.
const WINDOW_STRIDES: [usize; 4] = [1, 2, 3, 6];
/// How many values of the result the prefetching runs ahead.
const LEAD: usize = 2048;

/// Whether a layer that has patches gains by these loops.
pub(super) fn suits(problem: &Problem, has_planes: bool) -> bool {
    let position_len = if has_planes { 1 } else { problem.src_channels };
    problem.epilogue.factors == Factors::Floats
        && problem.src_channels < FEW_CHANNELS
        && problem.taps() * problem.src_channels <= MAX_TERMS
        && WINDOW_STRIDES.contains(&(problem.window[2].stride * position_len))
}

/// Where each step of the sum reads within a window of `patch`, whose channels lie so far apart.
pub(super) fn offsets<'a>(
    problem: &Problem,
    (patch, channel_stride): (&Image<'_>, usize),
    room: &'a mut [usize; MAX_TERMS],
) -> &'a [usize] {
    let axes = (0..3).map(|axis| {
        let window = problem.window[axis];
        (window.kernel, window.dilation * patch.strides[1 + axis])
    });
    let mut len = 1;
    room[0] = 0;
    for (count, stride) in axes.chain([(problem.src_channels, channel_stride)]).rev() {
        for index in len..count * len {
            room[index] = room[index - len] + stride;
        }
        len *= count;
    }
    &room[..len]
}

/// Some whole lines of the result or a part of one, and their factors.
#[derive(Clone)]
pub(super) struct Lines<'a> {
    pub(super) count: usize,
    /// Of each.
    pub(super) positions: usize,
    pub(super) channels: Range<usize>,
    /// From the first window on, and the distances from line to line and from window to window.
    pub(super) values: &'a [f32],
    pub(super) line_stride: usize,
    pub(super) window_stride: usize,
    /// Where each step reads within a window.
    pub(super) offsets: &'a [usize],
    pub(super) panels: Panels,
    pub(super) panel_width: usize,
    /// Where the first position's channels begin in the result, and from one position to the next.
    pub(super) dst_start: usize,
    pub(super) dst_stride: usize,
    pub(super) fetches_dst: bool,
}

/// Where the sums go.
#[derive(Clone, Copy)]
struct Target<'a> {
    start: *mut f32,
    stride: usize,
    bias: Option<&'a [f32]>,
    activation: Activation,
}

impl Target<'_> {
    /// Finishes `count` channels, from this one on, of some neighbouring positions.
    ///
    /// # Safety
    /// Those must be writable, from `to` on.
    #[inline(always)]
    unsafe fn store<S: Simd, const M: usize>(
        &self,
        mut sums: [F32<S>; M],
        mut to: *mut f32,
        [channel, count]: [usize; 2],
    ) {
        let simd = sums[0].simd();
        if let Some(bias) = self.bias {
            let bias = simd.load_partial(&bias[channel..]);
            for sum in &mut sums {
                *sum += bias;
            }
        }
        self.activation.apply(simd, &mut sums);
        macro_rules! each {
            (|$sum:ident| $write:expr) => {
                for $sum in &sums {
                    // SAFETY: the caller's promise is passed on.
                    unsafe { $write };
                    to = to.wrapping_add(self.stride);
                }
            };
        }
        if count == S::LANES {
            each!(|sum| sum.write(to));
        } else {
            each!(|sum| sum.write_partial(to, count));
        }
    }
}

impl Lines<'_> {
    /// Computes and delivers them. `scratch` holds [`MAX_SPAN`] rows of their channels, in whole vectors.
    ///
    /// # Safety
    /// The panels must hold a step for each offset. Nothing else may access this part of the result.
    pub(super) unsafe fn compute(
        &self,
        isa: Isa,
        destination: &Destination<'_>,
        scratch: &mut [f32],
    ) {
        let (columns, bias) = (self.channels.len(), destination.bias());
        let offset = |position: usize| self.dst_start + position * self.dst_stride;
        if let Some(InRegisters { residual: None, activation }) = destination.in_registers() {
            let start = destination.start_for(&[offset(self.count * self.positions - 1)], columns);
            let start = start.wrapping_add(self.dst_start);
            let target = Target { start, stride: self.dst_stride, bias, activation };
            // SAFETY: the bounds were checked, and the caller's promise is passed on.
            return dispatch!(isa, |simd| unsafe { self.multiply(simd, target) });
        }
        let (stride, spans) =
            (columns.next_multiple_of(isa.lanes()), self.positions.div_ceil(MAX_SPAN));
        // Filler lanes go through the post-ops too, and stale values there could be subnormal and slow.
        if columns < stride {
            scratch[..MAX_SPAN * stride].fill(0.0);
        }
        for (line, span) in (0..self.count * spans).map(|index| (index / spans, index % spans)) {
            let span = even_part(self.positions, 1, spans, span);
            let values = &self.values[line * self.line_stride + span.start * self.window_stride..];
            let part = Lines {
                count: 1,
                positions: span.len(),
                values,
                fetches_dst: false,
                ..self.clone()
            };
            let waiting = &mut scratch[..span.len() * stride];
            let target =
                Target { start: waiting.as_mut_ptr(), stride, bias, activation: Activation::None };
            let first = line * self.positions + span.start;
            let offsets: [usize; MAX_SPAN] = array::from_fn(|index| offset(first + index));
            // SAFETY: `waiting` was cut to hold the span, and the caller's promise is passed on.
            unsafe {
                dispatch!(isa, |simd| part.multiply(simd, target));
                destination.deliver(isa, waiting, &offsets[..span.len()], self.channels.clone());
            }
        }
    }

    /// Takes the height of tile that wastes the least, since a line's last tile overlaps the one before.
    ///
    /// # Safety
    /// The panels must be readable, and the lines writable in `target`.
    #[inline(always)]
    unsafe fn multiply<S: Simd>(&self, simd: S, target: Target<'_>) {
        let last = (self.count - 1) * self.line_stride + (self.positions - 1) * self.window_stride;
        let furthest = self.offsets.iter().fold(0, |most, &own| most.max(own));
        assert!(self.positions >= MIN_SPAN && last + furthest < self.values.len());
        let cost = |rows: usize| match rows <= self.positions {
            true => self.positions.div_ceil(rows) * (rows + 1),
            false => usize::MAX,
        };
        macro_rules! by_stride {
            ($rows:expr) => {
                match self.window_stride {
                    1 => Self::tiles::<S, $rows, 1>,
                    2 => Self::tiles::<S, $rows, 2>,
                    3 => Self::tiles::<S, $rows, 3>,
                    6 => Self::tiles::<S, $rows, 6>,
                    _ => unreachable!("it does not suit"),
                }
            };
        }
        let kernel: unsafe fn(&Self, S, Target<'_>) = if const { S::REGISTERS < 32 } {
            by_stride!(6)
        } else if cost(14) <= cost(11).min(cost(MIN_SPAN)) {
            by_stride!(14)
        } else if cost(11) <= cost(MIN_SPAN) {
            by_stride!(11)
        } else {
            by_stride!(MIN_SPAN)
        };
        // SAFETY: the values were checked, and the caller's promise is passed on.
        unsafe { kernel(self, simd, target) }
    }

    /// Each shape is a function of its own, so that it has all the registers to itself.
    ///
    /// # Safety
    /// As for [`Lines::multiply`], whose checks must hold. A line has `M` positions or more, `STRIDE` apart.
    #[inline(never)]
    unsafe fn tiles<S: Simd, const M: usize, const STRIDE: usize>(
        &self,
        simd: S,
        target: Target<'_>,
    ) {
        simd.enter(
            #[inline(always)]
            move || {
                // No store can reach a copy, so its fields are read once.
                let (own, mut line, mut next) = (&self.clone(), 0, 0);
                let (columns, width) = (own.channels.len(), own.panel_width);
                while line < own.count {
                    let first = next.min(own.positions - M);
                    let window =
                        own.values.as_ptr().wrapping_add(line * own.line_stride + first * STRIDE);
                    let to =
                        target.start.wrapping_add((line * own.positions + first) * target.stride);
                    let (mut panel, mut column, mut within) = (own.panels.start, 0, 0);
                    while column < columns {
                        let factors = [window, panel.wrapping_add(within)];
                        let target = Target { start: to.wrapping_add(column), ..target };
                        // SAFETY: the caller vouches for these positions and columns.
                        let taken = unsafe {
                            match (columns - column).min(width - within) > S::LANES {
                                true => own.tile::<S, M, 2, STRIDE>(simd, factors, column, target),
                                false => own.tile::<S, M, 1, STRIDE>(simd, factors, column, target),
                            }
                        };
                        (column, within) = (column + taken, within + taken);
                        if within == width {
                            (panel, within) = (panel.wrapping_add(own.panels.panel_stride), 0);
                        }
                    }
                    (line, next) =
                        if next + M < own.positions { (line, next + M) } else { (line + 1, 0) };
                }
            },
        );
    }

    /// Computes `M` positions of `V` vectors from `column` on, the last of which may be partial. Gives their lanes.
    ///
    /// # Safety
    /// As for [`Lines::tiles`]. The factors and the target begin with this tile.
    #[inline(always)]
    unsafe fn tile<S: Simd, const M: usize, const V: usize, const STRIDE: usize>(
        &self,
        simd: S,
        [window, mut weights]: [*const f32; 2],
        column: usize,
        target: Target<'_>,
    ) -> usize {
        if self.fetches_dst {
            let mut ahead = target.start.wrapping_add(LEAD);
            for _ in 0..M {
                for line in 0..(V * S::LANES).div_ceil(LINE_VALUES) {
                    simd.prefetch(ahead.wrapping_add(line * LINE_VALUES));
                }
                ahead = ahead.wrapping_add(target.stride);
            }
        }
        let (zero, count) = (simd.splat(0.0), (self.channels.len() - column).min(V * S::LANES));
        let mut sums = [[zero; M]; V];
        for &offset in self.offsets {
            let (from, mut vectors) = (window.wrapping_add(offset), [zero; V]);
            for (index, vector) in vectors.iter_mut().enumerate() {
                // SAFETY: the caller vouches for the panels.
                *vector = unsafe { simd.read(weights.add(index * S::LANES)) };
            }
            #[expect(clippy::needless_range_loop, reason = "only indices unroll in every build")]
            for row in 0..M {
                // SAFETY: the furthest offset of the last position was checked.
                let value = simd.splat(unsafe { *from.add(row * STRIDE) });
                for vector in 0..V {
                    sums[vector][row] = value.mul_add(vectors[vector], sums[vector][row]);
                }
            }
            weights = weights.wrapping_add(self.panels.step_stride);
        }
        let (channel, last) = (self.channels.start + column, (V - 1) * S::LANES);
        // SAFETY: the caller vouches for `count` channels of these positions.
        unsafe {
            if V > 1 {
                target.store(sums[0], target.start, [channel, S::LANES]);
            }
            target.store(sums[V - 1], target.start.add(last), [channel + last, count - last]);
        }
        V * S::LANES
    }
}
