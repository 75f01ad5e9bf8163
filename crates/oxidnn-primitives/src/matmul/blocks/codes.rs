//! Reading packed codes.

use super::Problem;
use crate::Isa;
use crate::gemm::panel_width;
use crate::plan::Inputs;
use oxidnn_simd::{F32, Simd};

/// One panel's codes, as `[block][word][column]`, and its scales and zero points, as `[block][column]`.
#[derive(Clone, Copy)]
pub(super) struct CodePanel<'a> {
    pub(super) width: usize,
    pub(super) words: &'a [f32],
    pub(super) scales: &'a [f32],
    zero_points: Option<&'a [f32]>,
    default_zero_point: f32,
}

impl<'a> CodePanel<'a> {
    /// The panel that begins at `column`. `words` are those of all panels.
    pub(super) fn new(
        isa: Isa,
        problem: &Problem,
        inputs: Inputs<'a>,
        words: &'a [f32],
        column: usize,
    ) -> Self {
        let width = panel_width(isa, problem.columns);
        let part =
            |all: &'a [f32], per_column: usize| &all[column * per_column..][..width * per_column];
        CodePanel {
            width,
            words: part(words, problem.blocks * problem.block_words()),
            scales: part(inputs.get(2), problem.blocks),
            zero_points: problem.has_zero_points.then(|| part(inputs.get(3), problem.blocks)),
            default_zero_point: problem.default_zero_point(),
        }
    }

    /// One vector of zero points, which begins at this index of the scales.
    #[inline(always)]
    pub(super) fn zero_points<S: Simd>(&self, simd: S, index: usize) -> F32<S> {
        match self.zero_points {
            Some(all) => simd.load(&all[index..]),
            None => simd.splat(self.default_zero_point),
        }
    }
}

/// The codes of this many bits in a word.
pub(super) const fn per_word(bits: usize) -> usize {
    32 / bits
}

/// The code with this index in each lane, less its zero point. A code is not shifted down within its half
/// of the word, which saves an instruction: a power of two does that along with the difference.
#[inline(always)]
pub(super) fn centred_code<S: Simd, const BITS: usize>(
    words: F32<S>,
    index: usize,
    negated_zero: F32<S>,
) -> F32<S> {
    let (half, place) =
        (if index * BITS < 16 { words } else { words.shifted_down(16) }, index * BITS % 16);
    let factor = words.simd().splat(f32::from_bits((127 - place as u32) << 23));
    half.keep_bits(((1 << BITS) - 1) << place).integer_value().mul_add(factor, negated_zero)
}

/// The code with this index in each half of each lane, as two `i16`s.
#[inline(always)]
pub(super) fn code_pair<S: Simd, const BITS: usize>(words: F32<S>, index: usize) -> F32<S> {
    words.shifted_down((index * BITS) as u32).keep_bits(((1 << BITS) - 1) * 0x1_0001)
}

/// Evaluates the body with the named constant equal to a value, which is one of those listed.
macro_rules! with_constant {
    ($value:expr, $name:ident in [$($case:literal),*] => $body:expr) => {
        match $value {
            $($case => {
                const $name: usize = $case;
                $body
            })*
            other => unreachable!("there is no kernel for {other}"),
        }
    };
}

/// The same for a problem's bits.
macro_rules! with_bits {
    ($bits:expr, $name:ident => $body:expr) => {
        super::codes::with_constant!($bits, $name in [2, 4, 8] => $body)
    };
}
pub(super) use {with_bits, with_constant};
