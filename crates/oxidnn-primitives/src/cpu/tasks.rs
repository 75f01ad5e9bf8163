//! Running a kernel's tasks on the pool.

use super::{Cpu, ThreadPool};
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::{array, slice};

/// A good size for a task that is bound by memory: about 5 µs, well above the cost of claiming it.
pub(crate) const TASK_ELEMENTS: usize = 16 * 1024;

const MAX_QUEUES: usize = 16;

/// It is alone in its cache line.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Counter(pub(super) AtomicUsize);

/// A number below a count for each thread that comes to a job. A thread gets the one that it had before, if it
/// can, and with it the same tasks and scratch, which are still in its cache. In an OpenMP team any may come first.
struct Seats {
    count: usize,
    /// A bit for each of the first seats.
    taken: AtomicU64,
    /// The next of the others, which go in the order of arrival.
    next: AtomicUsize,
}

impl Seats {
    const KEPT: usize = u64::BITS as usize;

    fn new(count: usize) -> Self {
        Seats { count, taken: AtomicU64::new(0), next: AtomicUsize::new(Seats::KEPT) }
    }

    fn take(&self) -> Option<usize> {
        thread_local! {
            static USUAL: Cell<usize> = const { Cell::new(0) };
        }
        let (usual, kept) = (USUAL.get(), self.count.min(Seats::KEPT));
        let mut seat = if usual < kept { usual } else { 0 };
        while seat < kept {
            let taken = self.taken.fetch_or(1 << seat, Ordering::Relaxed);
            if taken >> seat & 1 == 0 {
                // A small job does not cost a thread its seat in the large ones.
                USUAL.set(if usual < kept { seat } else { usual });
                return Some(seat);
            }
            seat = taken.trailing_ones() as usize;
        }
        Some(self.next.fetch_add(1, Ordering::Relaxed)).filter(|&seat| seat < self.count)
    }
}

/// The threads of one execution, each with scratch memory of its own.
pub(crate) struct Workers<'a> {
    pool: &'a dyn ThreadPool,
    threads: usize,
    scratch: &'a mut [f32],
}

impl<'a> Workers<'a> {
    /// At most `threads` of the engine's threads, each with an equal share of `scratch`.
    pub(crate) fn new(cpu: &'a Cpu, threads: usize, scratch: &'a mut [f32]) -> Self {
        Workers { pool: &*cpu.pool, threads, scratch }
    }

    /// Calls `task` once with each index below `count`, and with its thread's scratch memory.
    ///
    /// Each thread begins with a run of neighbouring tasks, so that it tends to meet the data that
    /// it wrote in the previous layer, and then helps with the other runs.
    pub(crate) fn for_each(&mut self, count: usize, task: impl Fn(usize, &mut [f32]) + Sync) {
        self.run(count, &|index, _, scratch| task(index, scratch));
    }

    /// A task is also told whether its thread comes from the one before, whose scratch it then has.
    fn run(&mut self, count: usize, task: &(dyn Fn(usize, bool, &mut [f32]) + Sync)) {
        let share = self.scratch.len() / self.threads;
        let threads = self.threads.min(count);
        if threads <= 1 {
            return (0..count).for_each(|index| task(index, index > 0, &mut self.scratch[..share]));
        }
        let runs = threads.min(MAX_QUEUES);
        let start = |run: usize| run * (count / runs) + run.min(count % runs);
        // The next unclaimed task of each run.
        let queues: [Counter; MAX_QUEUES] =
            array::from_fn(|run| Counter(AtomicUsize::new(start(run.min(runs)))));
        let seats = Seats::new(threads);
        let scratch = Disjoint::new(self.scratch);

        self.pool.broadcast(threads - 1, &|| {
            let Some(seat) = seats.take() else { return };
            // SAFETY: each arrival has a seat of its own.
            let scratch = unsafe { scratch.slice(seat * share..(seat + 1) * share) };
            let mut next = None;
            for run in (seat..seat + runs).map(|run| run % runs) {
                let end = start(run + 1);
                while let index = queues[run].0.fetch_add(1, Ordering::Relaxed)
                    && index < end
                {
                    task(index, next.replace(index + 1) == Some(index), scratch);
                }
            }
        });
    }

