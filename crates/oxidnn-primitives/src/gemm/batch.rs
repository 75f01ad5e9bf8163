//! Several small products whose factors are already in cache, as Winograd's algorithm has them.

use super::microkernel::{self, Pairing, Piece, Tiles};
use super::panels::{Loops, Prefetch};
use super::{Activation, Ahead, Panels};
use crate::Isa;
use std::{array, ptr};

/// Products of one shape. The left factors lie as `[row][product][step]`, and the sums as
/// `[row][product][column]`.
pub(crate) struct Batch<'a> {
    pub(crate) count: usize,
    pub(crate) rows: usize,
    pub(crate) steps: usize,
    /// Whole vectors, and no more than one panel.
    pub(crate) columns: usize,
    pub(crate) left: &'a [f32],
    pub(crate) right: &'a [f32],
    /// From product to product, on the left and on the right.
    pub(crate) left_stride: usize,
    pub(crate) right_stride: usize,
    /// From step to step, on the right.
    pub(crate) step_stride: usize,
    pub(crate) ahead: [Ahead; 2],
}

impl Batch<'_> {
    /// Writes the products to `sums`, whose rows are `row_stride` apart, or with `add` adds them.
    pub(crate) fn multiply(&self, isa: Isa, sums: &mut [f32], row_stride: usize, add: bool) {
        let Batch { count, rows, steps, columns, left_stride, right_stride, .. } = *self;
        assert!(columns.is_multiple_of(isa.lanes()));
        let left = self.left[..(rows * count - 1) * left_stride + steps].as_ptr();
        let sums = sums[..(rows - 1) * row_stride + count * columns].as_mut_ptr();
        let panels = Panels {
            start: self.right
                [..(count - 1) * right_stride + (steps - 1) * self.step_stride + columns]
                .as_ptr(),
            step_stride: self.step_stride,
            panel_stride: right_stride,
            ahead: self.ahead,
        };
        let tiles = rows.div_ceil(microkernel::tile_rows(isa, columns));
        let ahead = self
            .ahead
            .map(|ahead| ahead.schedule(isa, &panels, Loops { tiles, panel_count: count, steps }));
        let (least_rows, longer_tiles) = (rows / tiles, rows % tiles);
        let left_rows = array::from_fn(|row| left.wrapping_add(row * count * left_stride));
        let pieces = &[Piece { rows: left_rows, first_step: 0, steps }];
        let dst_offsets = &array::from_fn(|row| row * row_stride);

        for (alike, height) in
            [(0..longer_tiles, least_rows + 1), (longer_tiles..tiles, least_rows)]
        {
            let first_row = alike.start * (least_rows + 1);
            let dst = sums.wrapping_add(first_row * row_stride);
            let tiles = Tiles {
                pairing: Pairing::Matrix,
                count: alike.len(),
                rows: height,
                pieces,
                src_stride: height * count * left_stride,
                src_panel_stride: left_stride,
                padded: false,
                src_shift: first_row * count * left_stride,
                panels: &panels,
                panel_width: columns,
                whole_panels: count,
                last_columns: 0,
                ahead: ahead.map(|ahead| Prefetch { start: ahead.at(alike.start, 0), ..ahead }),
                start: ptr::null(),
                bias: ptr::null(),
                start_stride: 0,
                // Adding afterwards rounds less than one long chain would.
                residual: if add { dst } else { ptr::null() },
                activation: Activation::None,
                scaling: None,
                requantiser: None,
                stores_bf16: false,
                dst,
                dst_offsets,
                dst_stride: height * row_stride,
            };
            if !alike.is_empty() {
                // SAFETY: the three slices were cut above to hold every row of every product.
                unsafe { microkernel::multiply(isa, &tiles) };
            }
        }
    }
}
