//! Cutting a tile into sweeps of the kernel.

use super::fold::Fold;
use super::kernel::{ARGUMENTS, Addresses, LOCAL, OUTPUTS, Steps, Sweep, TAPPED, UNROLL, sweep};
use super::taps::{Tap, Taps};
use crate::Isa;
use crate::memory::CACHE_LINE;
use crate::window::AXES;
use oxidnn_simd::dispatch;
use std::array;
use std::cell::Cell;
use std::ops::Range;

/// Pixels whose channels lie side by side.
#[derive(Clone, Copy, Default)]
pub(super) struct View {
    /// Where the tile's first channel of pixel (0, 0, 0) is, or would be.
    pub(super) origin: *mut f32,
    pub(super) strides: [usize; AXES],
}

/// Some channels of a box of output pixels.
pub(super) struct Tile<'a> {
    pub(super) taps: &'a [Taps; AXES],
    pub(super) channels: usize,
    pub(super) pixels: [Range<usize>; AXES],
    pub(super) views: [View; ARGUMENTS],
    /// Whether the first output is added to what is there.
    pub(super) add: bool,
    /// Whether to fetch the part of the first output that follows this tile.
    pub(super) fetches_ahead: bool,
}

/// Room for the taps of one output, with the axes multiplied out.
pub(super) struct Window<'a> {
    offsets: &'a mut [[usize; 2]],
    values: &'a mut [f32],
}

impl<'a> Window<'a> {
    const OFFSET_LEN: usize = size_of::<[usize; 2]>() / size_of::<f32>();

    pub(super) fn scratch_len(taps: usize) -> usize {
        (taps * (Self::OFFSET_LEN + 1)).next_multiple_of(CACHE_LINE / size_of::<f32>())
    }

    /// Takes its room from the front of aligned `scratch`, and gives back the rest.
    pub(super) fn split_off(scratch: &'a mut [f32], taps: usize) -> (Self, &'a mut [f32]) {
        let (own, rest) = scratch.split_at_mut(Self::scratch_len(taps));
        let (offsets, values) = own.split_at_mut(taps * Self::OFFSET_LEN);
        let offsets = if taps == 0 { &mut [] } else { bytemuck::cast_slice_mut(offsets) };
        (Window { offsets, values }, rest)
    }
}

/// A [`Fold`] without its type, so that little is compiled for each.
pub(super) trait TileKernel: Send + Sync {
    /// # Safety
    /// The views that the fold uses must hold the tile's channels: the tapped ones for every tap of
    /// the tile's pixels, and the others for those pixels. Nothing else may access the outputs there.
    unsafe fn run(&self, isa: Isa, tile: &Tile<'_>, window: Window<'_>);
}

impl<F: Fold> TileKernel for F {
    unsafe fn run(&self, isa: Isa, tile: &Tile<'_>, window: Window<'_>) {
        tile.for_each_sweep(isa.lanes(), window, F::ADDS_VALUES, &|grid| {
            // SAFETY: the sweeps stay within the tile, for which the caller vouches.
            dispatch!(isa, |simd| unsafe { sweep(simd, *self, grid) });
        });
    }
}

impl Tile<'_> {
    fn for_each_sweep(
        &self,
        lanes: usize,
        mut window: Window<'_>,
        adds_values: bool,
        run: &dyn Fn(&Sweep<'_>),
    ) {
        let [depth, height, width] = self.taps;
        let [row_strides, column_strides] = [1, 2].map(|axis| {
            let period = self.taps[axis].period();
            array::from_fn(|argument| {
                let steps = if argument < LOCAL { period.inputs } else { period.outputs };
                steps.wrapping_mul(self.views[argument].strides[axis])
            })
        });
        let vectors = |count| Steps { count, strides: [lanes; ARGUMENTS] };
        let unrolled = self.channels / lanes / UNROLL * UNROLL;
        let last = self.place(self.pixels.each_ref().map(|range| range.end - 1));
        let ahead = Cell::new(last.0[OUTPUTS].cast_const());

        for z in self.pixels[0].clone() {
            for rows in height.runs(self.pixels[1].clone()) {
                for columns in width.runs(self.pixels[2].clone()) {
                    let (y, x) = (rows.first, columns.first);
                    let len = self.lay_out([z, y, x], &mut window, adds_values);
                    let start = self.place([z, y, x]);
                    let rows = Steps { count: rows.count, strides: row_strides };
                    let columns = Steps { count: columns.count, strides: column_strides };
                    let mut grid = Sweep {
                        offsets: &window.offsets[..len],
                        values: &window.values[..len],
                        divisor: depth.divisor(z) * height.divisor(y) * width.divisor(x),
                        add: self.add,
                        ahead: self.fetches_ahead.then_some(&ahead),
                        start,
                        loops: [rows, columns, vectors(unrolled)],
                        lanes,
                    };
                    if unrolled > 0 {
                        run(&grid);
                    }
                    // The vectors that are left are too few to fill the kernel, so pixels do.
                    let (short, long) = if columns.count < UNROLL.min(rows.count) {
                        (columns, rows)
                    } else {
                        (rows, columns)
                    };
                    grid.loops = [vectors(1), short, long];
                    for channel in (unrolled * lanes..self.channels).step_by(lanes) {
                        grid.start = start.moved(&[1; ARGUMENTS], channel);
                        grid.lanes = lanes.min(self.channels - channel);
                        run(&grid);
                    }
                }
            }
        }
    }

    /// Fills `window` with the taps of an output pixel, and returns their number.
    fn lay_out(
        &self,
        [z, y, x]: [usize; AXES],
        window: &mut Window<'_>,
        adds_values: bool,
    ) -> usize {
        let [depth, height, width] = self.taps;
        let join = |outer: f32, inner: f32| if adds_values { outer + inner } else { outer * inner };
        let step = |from: [usize; 2], axis: usize, tap: &Tap| {
            [0, 1].map(|input| {
                from[input] + tap.index as usize * self.views[TAPPED + input].strides[axis]
            })
        };
        let (columns, mut len) = (width.of(x), 0);
        for layer in depth.of(z) {
            for row in height.of(y) {
                let (start, outer) =
                    (step(step([0; 2], 0, layer), 1, row), join(layer.value, row.value));
                let slots = window.offsets[len..].iter_mut().zip(&mut window.values[len..]);
                for ((offsets, value), column) in slots.zip(columns) {
                    (*offsets, *value) = (step(start, 2, column), join(outer, column.value));
                }
                len += columns.len();
            }
        }
        len
    }

    /// The place of an output pixel. The offsets of its taps count from the inputs' origins.
    fn place(&self, [z, y, x]: [usize; AXES]) -> Addresses {
        Addresses(array::from_fn(|argument| {
            let View { origin, strides: [layer, row, pixel] } = self.views[argument];
            if argument < LOCAL {
                origin
            } else {
                origin.wrapping_add(z * layer + y * row + x * pixel)
            }
        }))
    }
}
