//! The forward pass and the data gradient. The rows are tiles, the sums run over the source's
//! channels, and the columns are the result's.

use super::TAPS;
use super::cost::{Blocks, Shape};
use super::planes::{Planes, shares, transform_square, transform_sums};
use super::tiles::{OUTSIDE, Pixels, Tiles, addresses};
use super::transform::MAX_PLANES;
use crate::Isa;
use crate::conv::Problem;
use crate::gemm::{Ahead, Destination, InRegisters, MAX_PANEL_WIDTH, ROWS, is_wide};
use crate::plan::{Args, Call, Choice, Decline, Inputs, Kernel};
use oxidnn_simd::{Simd, dispatch};
use smallvec::SmallVec;
use std::ops::Range;
use std::slice;

/// The pixels of the largest tile.
const MAX_PIXELS: usize = 16;
/// With so many tiles in a block, transforming its filters costs a twentieth of its products.
const BLOCK_TILES: usize = 16 * ROWS;
/// With a slow third cache, it pays to have fewer.
const WIDE_BLOCK_TILES: usize = 8 * ROWS;

/// For tiles of `SIDE` by `SIDE` results, which take `N` points.
struct Forward<const SIDE: usize, const N: usize> {
    problem: Problem,
    tiles: Tiles,
    blocks: Blocks,
}

pub(in crate::conv) fn plan<const SIDE: usize, const N: usize>(
    problem: &Problem,
    call: &Call,
) -> Result<Choice, Decline> {
    let shape = |points| Shape {
        points,
        count: problem.groups,
        rows: Tiles::new(problem, points - 2).len,
        depth: problem.src_channels,
        columns: problem.dst_channels,
        row_unit: 1,
        block_rows: if is_wide(call.isa) { WIDE_BLOCK_TILES } else { BLOCK_TILES },
        may_fuse: true,
    };
    super::check(problem, call, N, shape)?;
    let blocks = Blocks::new(call.isa, call.threads, shape(N));
    let (src, weights) = (&call.inputs[0], &call.inputs[1]);
    let descs = [
        src.channels_last().f32(),
        super::packed(problem, weights, src.rank(), blocks.extent.panel_width)?,
        call.outputs[0].channels_last().f32(),
    ];
    let kernel =
        Forward::<SIDE, N> { problem: problem.clone(), tiles: Tiles::new(problem, SIDE), blocks };
    Ok(problem
        .epilogue
        .choice(kernel, call, descs)
        .thread_scratch(blocks.extent.scratch_len() + SIDE * SIDE * blocks.extent.panel_width))
}

impl<const SIDE: usize, const N: usize> Kernel for Forward<SIDE, N> {
    fn run(&self, mut args: Args<'_>) {
        let (isa, inputs) = (args.isa, args.inputs);
        let destination = self.problem.epilogue.destination(&mut args);
        args.workers.for_each(self.blocks.tasks(), |task, scratch| {
            self.run_task(isa, task, inputs, &destination, scratch)
        });
    }
}

impl<const SIDE: usize, const N: usize> Forward<SIDE, N> {
    fn run_task(
        &self,
        isa: Isa,
        task: usize,
        inputs: Inputs<'_>,
        destination: &Destination<'_>,
        scratch: &mut [f32],
    ) {
        let Problem { src_channels, dst_channels, .. } = self.problem;
        let ((group, tiles, columns), extent) = (self.blocks.task(task), self.blocks.extent);
        let (src, weights) = (inputs.get::<f32>(0), inputs.get::<f32>(1));
        let (scratch, waiting) = scratch.split_at_mut(extent.scratch_len());
        let mut planes = Planes::<N>::new(isa, extent, tiles.len(), scratch);
        let channels = group * src_channels..(group + 1) * src_channels;
        dispatch!(isa, |simd| self.transform_source(
            simd,
            src,
            tiles.clone(),
            channels,
            &mut planes
        ));

        let (width, step_len) = (extent.panel_width, TAPS * extent.panel_width);
        // The next task's activations arrive meanwhile: first its results' places, then its source.
        let [src_ahead, dst_ahead] = self.tiles.first_needed(tiles.end..tiles.end + tiles.len());
        let calls = columns.len().div_ceil(width) * extent.chunks;
        let mut activations = shares(destination.start_for(&[], 0), dst_ahead, calls / 2)
            .chain(shares(src.as_ptr(), src_ahead, calls.div_ceil(2)));
        for first in columns.clone().step_by(width) {
            let panel = group * dst_channels.div_ceil(width) + first / width;
            let first_channel = group * dst_channels + first;
            let channels = first_channel..first_channel + width.min(columns.end - first);
            let columns = channels.len().next_multiple_of(isa.lanes());
            for (chunk, steps) in
                extent.chunks_of(panel * src_channels..(panel + 1) * src_channels).enumerate()
            {
                let filters = &weights[steps.start * step_len..steps.end * step_len];
                if extent.fused {
                    dispatch!(isa, |simd| planes.multiply_fused(simd, chunk, filters));
                    continue;
                }
                let next =
                    steps.end * step_len..weights.len().min((steps.end + extent.chunk) * step_len);
                let upcoming =
                    [Ahead::range(weights.as_ptr(), next), activations.next().unwrap_or_default()];
                planes.multiply::<3>(chunk, filters, columns, upcoming);
            }
            // SAFETY: tasks differ in their tiles or channels, and each runs once.
            unsafe { self.deliver(isa, &planes, tiles.clone(), channels, destination, waiting) };
        }
    }

