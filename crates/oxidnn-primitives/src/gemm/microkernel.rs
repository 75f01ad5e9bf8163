//! The register tile.

use super::Activation;
use super::panels::{Panels, Prefetch, UNROLL};
use crate::Isa;
use crate::memory::CACHE_LINE;
use oxidnn_simd::{F32, MAX_LANES, Simd, dispatch};
use smallvec::SmallVec;
use std::ops::Range;

/// The most rows of a tile. With 2 vectors a row in 16 registers, or 4 in 32, nothing spills.
pub(crate) const ROWS: usize = 6;

/// The most rows of a tile whose panels are this wide: its sums get three quarters of the registers.
pub(super) fn tile_rows(isa: Isa, panel_width: usize) -> usize {
    (isa.registers() * 3 / 4 * isa.lanes() / panel_width).min(ROWS)
}

/// Whether it is AVX-512, or the portable set that stands for it in the tests. Only there does a
/// masked store cost no more than a plain one, and its cores' caches suit other block sizes.
pub(crate) fn is_wide(isa: Isa) -> bool {
    isa.lanes() == MAX_LANES
}

/// No panel is wider.
pub(crate) const MAX_PANEL_WIDTH: usize = 4 * MAX_LANES;

/// The longest stretch of the sum, and the widest block. A tile's rows then take 18 KiB.
pub(crate) const MAX_DEPTH: usize = 768;

/// A stretch with more pieces would allocate.
pub(crate) const MAX_PIECES: usize = 64;

/// What a row reads where it falls into padding, and what a sum without a bias starts from.
pub(crate) static ZEROS: [f32; MAX_DEPTH] = [0.0; _];

/// What a tile multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pairing {
    /// `sum[row][column] += left[row][step] * right[step][column]`.
    Matrix,
    /// The same, with the steps of each left-hand row this far apart.
    Strided(usize),
    /// `sum[row][column] += left[row][column] * right[step][column]`, with one step a piece:
    /// a depthwise convolution.
    PerColumn,
}

/// A stretch of the sum over which each row of the left-hand side is contiguous.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub(crate) rows: [*const f32; ROWS],
    /// The row of the panels at which it begins.
    pub(crate) first_step: usize,
    pub(crate) steps: usize,
}

/// Evenly spaced tiles of one shape, each to be multiplied by all panels of a block. Pointers are to
/// the first row and to the block's first column.
#[derive(Clone, Copy)]
pub(super) struct Tiles<'a> {
    pub(super) product: Pairing,
    pub(super) count: usize,
    pub(super) rows: usize,
    /// Of the first tile. Each further tile reads `src_stride` values further on.
    pub(super) pieces: &'a [Piece],
    pub(super) src_stride: usize,
    /// How much further on each further panel reads.
    pub(super) src_panel_stride: usize,
    /// From each row of a piece to the next, if that is always the same.
    pub(super) row_stride: Option<usize>,
    /// Whether a row of a piece may point at [`ZEROS`] to stand for padding. Then `count` is 1.
    pub(super) padded: bool,
    /// Added to every row of the pieces.
    pub(super) src_shift: usize,
    pub(super) panels: &'a Panels,
    pub(super) panel_width: usize,
    pub(super) whole_panels: usize,
    /// The columns of a narrower panel after the whole ones. Only where [`is_wide`] may they end
    /// within a vector.
    pub(super) last_columns: usize,
    pub(super) ahead: [Prefetch; 2],
    /// What the sums start from, and the distance between its rows.
    pub(super) start: *const f32,
    pub(super) start_stride: usize,
    /// Added to the sums, unless null. Its rows lie as those of `dst`.
    pub(super) residual: *const f32,
    pub(super) activation: Activation,
    pub(super) dst: *mut f32,
    pub(super) dst_offsets: &'a [usize; ROWS],
    pub(super) dst_stride: usize,
}

