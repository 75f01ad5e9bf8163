//! Presenting a region of a tensor to the kernel as `f32` pixels.

use super::tile::View;
use crate::copy::{Conversion, Rectangle, TileShape, convert, move_tile};
use crate::{DataType, Isa};
use bytemuck::{cast_slice, cast_slice_mut};
use std::ops::Range;
use std::slice;

/// The axes of an [`Extent`] and of a [`Region`].
pub(super) const CHANNELS: usize = 0;
pub(super) const DEPTH: usize = 1;
pub(super) const HEIGHT: usize = 2;
pub(super) const WIDTH: usize = 3;

/// The size of an image or of a tile. It is an array, because most code treats all its axes alike.
pub(super) type Extent = [usize; 4];
pub(super) type Region = [Range<usize>; 4];

/// One image of a dense tensor.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    data_type: DataType,
    size: Extent,
    planar: bool,
}

impl Operand {
    pub(super) fn new(data_type: DataType, size: Extent, planar: bool) -> Self {
        // One plane, or planes of one element, also lie pixel by pixel.
        Operand { data_type, size, planar: planar && size[CHANNELS] > 1 && size[DEPTH..] != [1; 3] }
    }

    pub(super) fn size_in_bytes(&self) -> usize {
        self.size.iter().product::<usize>() * self.data_type.size()
    }

    /// Whether the kernel cannot use the tensor as it lies.
    pub(super) fn is_staged(&self) -> bool {
        self.planar || self.data_type != DataType::F32
    }

    /// Visits each contiguous run of a region, with its bytes in the image and its place in a
    /// dense copy of the region.
    fn for_each_run(&self, region: &Region, mut visit: impl FnMut(Range<usize>, Range<usize>)) {
        let (mut size, mut region, bytes) = (self.size, region.clone(), self.data_type.size());
        if !self.planar {
            size.rotate_left(1);
            region.rotate_left(1);
        }
        for_each_run(size, &region, |start, run| {
            visit(start * bytes..(start + run.len()) * bytes, run)
        });
    }

    pub(super) fn needs_planes(&self) -> bool {
        self.planar && self.data_type != DataType::F32
    }
}

/// A region's way between the tensor and the kernel.
pub(super) struct Stage<'a> {
    pub(super) operand: Operand,
    pub(super) image: *mut u8,
    pub(super) region: &'a Region,
    /// Room for the region as the kernel sees it, if the operand is staged.
    pub(super) pixels: *mut f32,
}

