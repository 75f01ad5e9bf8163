//! Exact products of bytes on x86 without VNNI, by the instruction that saturates for some weights.
//!
//! It is exact for any weights if [the source is light](Lightness), as it usually is after a ReLU. Otherwise
//! it is exact for a vector of weights that [is light](oxidnn_simd::F32::are_light_bytes), as most trained ones are.
//! A block then copies its panels, and splits each other vector in two that are light. The even bytes stay in
//! its place, and the odd ones go on a list of extra steps, which a tile takes after the usual ones.
//! A panel of the copy holds its steps, and then a list for each of its vectors.

use super::microkernel::extra_steps::{END, list_len};
use super::microkernel::{MAX_PANEL_WIDTH, MAX_PIECES, Pairing, Piece};
use super::{Operands, Panels, Widths};
use crate::Isa;
use oxidnn_simd::{Simd, dispatch, most_of_pairs};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const EVEN_BYTES: u32 = 0x00FF_00FF;

/// The most parts of a source that are judged apart, and the fewest words of one.
const PARTS: usize = 256;
const MIN_PART: usize = 1024;

/// Which parts of a source are light. The first task that reads a part finds that out, and so also fetches it.
pub(crate) struct Lightness<'a> {
    src: &'a [f32],
    /// [`UNKNOWN`], or a `bool`.
    parts: [AtomicU8; PARTS],
}

const UNKNOWN: u8 = 2;

impl<'a> Lightness<'a> {
    /// Padding reads the zero point.
    pub(crate) fn new(src: &'a [f32], zero_point: u8) -> Self {
        let state = if zero_point > 128 { false.into() } else { UNKNOWN };
        Lightness { src, parts: std::array::from_fn(|_| AtomicU8::new(state)) }
    }

    /// Whether the set has a use for light words, and no two neighbours among the bytes of these add up to more than 256.
    pub(crate) fn holds(&self, isa: Isa, words: Range<usize>) -> bool {
        let len = self.src.len().div_ceil(PARTS).max(MIN_PART).next_power_of_two();
        let is_light = |part: usize| {
            if self.parts[part].load(Relaxed) == UNKNOWN {
                let words = &self.src[part * len..self.src.len().min((part + 1) * len)];
                let most = dispatch!(isa, |simd| most_of_pairs(simd, words));
                self.parts[part].store((most <= 256).into(), Relaxed);
            }
            self.parts[part].load(Relaxed) == true.into()
        };
        isa.has_light_bytes()
            && (words.start / len..words.end.min(self.src.len()).div_ceil(len)).all(is_light)
    }
}

/// Whether a block of so many rows is split, unless its source is light. A single row meets each weight only once.
pub(super) fn splits(isa: Isa, pairing: Pairing, rows: usize) -> bool {
    pairing == Pairing::Bytes && isa.has_light_bytes() && rows > 1
}

/// The words of a panel, which keep the next one aligned.
pub(super) fn panel_len(isa: Isa, panel_width: usize, steps: usize) -> usize {
    let lists = panel_width / isa.lanes() * list_len(isa.lanes(), steps);
    (steps * panel_width + lists).next_multiple_of(MAX_PANEL_WIDTH)
}

/// The copy of one stretch of a block's panels.
pub(super) struct SplitPanels<'a> {
    words: &'a mut [f32],
    /// The steps of the original, which follow each other here.
    runs: SmallVec<[Range<usize>; MAX_PIECES]>,
}

impl<'a> SplitPanels<'a> {
    pub(super) fn new(words: &'a mut [f32]) -> Self {
        SplitPanels { words, runs: SmallVec::new() }
    }