impl Prefetch {
    #[inline(always)]
    pub(super) fn at(&self, tile: usize, panel: usize) -> *const f32 {
        self.start.wrapping_byte_add(tile * self.tile_stride + panel * self.panel_stride)
    }
}

#[inline(always)]
fn fetch<S: Simd>(simd: S, start: *const f32, bytes: usize) {
    for offset in (0..bytes).step_by(CACHE_LINE) {
        simd.prefetch(start.wrapping_byte_add(offset));
    }
}

/// Whether the vectors hold no infinity and no NaN, and their sum does not overflow.
#[inline(always)]
pub(crate) fn are_finite<S: Simd>(vectors: &[F32<S>]) -> bool {
    let mut sum = vectors[0];
    for &vector in &vectors[1..] {
        sum += vector;
    }
    !(sum * 0.0).is_nan().any()
}

/// Computes the tiles.
///
/// # Safety
/// All that they point at must be accessible, but for what is prefetched. Nothing else may access their part of `dst`.
#[inline]
pub(super) unsafe fn multiply(isa: Isa, tiles: &Tiles<'_>) {
    let (whole, rest) = (tiles.whole_panels, tiles.last_columns);
    for (panels, width) in [(0..whole, tiles.panel_width), (whole..whole + rest.min(1), rest)] {
        if !panels.is_empty() {
            // SAFETY: the caller's promise is passed on.
            dispatch!(isa, |simd| unsafe { select_shape(simd, tiles, width, panels) });
        }
    }
}

/// # Safety
/// As for [`multiply`].
#[inline(always)]
unsafe fn select_shape<S: Simd>(simd: S, tiles: &Tiles<'_>, width: usize, panels: Range<usize>) {
    macro_rules! by_rows {
        ($vectors:literal) => { by_rows!($vectors: 1 2 3 4 5 6) };
        ($vectors:literal: $($rows:literal)*) => {
            match (tiles.rows, tiles.product) {
                $(($rows, Pairing::Matrix) => register_tile::<S, $rows, $vectors, false, false>,
                  ($rows, Pairing::Strided(_)) => register_tile::<S, $rows, $vectors, false, true>,
                  ($rows, Pairing::PerColumn) => register_tile::<S, $rows, $vectors, true, false>,)*
                _ => unreachable!("the tile does not fit the registers"),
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
                by_rows!(3: 1 2 3 4)
            }
        }
    };
    // SAFETY: the caller's promise is passed on.
    unsafe { kernel(simd, tiles, panels, (width - 1) % S::LANES + 1) }
}

/// Each shape is a function of its own, so that it has all the registers to itself.
///
/// # Safety
/// As for [`multiply`].
#[inline(never)]
unsafe fn register_tile<
    S: Simd,
    const M: usize,
    const V: usize,
    const PER_COLUMN: bool,
    const STRIDED: bool,
>(
    simd: S,
    tiles: &Tiles<'_>,
    panels: Range<usize>,
    last_lanes: usize,
) {
    simd.enter(
        #[inline(always)]
        move || {
            for tile in 0..tiles.count {
                let mut at = Cursor::new(tiles, tile * M, tile, panels.start);
                for panel in panels.clone() {
                    fetch(simd, at.ahead[1], tiles.ahead[1].panel_stride);
                    // SAFETY: the caller vouches for `M` rows and `V` vectors of each tile and panel.
                    unsafe {
                        let mut sums: [[_; V]; M] =
                            first_values(simd, at.start, tiles.start_stride);
                        if PER_COLUMN {
                            accumulate_per_column(simd, tiles, &at, &mut sums);
                        } else {
                            let advance = match tiles.product {
                                Pairing::Strided(stride) if STRIDED => stride,
                                _ => 1,
                            };
                            accumulate(simd, tiles, &at, advance, &mut sums);
                        }
                        // Every row meets every weight, so the first shows any that is not finite.
                        if !STRIDED && tiles.padded && !are_finite(&sums[0]) {
                            skip_padding(simd, tiles, (V - 1) * S::LANES + last_lanes, panel);
                        } else {
                            store(simd, tiles, at.dst_shift, last_lanes, sums);
                        }
                    }
                    at.next_panel(tiles, V * S::LANES);
                }
            }
        },
    );
}

