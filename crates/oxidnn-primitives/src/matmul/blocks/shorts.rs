//! Both factors as `i16`, of which a lane multiplies two at once. Their blocks lie as [`Pairing::Shorts`] says.
//!
//! Masking a word of codes gives a pair that is half a word apart, so the source is paired in that way too.

use super::codes::{CodePanel, code_pair, per_word};
use super::{MAX_BLOCK_LEN, Problem};
use crate::Isa;
use crate::gemm::Pairing;
use oxidnn_simd::Simd;
use std::ops::Range;

/// With fewer rows, unpacking the codes takes most of the time either way. One row unpacks nothing.
const MIN_ROWS: usize = 4;
/// The reciprocal of a smaller block's scale could overflow.
const LEAST_SIZE: f32 = 1e-30;

impl Problem {
    pub(super) fn suits_shorts(&self, isa: Isa) -> bool {
        !self.is_exact
            && isa.has_shorts()
            && (self.rows == 1 || self.rows >= MIN_ROWS)
            && self.block_len.is_multiple_of(2 * isa.lanes())
    }

    /// The words of one block, in a row or in a column.
    pub(super) fn short_words(&self) -> usize {
        self.block_len / 2 + 2
    }

    pub(super) fn short_pairing(&self) -> Pairing {
        Pairing::Shorts { steps: self.block_len / 2, offsets: self.has_zero_points }
    }
}

/// Writes one row. Gives false if 16 bits cannot stand for it, as with an infinity or a NaN.
#[inline(always)]
pub(super) fn quantise_row<S: Simd, const BITS: usize>(
    simd: S,
    problem: &Problem,
    row: &[f32],
    words: &mut [f32],
) -> bool {
    let (zero, mut is_tiny) = (simd.splat(0.0), false);
    let (mut special, mut filled) = (zero, [0.0; MAX_BLOCK_LEN]);
    let mut blocks = row.chunks_exact(problem.block_len);
    filled[..blocks.remainder().len()].copy_from_slice(blocks.remainder());
    for words in words.chunks_exact_mut(problem.short_words()) {
        let block = blocks.next().unwrap_or(&filled[..problem.block_len]);
        let (pairs, factors) = words.split_at_mut(problem.block_len / 2);
        let mut sizes = zero;
        for values in block.chunks_exact(2 * S::LANES) {
            let [low, high] = [simd.load(values), simd.load(&values[S::LANES..])];
            (sizes, special) =
                (sizes.at_least_abs(low).at_least_abs(high), (low + high).mul_add(zero, special));
        }
        let size = sizes.reduce(
            #[inline(always)]
            |a, b| a.at_least(b),
        );
        is_tiny |= (size > 0.0) & (size < LEAST_SIZE);
        let (factor, mut total) = (f32::from(i16::MAX) / size.max(LEAST_SIZE), zero);
        for (values, pairs) in
            block.chunks_exact(2 * S::LANES).zip(pairs.chunks_exact_mut(S::LANES))
        {
            let [mut low, mut high] =
                [simd.load(values) * factor, simd.load(&values[S::LANES..]) * factor];
            for _ in 0..per_word(BITS).ilog2() {
                [low, high] = low.deinterleave(high);
            }
            low.to_shorts(high).store(pairs);
            if problem.has_zero_points {
                total += low.round() + high.round();
            }
        }
        factors[0] = size * (1.0 / f32::from(i16::MAX));
        factors[1] = if problem.has_zero_points { total.sum() * factors[0] } else { 0.0 };
    }
    !(is_tiny || special.is_nan().any())
}

/// Writes some blocks of a panel, as `[step][column]`. The codes are centred, which keeps a block's sum
/// within `i32`, and the offsets make up for any other zero point.
#[inline(always)]
pub(super) fn unpack<S: Simd, const BITS: usize>(
    simd: S,
    problem: &Problem,
    panel: &CodePanel<'_>,
    blocks: Range<usize>,
    steps: &mut [f32],
) {
    const BOTH: u32 = 0x1_0001;
    let (width, centre) = (panel.width, 1 << (BITS - 1));
    // So many words of codes meet one vector of pairs.
    let (group, block_words) = (2 * S::LANES / per_word(BITS), problem.block_words());
    let bias = simd.splat(f32::from_bits((0x8000 - centre) * BOTH));
    for (block, steps) in blocks.zip(steps.chunks_exact_mut(problem.short_words() * width)) {
        let (pairs, factors) = steps.split_at_mut(problem.block_len / 2 * width);
        let codes = panel.words[block * block_words * width..].chunks_exact(group * width);
        for (codes, pairs) in codes.zip(pairs.chunks_exact_mut(S::LANES * width)) {
            for (index, pairs) in pairs.chunks_exact_mut(group * width).enumerate() {
                for (codes, pairs) in
                    codes.chunks_exact(S::LANES).zip(pairs.chunks_exact_mut(S::LANES))
                {
                    simd.prefetch(codes.as_ptr().wrapping_add(4 * group * width));
                    let pair = code_pair::<S, BITS>(simd.load(codes), index);
                    pair.wrapping_add(bias).flip_bits(0x8000 * BOTH).store(pairs);
                }
            }
        }
        for column in (0..width).step_by(S::LANES) {
            let scales = simd.load(&panel.scales[block * width + column..]);
            let distance =
                simd.splat(centre as f32) - panel.zero_points(simd, block * width + column);
            scales.store(&mut factors[column..]);
            (distance * scales).store(&mut factors[width + column..]);
        }
    }
}