    #[inline(always)]
    fn transform_source<S: Simd>(
        &self,
        simd: S,
        src: &[f32],
        tiles: Range<usize>,
        channels: Range<usize>,
        planes: &mut Planes<'_, N>,
    ) {
        let extent = self.blocks.extent;
        let strides = [extent.left_stride(), extent.chunk];
        for (row, tile) in tiles.enumerate() {
            let pixels = self.tiles.src_pixels::<N>(tile);
            for (chunk, channels) in extent.chunks_of(channels.clone()).enumerate() {
                let (from, to) = (
                    addresses::<N>(&pixels, src, channels.clone()),
                    planes.left_rows(chunk, row..row + 1),
                );
                // SAFETY: each address is of these channels, and each plane has room for a whole chunk.
                unsafe { transform_channels::<S, N>(simd, &from, channels.len(), to, strides) };
            }
        }
    }

    /// Turns the sums of one panel into these channels of the result.
    ///
    /// # Safety
    /// Nothing else may access those channels of those tiles.
    unsafe fn deliver(
        &self,
        isa: Isa,
        planes: &Planes<'_, N>,
        tiles: Range<usize>,
        channels: Range<usize>,
        destination: &Destination<'_>,
        waiting: &mut [f32],
    ) {
        let (mut bias, columns) =
            ([0.0; MAX_PANEL_WIDTH], channels.len().next_multiple_of(isa.lanes()));
        if let Some(values) = destination.bias() {
            bias[..channels.len()].copy_from_slice(&values[channels.clone()]);
        }
        let in_registers = destination.in_registers().filter(|_| columns == channels.len());

        for (row, tile) in tiles.enumerate() {
            let pixels = self.tiles.dst_pixels::<SIDE>(tile);
            let inside = pixels[..SIDE * SIDE].iter().filter(|&&pixel| pixel != OUTSIDE);
            let (dst, places, finish) = match in_registers {
                Some(InRegisters { residual, activation }) => {
                    let last = inside.clone().fold(0, |last, &pixel| last.max(pixel));
                    let dst =
                        destination.start_for(&[last], channels.end).wrapping_add(channels.start);
                    (
                        dst,
                        pixels,
                        InRegisters {
                            residual: residual.map(|start| start.wrapping_add(channels.start)),
                            activation,
                        },
                    )
                }
                None => {
                    let mut free = (0..).step_by(columns);
                    let places =
                        pixels.map(
                            |pixel| if pixel == OUTSIDE { pixel } else { free.next().unwrap_or(0) },
                        );
                    (waiting[..SIDE * SIDE * columns].as_mut_ptr(), places, InRegisters::default())
                }
            };
            let sums = planes.sums(row, columns);
            // SAFETY: the places are within the result, by `start_for`, or within `waiting`. The
            // caller vouches for that part of the result.
            unsafe {
                dispatch!(isa, |simd| store_tile::<_, SIDE, N>(
                    simd, sums, &bias, finish, dst, &places
                ));
                if in_registers.is_none() {
                    let offsets: SmallVec<[_; MAX_PIXELS]> =
                        inside.map(|pixel| pixel + channels.start).collect();
                    destination.deliver(
                        isa,
                        &mut waiting[..offsets.len() * columns],
                        &offsets,
                        channels.clone(),
                    );
                }
            }
        }
    }
}

/// # Safety
/// `count` channels must be readable at each address, and as many whole vectors writable in each plane.
#[inline(always)]
unsafe fn transform_channels<S: Simd, const N: usize>(
    simd: S,
    from: &[*const f32; MAX_PLANES],
    count: usize,
    to: *mut f32,
    strides: [usize; 2],
) {
    let whole = count / S::LANES * S::LANES;
    // SAFETY: the caller's promise is passed on.
    unsafe {
        macro_rules! one_vector {
            ($channel:expr, $lanes:expr) => {
                transform_square::<S, N>(
                    simd,
                    from,
                    $channel,
                    $lanes,
                    #[inline(always)]
                    |y, x, value| value.write(to.add(y * strides[0] + x * strides[1] + $channel)),
                )
            };
        }
        for channel in (0..whole).step_by(S::LANES) {
            one_vector!(channel, S::LANES);
        }
        if whole < count {
            one_vector!(whole, count - whole);
        }
    }
}

/// # Safety
/// As many columns as `sums` has must be writable at each place in `dst`, and readable in the residual.
#[inline(always)]
unsafe fn store_tile<S: Simd, const SIDE: usize, const N: usize>(
    simd: S,
    sums: &[f32],
    bias: &[f32],
    finish: InRegisters,
    dst: *mut f32,
    places: &Pixels,
) {
    for column in (0..sums.len() / (N * N)).step_by(S::LANES) {
        let bias = simd.load(&bias[column..]);
        transform_sums::<S, N, SIDE>(
            simd,
            sums,
            column,
            #[inline(always)]
            |pixel, sum| {
                if places[pixel] != OUTSIDE {
                    let (offset, mut value) = (places[pixel] + column, sum + bias);
                    // SAFETY: the caller vouches for this place.
                    unsafe {
                        if let Some(residual) = finish.residual {
                            value += simd.read(residual.add(offset));
                        }
                        finish.activation.apply(simd, slice::from_mut(&mut value));
                        value.write(dst.add(offset));
                    }
                }
            },
        );
    }
}
