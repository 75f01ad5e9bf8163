//! The forward pass and the data gradient. The rows are tiles, the sums run over the terms,
//! and the columns are the result's channels.

use super::cost::{Blocks, Shape, Task};
use super::fallback::DirectTile;
use super::planes::{Extent, Planes, shares, transform_square, transform_sums};
use super::screen::{Method, Windows, magnitudes, method_for};
use super::tiles::{OUTSIDE, Pixels, Tiles, by_layers};
use super::transform::MAX_PLANES;
use super::{TAPS, terms};
use crate::Isa;
use crate::conv::Problem;
use crate::cpu::is_wide;
use crate::gemm::{Ahead, Destination, InRegisters, MAX_PANEL_WIDTH, ROWS, are_finite};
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

/// A task's tiles in one panel, whose sums are ready to be turned into results.
struct PanelSums<'a, const N: usize> {
    planes: &'a Planes<'a, N>,
    tiles: Range<usize>,
    /// One for each tile.
    methods: &'a [Method],
    src: &'a [f32],
    group: usize,
    dst_channels: Range<usize>,
    filters: &'a [f32],
}

/// Where the results of a tile go, and what is done to them on the way. Addresses and `bias` begin
/// at the first column to be stored.
struct Target<'a> {
    start: *mut f32,
    places: &'a Pixels,
    bias: &'a [f32],
    finish: InRegisters,
}

