//! Turns of tasks, each of which needs all of the turn before.
//!
//! They are one job of the pool, because starting a job costs as much as a small turn. As with any job, however
//! many threads come get it done: one that has finished its own task takes those that nobody has begun.

use super::Workers;
use super::pool::spin_until;
use super::tasks::Counter;
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering};

/// More than all tasks, with room for those that are still running.
const ABANDONED: usize = usize::MAX / 2;

/// Only a task that panics drops it. All then count as done, so that nobody waits for ever.
struct Abandon<'a>(&'a AtomicUsize);

impl Drop for Abandon<'_> {
    fn drop(&mut self) {
        self.0.store(ABANDONED, Ordering::Release);
    }
}

impl Workers<'_> {
    /// Calls `task` with each turn and each index below `count`, once the earlier turns are done.
    pub(crate) fn for_each_in_turns(
        &mut self,
        turns: usize,
        count: usize,
        task: impl Fn([usize; 2], &mut [f32]) + Sync,
    ) {
        let (begun, done) =
            (Vec::from_iter((0..count).map(|_| Counter::default())), Counter::default());
        self.for_each(count, |first, scratch| {
            for turn in 0..turns {
                spin_until(|| done.0.load(Ordering::Acquire) >= turn * count, || false);
                let has_ended = || done.0.load(Ordering::Relaxed) >= (turn + 1) * count;
                for index in (first..count).chain(0..first).take_while(|_| !has_ended()) {
                    let begun = &begun[index].0;
                    if begun.load(Ordering::Relaxed) == turn
                        && begun
                            .compare_exchange(turn, turn + 1, Ordering::Relaxed, Ordering::Relaxed)
                            .is_ok()
                    {
                        let abandon = Abandon(&done.0);
                        task([turn, index], scratch);
                        mem::forget(abandon);
                        done.0.fetch_add(1, Ordering::Release);
                    }
                }
            }
        });
    }
}
