//! Placing buffers in one arena, so that those that live at the same time do not overlap.

use oxidnn_ops::internal::Arena;
use oxidnn_ops::{Error, Result};
use smallvec::SmallVec;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;

/// How many of the buffers that died last count as being in cache.
const RECENT_BUFFERS: usize = 4;
/// Placing a buffer takes time for each one that is alive.
const MAX_LIVE_BUFFERS: usize = 4096;

/// A buffer's size, and the steps that need it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lifetime {
    pub(super) bytes: usize,
    pub(super) first_step: usize,
    pub(super) last_step: usize,
}

impl Lifetime {
    fn aligned_bytes(&self) -> usize {
        self.bytes.next_multiple_of(Arena::ALIGNMENT)
    }
}

/// Gives each buffer's offset, and the arena's size. The buffers are in order of their first steps.
///
/// A buffer goes to an end of a gap, which leaves the rest of the gap whole. It takes the one with
/// the most of what has just been read for the last time, because that is still in cache.
pub(super) fn place(buffers: &[Lifetime]) -> Result<(Vec<usize>, usize)> {
    let total = buffers.iter().map(Lifetime::aligned_bytes).try_fold(0, usize::checked_add);
    total.and_then(|total| total.checked_mul(2)).ok_or_else(|| {
        Error::invalid("model", "its intermediate results are more than memory can hold")
    })?;

    let mut size = peak_bytes(buffers);
    let mut offsets = Vec::with_capacity(buffers.len());
    // In order of address, each with its last step.
    let mut live: Vec<(Range<usize>, usize)> = Vec::new();
    let mut recent = VecDeque::new();
    for buffer in buffers {
        let mut dead: SmallVec<[_; 8]> =
            live.extract_if(.., |(_, last_step)| *last_step < buffer.first_step).collect();
        dead.sort_by_key(|&(_, last_step)| last_step);
        dead.into_iter().for_each(|(freed, _)| recent.push_front(freed));
        recent.truncate(RECENT_BUFFERS);
        let bytes = buffer.aligned_bytes();
        let starts = [0].into_iter().chain(live.iter().map(|(taken, _)| taken.end));
        let ends = live.iter().map(|(taken, _)| taken.start).chain([size]);
        let gaps = starts.zip(ends).filter(|(start, end)| end - start >= bytes);
        let best = gaps
            .flat_map(|(start, end)| [(start, end - start), (end - bytes, end - start)])
            .min_by_key(|&(offset, gap)| (Reverse(warmth(offset..offset + bytes, &recent)), gap));
        let past_all = live.last().map_or(0, |(taken, _)| taken.end);
        let offset = best.map_or(past_all, |(offset, _)| offset);

        if live.len() >= MAX_LIVE_BUFFERS {
            return Err(Error::invalid(
                "model",
                format!("it needs more than {MAX_LIVE_BUFFERS} results at once"),
            ));
        }
        if bytes > 0 {
            let position = live.partition_point(|(taken, _)| taken.start < offset);
            live.insert(position, (offset..offset + bytes, buffer.last_step));
        }
        size = size.max(offset + bytes);
        offsets.push(offset);
    }
    Ok((offsets, size))
}

/// The most that is alive at any step, which no placement can go below.
fn peak_bytes(buffers: &[Lifetime]) -> usize {
    let steps = buffers.iter().map(|buffer| buffer.last_step + 1).max().unwrap_or(0);
    let (mut born, mut dying) = (vec![0; steps], vec![0; steps]);
    for buffer in buffers {
        born[buffer.first_step] += buffer.aligned_bytes();
        dying[buffer.last_step] += buffer.aligned_bytes();
    }
    let (mut alive, mut peak) = (0, 0);
    for (born, dying) in born.into_iter().zip(dying) {
        peak = peak.max(alive + born);
        alive = alive + born - dying;
    }
    peak
}

/// The bytes of `range` that recent buffers had, each counting half as much as the one after it.
fn warmth(range: Range<usize>, recent: &VecDeque<Range<usize>>) -> usize {
    let shared = |dead: &Range<usize>| (dead.start.max(range.start)..dead.end.min(range.end)).len();
    recent.iter().enumerate().map(|(age, dead)| shared(dead) >> age).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn the_memory_that_was_read_last_is_written_next() {
        let lifetime = |first_step, last_step| Lifetime { bytes: 640, first_step, last_step };
        for (lasts, warmest) in [([3, 4, 5], 1), ([4, 3, 5], 0)] {
            let mut buffers = Vec::from_iter((0..3).map(|index| lifetime(index, lasts[index])));
            buffers.push(lifetime(5, 5));
            let (offsets, size) = place(&buffers).unwrap();
            assert_eq!((offsets[3], size), (offsets[warmest], 3 * 640));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn buffers_that_live_together_lie_apart(requests in vec((0..2000usize, 0..8usize), 0..40)) {
            let lifetime = |(index, &(bytes, steps))| Lifetime { bytes, first_step: index / 2, last_step: index / 2 + steps };
            let buffers: Vec<Lifetime> = requests.iter().enumerate().map(lifetime).collect();
            let (offsets, size) = place(&buffers).unwrap();
            for (index, (buffer, &offset)) in buffers.iter().zip(&offsets).enumerate() {
                prop_assert!(offset.is_multiple_of(Arena::ALIGNMENT) && offset + buffer.bytes <= size);
                for (earlier, &start) in buffers[..index].iter().zip(&offsets) {
                    let shared = start.max(offset)..(start + earlier.bytes).min(offset + buffer.bytes);
                    prop_assert!(shared.is_empty() || earlier.last_step < buffer.first_step);
                }
            }
        }
    }
}