    /// Like [`Workers::for_each`], with one task for each `chunk_len` values of `output`. The last
    /// chunk may be shorter.
    pub(crate) fn for_each_chunk<T: Send>(
        &mut self,
        output: &mut [T],
        chunk_len: usize,
        task: impl Fn(usize, &mut [T], &mut [f32]) + Sync,
    ) {
        let len = output.len();
        let output = Disjoint::new(output);
        self.for_each(len.div_ceil(chunk_len), |index, scratch| {
            // SAFETY: each index comes once, and the chunks of different indices do not overlap.
            let chunk =
                unsafe { output.slice(index * chunk_len..len.min((index + 1) * chunk_len)) };
            task(index, chunk, scratch);
        });
    }

    /// Like [`Workers::for_each_chunk`], for chunks that lie between ascending `bounds` in each of
    /// the equal items of `output`. A task gets the numbers of its item and its chunk, and whether its
    /// thread comes from the chunk before, whose scratch it then has.
    pub(crate) fn for_each_between(
        &mut self,
        output: &mut [f32],
        bounds: &[usize],
        task: impl Fn([usize; 2], bool, &mut [f32], &mut [f32]) + Sync,
    ) {
        assert!(bounds.is_sorted());
        let (chunks, item_len) = (bounds.len() - 1, bounds[bounds.len() - 1]);
        let (items, output) = (output.len() / item_len, Disjoint::new(output));
        self.run(items * chunks, &|index, follows, scratch| {
            let (item, chunk) = (index / chunks, index % chunks);
            let [start, end] = [chunk, chunk + 1].map(|at| item * item_len + bounds[at]);
            // SAFETY: each index comes once, and the bounds ascend, so no chunks overlap.
            task([item, chunk], follows && chunk > 0, unsafe { output.slice(start..end) }, scratch);
        });
    }
}

/// Cuts parts of these lengths from the front of scratch memory.
pub(crate) fn carve<'a, const N: usize>(
    scratch: &mut &'a mut [f32],
    lens: [usize; N],
) -> [&'a mut [f32]; N] {
    lens.map(|len| scratch.split_off_mut(..len).expect("the plan booked it"))
}

/// An output whose parts different tasks write at once, where chunks do not describe the parts.
pub(crate) struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: every access is unsafe, and its caller promises that it is the only one to those values.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub(crate) fn new(values: &'a mut [T]) -> Self {
        Disjoint { start: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    /// The address of the range's first value, after checking that all of it is within bounds.
    #[inline]
    pub(crate) fn pointer(&self, range: Range<usize>) -> *mut T {
        assert!(range.start <= range.end && range.end <= self.len);
        self.start.wrapping_add(range.start)
    }

    /// # Safety
    /// Nothing may write to these values while the slice lives.
    #[inline]
    pub(crate) unsafe fn read(&self, range: Range<usize>) -> &[T] {
        // SAFETY: `pointer` checks the bounds, and the caller promises that there is no writer.
        unsafe { slice::from_raw_parts(self.pointer(range.clone()), range.len()) }
    }

    /// # Safety
    /// Nothing else may access these values while the slice lives.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the caller promises exclusive access")]
    pub(crate) unsafe fn slice(&self, range: Range<usize>) -> &mut [T] {
        // SAFETY: `pointer` checks the bounds, and the caller promises exclusive access.
        unsafe { slice::from_raw_parts_mut(self.pointer(range.clone()), range.len()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_seat_is_given_once_and_a_thread_keeps_its_own() {
        for count in [1, 5, 64, 70] {
            let seats = Seats::new(count);
            let mut given = Vec::from_iter(std::iter::from_fn(|| seats.take()));
            given.sort_unstable();
            assert!(given.into_iter().eq(0..count));
        }
        let seats = Seats::new(70);
        let own = (0..9).filter_map(|_| seats.take()).last();
        assert!(own > Some(2));
        assert_eq!([70, 2, 70].map(|count| Seats::new(count).take()), [own, Some(0), own]);
    }
}
