//! The arenas of a model: one for each call that runs, sized by the recent calls.

use oxidnn_ops::internal::{AlignedBytes, Arena};
use oxidnn_ops::{Device, Result};

/// An arena is given back if each of this many calls in a row has needed much less.
const CALLS_PER_REVIEW: usize = 16;
/// How many times less.
const SLACK: usize = 4;
/// A smaller one is not worth it.
const MIN_RELEASED_BYTES: usize = 4 << 20;

/// The arena of one call.
#[derive(Default)]
pub(super) struct Lease {
    arena: Arena,
    /// The most of it that any call has touched.
    touched: usize,
    /// The most that this call has needed.
    needed: usize,
}

impl Lease {
    /// An arena of `size` bytes or more, with arbitrary contents. A new one has room for larger
    /// shapes too, because a replaced arena may leave a hole in the heap.
    pub(super) fn arena(&mut self, device: &Device, size: usize) -> Result<&mut Arena> {
        if self.arena.size() < size {
            let spare = size.saturating_mul(64).min(AlignedBytes::MAPPED).max(size / 8);
            let ample = size.saturating_add(spare).min(device.size_limit());
            (self.arena, self.touched) = (Arena::default(), 0);
            self.arena = Arena::new(device, ample.max(size))?;
        }
        (self.touched, self.needed) = (self.touched.max(size), self.needed.max(size));
        Ok(&mut self.arena)
    }
}

#[derive(Default)]
pub(super) struct Arenas {
    idle: Vec<Lease>,
    /// Since the last review: the calls, and the most that one has needed.
    calls: usize,
    needed: usize,
}

impl Arenas {
    pub(super) fn lend(&mut self) -> Lease {
        Lease { needed: 0, ..self.idle.pop().unwrap_or_default() }
    }

    /// Takes an arena back. If that frees any, it gives the size that they were larger than.
    pub(super) fn take_back(&mut self, lease: Lease) -> Option<usize> {
        (self.calls, self.needed) = (self.calls + 1, self.needed.max(lease.needed));
        self.idle.push(lease);
        if self.calls < CALLS_PER_REVIEW {
            return None;
        }
        let (limit, count) = (self.needed.saturating_mul(SLACK), self.idle.len());
        self.idle.retain(|lease| lease.touched <= limit.max(MIN_RELEASED_BYTES));
        (self.calls, self.needed) = (0, 0);
        (self.idle.len() < count).then_some(limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(arenas: &mut Arenas, size: usize) -> usize {
        let mut lease = arenas.lend();
        lease.arena(&Device::cpu().unwrap(), size).unwrap();
        arenas.take_back(lease);
        arenas.idle.iter().map(|lease| lease.touched).sum()
    }

    #[test]
    fn a_large_arena_goes_after_a_run_of_small_calls() {
        let (mut arenas, large) = (Arenas::default(), 100 << 20);
        for round in 0..100 {
            let size = if round % CALLS_PER_REVIEW == 0 { large } else { 1000 };
            assert_eq!(call(&mut arenas, size), large);
        }
        let held = Vec::from_iter((0..2 * CALLS_PER_REVIEW).map(|_| call(&mut arenas, 1000)));
        assert_eq!(held.last(), Some(&1000));
    }
}
