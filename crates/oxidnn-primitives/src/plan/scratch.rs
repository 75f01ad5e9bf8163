//! The scratch memory that a thread lends to the plans that it runs.

use crate::{AlignedBytes, Cpu, Result};
use std::cell::Cell;
use std::thread::LocalKey;

/// It is given back if this many runs in a row have needed less than a quarter of it.
const PATIENCE: usize = 1024;
/// A smaller one is not worth giving back. A larger one gets [`AlignedBytes::MAPPED`] more: it then
/// leaves no holes in the heap as it grows, and what a plan books for a rare case costs nothing.
const LARGE_BYTES: usize = 4 << 20;
/// So much may still be in a cache when the next run needs it, and so is always kept.
const CACHED_BYTES: usize = 1 << 20;

/// What a thread keeps between runs.
#[derive(Debug, Default)]
pub struct Scratch {
    bytes: AlignedBytes,
    /// The most of them that a run has asked for.
    used: usize,
    small_runs: usize,
}

thread_local! {
    static SCRATCH: Cell<Scratch> = Cell::default();
}

/// Runs `work` on `size` bytes or more of the plans' own scratch.
pub(super) fn lend(
    cpu: &Cpu,
    size: usize,
    work: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<()> {
    if cpu.shares_heap() && (CACHED_BYTES..AlignedBytes::MAPPED).contains(&size) {
        return work(&mut AlignedBytes::arbitrary(size)?);
    }
    Scratch::lend(&SCRATCH, size, work)
}

impl Scratch {
    /// Runs `work` on `size` bytes or more, with arbitrary contents. Calls that nest need keys of their own.
    pub fn lend(
        key: &'static LocalKey<Cell<Scratch>>,
        size: usize,
        work: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        if size == 0 {
            return work(&mut []);
        }
        // Taken out while in use, because a host's pool may run another primitive on this thread.
        let mut own = key.try_with(Cell::take).unwrap_or_default();
        let is_small = own.used > LARGE_BYTES && size < own.used / 4;
        own.small_runs = if is_small { own.small_runs + 1 } else { 0 };
        if own.bytes.len() < size || own.small_runs == PATIENCE {
            own = Scratch::default();
            let spare = if size < LARGE_BYTES { 0 } else { AlignedBytes::MAPPED };
            own.bytes = AlignedBytes::zeroed(size.saturating_add(spare))?;
        }
        own.used = own.used.max(size);
        let outcome = work(&mut own.bytes[..own.used]);
        _ = key.try_with(|slot| slot.set(own));
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lent(size: usize) -> usize {
        let mut len = 0;
        lend(&Cpu::new().unwrap(), size, |bytes| {
            len = bytes.len();
            Ok(())
        })
        .unwrap();
        len
    }

    #[test]
    fn large_scratch_goes_after_a_run_of_small_plans() {
        let large = 8 * LARGE_BYTES;
        for _ in 0..3 {
            assert_eq!(lent(large), large);
            assert!((1..PATIENCE).all(|_| lent(64) == large));
        }
        assert_eq!(lent(64), 64);
    }
}