pub(in crate::conv) fn plan<const SIDE: usize, const N: usize>(
    problem: &Problem,
    call: &Call,
) -> Result<Choice, Decline> {
    problem.epilogue.factors.floats_only()?;
    let shape = |points| Shape {
        points,
        count: problem.groups,
        rows: Tiles::new(problem, points - 2).len,
        depth: terms(problem),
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
    Ok(problem.epilogue.choice(kernel, call, descs).thread_scratch(
        blocks.extent.scratch_len() + DirectTile::<SIDE, N>::scratch_len(blocks.extent.panel_width),
    ))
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
        let (terms, dst_channels) = (terms(&self.problem), self.problem.dst_channels);
        let (Task { product: group, rows: tiles, columns }, extent) =
            (self.blocks.task(task), self.blocks.extent);
        let (src, weights) = (inputs.get::<f32>(0), inputs.get::<f32>(1));
        let (scratch, waiting) = scratch.split_at_mut(extent.scratch_len());
        let mut planes = Planes::<N>::new(isa, extent, tiles.len(), scratch);
        let methods = &mut [Method::WINOGRAD; BLOCK_TILES][..tiles.len()];
        dispatch!(isa, |simd| self.transform_source(
            simd,
            src,
            tiles.clone(),
            group,
            &mut planes,
            methods
        ));

        let (width, step_len) = (extent.panel_width, TAPS * extent.panel_width);
        // Meanwhile, prefetch for the next task: first the memory of its results, then its source.
        let [src_ahead, dst_ahead] = self.tiles.first_needed(tiles.end..tiles.end + tiles.len());
        let calls = columns.len().div_ceil(width) * extent.chunks;
        let mut activations = shares(destination.ahead(dst_ahead), calls / 2)
            .chain(shares(Ahead::range(src.as_ptr(), src_ahead), calls.div_ceil(2)));
        for first in columns.clone().step_by(width) {
            let panel = group * dst_channels.div_ceil(width) + first / width;
            let first_channel = group * dst_channels + first;
            let channels = first_channel..first_channel + width.min(columns.end - first);
            let columns = channels.len().next_multiple_of(isa.lanes());
            for (chunk, steps) in extent.chunks_of(panel * terms..(panel + 1) * terms).enumerate() {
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
            let panel = PanelSums {
                planes: &planes,
                tiles: tiles.clone(),
                methods,
                src,
                group,
                dst_channels: channels,
                filters: &weights[panel * terms * step_len..],
            };
            // SAFETY: tasks differ in their tiles or channels, and each runs once.
            unsafe { self.deliver(isa, &panel, destination, waiting) };
        }
    }

    /// Fills the left factors, and picks the method for each tile.
    #[inline(always)]
    fn transform_source<S: Simd>(
        &self,
        simd: S,
        src: &[f32],
        tiles: Range<usize>,
        group: usize,
        planes: &mut Planes<'_, N>,
        methods: &mut [Method],
    ) {
        // Gradients are often sparse and far apart in size, and nothing needs their small ones exact.
        let (extent, is_screened) = (self.blocks.extent, !self.problem.backward);
        for (row, tile) in tiles.enumerate() {
            let (square, mut largest) = (self.tiles.square::<N>(tile, src, group), simd.splat(0.0));
            for (chunk, steps) in extent.chunks_of(0..terms(&self.problem)).enumerate() {
                let start = planes.left_rows(chunk, row..row + 1);
                for terms in by_layers(steps.clone(), square.channels) {
                    let (from, to) = (
                        square.addresses::<N>(&terms),
                        start.wrapping_add(terms.start - steps.start),
                    );
                    // SAFETY: each address is of these terms, which begin at a whole vector of a chunk.
                    // Each plane has room for a whole chunk.
                    unsafe {
                        transform_channels::<S, N>(simd, &from, terms.len(), to, &extent);
                        if is_screened {
                            largest =
                                largest.at_least(magnitudes::<S, N>(simd, &from, terms.len()));
                        }
                    }
                }
            }
            if is_screened {
                let largest = largest.reduce(
                    #[inline(always)]
                    |a, b| a.at_least(b),
                );
                methods[row] = method_for::<S, SIDE, N>(simd, &square, largest);
            }
        }
    }

    /// Turns the sums of one panel into results.
    ///
    /// # Safety
    /// Nothing else may access the panel's channels of its tiles.
    unsafe fn deliver(
        &self,
        isa: Isa,
        panel: &PanelSums<'_, N>,
        destination: &Destination<'_>,
        waiting: &mut [f32],
    ) {
        let channels = &panel.dst_channels;
        let (mut bias, columns) =
            ([0.0; MAX_PANEL_WIDTH], channels.len().next_multiple_of(isa.lanes()));
        if let Some(values) = destination.bias() {
            bias[..channels.len()].copy_from_slice(&values[channels.clone()]);
        }
        let in_registers = destination.in_registers().filter(|_| columns == channels.len());

        for (row, tile) in panel.tiles.clone().enumerate() {
            let Method::Winograd { zeros } = panel.methods[row] else {
                // SAFETY: the caller's promise is passed on.
                unsafe {
                    self.direct_tile(panel, tile, 0..columns).compute(isa, destination, waiting)
                };
                continue;
            };
            let (pixels, sums) =
                (self.tiles.dst_pixels::<SIDE>(tile), panel.planes.sums(row, columns));
            let inside = pixels[..SIDE * SIDE].iter().filter(|&&pixel| pixel != OUTSIDE);
            let mut first = 0;
            while first < columns {
                let (first_channel, bias) = (channels.start + first, &bias[first..]);
                let waiting_places;
                let target = match in_registers {
                    Some(InRegisters { residual, activation }) => {
                        let last = inside.clone().fold(0, |last, &pixel| last.max(pixel));
                        let start = destination.start_for(&[last], channels.end);
                        let residual = residual.map(|start| start.wrapping_add(first_channel));
                        let finish = InRegisters { residual, activation };
                        Target {
                            start: start.wrapping_add(first_channel),
                            places: &pixels,
                            bias,
                            finish,
                        }
                    }
                    None => {
                        let mut free = (0..).step_by(columns);
                        waiting_places = pixels.map(|pixel| {
                            if pixel == OUTSIDE { pixel } else { free.next().unwrap_or(0) }
                        });
                        let start = waiting[..SIDE * SIDE * columns].as_mut_ptr();
                        Target {
                            start,
                            places: &waiting_places,
                            bias,
                            finish: InRegisters::default(),
                        }
                    }
                };
                // SAFETY: the places are within the result, by `start_for`, or within `waiting`. The
                // caller vouches for that part of the result.
                unsafe {
                    let end = dispatch!(isa, |simd| store_tile::<_, SIDE, N>(
                        simd, sums, first, zeros, &target
                    ));
                    if in_registers.is_none() && end > first {
                        let offsets: SmallVec<[_; MAX_PIXELS]> =
                            inside.clone().map(|pixel| pixel + first_channel).collect();
                        destination.deliver(
                            isa,
                            &mut waiting[..offsets.len() * columns],
                            &offsets,
                            first_channel..channels.end.min(channels.start + end),
                        );
                    }
                    // Only this vector is redone. The panel's width may depend on the number of
                    // threads, and the results' bits must not.
                    first = end + isa.lanes();
                    if end < columns {
                        self.direct_tile(panel, tile, end..first).compute(
                            isa,
                            destination,
                            waiting,
                        );
                    }
                }
            }
        }
    }

    /// Some of the panel's columns in one tile.
    #[cold]
    fn direct_tile<'a>(
        &self,
        panel: &PanelSums<'a, N>,
        tile: usize,
        columns: Range<usize>,
    ) -> DirectTile<'a, SIDE, N> {
        let Range { start, end } = panel.dst_channels;
        DirectTile {
            src: self.tiles.square::<N>(tile, panel.src, panel.group),
            dst_pixels: self.tiles.dst_pixels::<SIDE>(tile),
            dst_channels: start + columns.start..end.min(start + columns.end),
            filters: &panel.filters[columns.start..],
            panel_width: self.blocks.extent.panel_width,
        }
    }
}