/// Computes one panel of a padded tile row by row, leaving out each row's padding. Padding must add
/// nothing to a sum, but zero times an infinite or NaN weight is NaN.
///
/// # Safety
/// As for [`multiply`].
#[cold]
#[inline(never)]
unsafe fn skip_padding<S: Simd>(simd: S, tile: &Tiles<'_>, width: usize, panel: usize) {
    assert_eq!(tile.count, 1);
    for row in 0..tile.rows {
        let inside = tile.pieces.iter().filter(|piece| piece.rows[row] != ZEROS.as_ptr());
        let pieces: SmallVec<[_; MAX_PIECES]> =
            inside.map(|piece| Piece { rows: [piece.rows[row]; ROWS], ..*piece }).collect();
        let one_row = Tiles {
            rows: 1,
            pieces: &pieces,
            padded: false,
            start: tile.start.wrapping_add(row * tile.start_stride),
            dst_offsets: &[tile.dst_offsets[row]; ROWS],
            ..*tile
        };
        // SAFETY: this is a part of the tile that the caller vouches for.
        unsafe { select_shape(simd, &one_row, width, panel..panel + 1) };
    }
}

/// Where one tile meets one panel. Stepping it along costs less than working it out each time,
/// which counts when the sums are short.
struct Cursor {
    start: *const f32,
    panel: *const f32,
    ahead: [*const f32; 2],
    src_shift: usize,
    dst_shift: usize,
}

impl Cursor {
    #[inline(always)]
    fn new(tiles: &Tiles<'_>, row: usize, tile: usize, panel: usize) -> Self {
        let (column, panel_offset) = (panel * tiles.panel_width, panel * tiles.panels.panel_stride);
        Cursor {
            start: tiles.start.wrapping_add(row * tiles.start_stride + column),
            panel: tiles.panels.start.wrapping_add(panel_offset),
            ahead: [tiles.ahead[0].at(tile, panel), tiles.ahead[1].at(tile, panel)],
            src_shift: tiles.src_shift + tile * tiles.src_stride + panel * tiles.src_panel_stride,
            dst_shift: tile * tiles.dst_stride + column,
        }
    }

