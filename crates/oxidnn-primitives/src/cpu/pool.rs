//! The default pool: workers that spin briefly and then park, with one mailbox each.
//!
//! A caller offers its job to each idle worker, does the job itself, and then withdraws the offers
//! that were not taken. So it never waits for a worker that is asleep or descheduled, several
//! callers can share the workers, and handing out work takes no lock that a `fork` could leave held.

use super::{ThreadPool, with_process_cpus};
use crate::fork;
use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{hint, ptr, thread};

/// Long enough to bridge the gap between two layers, or the binding of new sizes. Waking a parked thread
/// takes 20 to 200 µs.
const SPIN_TIME: Duration = Duration::from_millis(3);
/// How often a spinning thread looks before it lets others have its CPU.
const SPINS_PER_YIELD: usize = 256;

pub(super) struct SpinPool {
    threads: usize,
    crew: OnceLock<Box<Crew>>,
}

/// The workers of one process. Threads do not survive `fork`, so a child starts a crew of its own.
struct Crew {
    generation: usize,
    workers: Vec<(Arc<Mailbox>, thread::Thread)>,
    after_fork: OnceLock<Box<Crew>>,
}

/// Aligned so that no two mailboxes share a pair of cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    /// Null when idle, a [`Job`]'s address when it is offered, and [`taken`] of that while it runs.
    job: AtomicPtr<()>,
    closed: AtomicBool,
}

struct Job<'a> {
    work: &'a (dyn Fn() + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

fn taken(job: *mut ()) -> *mut () {
    job.map_addr(|address| address | 1)
}

/// Spins until `ready` holds or `give_up` does, and says whether it was the former.
pub(super) fn spin_until(ready: impl Fn() -> bool, give_up: impl Fn() -> bool) -> bool {
    loop {
        for _ in 0..SPINS_PER_YIELD {
            if ready() {
                return true;
            }
            hint::spin_loop();
        }
        if give_up() {
            return false;
        }
        thread::yield_now();
    }
}

impl Job<'_> {
    /// Offers `work` to up to `helpers` idle mailboxes, calling `wake` for each, and does it too.
    /// Returns when no mailbox holds it any more.
    fn share<Worker>(
        work: &(dyn Fn() + Sync),
        helpers: usize,
        workers: &[(Arc<Mailbox>, Worker)],
        wake: impl Fn(&Arc<Mailbox>, &Worker),
    ) {
        let job = Job { work, panic: Mutex::new(None) };
        let address = ptr::from_ref(&job).cast::<()>().cast_mut();

        let offered =
            workers.iter().filter(|(mailbox, _)| mailbox.replace(ptr::null_mut(), address));
        offered.take(helpers).for_each(|(mailbox, worker)| wake(mailbox, worker));
        job.run();
        for (mailbox, _) in workers {
            if !mailbox.replace(address, ptr::null_mut()) {
                spin_until(|| mailbox.job.load(Ordering::Acquire) != taken(address), || false);
            }
        }
        if let Ok(Some(payload)) = job.panic.into_inner() {
            panic::resume_unwind(payload);
        }
    }

    fn run(&self) {
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(self.work))
            && let Ok(mut slot) = self.panic.lock()
        {
            slot.get_or_insert(payload);
        }
    }
}

impl Mailbox {
    fn replace(&self, from: *mut (), to: *mut ()) -> bool {
        // Looking first keeps the cache line shared when there is nothing to do.
        self.job.load(Ordering::Acquire) == from
            && self.job.compare_exchange(from, to, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }

    fn serve(&self) {
        while !self.closed.load(Ordering::Acquire) {
            let idle_since = Instant::now();
            if !spin_until(
                || !self.job.load(Ordering::Relaxed).is_null(),
                || idle_since.elapsed() > SPIN_TIME,
            ) {
                thread::park();
                continue;
            }
            self.take_offer();
        }
    }

    /// Runs the job that is on offer, if there still is one.
    fn take_offer(&self) {
        let seen = self.job.load(Ordering::Relaxed);
        // The offer that was seen may have been withdrawn, and another made at the same address.
        // Only the pointer that the exchange gives may be followed.
        if !seen.is_null()
            && let Ok(job) =
                self.job.compare_exchange(seen, taken(seen), Ordering::AcqRel, Ordering::Relaxed)
        {
            // SAFETY: `Job::share` keeps the job alive until this mailbox no longer shows it as taken.
            unsafe { &*job.cast::<Job<'_>>() }.run();
            self.job.store(ptr::null_mut(), Ordering::Release);
        }
    }
}

impl Crew {
    /// A worker that cannot be started is done without.
    fn start(workers: usize) -> Box<Crew> {
        let start_worker = |number| {
            let mailbox = Arc::new(Mailbox::default());
            let served = mailbox.clone();
            let handle = thread::Builder::new()
                .name(format!("oxidnn-{number}"))
                .spawn(move || served.serve())
                .ok()?;
            Some((mailbox, handle.thread().clone()))
        };
        let workers = with_process_cpus(|| (1..=workers).filter_map(start_worker).collect());
        Box::new(Crew { generation: fork::generation(), workers, after_fork: OnceLock::new() })
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        if self.generation == fork::generation() {
            for (mailbox, thread) in &self.workers {
                mailbox.closed.store(true, Ordering::Release);
                thread.unpark();
            }
        }
    }
}

impl SpinPool {
    /// The workers start when they are first needed.
    pub(super) fn new(threads: usize) -> Self {
        SpinPool { threads, crew: OnceLock::new() }
    }

    fn crew(&self) -> &Crew {
        let mut slot = &self.crew;
        loop {
            // Starting threads takes long, and a `fork` meanwhile would leave the cell locked in the child.
            let Some(crew) = slot.get() else {
                _ = slot.set(Crew::start(self.threads - 1));
                continue;
            };
            if crew.generation == fork::generation() {
                return crew;
            }
            slot = &crew.after_fork;
        }
    }
}

impl ThreadPool for SpinPool {
    fn threads(&self) -> usize {
        self.threads
    }

    fn broadcast(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        Job::share(work, helpers, &self.crew().workers, |_, thread| thread.unpark());
    }
}

/// In one of rayon's scopes, a waiting caller would run unrelated jobs, which may want a lock that it holds.
#[cfg(feature = "rayon")]
impl ThreadPool for rayon_core::ThreadPool {
    fn threads(&self) -> usize {
        self.current_num_threads()
    }

    fn broadcast(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        let mailboxes: Vec<_> = (0..helpers).map(|_| (Arc::default(), ())).collect();
        Job::share(work, helpers, &mailboxes, |mailbox, ()| {
            let mailbox = mailbox.clone();
            self.spawn(move || mailbox.take_offer());
        });
    }
}
