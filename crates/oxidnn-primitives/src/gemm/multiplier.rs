//! The loop nest, for a task that multiplies small matrices as part of other work: a tile of
//! attention, or a step of a recurrent layer.

use super::blocking::sums_len;
use super::rounding::ROUNDED_WORDS;
use super::{
    Ahead, Block, Destination, Factors, MAX_DEPTH, MAX_PANEL_WIDTH, MatrixTiles, Operands, Pairing,
    Panels, RowProduct, STREAMS, TileRows, Widths, even_part, multiply_block, panel_width,
};
use crate::Isa;
use crate::copy::Matrix;
use crate::cpu::carve;
use bytemuck::cast_slice;
use oxidnn_simd::MAX_LANES;
use std::ops::Range;

/// Whole panels of packed weights, in `bf16` if the [`Multiplier`] rounds.
#[derive(Clone, Copy)]
pub(crate) struct PackedColumns<'a> {
    /// They begin with the first panel.
    pub(crate) words: &'a [f32],
    pub(crate) panel_width: usize,
    pub(crate) panels: usize,
    /// As many other panels, which are fetched meanwhile.
    pub(crate) next: Option<&'a [f32]>,
    /// And so is this.
    pub(crate) ahead: Ahead,
}

#[derive(Clone, Copy)]
enum Right<'a> {
    Plain(Matrix<'a>),
    /// The words, how many each panel has, and what is fetched meanwhile.
    Packed(&'a [f32], usize, Option<&'a [f32]>, Ahead),
}

#[derive(Clone, Copy)]
pub(crate) struct ProductSize {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) steps: usize,
}

/// A task's means to multiply. Each sum is one chain, in order, so its bits depend on its terms alone.
pub(crate) struct Multiplier<'a> {
    pub(crate) isa: Isa,
    /// The factors are rounded to `bf16`.
    pub(crate) rounds: bool,
    pub(crate) scratch: &'a mut [f32],
}

/// The scratch of the nest, of a transposed left factor and of a rounded right one.
fn scratch_parts(rounds: bool, ProductSize { rows, columns, steps }: ProductSize) -> [usize; 3] {
    let columns = columns.min(MAX_DEPTH) + MAX_PANEL_WIDTH;
    let (nest, stretch) =
        (columns + sums_len(steps > MAX_DEPTH, rows, columns), steps.min(MAX_DEPTH));
    match rounds {
        true => [ROUNDED_WORDS + nest, rows * stretch, stretch.div_ceil(2) * columns],
        false => [nest, rows * stretch, 0],
    }
    .map(|len| len.next_multiple_of(MAX_LANES))
}

impl Multiplier<'_> {
    /// The scratch for products of up to this size.
    pub(crate) fn scratch(rounds: bool, most: ProductSize) -> usize {
        scratch_parts(rounds, most).iter().sum()
    }

    /// Writes `left · right` to `sums`, or with `adds` adds it. The rows of `right` and of `sums` are
    /// contiguous and hold whole vectors, and those of `sums` follow each other.
    pub(crate) fn multiply(
        &mut self,
        left: Matrix<'_>,
        right: Matrix<'_>,
        sums: &mut [f32],
        adds: bool,
    ) {
        let [steps, columns] = right.dims();
        assert!(steps == left.dims()[1] && right.strides()[1] == 1);
        assert!(columns.is_multiple_of(self.isa.lanes()));
        for first in (0..columns).step_by(MAX_DEPTH) {
            let part = right.columns(first..columns.min(first + MAX_DEPTH));
            let (count, sums) = (part.dims()[1], &mut sums[first..]);
            let widths = Widths { columns: count, panel_width: panel_width(self.isa, count) };
            self.run(
                left,
                Right::Plain(part),
                widths,
                columns,
                &Destination::plain_adding(sums, adds),
            );
        }
    }

    /// Writes `left · right` to `sums`, whose rows are as long as the panels.
    pub(crate) fn multiply_packed(
        &mut self,
        left: Matrix<'_>,
        PackedColumns { words, panel_width, panels, next, ahead }: PackedColumns<'_>,
        sums: &mut [f32],
    ) {
        let ([rows, steps], columns) = (left.dims(), panels * panel_width);
        let panel_len = if self.rounds { steps.div_ceil(2) } else { steps } * panel_width;
        let (words, sums) = (&words[..panels * panel_len], &mut sums[..rows * columns]);
        if rows > 1 || self.rounds {
            let (right, widths) =
                (Right::Packed(words, panel_len, next, ahead), Widths { columns, panel_width });
            return self.run(left, right, widths, columns, &Destination::plain(sums));
        }
        sums.fill(0.0);
        let streams = words.chunks(STREAMS * panel_len).zip(sums.chunks_mut(STREAMS * panel_width));
        for (panels, sums) in streams {
            let (row, panels) = (left.row(0), cast_slice(panels));
            let product = RowProduct { row, panels, width: panel_width, zero_point: 0 };
            product.add_to(self.isa, Factors::Floats, sums);
        }
    }

    fn run(
        &mut self,
        left: Matrix<'_>,
        right: Right<'_>,
        Widths { columns, panel_width }: Widths,
        dst_stride: usize,
        destination: &Destination<'_>,
    ) {
        let (isa, rounds, [rows, steps]) = (self.isa, self.rounds, left.dims());
        let parts = scratch_parts(rounds, ProductSize { rows, columns, steps });
        let [nest, transposed, rounded] = carve(&mut &mut *self.scratch, parts);
        let pairing = match left.strides()[1] {
            _ if rounds => Pairing::Rounded,
            0 | 1 => Pairing::Matrix,
            stride => Pairing::Strided(stride),
        };
        let stretches = steps.div_ceil(MAX_DEPTH);
        let block = &Block { pairing, rows, columns: 0..columns, panel_width, stretches };
        let (steps, row) = (0..0, 0);
        let operands =
            &mut Matrices { isa, block, left, right, dst_stride, transposed, rounded, steps, row };
        // SAFETY: the destination holds the only reference to the sums.
        unsafe { multiply_block(isa, block, operands, destination, nest) };
    }
}

