//! Rounds of tasks, each of which needs all of the round before.
//!
//! They are one job of the pool, because starting a job costs as much as a small round. As with any job, however
//! many threads come get it done: one that has finished its own task takes those that nobody has begun.

use super::Workers;
use super::pool::spin_until;
use super::tasks::Counter;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Counts a task as done when it ends. After a panic it counts them all, so that nobody waits for ever.
struct Done<'a>(&'a AtomicUsize);

/// More than all tasks, with room for those that are still running.
const ABANDONED: usize = usize::MAX / 2;

impl Drop for Done<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.store(ABANDONED, Ordering::Release);
        } else {
            self.0.fetch_add(1, Ordering::Release);
        }
    }
}

impl Workers<'_> {
    /// Calls `task` with each round and each index below `count`, once the earlier rounds are done.
    pub(crate) fn for_each_in_rounds(
        &mut self,
        rounds: usize,
        count: usize,
        task: impl Fn([usize; 2], &mut [f32]) + Sync,
    ) {
        let (begun, done) =
            (Vec::from_iter((0..count).map(|_| Counter::default())), Counter::default());
        self.for_each(count, |first, scratch| {
            for round in 0..rounds {
                spin_until(|| done.0.load(Ordering::Acquire) >= round * count, || false);
                let has_ended = || done.0.load(Ordering::Relaxed) >= (round + 1) * count;
                for index in (first..count).chain(0..first).take_while(|_| !has_ended()) {
                    let begun = &begun[index].0;
                    if begun.load(Ordering::Relaxed) == round
                        && begun
                            .compare_exchange(
                                round,
                                round + 1,
                                Ordering::Relaxed,
                                Ordering::Relaxed,
                            )
                            .is_ok()
                    {
                        let _done = Done(&done.0);
                        task([round, index], scratch);
                    }
                }
            }
        });
    }
}
