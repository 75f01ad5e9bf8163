//! The register tile.

mod even_rows;
pub(super) mod extra_steps;
mod finishing;

use super::panels::{MAX_ROUND_LINES, Panels, Prefetch, UNROLL};
use super::{Activation, Requantiser, Scaling};
use crate::Isa;
use crate::memory::CACHE_LINE;
use finishing::{TileResult, finish};
use oxidnn_simd::{Dot, F32, MAX_LANES, Simd, dispatch, dispatch_bf16, dispatch_dot};
use smallvec::SmallVec;
use std::ops::Range;
use std::ptr;

/// The most rows of a tile. With 2 vectors a row in 16 registers, or 4 in 32, nothing spills.
pub(crate) const ROWS: usize = 6;

/// The most rows of a tile whose panels are this wide: its sums get three quarters of the registers.
pub(super) fn tile_rows(isa: Isa, panel_width: usize) -> usize {
    (isa.registers() * 3 / 4 * isa.lanes() / panel_width).min(ROWS)
}

/// No panel is wider.
pub(crate) const MAX_PANEL_WIDTH: usize = 4 * MAX_LANES;

/// The longest stretch of the sum, and the widest block. A tile's rows then take 18 KiB.
pub(crate) const MAX_DEPTH: usize = 768;

/// A stretch with more pieces would allocate.
pub(crate) const MAX_PIECES: usize = 64;

/// What a row reads where it falls into padding.
pub(crate) static ZEROS: [f32; MAX_DEPTH] = [0.0; _];

/// What a tile multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pairing {
    /// `sum[row][column] += left[row][step] * right[step][column]`.
    Matrix,
    /// The same, with the steps of each left-hand row this far apart.
    Strided(usize),
    /// As `Matrix`, where each value is four bytes and the sums are `i32`.
    Bytes,
    /// The same, once [`splitting`](super::splitting) has copied panels of so many steps.
    SplitBytes { steps: usize },
    /// As `Matrix`, where each value is two `bf16`s.
    Bf16,
    /// The same, once [`rounding`](super::rounding) has made it so of floats on the left.
    Rounded,
    /// As `Matrix`, in blocks. Each has so many steps of two `i16`s, then a step with the scales of their
    /// sum, and then one of plain floats, which counts if there are `offsets`.
    Shorts { steps: usize, offsets: bool },
}

/// The forms of [`register_tile`], one for each [`Pairing`].
const MATRIX: u8 = 0;
const STRIDED: u8 = 1;
const BYTES: u8 = 2;
const BF16: u8 = 3;
const SHORTS: u8 = 4;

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
    pub(super) pairing: Pairing,
    pub(super) count: usize,
    pub(super) rows: usize,
    /// Of the first tile. Each further tile reads `src_stride` values further on.
    pub(super) pieces: &'a [Piece],
    pub(super) src_stride: usize,
    /// How much further on each further panel reads.
    pub(super) src_panel_stride: usize,
    /// Whether a row of a piece may point at [`ZEROS`] to stand for padding. Then `count` is 1.
    pub(super) padded: bool,
    /// Added to every row of the pieces.
    pub(super) src_shift: usize,
    pub(super) panels: &'a Panels,
    pub(super) panel_width: usize,
    pub(super) whole_panels: usize,
    /// The columns of a narrower panel after the whole ones. They may end within a vector.
    pub(super) last_columns: usize,
    pub(super) ahead: [Prefetch; 2],
    /// The sums so far, unless null, and the distance between their rows.
    pub(super) start: *const f32,
    pub(super) start_stride: usize,
    /// Added to each row at the end, unless null. To start from anything but zero costs Zen 5 some 20 cycles a tile.
    pub(super) bias: *const f32,
    /// Added to the sums, unless null. Its rows lie as those of `dst`.
    pub(super) residual: *const f32,
    pub(super) activation: Activation,
    /// For [`Pairing::Bytes`]: it makes floats of the sums. Without it they are stored as they are.
    pub(super) scaling: Option<&'a Scaling<'a>>,
    /// It makes bytes of those floats, and its own `dst` stands for ours.
    pub(super) requantiser: Option<&'a Requantiser<'a>>,
    pub(super) dst: *mut f32,
    /// For a product of `bf16`s: `dst` has those too.
    pub(super) stores_bf16: bool,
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
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match tiles.pairing {
                _ if panels.is_empty() => {}
                Pairing::Bytes | Pairing::SplitBytes { .. } => {
                    dispatch_dot!(isa, |dot| select_shape::<_, BYTES>(dot, tiles, width, panels))
                }
                Pairing::Shorts { .. } => {
                    dispatch_dot!(isa, |dot| select_shape::<_, SHORTS>(dot, tiles, width, panels))
                }
                Pairing::Bf16 | Pairing::Rounded => {
                    dispatch_bf16!(isa, |dot| select_shape::<_, BF16>(dot, tiles, width, panels))
                }
                _ => dispatch!(isa, |simd| select_pairing(simd, tiles, width, panels)),
            }
        }
    }
}