struct Matrices<'a> {
    isa: Isa,
    block: &'a Block,
    left: Matrix<'a>,
    right: Right<'a>,
    dst_stride: usize,
    transposed: &'a mut [f32],
    rounded: &'a mut [f32],
    steps: Range<usize>,
    row: usize,
}

impl Matrices<'_> {
    /// Rows that are not contiguous are copied first, unless the microkernel can stride along them.
    fn transposes(&self) -> bool {
        !matches!(self.block.pairing, Pairing::Strided(_)) && self.left.strides()[1] != 1
    }
}

// SAFETY: a `Matrix` holds all its elements, and its columns on the right are whole vectors. Packed
// weights were cut to whole panels.
unsafe impl Operands for Matrices<'_> {
    fn begin(&mut self, stretch: usize) -> (Panels, usize) {
        let &Block { pairing, panel_width, stretches, .. } = self.block;
        (self.steps, self.row) = (even_part(self.left.dims()[1], MAX_LANES, stretches, stretch), 0);
        let (steps, rounds) = (self.steps.len(), pairing == Pairing::Rounded);
        if self.transposes() {
            self.left.columns(self.steps.clone()).copy_to(self.isa, self.transposed, steps);
        }
        let (values, step_stride, panel_stride) = match self.right {
            Right::Plain(matrix) => (matrix.values(), matrix.strides()[0], panel_width),
            Right::Packed(words, len, ..) => (words, panel_width >> u8::from(rounds), len),
        };
        let start = values[self.steps.start * step_stride..].as_ptr();
        let ahead = match self.right {
            Right::Packed(.., next, other) => {
                let next =
                    next.map(|own| Ahead::Panels(own[self.steps.start * step_stride..].as_ptr()));
                [next.unwrap_or_default(), other.part(stretches, stretch)]
            }
            Right::Plain(_) => [Ahead::Nothing; 2],
        };
        let panels = Panels { start, step_stride, panel_stride, ahead };
        if !rounds || matches!(self.right, Right::Packed(..)) {
            return (panels, steps);
        }
        let widths = Widths { columns: self.block.columns.len(), panel_width };
        // SAFETY: these panels are readable, as said above.
        (unsafe { panels.rounded(self.isa, steps, widths, self.rounded) }, steps)
    }

    fn next_tiles(&mut self, count: usize, most: usize, tile: &mut TileRows) {
        let (steps, dst_stride) = (self.steps.len(), self.dst_stride);
        let left = match self.transposes() {
            true => Matrix::by_rows(self.transposed, [self.block.rows, steps], steps),
            false => self.left.columns(self.steps.clone()),
        };
        let left = left.rows(self.row..self.row + count * most);
        let (dst_start, src_stride) = (self.row * dst_stride, left.strides()[0]);
        let tiles =
            MatrixTiles { tiles: most, rows: count, steps, dst_start, src_stride, dst_stride };
        tile.set_strided(left.values().as_ptr(), tiles);
        self.row += count * most;
    }
}
