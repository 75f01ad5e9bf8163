//! The register tile.

use crate::Isa;
use oxidnn_simd::{F32, Simd, dispatch};
use std::ops::Range;

/// The most rows of a tile. With 2 vectors a row in 16 registers, or 4 in 32, nothing spills.
pub(crate) const ROWS: usize = 6;
/// How many steps of the sum share one test of the loop and one prefetch.
pub(super) const UNROLL: usize = 4;

/// What a row reads where it falls into padding, and what a sum without a bias starts from.
pub(crate) static ZEROS: [f32; super::MAX_DEPTH] = [0.0; _];

/// What a tile multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Product {
    /// `sum[row][column] += left[row][step] * right[step][column]`.
    Matrix,
    /// `sum[row][column] += left[row][column] * right[step][column]`, with one step a segment:
    /// a depthwise convolution.
    PerColumn,
}

/// A stretch of the sum over which each row of the left-hand side is contiguous.
#[derive(Clone, Copy)]
pub(crate) struct Segment {
    pub(crate) rows: [*const f32; ROWS],
    /// The row of the panels at which it begins.
    pub(crate) first_step: usize,
    pub(crate) steps: usize,
}

/// Some rows of a block, across its panels. Pointers are to the block's first column.
pub(super) struct Tile<'a> {
    pub(super) segments: &'a [Segment],
    pub(super) panels: &'a super::Panels,
    pub(super) panel_width: usize,
    /// Memory to fetch meanwhile, laid out as the panels are, and the bytes from one prefetch to the next.
    pub(super) ahead: (*const f32, usize),
    /// What the sums start from, and the distance between its rows.
    pub(super) start: (*const f32, usize),
    /// Added to the sums, unless null. Its rows lie as those of `dst`.
    pub(super) residual: *const f32,
    pub(super) clamp: Option<[f32; 2]>,
    pub(super) dst: *mut f32,
    pub(super) dst_offsets: &'a [usize; ROWS],
}

/// Computes `rows` rows and `columns` columns, which are rounded up to whole vectors.
///
/// # Safety
/// All that the tile points at must be accessible for those rows and columns, but for `ahead`.
/// Nothing else may access its part of `dst`.
#[inline]
pub(super) unsafe fn multiply(
    isa: Isa,
    product: Product,
    tile: &Tile<'_>,
    rows: usize,
    columns: usize,
) {
    let (whole, rest) = (columns / tile.panel_width, columns % tile.panel_width);
    for (panels, width) in
        [(0..whole, tile.panel_width), (whole..whole + usize::from(rest > 0), rest)]
    {
        if !panels.is_empty() {
            // SAFETY: the caller's promise is passed on.
            dispatch!(isa, |simd| unsafe {
                select_shape(simd, product, tile, rows, width, panels)
            });
        }
    }
}

/// # Safety
/// As for [`multiply`].
#[inline(always)]
unsafe fn select_shape<S: Simd>(
    simd: S,
    product: Product,
    tile: &Tile<'_>,
    rows: usize,
    width: usize,
    panels: Range<usize>,
) {
    macro_rules! by_rows {
        ($vectors:literal) => { by_rows!($vectors: 1 2 3 4 5 6) };
        ($vectors:literal: $($rows:literal)*) => {
            match (rows, product) {
                $(($rows, Product::Matrix) => register_tile::<S, $rows, $vectors, false>,
                  ($rows, Product::PerColumn) => register_tile::<S, $rows, $vectors, true>,)*
                _ => unreachable!("a tile has 1 to {ROWS} rows"),
            }
        };
    }
    let kernel = match width.div_ceil(S::LANES) {
        1 => by_rows!(1),
        2 => by_rows!(2),
        // A constant condition keeps the shapes that would spill from being compiled at all.
        vectors => {
            if const { S::REGISTERS >= 32 } {
                if vectors == 3 { by_rows!(3) } else { by_rows!(4) }
            } else {
                unreachable!("a panel is at most two vectors wide")
            }
        }
    };
    // SAFETY: the caller's promise is passed on.
    unsafe { kernel(simd, tile, panels) }
}

