//! Going over a tile in vectors, with each channel's parameters and sums at hand.

use crate::memory::Float;
use oxidnn_simd::{F32, Simd};
use std::marker::PhantomData;
use std::ops::Range;

/// The most channels in a tile whose channels are interleaved, and in one where they are planes.
pub(super) const MAX_INTERLEAVED: usize = 1024;
pub(super) const MAX_PLANES: usize = 64;
/// Short rows are taken in bands of about this many elements, over which parameters and sums stay
/// in registers. Larger bands stray too far from the order of memory: on Zen 3, 1024 is a third
/// slower for 16x256x56x56.
const BAND: usize = 256;

/// A dense tensor as `rows x channels x positions`. With one position, channels are interleaved.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) rows: usize,
    pub(super) channels: usize,
    pub(super) positions: usize,
}

impl Shape {
    pub(super) fn offset(self, row: usize, channel: usize, position: usize) -> usize {
        (row * self.channels + channel) * self.positions + position
    }

    /// The elements of one channel.
    pub(super) fn count(self) -> usize {
        self.rows * self.positions
    }
}

/// A box within a shape.
pub(super) struct Tile {
    pub(super) shape: Shape,
    pub(super) rows: Range<usize>,
    pub(super) channels: Range<usize>,
    pub(super) positions: Range<usize>,
}

/// Up to one vector of neighbouring elements of a tile.
#[derive(Clone, Copy)]
pub(super) struct Lanes<S> {
    simd: S,
    offset: usize,
    count: usize,
}

impl<S: Simd> Lanes<S> {
    /// # Safety
    /// These lanes of the values at `start` must be readable.
    #[inline(always)]
    unsafe fn read<T: Float>(self, start: *const T) -> F32<S> {
        // SAFETY: the caller's promise is passed on.
        unsafe { T::read(self.simd, start.wrapping_add(self.offset), self.count) }
    }

    /// # Safety
    /// These lanes of the values at `start` must be writable.
    #[inline(always)]
    unsafe fn write<T: Float>(self, start: *mut T, values: F32<S>) {
        // SAFETY: the caller's promise is passed on.
        unsafe { T::write(values, start.wrapping_add(self.offset), self.count) }
    }
}

/// A tensor that many tasks access at once, each within its own tile. Copies stand for the same
/// memory, which is how an output replaces an input.
#[derive(Clone, Copy)]
pub(super) struct Shared<'a, T> {
    start: *mut T,
    borrow: PhantomData<&'a [T]>,
}

// SAFETY: every access is unsafe, and its caller promises that no other task writes there.
unsafe impl<T: Float> Sync for Shared<'_, T> {}

impl<'a, T: Float> Shared<'a, T> {
    pub(super) fn input(shape: Shape, values: &'a [T]) -> Self {
        assert_eq!(values.len(), shape.count() * shape.channels);
        Shared { start: values.as_ptr().cast_mut(), borrow: PhantomData }
    }

    pub(super) fn output(shape: Shape, values: &'a mut [T]) -> Self {
        assert_eq!(values.len(), shape.count() * shape.channels);
        Shared { start: values.as_mut_ptr(), borrow: PhantomData }
    }

    /// # Safety
    /// The element lies in this tensor, and in a tile that is the caller's alone.
    pub(super) unsafe fn get(self, offset: usize) -> f32 {
        // SAFETY: the caller's promise is passed on.
        unsafe { *self.start.add(offset) }.into()
    }

    /// # Safety
    /// The lanes are of a tile that has this tensor's shape and is the caller's alone.
    #[inline(always)]
    pub(super) unsafe fn read<S: Simd>(self, lanes: Lanes<S>) -> F32<S> {
        // SAFETY: the caller's promise is passed on.
        unsafe { lanes.read(self.start.cast_const()) }
    }

    /// Writes `values`, or with `add` adds them.
    ///
    /// # Safety
    /// As for [`Shared::read`], and this is an output.
    #[inline(always)]
    pub(super) unsafe fn write<S: Simd>(self, lanes: Lanes<S>, values: F32<S>, add: bool) {
        // SAFETY: the caller's promise is passed on.
        unsafe { lanes.write(self.start, if add { values + self.read(lanes) } else { values }) }
    }
}

/// What a sweep does with each vector, given its channels' parameters: it returns their new sums.
pub(super) trait ElementFn<S: Simd, const P: usize, const A: usize>:
    Fn(Lanes<S>, [F32<S>; P], [F32<S>; A]) -> [F32<S>; A]
{
}

