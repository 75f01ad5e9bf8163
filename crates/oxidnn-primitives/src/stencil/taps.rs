//! Which inputs each output reads, along one axis.

use crate::plan::{Decline, decline_unless};
use std::ops::Range;

/// No table may have more taps, inputs or outputs. It bounds the time and memory of planning.
const MAX_ENTRIES: usize = 1 << 25;

/// No output may have more taps on one axis: a longer sum in `f32` would lose too much.
const MAX_WINDOW: usize = 1 << 16;

/// One input of one output.
#[derive(Clone, Copy, Default)]
pub(super) struct Tap {
    pub(super) index: u32,
    /// A weight, or whatever else the fold makes of it.
    pub(super) value: f32,
}

/// The taps of every output, each output's in ascending order of their inputs.
pub(crate) struct Taps {
    input: usize,
    /// Where each output's taps begin, and where the last one's end.
    starts: Vec<u32>,
    taps: Vec<Tap>,
    /// One for each output, or none.
    divisors: Vec<f32>,
    /// The most taps that one output has.
    window: usize,
}

fn table<T: Clone + Default>(len: usize) -> Result<Vec<T>, Decline> {
    decline_unless(len <= MAX_ENTRIES, "an axis is too long for a table")?;
    let mut entries = Vec::new();
    entries.try_reserve_exact(len).map_err(|_| "there is no memory for a table")?;
    entries.resize(len, T::default());
    Ok(entries)
}

impl Taps {
    /// `sources` gives an output's inputs in ascending order, each with its value.
    pub(crate) fn new<I: Iterator<Item = (usize, f32)>>(
        input: usize,
        output: usize,
        sources: impl Fn(usize) -> I,
    ) -> Result<Self, Decline> {
        decline_unless(input <= MAX_ENTRIES, "an axis is too long for a table")?;
        let mut taps =
            Self::with_counts(input, output, |at| sources(at).take(MAX_WINDOW + 1).count())?;
        for (tap, (index, value)) in taps.taps.iter_mut().zip((0..output).flat_map(sources)) {
            assert!(index < input);
            *tap = Tap { index: index as u32, value };
        }
        Ok(taps)
    }

    /// A table with room for each output's taps.
    fn with_counts(
        input: usize,
        output: usize,
        count: impl Fn(usize) -> usize,
    ) -> Result<Self, Decline> {
        let (mut starts, mut len, mut window) = (table(output + 1)?, 0, 0);
        for at in 0..output {
            let count = count(at);
            (len, window) = (len + count, window.max(count));
            decline_unless(len <= MAX_ENTRIES && count <= MAX_WINDOW, "an axis has too many taps")?;
            starts[at + 1] = len as u32;
        }
        Ok(Taps { input, starts, taps: table(len)?, divisors: Vec::new(), window })
    }

    /// The taps of an axis of size 1.
    pub(super) fn single() -> Self {
        let taps = vec![Tap { index: 0, value: 1.0 }];
        Taps { input: 1, starts: vec![0, 1], taps, divisors: Vec::new(), window: 1 }
    }

    /// Gives each output this axis's factor of its divisor.
    pub(crate) fn with_divisors(self, divisor: impl Fn(usize) -> f32) -> Result<Self, Decline> {
        let mut divisors = table(self.output())?;
        divisors.iter_mut().enumerate().for_each(|(at, slot)| *slot = divisor(at));
        Ok(Taps { divisors, ..self })
    }

    /// The table of the backward pass, in which each input reads the outputs that read it.
    /// Divisors become part of the values.
    pub(super) fn transposed(self) -> Result<Self, Decline> {
        let mut counts: Vec<u32> = table(self.input)?;
        self.taps.iter().for_each(|tap| counts[tap.index as usize] += 1);
        let mut transposed =
            Self::with_counts(self.output(), self.input, |at| counts[at] as usize)?;
        let mut next = counts;
        next.copy_from_slice(&transposed.starts[..self.input]);
        for at in 0..self.output() {
            for tap in self.of(at) {
                let slot = &mut next[tap.index as usize];
                transposed.taps[*slot as usize] =
                    Tap { index: at as u32, value: tap.value / self.divisor(at) };
                *slot += 1;
            }
        }
        Ok(transposed)
    }

    pub(super) fn input(&self) -> usize {
        self.input
    }

    pub(super) fn output(&self) -> usize {
        self.starts.len() - 1
    }

    /// The taps of all outputs together.
    pub(super) fn len(&self) -> usize {
        self.taps.len()
    }

    pub(super) fn window(&self) -> usize {
        self.window
    }

    pub(super) fn divides(&self) -> bool {
        !self.divisors.is_empty()
    }

    #[inline(always)]
    pub(super) fn of(&self, at: usize) -> &[Tap] {
        &self.taps[self.starts[at] as usize..self.starts[at + 1] as usize]
    }

    #[inline(always)]
    pub(super) fn divisor(&self, at: usize) -> f32 {
        self.divisors.get(at).copied().unwrap_or(1.0)
    }

    /// The smallest range that holds every input of these outputs.
    pub(super) fn reach(&self, outputs: Range<usize>) -> Range<usize> {
        let taps =
            &self.taps[self.starts[outputs.start] as usize..self.starts[outputs.end] as usize];
        let indices = || taps.iter().map(|tap| tap.index);
        indices()
            .min()
            .zip(indices().max())
            .map_or(0..0, |(first, last)| first as usize..last as usize + 1)
    }
}