impl Stage<'_> {
    /// Where the kernel finds the region.
    pub(super) fn view(&self) -> View {
        let strides = |[channels, _, height, width]: Extent| {
            [height * width * channels, width * channels, channels]
        };
        let [channels, pixels @ ..] = self.region;
        if !self.operand.is_staged() {
            let origin = self.image.cast::<f32>().wrapping_add(channels.start);
            return View { origin, strides: strides(self.operand.size) };
        }
        let strides = strides(lens(self.region));
        let first: usize =
            pixels.iter().zip(strides).map(|(range, stride)| range.start * stride).sum();
        View { origin: self.pixels.wrapping_sub(first), strides }
    }

    /// Fills the pixels from the image, or with `STORE` the image from the pixels. `planes` is
    /// room for the region between converting and transposing.
    ///
    /// # Safety
    /// The region must lie within the image and fit the pixels, which nothing else may access.
    /// Nothing else may write to the region or, with `STORE`, read it.
    pub(super) unsafe fn transfer<const STORE: bool>(&self, isa: Isa, planes: &mut [f32]) {
        let [channels, depth, height, width] = lens(self.region);
        let area = depth * height * width;
        if !self.operand.is_staged() || area == 0 {
            return;
        }
        // SAFETY: the caller vouches for the pixels and the region, and all runs lie within both.
        unsafe {
            let pixels = slice::from_raw_parts_mut(self.pixels, channels * area);
            if !self.operand.planar {
                self.convert::<STORE>(isa, pixels);
            } else if self.operand.data_type == DataType::F32 {
                let (mut size, mut region) = (self.operand.size, self.region.clone());
                let plane = size[1] * size[2] * size[3];
                let first = self.image.cast::<f32>().add(region[0].start * plane);
                (size[0], region[0]) = (1, 0..1);
                for_each_run(size, &region, |start, run| {
                    let pixels = &mut pixels[run.start * channels..run.end * channels];
                    transpose::<STORE>(isa, first.add(start), plane, pixels, channels);
                });
            } else {
                let planes = &mut planes[..channels * area];
                if STORE {
                    transpose::<true>(isa, planes.as_mut_ptr(), area, pixels, channels);
                }
                self.convert::<STORE>(isa, planes);
                if !STORE {
                    transpose::<false>(isa, planes.as_mut_ptr(), area, pixels, channels);
                }
            }
        }
    }

    /// Widens the region into `wide`, or with `STORE` narrows it from there.
    ///
    /// # Safety
    /// As for [`Stage::transfer`].
    unsafe fn convert<const STORE: bool>(&self, isa: Isa, wide: &mut [f32]) {
        let (own, how) = (self.operand.data_type, Conversion::Nearest);
        self.operand.for_each_run(self.region, |bytes, run| {
            let (start, len) = (self.image.wrapping_add(bytes.start), bytes.len());
            let wide = &mut wide[run];
            // SAFETY: the run lies within the region.
            unsafe {
                if STORE {
                    let narrow = slice::from_raw_parts_mut(start, len);
                    convert(isa, DataType::F32, cast_slice(wide), own, narrow, how);
                } else {
                    let narrow = slice::from_raw_parts(start, len);
                    convert(isa, own, narrow, DataType::F32, cast_slice_mut(wide), how);
                }
            }
        });
    }
}

fn lens(region: &Region) -> Extent {
    region.each_ref().map(Range::len)
}

/// Visits each longest contiguous run of a region of a row-major tensor, with its offset in the
/// tensor and its place in a dense copy of the region.
fn for_each_run(size: Extent, region: &Region, mut visit: impl FnMut(usize, Range<usize>)) {
    let (mut counts, mut len) = (lens(region), 1);
    for axis in (0..4).rev() {
        len *= std::mem::replace(&mut counts[axis], 1);
        if region[axis].len() < size[axis] {
            break;
        }
    }
    let mut done = 0;
    for i in (region[0].start..).take(counts[0]) {
        for j in (region[1].start..).take(counts[1]) {
            for k in (region[2].start..).take(counts[2]) {
                visit(
                    ((i * size[1] + j) * size[2] + k) * size[3] + region[3].start,
                    done..done + len,
                );
                done += len;
            }
        }
    }
}

/// Fills `pixels` from `channels` planes that lie `plane` apart, or with `STORE` the reverse.
///
/// # Safety
/// Each plane must hold as many values as there are pixels, accessible as for [`Stage::transfer`].
unsafe fn transpose<const STORE: bool>(
    isa: Isa,
    planes: *mut f32,
    plane: usize,
    pixels: &mut [f32],
    channels: usize,
) {
    let count = pixels.len() / channels;
    // Few planes at a time, so that memory sees few streams.
    for channel in (0..channels).step_by(isa.lanes()) {
        let group = isa.lanes().min(channels - channel);
        let planes = (planes.wrapping_add(channel * plane).cast::<u8>(), plane as isize);
        let pixels = (pixels[channel..].as_mut_ptr().cast::<u8>(), channels as isize);
        let (from, to, shape) = if STORE {
            (pixels, planes, TileShape { rows: group, columns: count })
        } else {
            (planes, pixels, TileShape { rows: count, columns: group })
        };
        let from = Rectangle { start: from.0.cast_const(), strides: [1, from.1] };
        let to = Rectangle { start: to.0, strides: [to.1, 1] };
        // SAFETY: the rectangles are these channels of the planes and of the pixels.
        unsafe { move_tile(isa, size_of::<f32>(), from, to, shape) };
    }
}
