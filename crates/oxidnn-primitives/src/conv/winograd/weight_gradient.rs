//! The weight gradient. The rows are the terms of the forward pass, the sums run over tiles, and the
//! columns are the result's channels.

use super::cost::{Blocks, Shape, Task};
use super::planes::{Planes, shares, transform_square, transform_sums};
use super::tiles::{Tiles, addresses, by_layers};
use super::transform::MAX_PLANES;
use super::{TAPS, terms};
use crate::conv::Problem;
use crate::conv::gradient_problems::WeightProblem;
use crate::conv::weight_gradient::{Parts, Repair, Tensors};
use crate::cpu::Disjoint;
use crate::gemm::{Ahead, ZEROS, are_finite, even_part};
use crate::memory::LINE_VALUES;
use crate::plan::{Call, Choice, Decline};
use oxidnn_simd::{MAX_LANES, Simd, dispatch};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

/// The most tiles whose products are summed before they are turned into weights. A part of the
/// positions has at least half as many.
const STRETCH: usize = 128;

/// For tiles of `SIDE` by `SIDE` gradients, which take `N` points.
struct WeightGradient<const SIDE: usize, const N: usize> {
    conv: Problem,
    tiles: Tiles,
    parts: usize,
    blocks: Blocks,
    stretch: usize,
}

pub(in crate::conv) fn plan<const SIDE: usize, const N: usize>(
    problem: &WeightProblem,
    call: &Call,
) -> Result<Choice, Decline> {
    let conv = &problem.conv;

    let parts = |points: usize| Parts::new(call, Tiles::new(conv, points - 2).len / (STRETCH / 2));
    let shape = |points| {
        let (parts, tiles) = (parts(points).count, Tiles::new(conv, points - 2).len);
        let stretches = tiles.div_ceil(parts).div_ceil(STRETCH);
        let depth = tiles.div_ceil(parts).div_ceil(stretches);
        (
            Shape {
                points,
                count: parts * conv.groups,
                rows: terms(conv),
                depth,
                columns: conv.dst_channels,
                row_unit: LINE_VALUES,
                // Padding is read from the zeros, for all of a block's channels at once.
                block_rows: ZEROS.len(),
                may_fuse: false,
            },
            stretches,
        )
    };
    super::check(conv, call, N, |points| {
        let (shape, stretches) = shape(points);
        Shape { count: shape.count.saturating_mul(stretches), ..shape }
    })?;
    let blocks = Blocks::new(call.isa, call.threads, shape(N).0);
    let (extent, parts) = (blocks.extent, parts(N));
    let diff_weights =
        super::packed(conv, &call.outputs[0], call.inputs[0].rank(), extent.panel_width)?;
    let kernel = WeightGradient::<SIDE, N> {
        conv: conv.clone(),
        tiles: Tiles::new(conv, SIDE),
        parts: parts.count,
        blocks,
        stretch: shape(N).0.depth,
    };
    let repair = Repair::new(conv, &diff_weights, call.inputs[0].rank());
    let choice = parts.choice::<f32>(problem, call, diff_weights, move |tensors, workers, sums| {
        let (shared, spoiled) = (Disjoint::new(sums), AtomicBool::new(false));
        workers.for_each(blocks.tasks(), |task, scratch| {
            // SAFETY: each task runs once.
            if !unsafe { kernel.run_task(task, tensors, &shared, scratch) } {
                spoiled.store(true, Ordering::Relaxed);
            }
        });
        if spoiled.into_inner() {
            repair.run(tensors, workers, sums);
        }
    });
    Ok(choice?
        .thread_scratch(extent.scratch_len() + extent.chunk * SIDE * SIDE * extent.panel_width))
}

