//! One tile by the direct algorithm, for values that Winograd's would spread beyond their windows.

use super::TAPS;
use super::tiles::{OUTSIDE, Pixels, Square};
use crate::Isa;
use crate::gemm::{
    Ahead, Block, Destination, MAX_DEPTH, Operands, Pairing, Panels, Piece, TileRows, ZEROS,
    multiply_block,
};
use std::array;
use std::ops::Range;

/// A tile of `SIDE` by `SIDE` results over `N` by `N` pixels, in some channels of one panel.
pub(super) struct DirectTile<'a, const SIDE: usize, const N: usize> {
    pub(super) src: Square<'a>,
    pub(super) dst_pixels: Pixels,
    pub(super) dst_channels: Range<usize>,
    /// `[term][tap][panel_width]`, from the column of the first of `dst_channels` on.
    pub(super) filters: &'a [f32],
    pub(super) panel_width: usize,
}

impl<const SIDE: usize, const N: usize> DirectTile<'_, SIDE, N> {
    /// The scratch memory that [`DirectTile::compute`] needs: a bias, and the sums of each result.
    pub(super) fn scratch_len(panel_width: usize) -> usize {
        (1 + SIDE * SIDE) * panel_width
    }

    /// Computes the tile and delivers it.
    ///
    /// # Safety
    /// Nothing else may access its part of the result.
    #[cold]
    pub(super) unsafe fn compute(
        &self,
        isa: Isa,
        destination: &Destination<'_>,
        scratch: &mut [f32],
    ) {
        let inside = self.dst_pixels[..SIDE * SIDE].iter().filter(|&&pixel| pixel != OUTSIDE);
        let block = Block {
            pairing: Pairing::Matrix,
            rows: inside.count(),
            columns: self.dst_channels.clone(),
            panel_width: self.panel_width,
            stretches: TAPS * self.src.layer_count * self.src.channels.div_ceil(MAX_DEPTH),
        };
        let columns = self.dst_channels.len().next_multiple_of(isa.lanes());
        let mut operands =
            TileOperands { tile: self, columns, layer: 0, tap: 0, channels: 0..0, next_result: 0 };
        // SAFETY: the caller's promise is passed on.
        unsafe { multiply_block(isa, &block, &mut operands, destination, scratch) };
    }
}

/// Each stretch of the sum is one tap over some of the source's channels.
struct TileOperands<'a, const SIDE: usize, const N: usize> {
    tile: &'a DirectTile<'a, SIDE, N>,
    /// In whole vectors.
    columns: usize,
    layer: usize,
    tap: usize,
    channels: Range<usize>,
    next_result: usize,
}

// SAFETY: the rows and the filters are cut from their slices with a check, and no stretch is longer
// than `ZEROS`. Each result of the tile is one row.
unsafe impl<const SIDE: usize, const N: usize> Operands for TileOperands<'_, SIDE, N> {
    fn begin(&mut self, stretch: usize) -> (Panels, usize) {
        let DirectTile { ref src, filters, panel_width, .. } = *self.tile;
        let (part, parts) = (stretch / TAPS, src.channels.div_ceil(MAX_DEPTH));
        let first = part % parts * MAX_DEPTH;
        let steps = MAX_DEPTH.min(src.channels - first);
        (self.layer, self.tap) = (part / parts, stretch % TAPS);
        (self.channels, self.next_result) = (first..first + steps, 0);
        let skipped = self.layer * src.channels + first;
        let step_stride = TAPS * panel_width;
        let start = filters[skipped * step_stride + self.tap * panel_width..]
            [..(steps - 1) * step_stride + self.columns]
            .as_ptr();
        (Panels { start, step_stride, panel_stride: 0, ahead: [Ahead::Nothing; 2] }, steps)
    }

    fn next_tiles(&mut self, count: usize, _: usize, rows: &mut TileRows) {
        let (tile, channels) = (self.tile, &self.channels);
        let mut starts = array::from_fn(|_| ZEROS.as_ptr());
        let results =
            (self.next_result..SIDE * SIDE).filter(|&result| tile.dst_pixels[result] != OUTSIDE);
        (rows.repeats, rows.padded) = (1, false);
        for (row, result) in results.take(count).enumerate() {
            let (y, x) = (result / SIDE + self.tap / 3, result % SIDE + self.tap % 3);
            match (tile.src.pixels[y * N + x], tile.src.layers[self.layer]) {
                (OUTSIDE, _) | (_, []) => rows.padded = true,
                (pixel, layer) => starts[row] = layer[pixel..][channels.clone()].as_ptr(),
            }
            rows.dst_offsets[row] = tile.dst_pixels[result] + tile.dst_channels.start;
            self.next_result = result + 1;
        }
        rows.pieces.clear();
        rows.pieces.push(Piece { rows: starts, first_step: 0, steps: channels.len() });
    }
}