/// # Safety
/// As for [`multiply`].
#[inline(always)]
unsafe fn select_pairing<S: Simd>(simd: S, tiles: &Tiles<'_>, width: usize, panels: Range<usize>) {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        match tiles.pairing {
            Pairing::Matrix => select_shape::<S, MATRIX>(simd, tiles, width, panels),
            Pairing::Strided(_) => select_shape::<S, STRIDED>(simd, tiles, width, panels),
            _ => unreachable!("it has instructions of its own"),
        }
    }
}

/// # Safety
/// As for [`multiply`].
#[inline(always)]
unsafe fn select_shape<D: Dot, const FORM: u8>(
    dot: D,
    tiles: &Tiles<'_>,
    width: usize,
    panels: Range<usize>,
) {
    macro_rules! by_rows {
        ($vectors:literal) => { by_rows!($vectors: 1 2 3 4 5 6) };
        ($vectors:literal: $($rows:literal)*) => {
            match tiles.rows {
                $($rows => register_tile::<D, $rows, $vectors, FORM>,)*
                _ => unreachable!("the tile does not fit the registers"),
            }
        };
    }
    if const { matches!(FORM, MATRIX | BYTES) || (FORM == BF16 && D::HAS_BF16) }
        // SAFETY: the caller's promise is passed on.
        && unsafe { even_rows::try_multiply::<D, FORM>(dot, tiles, width, panels.clone()) }
    {
        return;
    }
    let vectors = width.div_ceil(D::Simd::LANES);
    // Constant conditions keep what a set lacks, and the shapes that would spill, from being compiled.
    let kernel: unsafe fn(D, &Tiles<'_>, Range<usize>, usize) =
        if const { (FORM == BF16 && !D::HAS_BF16) || (FORM == SHORTS && !D::HAS_SHORTS) } {
            unreachable!("it was planned for another set")
        } else if vectors == 1 {
            by_rows!(1)
        } else if vectors == 2 {
            by_rows!(2)
        } else if const { D::Simd::REGISTERS >= 32 } {
            if vectors == 3 { by_rows!(3) } else { by_rows!(4) }
        } else {
            by_rows!(3: 1 2 3 4)
        };
    // SAFETY: the caller's promise is passed on.
    unsafe { kernel(dot, tiles, panels, (width - 1) % D::Simd::LANES + 1) }
}

/// Each shape is a function of its own, so that it has all the registers to itself.
///
/// # Safety
/// As for [`multiply`].
#[inline(never)]
unsafe fn register_tile<D: Dot, const M: usize, const V: usize, const FORM: u8>(
    dot: D,
    tiles: &Tiles<'_>,
    panels: Range<usize>,
    last_lanes: usize,
) {
    dot.enter_with_dot(
        #[inline(always)]
        move || {
            // Captured from outside, `lanes` would not be a constant.
            let (simd, lanes) = (dot.simd(), D::Simd::LANES);
            for tile in 0..tiles.count {
                let mut at = Cursor::new(tiles, tile * M, tile, panels.start);
                for panel in panels.clone() {
                    fetch(simd, at.ahead[1], tiles.ahead[1].panel_stride);
                    if const { FORM == BYTES }
                        && let Some(requantiser) = tiles.requantiser
                    {
                        requantiser.prefetch(simd, &tiles.dst_offsets[..M], at.dst_shift);
                    }
                    // SAFETY: the caller vouches for `M` rows and `V` vectors of each tile and panel.
                    unsafe {
                        let mut sums = [[simd.splat(0.0); V]; M];
                        if !tiles.start.is_null() {
                            for (row, sums) in sums.iter_mut().enumerate() {
                                *sums = read_vectors(simd, at.start.add(row * tiles.start_stride));
                            }
                        }
                        if const { FORM == SHORTS } {
                            accumulate_blocks(dot, tiles, &at, &mut sums);
                        } else {
                            let advance = match tiles.pairing {
                                Pairing::Strided(stride) if FORM == STRIDED => stride,
                                _ => 1,
                            };
                            accumulate::<D, M, V, FORM>(dot, tiles, &at, advance, &mut sums);
                        }
                        if const { matches!(FORM, MATRIX | BF16) }
                            && tiles.padded
                            && !are_finite(&sums[0])
                        {
                            // Every row meets every weight, so the first shows any that is not finite.
                            skip_padding::<D, FORM>(
                                dot,
                                tiles,
                                (V - 1) * lanes + last_lanes,
                                panel,
                            );
                        } else {
                            let mut offsets = [at.dst_shift; M];
                            for (offset, own) in offsets.iter_mut().zip(tiles.dst_offsets) {
                                *offset += own;
                            }
                            let result = TileResult {
                                offsets,
                                column: panel * tiles.panel_width,
                                last_lanes,
                            };
                            finish::<D, M, V, FORM>(dot, tiles, result, sums);
                        }
                    }
                    at.next_panel(tiles, V * lanes);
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
unsafe fn skip_padding<D: Dot, const FORM: u8>(
    dot: D,
    tile: &Tiles<'_>,
    width: usize,
    panel: usize,
) {
    assert_eq!(tile.count, 1);
    for row in 0..tile.rows {
        let inside = tile.pieces.iter().filter(|piece| piece.rows[row] != ZEROS.as_ptr());
        let pieces: SmallVec<[_; MAX_PIECES]> =
            inside.map(|piece| Piece { rows: [piece.rows[row]; ROWS], ..*piece }).collect();
        let one_row = Tiles {
            rows: 1,
            pieces: &pieces,
            padded: false,
            start: if tile.start.is_null() {
                tile.start
            } else {
                tile.start.wrapping_add(row * tile.start_stride)
            },
            dst_offsets: &[tile.dst_offsets[row]; ROWS],
            ..*tile
        };
        // SAFETY: this is a part of the tile that the caller vouches for.
        unsafe { select_shape::<D, FORM>(dot, &one_row, width, panel..panel + 1) };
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

/// Whether the tile multiplies light bytes. Either the source is light, or the panels were split.
const fn is_light<D: Dot>(form: u8, rows: usize) -> bool {
    form == BYTES && D::HAS_LIGHT_BYTES && rows > 1
}

/// Adds the products of one word of each row with the weights at `right`.
///
/// # Safety
/// `V` vectors must be readable there.
#[inline(always)]
unsafe fn add_step<D: Dot, const M: usize, const V: usize, const FORM: u8>(
    dot: D,
    sums: &mut [[F32<D::Simd>; V]; M],
    word_of: impl Fn(usize) -> f32,
    right: *const f32,
) {
    let (simd, is_light) = (dot.simd(), const { is_light::<D>(FORM, M) });
    // The source, a product and a constant take one register each, which may leave none for the last two weights.
    let are_in_memory = is_light && (M + 1) * V + 3 > D::Simd::REGISTERS;
    // SAFETY: the caller's promise is passed on.
    let weights: [_; V] = unsafe { read_vectors(simd, right) };
    #[expect(clippy::needless_range_loop, reason = "only indices unroll in every build")]
    for row in 0..M {
        let left = simd.splat(word_of(row));
        for vector in 0..V - if are_in_memory { 2 } else { 0 } {
            let (sum, weights) = (sums[row][vector], weights[vector]);
            sums[row][vector] = match FORM {
                BYTES if is_light => sum.add_light_bytes(left, weights),
                BYTES => dot.add_bytes(sum, left, weights),
                BF16 => dot.add_bf16(sum, left, weights),
                _ => left.mul_add(weights, sum),
            };
        }
        if are_in_memory && let Some(last) = sums[row].last_chunk_mut() {
            // SAFETY: these are among the weights that were read above.
            *last = unsafe {
                F32::add_light_bytes_at(*last, left, right.add((V - 2) * D::Simd::LANES))
            };
        }
    }
}

#[inline(always)]
unsafe fn accumulate<D: Dot, const M: usize, const V: usize, const FORM: u8>(
    dot: D,
    tiles: &Tiles<'_>,
    at: &Cursor,
    advance: usize,
    sums: &mut [[F32<D::Simd>; V]; M],
) {
    let (simd, step_stride, mut ahead) = (dot.simd(), tiles.panels.step_stride, at.ahead[0]);
    let is_light = const { is_light::<D>(FORM, M) };
    for &Piece { rows, first_step, steps } in tiles.pieces {
        let mut right = at.panel.wrapping_add(first_step * step_stride);
        let mut step = at.src_shift;
        macro_rules! one_step {
            () => {{
                // SAFETY: `step` is within the piece, whose rows and panel the caller vouches for.
                unsafe { add_step::<D, M, V, FORM>(dot, sums, |row| *rows[row].add(step), right) };
                (step, right) = (step + advance, right.wrapping_add(step_stride));
            }};
        }
        let end = step + steps * advance;
        // Where a product of bytes takes several instructions, LLVM would not unroll so many.
        while const { FORM != BYTES || D::HAS_BYTES } && step + UNROLL * advance <= end {
            simd.prefetch(ahead);
            // A tile that fills every register would spill around a branch.
            for line in
                1..const { if (M + 1) * V + 1 < D::Simd::REGISTERS { MAX_ROUND_LINES } else { 1 } }
            {
                if tiles.ahead[0].stride <= line * CACHE_LINE {
                    break;
                }
                simd.prefetch(ahead.wrapping_byte_add(line * CACHE_LINE));
            }
            ahead = ahead.wrapping_byte_add(tiles.ahead[0].stride);
            for _ in 0..UNROLL {
                one_step!();
            }
        }
        while is_light && step + 2 <= end {
            simd.prefetch(ahead);
            ahead = ahead.wrapping_byte_add(tiles.ahead[0].stride / (UNROLL / 2));
            one_step!();
            one_step!();
        }
        while step < end {
            one_step!();
        }
    }
    if is_light && let Pairing::SplitBytes { steps } = tiles.pairing {
        let lists = at.panel.wrapping_add(steps * step_stride);
        // SAFETY: the caller vouches for the rows and the panel.
        unsafe {
            extra_steps::add_extra_steps(simd, (tiles.pieces, at.src_shift), (lists, steps), sums)
        };
    }
}

#[inline(always)]
unsafe fn accumulate_blocks<D: Dot, const M: usize, const V: usize>(
    dot: D,
    tiles: &Tiles<'_>,
    at: &Cursor,
    totals: &mut [[F32<D::Simd>; V]; M],
) {
    let (Pairing::Shorts { steps, offsets }, &[piece]) = (tiles.pairing, tiles.pieces) else {
        unreachable!("a matrix has one piece")
    };
    // The registers are for the block's own sums, so the totals must live in memory.
    macro_rules! add {
        ($total:expr, $a:expr, $b:expr) => {
            // SAFETY: it is a place of our own.
            unsafe {
                ptr::write_volatile(
                    &raw mut $total,
                    $a.mul_add($b, ptr::read_volatile(&raw const $total)),
                )
            }
        };
    }
    let (simd, step_stride) = (dot.simd(), tiles.panels.step_stride);
    let (mut step, mut right) = (at.src_shift, at.panel);
    macro_rules! one_step {
        (|$row:ident, $vector:ident, $left:ident, $weights:ident| $body:expr) => {{
            // SAFETY: `step` is within the piece, whose rows and panel the caller vouches for.
            let all: [_; V] = unsafe { read_vectors(simd, right) };
            for $row in 0..M {
                // SAFETY: as above.
                let $left = simd.splat(unsafe { *piece.rows[$row].add(step) });
                for $vector in 0..V {
                    let $weights = all[$vector];
                    $body;
                }
            }
            (step, right) = (step + 1, right.wrapping_add(step_stride));
        }};
    }
    while step < at.src_shift + piece.steps {
        let mut sums = [[simd.splat(0.0); V]; M];
        for _ in 0..steps / 2 {
            for _ in 0..2 {
                one_step!(|row, vector, left, weights| sums[row][vector] =
                    dot.add_shorts(sums[row][vector], left, weights));
            }
        }
        one_step!(|row, vector, left, scales| add!(
            totals[row][vector],
            sums[row][vector].integer_value() * left,
            scales
        ));
        if offsets {
            one_step!(|row, vector, left, offsets| add!(totals[row][vector], left, offsets));
        } else {
            (step, right) = (step + 1, right.wrapping_add(step_stride));
        }
    }
}