    #[inline(always)]
    fn next_panel(&mut self, tiles: &Tiles<'_>, width: usize) {
        self.start = self.start.wrapping_add(width);
        self.panel = self.panel.wrapping_add(tiles.panels.panel_stride);
        for (address, ahead) in self.ahead.iter_mut().zip(&tiles.ahead) {
            *address = address.wrapping_byte_add(ahead.panel_stride);
        }
        self.src_shift += tiles.src_panel_stride;
        self.dst_shift += width;
    }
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
unsafe fn first_values<S: Simd, const M: usize, const V: usize>(
    simd: S,
    start: *const f32,
    row_stride: usize,
) -> [[F32<S>; V]; M] {
    // SAFETY: the caller vouches for `M` rows.
    let mut sums = [unsafe { read_vectors(simd, start) }; M];
    if row_stride != 0 {
        for (row, sums) in sums.iter_mut().enumerate().skip(1) {
            // SAFETY: as above.
            *sums = unsafe { read_vectors(simd, start.add(row * row_stride)) };
        }
    }
    sums
}

#[inline(always)]
unsafe fn accumulate<S: Simd, const M: usize, const V: usize>(
    simd: S,
    tiles: &Tiles<'_>,
    at: &Cursor,
    advance: usize,
    sums: &mut [[F32<S>; V]; M],
) {
    let (step_stride, mut ahead) = (tiles.panels.step_stride, at.ahead[0]);
    for &Piece { rows, first_step, steps } in tiles.pieces {
        let mut right = at.panel.wrapping_add(first_step * step_stride);
        let mut step = at.src_shift;
        macro_rules! one_step {
            () => {{
                // SAFETY: `step` is within the piece, whose rows and panel the caller vouches for.
                let weights: [_; V] = unsafe { read_vectors(simd, right) };
                // Indices unroll in every build. Without link-time optimisation, `zip` does not.
                for row in 0..M {
                    // SAFETY: as above.
                    let left = simd.splat(unsafe { *rows[row].add(step) });
                    for vector in 0..V {
                        sums[row][vector] = left.mul_add(weights[vector], sums[row][vector]);
                    }
                }
                (step, right) = (step + advance, right.wrapping_add(step_stride));
            }};
        }
        let end = step + steps * advance;
        while step + UNROLL * advance <= end {
            simd.prefetch(ahead);
            if tiles.ahead[0].stride > CACHE_LINE {
                fetch(
                    simd,
                    ahead.wrapping_byte_add(CACHE_LINE),
                    tiles.ahead[0].stride - CACHE_LINE,
                );
            }
            ahead = ahead.wrapping_byte_add(tiles.ahead[0].stride);
            for _ in 0..UNROLL {
                one_step!();
            }
        }
        while step < end {
            one_step!();
        }
    }
}

#[inline(always)]
unsafe fn accumulate_per_column<S: Simd, const M: usize, const V: usize>(
    simd: S,
    tiles: &Tiles<'_>,
    at: &Cursor,
    sums: &mut [[F32<S>; V]; M],
) {
    let (step_stride, row_stride) = (tiles.panels.step_stride, tiles.row_stride);
    fetch(simd, at.ahead[0], tiles.ahead[0].panel_stride);
    macro_rules! for_each_piece {
        (|$piece:ident, $row:ident| $row_start:expr) => {
            for $piece in tiles.pieces {
                // SAFETY: the caller vouches for this panel's columns, in the weights and in each row.
                let weights: [_; V] = unsafe { read_vectors(simd, at.panel.add($piece.first_step * step_stride)) };
                for ($row, sums) in sums.iter_mut().enumerate() {
                    // SAFETY: as above.
                    let left: [_; V] = unsafe { read_vectors(simd, $row_start) };
                    for vector in 0..V {
                        sums[vector] = left[vector].mul_add(weights[vector], sums[vector]);
                    }
                }
            }
        };
    }
    // With so little work for each pointer, it pays not to load those that follow from the first.
    match row_stride {
        Some(stride) => {
            for_each_piece!(|piece, row| piece.rows[0].add(at.src_shift).add(row * stride))
        }
        None => for_each_piece!(|piece, row| piece.rows[row].add(at.src_shift)),
    }
}

#[inline(always)]
unsafe fn store<S: Simd, const M: usize, const V: usize>(
    simd: S,
    tiles: &Tiles<'_>,
    shift: usize,
    last_lanes: usize,
    mut sums: [[F32<S>; V]; M],
) {
    let (dst, offsets) = (tiles.dst.wrapping_add(shift), *tiles.dst_offsets);
    let whole = if S::LANES == MAX_LANES { V - 1 } else { V };
    if !tiles.residual.is_null() {
        for row in 0..M {
            for (vector, sum) in sums[row].iter_mut().enumerate() {
                let from = tiles.residual.wrapping_add(shift + offsets[row] + vector * S::LANES);
                // SAFETY: the caller vouches for the residual as for `dst`.
                *sum += unsafe {
                    if vector < whole {
                        simd.read(from)
                    } else {
                        simd.read_partial(from, last_lanes)
                    }
                };
            }
        }
    }
    tiles.activation.apply(simd, sums.as_flattened_mut());
    for row in 0..M {
        for (vector, sum) in sums[row].iter().enumerate() {
            let to = dst.wrapping_add(offsets[row] + vector * S::LANES);
            // SAFETY: the caller vouches for the panel's columns in each row of `dst`.
            unsafe {
                if vector < whole { sum.write(to) } else { sum.write_partial(to, last_lanes) }
            };
        }
    }
}
