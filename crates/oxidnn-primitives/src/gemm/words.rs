//! One execution's factors, as the loop nest reads them.
//!
//! The nest multiplies `u8` by `i8`. Bytes of the other type are moved by 128 in a copy, and their
//! zero points with them.

use super::factors::ByteFactors;
use super::{Epilogue, Factors, Lightness, MAX_DEPTH, WORD, ZeroPoints};
use crate::memory::LINE_VALUES;
use crate::plan::Args;
use crate::{Error, Isa, MemoryDesc, Result};
use bytemuck::{cast_slice_mut, try_cast_slice};
use std::ops::Range;

/// The factors as words.
pub(crate) struct Words<'a> {
    pub(crate) src: &'a [f32],
    /// Empty for [`Factors::Narrow`], which has no words.
    pub(crate) weights: &'a [f32],
    pub(crate) zero_points: Option<ZeroPoints<'a>>,
    lightness: Option<Lightness<'a>>,
}

impl Words<'_> {
    /// As [`Lightness::holds`], for a range of the source. Only bytes can be light.
    pub(crate) fn is_light(&self, isa: Isa, words: impl FnOnce() -> Range<usize>) -> bool {
        self.lightness.as_ref().is_some_and(|own| own.holds(isa, words()))
    }
}

/// What a kernel knows of how its factors lie.
#[derive(Clone, Copy, Default)]
pub(crate) struct WordLayout {
    /// The bytes of a row or a position of the source, before they are filled up to whole words.
    pub(crate) terms: usize,
    /// The steps of a panel of weights [in lanes](Factors::in_lanes), which is one vector wide.
    pub(crate) panel_steps: usize,
}

impl ByteFactors {
    /// Whether the weights, as the nest reads them, have zero points.
    fn is_asymmetric(self) -> bool {
        self.has_weight_zero_points || (self.unsigned_weights && !self.as_floats)
    }

    /// The bits that are inverted in each byte of the source, and in each of the weights.
    pub(crate) fn flips(self) -> [u8; 2] {
        [self.signed_src, self.unsigned_weights].map(|flips| 0x80 * u8::from(flips))
    }

    /// The shared scratch that [`ByteFactors::zero_points`] takes.
    pub(crate) fn zero_points_len(channels: usize) -> usize {
        MAX_DEPTH + channels.next_multiple_of(LINE_VALUES)
    }

    /// As they are after the flips.
    pub(crate) fn zero_points<'a>(self, channels: usize, args: &mut Args<'a>) -> ZeroPoints<'a> {
        let given: &[i32] = if self.has_weight_zero_points { args.input(3) } else { &[] };
        let (row, room) = take(args, Self::zero_points_len(channels)).split_at_mut(MAX_DEPTH);
        let of_weights = (self.is_asymmetric() && !self.as_floats).then(|| {
            let moved: &mut [i32] = cast_slice_mut(&mut room[..channels]);
            for (channel, moved) in moved.iter_mut().enumerate() {
                *moved = given.get(channel).unwrap_or(&0) - 128 * i32::from(self.unsigned_weights);
            }
            &*moved
        });
        ZeroPoints::new(args.isa, args.input::<u8>(2)[0] ^ self.flips()[0], of_weights, row)
    }

    fn copies_weights(self) -> bool {
        if self.as_floats { self.has_weight_zero_points } else { self.unsigned_weights }
    }
}

impl WordLayout {
    /// The shared scratch that [`WordLayout::words`] needs.
    pub(crate) fn scratch(
        &self,
        epilogue: &Epilogue,
        src: &MemoryDesc,
        weights: &MemoryDesc,
    ) -> usize {
        let src_copy = src.size_in_bytes() / WORD;
        match epilogue.factors {
            Factors::Bytes(bytes) => {
                src_copy
                    + ByteFactors::zero_points_len(epilogue.channels)
                    + usize::from(bytes.copies_weights()) * weights.size_in_bytes() / WORD
            }
            Factors::Bf16 => src_copy,
            _ => 0,
        }
    }

    pub(crate) fn words<'a>(&self, epilogue: &Epilogue, args: &mut Args<'a>) -> Result<Words<'a>> {
        let weights = match (epilogue.factors, args.input::<u8>(1)) {
            (Factors::Narrow(_), _) => &[],
            (_, weights) => try_cast_slice(weights).map_err(|_| {
                Error::invalid(
                    "product",
                    format!("packed weights at {weights:p} should be aligned to 4 bytes"),
                )
            })?,
        };
        let Factors::Bytes(bytes) = epilogue.factors else {
            let in_place = try_cast_slice(args.input::<u8>(0)).ok();
            let src = in_place.unwrap_or_else(|| copy(args, 0, 0));
            return Ok(Words { src, weights, zero_points: None, lightness: None });
        };

        let ([flip, _], zero_points) = (bytes.flips(), bytes.zero_points(epilogue.channels, args));
        let (zero_point, filled) = (zero_points.of_src, self.terms.next_multiple_of(WORD));
        // Filler adds nothing if it meets a weight of 0, or if it is the zero point.
        let needs_filling = bytes.is_asymmetric() && filled > self.terms;
        let src = match try_cast_slice(args.input::<u8>(0)) {
            Ok(src) if flip == 0 && !needs_filling => src,
            _ => {
                let src = copy(args, 0, flip);
                let rows = cast_slice_mut::<_, u8>(src).chunks_exact_mut(filled);
                rows.take_while(|_| needs_filling)
                    .for_each(|row| row[self.terms..].fill(zero_point));
                src
            }
        };

        let weights = match bytes.copies_weights() {
            false => weights,
            true if bytes.as_floats => {
                self.centred(copy(args, 1, 0), args.input(3), args.isa.lanes())
            }
            true => copy(args, 1, 0x80),
        };
        Ok(Words {
            src,
            weights,
            zero_points: Some(zero_points),
            lightness: Some(Lightness::new(src, zero_point)),
        })
    }

    /// Takes each column's zero point from weights in lanes.
    fn centred<'a>(&self, weights: &'a mut [f32], zero_points: &[i32], width: usize) -> &'a [f32] {
        for (panel, zero_points) in
            weights.chunks_mut(self.panel_steps * width).zip(zero_points.chunks(width))
        {
            for step in panel.chunks_mut(width) {
                step.iter_mut().zip(zero_points).for_each(|(weight, &zero)| *weight -= zero as f32);
            }
        }
        weights
    }
}

fn take<'a>(args: &mut Args<'a>, len: usize) -> &'a mut [f32] {
    args.scratch.split_off_mut(..len).expect("it was booked")
}

/// An input in the shared scratch, with these bits of each byte inverted.
fn copy<'a>(args: &mut Args<'a>, input: usize, flip: u8) -> &'a mut [f32] {
    let bytes = args.input::<u8>(input);
    let words = take(args, bytes.len() / WORD);
    cast_slice_mut(words)
        .iter_mut()
        .zip(bytes)
        .for_each(|(to, from): (&mut u8, _)| *to = from ^ flip);
    words
}