impl<S: Simd, const P: usize, const A: usize, F> ElementFn<S, P, A> for F where
    F: Fn(Lanes<S>, [F32<S>; P], [F32<S>; A]) -> [F32<S>; A]
{
}

/// Calls `step` on all of a tile, and sets `sums` to what it has added up from zero. Each
/// parameter and sum has one value for each of the tile's channels.
#[inline(always)]
pub(super) fn sweep<S: Simd, const P: usize, const A: usize>(
    simd: S,
    tile: &Tile,
    parameters: [&[f32]; P],
    sums: [&mut [f32]; A],
    step: impl ElementFn<S, P, A>,
) {
    if tile.shape.positions == 1 {
        sweep_interleaved(simd, tile, parameters, sums, step);
    } else {
        sweep_planes(simd, tile, parameters, sums, step);
    }
}

#[inline(always)]
fn sweep_interleaved<S: Simd, const P: usize, const A: usize>(
    simd: S,
    tile: &Tile,
    mut parameters: [&[f32]; P],
    mut sums: [&mut [f32]; A],
    step: impl ElementFn<S, P, A>,
) {
    let (width, stride, zero) = (tile.channels.len(), tile.shape.channels, simd.splat(0.0));
    parameters.iter_mut().for_each(|values| *values = &values[..width]);
    sums.iter_mut().for_each(|values| values[..width].fill(0.0));
    let (band, whole) = (BAND.div_ceil(width), width - width % S::LANES);

    for first_row in tile.rows.clone().step_by(band) {
        let rows = band.min(tile.rows.end - first_row);
        let start = tile.shape.offset(first_row, tile.channels.start, 0);
        macro_rules! down_the_band {
            ($first:expr, $count:expr) => {{
                let channels = Lanes { simd, offset: $first, count: $count };
                let (mut vectors, mut totals) = ([zero; P], [zero; A]);
                // SAFETY: the lanes are within `width`, which every vector was checked to hold.
                unsafe {
                    for index in 0..P {
                        vectors[index] = channels.read(parameters[index].as_ptr());
                    }
                    for index in 0..A {
                        totals[index] = channels.read(sums[index].as_ptr());
                    }
                }
                let mut offset = start + channels.offset;
                let end = offset + rows * stride;
                while offset < end {
                    totals = step(Lanes { offset, ..channels }, vectors, totals);
                    offset += stride;
                }
                for index in 0..A {
                    // SAFETY: as above.
                    unsafe { channels.write(sums[index].as_mut_ptr(), totals[index]) };
                }
            }};
        }
        for vector in 0..width / S::LANES {
            down_the_band!(vector * S::LANES, S::LANES);
        }
        if whole < width {
            down_the_band!(whole, width - whole);
        }
    }
}

#[inline(always)]
fn sweep_planes<S: Simd, const P: usize, const A: usize>(
    simd: S,
    tile: &Tile,
    parameters: [&[f32]; P],
    mut sums: [&mut [f32]; A],
    step: impl ElementFn<S, P, A>,
) {
    let (width, zero) = (tile.channels.len(), simd.splat(0.0));
    let mut channel_totals = [[zero; A]; MAX_PLANES];
    for row in tile.rows.clone() {
        for (channel, totals) in channel_totals[..width].iter_mut().enumerate() {
            let mut vectors = [zero; P];
            for index in 0..P {
                vectors[index] = simd.splat(parameters[index][channel]);
            }
            let mut offset =
                tile.shape.offset(row, tile.channels.start + channel, tile.positions.start);
            let end = offset + tile.positions.len();
            // Two chains of additions hide each other's latency.
            let (mut even, mut odd, count) = (*totals, [zero; A], S::LANES);
            while offset + 2 * count <= end {
                even = step(Lanes { simd, offset, count }, vectors, even);
                odd = step(Lanes { simd, offset: offset + count, count }, vectors, odd);
                offset += 2 * count;
            }
            while offset < end {
                let count = count.min(end - offset);
                let present = simd.first_lanes(count);
                let updated = step(Lanes { simd, offset, count }, vectors, odd);
                for index in 0..A {
                    odd[index] = present.select(updated[index], odd[index]);
                }
                offset += count;
            }
            for index in 0..A {
                totals[index] = even[index] + odd[index];
            }
        }
    }
    for (index, sums) in sums.iter_mut().enumerate() {
        for (sum, totals) in sums[..width].iter_mut().zip(&channel_totals) {
            *sum = totals[index].sum();
        }
    }
}
