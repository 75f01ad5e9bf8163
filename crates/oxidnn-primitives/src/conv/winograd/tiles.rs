//! Cutting the result's images into square tiles, and finding the pixels of each.

use super::transform::MAX_PLANES;
use crate::conv::Problem;
use crate::gemm::ZEROS;
use crate::window::WindowAxis;
use std::iter;
use std::ops::Range;

/// The offset of each pixel of a square in a channels-last tensor, row by row.
pub(super) type Pixels = [usize; MAX_PLANES];
/// In place of an offset: the pixel is padding, or overhangs the edge.
pub(super) const OUTSIDE: usize = usize::MAX;

/// The most layers that a filter may have.
pub(super) const MAX_LAYERS: usize = 7;

/// The source under a tile, in one group.
pub(super) struct Square<'a> {
    /// Within a layer.
    pub(super) pixels: Pixels,
    /// For each layer of the filter, the source's from the group's first channel on. Padding is empty.
    pub(super) layers: [&'a [f32]; MAX_LAYERS],
    pub(super) layer_count: usize,
    pub(super) channels: usize,
}

impl Square<'_> {
    /// The layers that are not padding.
    #[inline(always)]
    pub(super) fn real_layers(&self) -> impl Iterator<Item = &[f32]> {
        self.layers[..self.layer_count].iter().copied().filter(|layer| !layer.is_empty())
    }

    /// Where some terms of one layer are read.
    #[inline]
    pub(super) fn addresses<const N: usize>(
        &self,
        terms: &Range<usize>,
    ) -> [*const f32; MAX_PLANES] {
        let (layer, first) = (terms.start / self.channels, terms.start % self.channels);
        match self.layers[layer] {
            [] => [ZEROS[..terms.len()].as_ptr(); _],
            layer => addresses::<N>(&self.pixels, layer, first..first + terms.len()),
        }
    }
}

/// Cuts some terms where each layer of so many channels ends.
#[inline]
pub(super) fn by_layers(
    mut terms: Range<usize>,
    channels: usize,
) -> impl Iterator<Item = Range<usize>> {
    iter::from_fn(move || {
        let part = terms.start..terms.end.min((terms.start + 1).next_multiple_of(channels));
        terms.start = part.end;
        (!part.is_empty()).then_some(part)
    })
}

/// One of the two tensors, with its layers counted as images.
#[derive(Clone, Copy, Debug)]
struct Images {
    size: [usize; 2],
    channels: usize,
    /// Where the first tile's square begins.
    corner: [isize; 2],
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Tiles {
    /// Of a tile of the result. The square under it is longer by 2.
    side: usize,
    counts: [usize; 2],
    pub(super) len: usize,
    src: Images,
    dst: Images,
    /// A deconvolution mirrors its filters. Listing each square backwards comes to the same.
    mirrored: bool,
    groups: usize,
    /// The layers of an image of the source and of the result, and how the filter moves through them.
    layers: [usize; 2],
    depth: WindowAxis,
}

impl Tiles {
    pub(super) fn new(problem: &Problem, side: usize) -> Self {
        let ([src_layers, src_size @ ..], [layers, dst_size @ ..]) =
            (problem.src_size, problem.dst_size);
        let counts = dst_size.map(|size| size.div_ceil(side));
        let images =
            |size, channels, corner| Images { size, channels: problem.groups * channels, corner };
        Tiles {
            side,
            counts,
            len: problem.batch * layers * counts[0] * counts[1],
            src: images(src_size, problem.src_channels, problem.first_window()),
            dst: images(dst_size, problem.dst_channels, [0; 2]),
            mirrored: problem.transposed,
            groups: problem.groups,
            layers: [src_layers, layers],
            depth: problem.window[0],
        }
    }

