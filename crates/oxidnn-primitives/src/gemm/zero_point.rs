//! The zero points of a product of bytes.
//!
//! `Σ (x − zero) · w` is `Σ x · w − Σ zero · w`. The second sum is the same for all rows, so it is
//! computed once for a block, as a row of zero points, and its negative starts the block's sums.
//! Padding reads that row too, and so adds nothing. A column's own zero point takes its product with
//! `Σ (x − zero)` from each sum.

use super::microkernel::{self, MAX_DEPTH, Piece, ROWS, Tiles, ZEROS};
use super::panels::{Ahead, Loops, Panels};
use super::{Activation, Pairing, WORD};
use crate::Isa;
use bytemuck::cast_slice_mut;
use oxidnn_simd::dispatch;
use std::ops::Range;
use std::{ptr, slice};

/// Those of the source, which is `u8`, and of the weights, which are `i8`.
pub(crate) struct ZeroPoints<'a> {
    pub(crate) of_src: u8,
    /// Each byte is that zero point, unless a row of those adds nothing. It is as long as [`ZEROS`].
    row: Option<&'a [f32]>,
    /// One for each column.
    pub(crate) of_weights: Option<&'a [i32]>,
}

impl<'a> ZeroPoints<'a> {
    /// `room` is for the row.
    pub(super) fn new(
        isa: Isa,
        of_src: u8,
        of_weights: Option<&'a [i32]>,
        room: &'a mut [f32],
    ) -> Self {
        let row = (of_src != 0 || isa.byte_offset() != 0).then(|| {
            room.fill(f32::from_ne_bytes([of_src; WORD]));
            &room[..MAX_DEPTH]
        });
        ZeroPoints { of_src, row, of_weights }
    }

    /// What padding must read, if zeros will not do.
    pub(crate) fn row(&self) -> Option<&[f32]> {
        self.row
    }

    /// Whether the sums are right as the tiles leave them.
    pub(super) fn are_symmetric(&self) -> bool {
        self.of_weights.is_none()
    }

    /// Takes the zero points of some columns out of the sums of one row, whose terms are `parts`.
    pub(crate) fn correct_row<'p>(
        &self,
        isa: Isa,
        parts: impl Iterator<Item = &'p [u8]>,
        columns: &Range<usize>,
        sums: &mut [f32],
    ) {
        let Some(of_weights) = self.of_weights else { return };
        dispatch!(isa, |_simd| {
            let mut total = 0i32;
            for part in parts {
                for &byte in part {
                    total = total.wrapping_add(i32::from(byte) - i32::from(self.of_src));
                }
            }
            for (sum, zero) in
                cast_slice_mut::<_, i32>(sums).iter_mut().zip(&of_weights[columns.clone()])
            {
                *sum = sum.wrapping_sub(zero.wrapping_mul(total));
            }
        });
    }

    /// The same for all rows of some tiles, whose sums are `sums`.
    ///
    /// # Safety
    /// The tiles' rows must be readable.
    pub(super) unsafe fn correct_tiles(
        &self,
        isa: Isa,
        tiles: &Tiles<'_>,
        columns: &Range<usize>,
        sums: &mut [f32],
    ) {
        if self.are_symmetric() {
            return;
        }
        for (index, sums) in
            sums.chunks_exact_mut(sums.len() / (tiles.count * tiles.rows)).enumerate()
        {
            let shift = tiles.src_shift + index / tiles.rows * tiles.src_stride;
            // SAFETY: the caller vouches for the rows.
            let bytes = |piece: &Piece| unsafe {
                slice::from_raw_parts(
                    piece.rows[index % tiles.rows].add(shift).cast(),
                    piece.steps * WORD,
                )
            };
            self.correct_row(isa, tiles.pieces.iter().map(bytes), columns, sums);
        }
    }

    /// Adds the product of the source's zero point and some steps of a block's panels to `values`, which are whole vectors.
    ///
    /// # Safety
    /// Those steps of the panels must be readable over as many columns.
    pub(super) unsafe fn add_products(
        &self,
        isa: Isa,
        (pairing, panel_width): (Pairing, usize),
        panels: &Panels,
        steps: Range<usize>,
        values: &mut [f32],
    ) {
        let row = self.row().unwrap_or(&ZEROS);
        let (width, nothing) =
            (values.len(), Loops { tiles: 1, panel_count: 1, steps: steps.len() });
        let dst = values.as_mut_ptr();
        for first_step in steps.clone().step_by(MAX_DEPTH) {
            let piece = Piece {
                rows: [row.as_ptr(); ROWS],
                first_step,
                steps: MAX_DEPTH.min(steps.end - first_step),
            };
            let tiles = Tiles {
                pairing,
                count: 1,
                rows: 1,
                pieces: &[piece],
                src_stride: 0,
                src_panel_stride: 0,
                padded: false,
                src_shift: 0,
                panels,
                panel_width,
                whole_panels: width / panel_width,
                last_columns: width % panel_width,
                ahead: [Ahead::Nothing.schedule(isa, panels, nothing); 2],
                start: dst,
                bias: ptr::null(),
                start_stride: 0,
                residual: ptr::null(),
                activation: Activation::None,
                scaling: None,
                requantiser: None,
                stores_bf16: false,
                dst,
                dst_offsets: &[0; ROWS],
                dst_stride: 0,
            };
            // SAFETY: the caller vouches for the panels, no piece is longer than the row, and `dst` is `width` long.
            unsafe { microkernel::multiply(isa, &tiles) };
        }
    }
}
