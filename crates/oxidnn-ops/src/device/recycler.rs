//! Reusing the buffers of results, because a freshly mapped page is slow to touch.

use crate::Result;
use oxidnn_primitives::{AlignedBytes, Lock};

/// The system's allocator reuses smaller ones well.
const MIN_BYTES: usize = 64 << 10;

/// Keeps returned buffers, as long as they and those in use stay within twice the most that was
/// ever in use. Sizes peak at different times, so a training step of ResNet-18 needs 1.6 times that
/// to touch no fresh page.
#[derive(Default)]
pub(crate) struct Recycler(Lock<State>);

#[derive(Default)]
struct State {
    /// Oldest first.
    idle: Vec<AlignedBytes>,
    in_use: usize,
    peak: usize,
}

impl Recycler {
    /// At least `len` bytes with arbitrary contents.
    pub(crate) fn take(&self, len: usize) -> Result<AlignedBytes> {
        if len < MIN_BYTES {
            return AlignedBytes::zeroed(len);
        }
        let mut state = self.0.lock();
        // The latest of the best fits is the likeliest to be in cache.
        let fits = (0..state.idle.len())
            .rev()
            .filter(|&at| (len..=len + len / 2).contains(&state.idle[at].len()));
        let bytes = match fits.min_by_key(|&at| state.idle[at].len()) {
            Some(at) => state.idle.remove(at),
            None => AlignedBytes::zeroed(len)?,
        };
        state.in_use += bytes.len();
        state.peak = state.peak.max(state.in_use);
        let mut held = state.in_use + state.idle.iter().map(|idle| idle.len()).sum::<usize>();
        while held > state.peak.saturating_mul(2) {
            held -= state.idle.remove(0).len();
        }
        Ok(bytes)
    }

    /// Takes back what [`Recycler::take`] gave.
    pub(crate) fn give_back(&self, bytes: AlignedBytes) {
        if bytes.len() >= MIN_BYTES {
            let mut state = self.0.lock();
            state.in_use -= bytes.len();
            state.idle.push(bytes);
        }
    }

    pub(super) fn clear(&self) {
        let mut state = self.0.lock();
        (state.idle, state.peak) = (Vec::new(), state.in_use);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_reused_within_a_bound() {
        let recycler = Recycler::default();
        let first = recycler.take(MIN_BYTES).unwrap();
        let address = first.as_ptr();
        recycler.give_back(first);
        let second = recycler.take(MIN_BYTES).unwrap();
        assert_eq!(second.as_ptr(), address);
        recycler.give_back(second);

        for times in 2..100 {
            recycler.give_back(recycler.take(times * MIN_BYTES).unwrap());
            assert!(
                recycler.0.lock().idle.iter().map(|idle| idle.len()).sum::<usize>()
                    <= times * MIN_BYTES * 2
            );
        }
    }

    #[test]
    fn sizes_that_take_turns_are_all_kept() {
        let recycler = Recycler::default();
        for (round, len) in [4 * MIN_BYTES, 2 * MIN_BYTES].repeat(2).into_iter().enumerate() {
            let mut bytes = recycler.take(len).unwrap();
            let was_used = std::mem::replace(&mut bytes[0], 1) == 1;
            assert_eq!(was_used, round >= 2);
            recycler.give_back(bytes);
        }
    }
}
