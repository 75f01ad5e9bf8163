//! Which inputs each output reads, along one axis.

use crate::plan::{Decline, decline_unless};
use std::iter;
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

/// After this many outputs, the taps tend to repeat themselves this many inputs further on.
#[derive(Clone, Copy)]
pub(crate) struct Period {
    pub(crate) inputs: usize,
    pub(crate) outputs: usize,
}

impl Period {
    /// The shortest period with this ratio. The two may not both be 0.
    pub(crate) fn new(inputs: usize, outputs: usize) -> Self {
        let (mut common, mut rest) = (inputs, outputs);
        while rest != 0 {
            (common, rest) = (rest, common % rest);
        }
        Period { inputs: inputs / common, outputs: outputs / common }
    }
}

/// Outputs that lie one period apart and have the same taps, but for the shift.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) first: usize,
    pub(super) count: usize,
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
    period: Period,
    /// For each output, how many more its run has after it.
    repeats: Vec<u32>,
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
        period: Period,
        sources: impl Fn(usize) -> I,
    ) -> Result<Self, Decline> {
        decline_unless(input <= MAX_ENTRIES, "an axis is too long for a table")?;
        let mut taps = Self::with_counts(input, output, period, |at| {
            sources(at).take(MAX_WINDOW + 1).count()
        })?;
        for (at, &start) in taps.starts[..output].iter().enumerate() {
            for (tap, (index, value)) in taps.taps[start as usize..].iter_mut().zip(sources(at)) {
                assert!(index < input);
                *tap = Tap { index: index as u32, value };
            }
        }
        Ok(taps.with_runs())
    }

    /// A table with room for each output's taps.
    fn with_counts(
        input: usize,
        output: usize,
        period: Period,
        count: impl Fn(usize) -> usize,
    ) -> Result<Self, Decline> {
        let (mut starts, mut len, mut window) = (table(output + 1)?, 0, 0);
        for at in 0..output {
            let count = count(at);
            (len, window) = (len + count, window.max(count));
            decline_unless(len <= MAX_ENTRIES && count <= MAX_WINDOW, "an axis has too many taps")?;
            starts[at + 1] = len as u32;
        }
        // A single input is every output's, and a single output has no period.
        let period = if input == 1 || output == 1 { Period::new(0, 1) } else { period };
        let (taps, repeats) = (table(len)?, table(output)?);
        Ok(Taps { input, starts, taps, divisors: Vec::new(), window, period, repeats })
    }

    fn with_runs(mut self) -> Self {
        let Period { inputs, outputs } = self.period;
        let shifted = |(a, b): (&Tap, &Tap)| {
            a.index as usize + inputs == b.index as usize && a.value == b.value
        };
        for next in (outputs..self.output()).rev() {
            let (at, taps) = (next - outputs, self.of(next));
            let repeated = self.divisor(at) == self.divisor(next)
                && self.of(at).len() == taps.len()
                && self.of(at).iter().zip(taps).all(shifted);
            self.repeats[at] = if repeated { self.repeats[next] + 1 } else { 0 };
        }
        self
    }

    /// The taps of an axis that stays as it is.
    pub(super) fn identity(len: usize) -> Result<Self, Decline> {
        Self::new(len, len, Period::new(1, 1), |at| iter::once((at, 1.0)))
    }

    /// Gives each output this axis's factor of its divisor.
    pub(crate) fn with_divisors(self, divisor: impl Fn(usize) -> f32) -> Result<Self, Decline> {
        let mut divisors = table(self.output())?;
        divisors.iter_mut().enumerate().for_each(|(at, slot)| *slot = divisor(at));
        Ok(Taps { divisors, ..self }.with_runs())
    }

    /// The table of the backward pass, in which each input reads the outputs that read it.
    /// Divisors become part of the values.
    pub(super) fn transposed(self) -> Result<Self, Decline> {
        let mut counts: Vec<u32> = table(self.input)?;
        self.taps.iter().for_each(|tap| counts[tap.index as usize] += 1);
        let period = Period::new(self.period.outputs, self.period.inputs);
        let mut transposed =
            Self::with_counts(self.output(), self.input, period, |at| counts[at] as usize)?;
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
        Ok(transposed.with_runs())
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

    pub(super) fn of(&self, at: usize) -> &[Tap] {
        &self.taps[self.starts[at] as usize..self.starts[at + 1] as usize]
    }

    pub(super) fn divisor(&self, at: usize) -> f32 {
        self.divisors.get(at).copied().unwrap_or(1.0)
    }

    pub(super) fn period(&self) -> Period {
        self.period
    }

    /// Runs that hold each of these outputs once.
    pub(super) fn runs(&self, outputs: Range<usize>) -> impl Iterator<Item = Run> {
        let (step, mut phase, mut first) = (self.period.outputs, outputs.start, outputs.start);
        iter::from_fn(move || {
            if first >= outputs.end {
                phase += 1;
                first = phase;
            }
            (first < outputs.end && phase < outputs.start + step).then(|| {
                let count = match self.repeats[first] as usize {
                    repeats if first + repeats * step < outputs.end => repeats + 1,
                    _ => (outputs.end - first).div_ceil(step),
                };
                let run = Run { first, count };
                first += count * step;
                run
            })
        })
    }

    /// The length of a typical run.
    pub(super) fn run_len(&self) -> usize {
        self.output() / self.repeats.iter().filter(|&&repeats| repeats == 0).count()
    }

    /// The smallest range that holds every input of these outputs.
    pub(super) fn reach(&self, outputs: Range<usize>) -> Range<usize> {
        let ends = outputs.filter_map(|at| self.of(at).first().zip(self.of(at).last()));
        ends.map(|(first, last)| first.index as usize..last.index as usize + 1)
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or(0..0)
    }
}