/// Each shape is a function of its own, so that it has all the registers to itself.
///
/// # Safety
/// As for [`multiply`].
#[inline(never)]
unsafe fn register_tile<S: Simd, const M: usize, const V: usize, const PER_COLUMN: bool>(
    simd: S,
    tile: &Tile<'_>,
    panels: Range<usize>,
) {
    simd.enter(
        #[inline(always)]
        move || {
            for panel in panels {
                let column = panel * tile.panel_width;
                // SAFETY: the caller vouches for `M` rows and `V` vectors of each of these panels.
                unsafe {
                    let mut sums = [[simd.splat(0.0); V]; M];
                    for (row, sums) in sums.iter_mut().enumerate() {
                        *sums = read_vectors(simd, tile.start.0.add(row * tile.start.1 + column));
                    }
                    if PER_COLUMN {
                        accumulate_per_column(simd, tile, panel, &mut sums);
                    } else {
                        accumulate(simd, tile, panel, &mut sums);
                    }
                    store(simd, tile, column, sums);
                }
            }
        },
    );
}

#[inline(always)]
unsafe fn read_vectors<S: Simd, const V: usize>(simd: S, from: *const f32) -> [F32<S>; V] {
    let mut vectors = [simd.splat(0.0); V];
    for (index, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: the caller vouches for `V` vectors.
        *vector = unsafe { simd.read(from.add(index * S::LANES)) };
    }
    vectors
}

#[inline(always)]
unsafe fn accumulate<S: Simd, const M: usize, const V: usize>(
    simd: S,
    tile: &Tile<'_>,
    panel: usize,
    sums: &mut [[F32<S>; V]; M],
) {
    let super::Panels { start, step_stride, panel_stride, .. } = *tile.panels;
    let (mut ahead, ahead_stride) = (tile.ahead.0.wrapping_add(panel * panel_stride), tile.ahead.1);
    for &Segment { rows, first_step, steps } in tile.segments {
        let mut right = start.wrapping_add(panel * panel_stride + first_step * step_stride);
        let mut step = 0;
        macro_rules! one_step {
            () => {{
                // SAFETY: `step` is within the segment, whose rows and panel the caller vouches for.
                let weights: [_; V] = unsafe { read_vectors(simd, right) };
                for (sums, row) in sums.iter_mut().zip(rows) {
                    // SAFETY: as above.
                    let left = simd.splat(unsafe { *row.add(step) });
                    for (sum, weight) in sums.iter_mut().zip(weights) {
                        *sum = left.mul_add(weight, *sum);
                    }
                }
                (step, right) = (step + 1, right.wrapping_add(step_stride));
            }};
        }
        for _ in 0..steps / UNROLL {
            simd.prefetch(ahead);
            ahead = ahead.wrapping_byte_add(ahead_stride);
            for _ in 0..UNROLL {
                one_step!();
            }
        }
        while step < steps {
            one_step!();
        }
    }
}

#[inline(always)]
unsafe fn accumulate_per_column<S: Simd, const M: usize, const V: usize>(
    simd: S,
    tile: &Tile<'_>,
    panel: usize,
    sums: &mut [[F32<S>; V]; M],
) {
    let super::Panels { start, step_stride, panel_stride, .. } = *tile.panels;
    for segment in tile.segments {
        // SAFETY: the caller vouches for this panel's columns, in the weights and in each row.
        unsafe {
            let weights: [_; V] = read_vectors(
                simd,
                start.add(panel * panel_stride + segment.first_step * step_stride),
            );
            for (sums, row) in sums.iter_mut().zip(&segment.rows) {
                let left: [_; V] = read_vectors(simd, row.add(panel * tile.panel_width));
                for vector in 0..V {
                    sums[vector] = left[vector].mul_add(weights[vector], sums[vector]);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn store<S: Simd, const M: usize, const V: usize>(
    simd: S,
    tile: &Tile<'_>,
    column: usize,
    mut sums: [[F32<S>; V]; M],
) {
    let (dst, offsets) = (tile.dst, *tile.dst_offsets);
    if !tile.residual.is_null() {
        for (sums, offset) in sums.iter_mut().zip(offsets) {
            // SAFETY: the caller vouches for the residual as for `dst`.
            let residual: [_; V] =
                unsafe { read_vectors(simd, tile.residual.add(offset + column)) };
            for (sum, residual) in sums.iter_mut().zip(residual) {
                *sum += residual;
            }
        }
    }
    if let Some([min, max]) = tile.clamp {
        for sum in sums.as_flattened_mut() {
            *sum = sum.at_least(simd.splat(min)).at_most(simd.splat(max));
        }
    }
    for (sums, offset) in sums.iter().zip(offsets) {
        for (index, sum) in sums.iter().enumerate() {
            // SAFETY: the caller vouches for `V` vectors in each row of `dst`.
            unsafe { sum.write(dst.add(offset + column + index * S::LANES)) };
        }
    }
}