impl<const SIDE: usize, const N: usize> WeightGradient<SIDE, N> {
    /// Says whether all its sums are finite.
    ///
    /// # Safety
    /// Only other tasks may access `sums` meanwhile.
    unsafe fn run_task(
        &self,
        task: usize,
        tensors: Tensors<'_>,
        sums: &Disjoint<'_, f32>,
        scratch: &mut [f32],
    ) -> bool {
        let Problem { groups, src_channels, dst_channels, .. } = self.conv;
        let (Task { product, rows, columns }, extent) =
            (self.blocks.task(task), self.blocks.extent);
        let (part, group) =
            (even_part(self.tiles.len, 1, self.parts, product / groups), product % groups);
        let (isa, width) = (tensors.isa, extent.panel_width);
        let (scratch, filters) = scratch.split_at_mut(extent.scratch_len());
        let mut planes = Planes::<N>::new(isa, extent, rows.len(), scratch);

        let mut finite = true;
        for first_tile in part.clone().step_by(self.stretch) {
            let tiles = first_tile..part.end.min(first_tile + self.stretch);
            for terms in by_layers(rows.clone(), src_channels) {
                let (src, place) = ((tensors.src, group), (&mut planes, terms.start - rows.start));
                dispatch!(isa, |simd| self.transform_source(
                    simd,
                    src,
                    tiles.clone(),
                    terms,
                    place
                ));
            }

            let [src_ahead, dst_ahead] =
                self.tiles.first_needed(tiles.end..tiles.end + tiles.len());
            let calls = columns.len().div_ceil(width) * extent.chunks;
            let mut upcoming = [
                shares(Ahead::range(tensors.src.as_ptr(), src_ahead), calls),
                shares(Ahead::range(tensors.diff_dst.as_ptr(), dst_ahead), calls),
            ];
            for first in columns.clone().step_by(width) {
                let first_channel = group * dst_channels + first;
                let channels = first_channel..first_channel + width.min(columns.end - first);
                let columns = channels.len().next_multiple_of(isa.lanes());
                // The whole panel is transformed, and stale values in it could be subnormal and slow.
                if columns < width {
                    filters.fill(0.0);
                }
                for (chunk, tiles) in extent.chunks_of(tiles.clone()).enumerate() {
                    let filters = &mut filters[..tiles.len() * SIDE * SIDE * width];
                    dispatch!(isa, |simd| self.copy_gradients(
                        simd,
                        tensors.diff_dst,
                        tiles,
                        channels.clone(),
                        filters
                    ));
                    planes.multiply::<SIDE>(
                        chunk,
                        filters,
                        columns,
                        upcoming.each_mut().map(|shares| shares.next().unwrap_or_default()),
                    );
                }
                let first_row = (product * dst_channels.div_ceil(width) + first / width)
                    * terms(&self.conv)
                    + rows.start;
                // SAFETY: tasks differ in their product, panels or rows.
                let weights = unsafe {
                    sums.slice(first_row * TAPS * width..(first_row + rows.len()) * TAPS * width)
                };
                let add = first_tile > part.start;
                if columns < width && !add {
                    weights.fill(0.0);
                }
                finite &= dispatch!(isa, |simd| store_weights(
                    simd, &planes, columns, width, weights, add
                ));
            }
        }
        finite
    }