/// Transforms `count` channels of a square.
///
/// # Safety
/// `count` channels must be readable at each address, and as many whole vectors writable in each plane.
#[inline(always)]
unsafe fn transform_channels<S: Simd, const N: usize>(
    simd: S,
    from: &[*const f32; MAX_PLANES],
    count: usize,
    to: *mut f32,
    extent: &Extent,
) {
    let (y_stride, x_stride) = (extent.left_stride(), extent.chunk);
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
                    |y, x, value| value.write(to.add(y * y_stride + x * x_stride + $channel)),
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

/// Stores a tile's results from column `first` on. It stops before a vector whose results are not all
/// finite, and gives the column at which it stopped.
///
/// # Safety
/// Those columns must be writable at each place of the target, and readable in the residual.
#[inline(always)]
unsafe fn store_tile<S: Simd, const SIDE: usize, const N: usize>(
    simd: S,
    sums: &[f32],
    first: usize,
    zeros: Windows,
    &Target { start, places, bias, finish }: &Target<'_>,
) -> usize {
    let (columns, zero) = (sums.len() / (N * N), simd.splat(0.0));
    for column in (0..columns - first).step_by(S::LANES) {
        let mut results = [[zero; SIDE]; SIDE];
        let results = results.as_flattened_mut();
        transform_sums::<S, N, SIDE>(
            simd,
            sums,
            first + column,
            #[inline(always)]
            |pixel, sum| results[pixel] = sum,
        );
        if !are_finite(results) {
            return first + column;
        }
        if zeros != 0 {
            for (pixel, result) in results.iter_mut().enumerate() {
                *result = if zeros >> pixel & 1 == 1 { zero } else { *result };
            }
        }
        let bias = simd.load(&bias[column..]);
        for (pixel, &result) in results.iter().enumerate() {
            if places[pixel] != OUTSIDE {
                let (offset, mut value) = (places[pixel] + column, result + bias);
                // SAFETY: the caller vouches for this place.
                unsafe {
                    if let Some(residual) = finish.residual {
                        value += simd.read(residual.add(offset));
                    }
                    finish.activation.apply(simd, slice::from_mut(&mut value));
                    value.write(start.add(offset));
                }
            }
        }
    }
    columns
}