    /// Copies the `steps` steps of the operands' stretch. The panels have `columns` in all, in whole vectors.
    ///
    /// # Safety
    /// The panels and the steps must be those that [`Operands::begin`] last gave.
    pub(super) unsafe fn split(
        &mut self,
        isa: Isa,
        operands: &impl Operands,
        (panels, steps): (&Panels, usize),
        Widths { columns, panel_width }: Widths,
    ) -> Panels {
        self.runs.clear();
        self.runs.extend(operands.runs());
        assert_eq!(self.runs.iter().map(Range::len).sum::<usize>(), steps);
        let panel_stride = panel_len(isa, panel_width, steps);
        for (index, column) in (0..columns).step_by(panel_width).enumerate() {
            let panel = Original {
                start: panels.start.wrapping_add(index * panels.panel_stride),
                step_stride: panels.step_stride,
                runs: &self.runs,
            };
            let words = &mut self.words[index * panel_stride..][..panel_stride];
            let (light, lists) = words.split_at_mut(steps * panel_width);
            let widths = Widths { columns: panel_width.min(columns - column), panel_width };
            // SAFETY: `Operands` vouches for the runs.
            unsafe { panel.split(isa, widths, light, lists) };
        }
        Panels { start: self.words.as_ptr(), step_stride: panel_width, panel_stride, ..*panels }
    }

    /// Makes the pieces name the copy's steps.
    pub(super) fn renumber(&self, pieces: &mut [Piece]) {
        let (mut run, mut before) = (0, 0);
        for piece in pieces {
            while !self.runs[run].contains(&piece.first_step) {
                (run, before) = (run + 1, before + self.runs[run].len());
            }
            piece.first_step = piece.first_step - self.runs[run].start + before;
        }
    }
}

/// One panel as it was packed.
struct Original<'a> {
    start: *const f32,
    step_stride: usize,
    runs: &'a [Range<usize>],
}

impl Original<'_> {
    /// # Safety
    /// The runs must be readable over these columns. `light` and `lists` are as long as [`panel_len`] has them.
    unsafe fn split(&self, isa: Isa, widths: Widths, light: &mut [f32], lists: &mut [f32]) {
        #[inline(always)]
        unsafe fn select_width<S: Simd>(
            simd: S,
            panel: &Original<'_>,
            Widths { columns, panel_width: width }: Widths,
            light: &mut [f32],
            lists: &mut [f32],
        ) {
            // SAFETY: the caller's promise is passed on.
            unsafe {
                match columns / S::LANES {
                    _ if const { !S::HAS_LIGHT_BYTES } => {
                        unreachable!("it was planned for another set")
                    }
                    1 => panel.split_vectors::<S, 1>(simd, width, light, lists),
                    2 => panel.split_vectors::<S, 2>(simd, width, light, lists),
                    3 => panel.split_vectors::<S, 3>(simd, width, light, lists),
                    _ => panel.split_vectors::<S, 4>(simd, width, light, lists),
                }
            }
        }
        // SAFETY: as above.
        unsafe { dispatch!(isa, |simd| select_width(simd, self, widths, light, lists)) }
    }

    /// # Safety
    /// As for [`Original::split`].
    #[inline(always)]
    unsafe fn split_vectors<S: Simd, const V: usize>(
        &self,
        simd: S,
        width: usize,
        light: &mut [f32],
        lists: &mut [f32],
    ) {
        let (lanes, list_len) = (S::LANES, list_len(S::LANES, light.len() / width));
        let mut ends: [usize; V] = std::array::from_fn(|vector| vector * list_len);
        let mut number = 0;
        for run in self.runs {
            for step in run.clone() {
                for (vector, end) in ends.iter_mut().enumerate() {
                    // Every step is noted, and the next overwrites a light one: a branch would be mispredicted.
                    // SAFETY: the caller vouches for the runs, and for the room for each of their steps.
                    unsafe {
                        let weights =
                            simd.read(self.start.add(step * self.step_stride + vector * lanes));
                        weights.write(light.as_mut_ptr().add(number * width + vector * lanes));
                        *lists.get_unchecked_mut(*end) = f32::from_bits(number as u32);
                        *end += usize::from(!weights.are_light_bytes()) * (1 + lanes);
                    }
                }
                number += 1;
            }
        }
        for (vector, end) in ends.into_iter().enumerate() {
            for entry in lists[vector * list_len..end].chunks_exact_mut(1 + lanes) {
                let place = &mut light[entry[0].to_bits() as usize * width + vector * lanes..];
                let weights = simd.load(place);
                weights.keep_bits(EVEN_BYTES).store(place);
                weights.keep_bits(!EVEN_BYTES).store(&mut entry[1..]);
            }
            lists[end] = f32::from_bits(END);
        }
    }
}