    /// The lanes hold channels, but the sums need tiles side by side, so squares of lanes are transposed.
    /// The terms are of one layer, and follow `skipped` rows of the planes.
    #[inline(always)]
    fn transform_source<S: Simd>(
        &self,
        simd: S,
        (src, group): (&[f32], usize),
        tiles: Range<usize>,
        terms: Range<usize>,
        (planes, skipped): (&mut Planes<'_, N>, usize),
    ) {
        let extent = self.blocks.extent;
        let mut squares = [[simd.splat(0.0); MAX_LANES]; MAX_PLANES];
        let mut from = [[ptr::null(); MAX_PLANES]; MAX_LANES];
        for (chunk, tiles) in extent.chunks_of(tiles).enumerate() {
            for step in (0..tiles.len()).step_by(S::LANES) {
                let from = &mut from[..S::LANES.min(tiles.len() - step)];
                for (from, tile) in from.iter_mut().zip(tiles.start + step..) {
                    *from = self.tiles.square::<N>(tile, src, group).addresses::<N>(&terms);
                }
                for first_row in (0..terms.len()).step_by(S::LANES) {
                    let lanes = S::LANES.min(terms.len() - first_row);
                    for (lane, from) in from.iter().enumerate() {
                        // SAFETY: each address is of all these terms.
                        unsafe {
                            transform_square::<S, N>(
                                simd,
                                from,
                                first_row,
                                lanes,
                                #[inline(always)]
                                |y, x, value| squares[y * N + x][lane] = value,
                            );
                        };
                    }
                    let mut rows = [ptr::null_mut(); MAX_LANES];
                    let to =
                        planes.left_rows(chunk, skipped + first_row..skipped + first_row + lanes);
                    for (row, start) in rows[..S::LANES].iter_mut().enumerate() {
                        *start = to.wrapping_add(row * N * extent.chunk + step);
                    }
                    for (plane, square) in squares[..N * N].iter().enumerate() {
                        let (mut square, offset) =
                            (*square, plane / N * extent.left_stride() + plane % N * extent.chunk);
                        simd.transpose(&mut square);
                        for row in 0..S::LANES {
                            if row < lanes {
                                // SAFETY: these rows were checked, and a chunk is whole vectors.
                                unsafe { square[row].write(rows[row].add(offset)) };
                            }
                        }
                    }
                }
            }
        }
    }

    /// Copies these channels of some tiles of the gradient, as [`Planes::multiply`] takes filters.
    #[inline(always)]
    fn copy_gradients<S: Simd>(
        &self,
        simd: S,
        diff_dst: &[f32],
        tiles: Range<usize>,
        channels: Range<usize>,
        filters: &mut [f32],
    ) {
        let (width, whole) = (self.blocks.extent.panel_width, channels.len() / S::LANES * S::LANES);
        for (tile, filter) in tiles.zip(filters.chunks_exact_mut(SIDE * SIDE * width)) {
            let from =
                addresses::<SIDE>(&self.tiles.dst_pixels::<SIDE>(tile), diff_dst, channels.clone());
            let to = filter.as_mut_ptr();
            // SAFETY: each address is of these channels, and the panel has whole vectors for them.
            unsafe {
                for column in (0..whole).step_by(S::LANES) {
                    for (tap, from) in from[..SIDE * SIDE].iter().enumerate() {
                        simd.read(from.add(column)).write(to.add(tap * width + column));
                    }
                }
                for tap in (0..SIDE * SIDE).filter(|_| whole < channels.len()) {
                    simd.read_partial(from[tap].add(whole), channels.len() - whole)
                        .write(to.add(tap * width + whole));
                }
            }
        }
    }
}

/// Turns the sums of one panel into `weights`, which lie as `[row][tap][width]`. Says whether
/// all of them are finite.
#[inline(always)]
fn store_weights<S: Simd, const N: usize>(
    simd: S,
    planes: &Planes<'_, N>,
    columns: usize,
    width: usize,
    weights: &mut [f32],
    add: bool,
) -> bool {
    let mut totals = [simd.splat(0.0); 3];
    for (row, filter) in weights.chunks_exact_mut(TAPS * width).enumerate() {
        for column in (0..columns).step_by(S::LANES) {
            let to = filter[column..][..(TAPS - 1) * width + S::LANES].as_mut_ptr();
            // With a branch for each tap, the compiler would put off the arithmetic and spill its inputs.
            let mut sums = [simd.splat(0.0); TAPS];
            transform_sums::<S, N, 3>(
                simd,
                planes.sums(row, columns),
                column,
                #[inline(always)]
                |tap, sum| sums[tap] = sum,
            );
            if add {
                for (tap, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: `to` was cut to hold a vector of each tap.
                    *sum += unsafe { simd.read(to.add(tap * width)) };
                }
            }
            for (tap, &sum) in sums.iter().enumerate() {
                // SAFETY: as above.
                unsafe { sum.write(to.add(tap * width)) };
                totals[tap % 3] += sum;
            }
        }
    }
    are_finite(&totals)
}