    /// The `N` by `N` pixels under a tile.
    #[inline(always)]
    pub(super) fn square<'a, const N: usize>(
        &self,
        tile: usize,
        src: &'a [f32],
        group: usize,
    ) -> Square<'a> {
        let ((image, corner), channels) =
            (self.locate(&self.src, tile), self.src.channels / self.groups);
        let layer_len = self.src.size[0] * self.src.size[1] * self.src.channels;
        let mut layers = [&[][..]; MAX_LAYERS];
        for (tap, layer) in layers[..self.depth.kernel].iter_mut().enumerate() {
            if let Some(own) = self.src_image(image, tap) {
                *layer = &src[own * layer_len..][group * channels..layer_len];
            }
        }
        let pixels = self.pixels::<N>(&self.src, (0, corner));
        Square { pixels, layers, layer_count: self.depth.kernel, channels }
    }

    /// The `SIDE` by `SIDE` pixels of a tile.
    #[inline]
    pub(super) fn dst_pixels<const SIDE: usize>(&self, tile: usize) -> Pixels {
        self.pixels::<SIDE>(&self.dst, self.locate(&self.dst, tile))
    }

    /// The image of the source that a layer of the filter meets for this one of the result, if any.
    #[inline]
    fn src_image(&self, image: usize, tap: usize) -> Option<usize> {
        let WindowAxis { stride, dilation, pad_begin, .. } = self.depth;
        let (first, z) = (image / self.layers[1] * self.layers[0], image % self.layers[1]);
        let layer = match self.mirrored {
            true => {
                (z + pad_begin).checked_sub(tap * dilation).filter(|at| at % stride == 0)? / stride
            }
            false => (z * stride + tap * dilation).checked_sub(pad_begin)?,
        };
        (layer < self.layers[0]).then_some(first + layer)
    }

    /// The image of a tile, and the row and column at which its square begins.
    #[inline]
    fn locate(&self, images: &Images, tile: usize) -> (usize, [isize; 2]) {
        let (line, column) = (tile / self.counts[1], tile % self.counts[1]);
        let (image, at) = (line / self.counts[0], [line % self.counts[0], column]);
        (image, [0, 1].map(|axis| (at[axis] * self.side) as isize + images.corner[axis]))
    }

    #[inline(always)]
    fn pixels<const SIDE: usize>(
        &self,
        images: &Images,
        (image, [top, left]): (usize, [isize; 2]),
    ) -> Pixels {
        let Images { size: [height, width], channels, .. } = *images;
        let (mut rows, mut columns) = ([OUTSIDE; SIDE], [OUTSIDE; SIDE]);
        for place in 0..SIDE {
            let step = if self.mirrored { SIDE - 1 - place } else { place };
            let (y, x) = (step.wrapping_add_signed(top), step.wrapping_add_signed(left));
            if y < height {
                rows[place] = (image * height + y) * width * channels;
            }
            if x < width {
                columns[place] = x * channels;
            }
        }
        let mut pixels = [OUTSIDE; _];
        for (y, row) in rows.iter().enumerate() {
            for (x, &column) in columns.iter().enumerate() {
                // The sum is `OUTSIDE` if either part is.
                pixels[y * SIDE + x] = row.saturating_add(column);
            }
        }
        pixels
    }

    /// The values of the source and of the result that some tiles are the first to need, roughly.
    /// Tiles that follow each other get ranges that do. A group needs only a part of each pixel, and gets none.
    pub(super) fn first_needed(&self, tiles: Range<usize>) -> [Range<usize>; 2] {
        [(&self.src, 2), (&self.dst, 0)].map(|(images, overlap)| {
            let Images { size: [height, width], channels, .. } = *images;
            let start = |tile: usize| {
                let tile = tile.min(self.len);
                let (image, [top, _]) = self.locate(images, tile);
                // The source's other layers were needed before.
                let last =
                    || (0..self.depth.kernel).filter_map(|tap| self.src_image(image, tap)).max();
                let image = if overlap == 0 { image } else { last().unwrap_or(0) };
                let row = |at: isize| at.clamp(0, height as isize) as usize;
                let first = if top == images.corner[0] { 0 } else { row(top + overlap) };
                let band = (row(top + overlap + self.side as isize) - first) * width * channels;
                (image * height + first) * width * channels
                    + band / self.counts[1] * (tile % self.counts[1])
            };
            // Between two layers of a strided filter lie others that no tile needs yet.
            let most = 2 * tiles.len() * (self.side + 2).pow(2) * channels;
            let [first, end] = [tiles.start, tiles.end].map(start);
            if self.groups > 1 { 0..0 } else { first..end.min(first + most) }
        })
    }
}

/// Where these channels of each pixel are read: in `values` or, if it is outside, in zeros.
#[inline]
pub(super) fn addresses<const SIDE: usize>(
    pixels: &Pixels,
    values: &[f32],
    channels: Range<usize>,
) -> [*const f32; MAX_PLANES] {
    let mut addresses = [ZEROS[..channels.len()].as_ptr(); _];
    for (address, &pixel) in addresses.iter_mut().zip(&pixels[..SIDE * SIDE]) {
        if pixel != OUTSIDE {
            *address = values[pixel + channels.start..pixel + channels.end].as_ptr();
        }
    }
    addresses
}
