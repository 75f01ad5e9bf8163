//! The threads of a host's OpenMP runtime. They spin after the host's own work, and would take the cores from a second pool.

use super::ThreadPool;
use std::any::Any;
use std::ffi::{c_uint, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, ptr};

/// `GOMP_parallel(body, data, threads, flags)`, which the GNU, LLVM and Intel runtimes all export.
pub type Parallel =
    unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

/// A pool whose threads are an OpenMP team.
pub struct OpenMp {
    threads: Box<dyn Fn() -> u16 + Send + Sync>,
    parallel: Parallel,
}

impl OpenMp {
    /// `threads` gives the team's size for each job.
    ///
    /// # Safety
    /// `parallel` must be `GOMP_parallel`, in a library that stays loaded.
    pub unsafe fn new(
        parallel: Parallel,
        threads: impl Fn() -> u16 + Send + Sync + 'static,
    ) -> Self {
        OpenMp { threads: Box::new(threads), parallel }
    }
}

impl fmt::Debug for OpenMp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenMp").field("threads", &self.threads()).finish()
    }
}

struct Region<'a> {
    work: &'a (dyn Fn() + Sync),
    /// The most threads that may help, unless the team has no more.
    helpers: Option<usize>,
    arrivals: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// # Safety
/// `region` points to a [`Region`] that outlives the call.
unsafe extern "C" fn enter(region: *mut c_void) {
    // SAFETY: the caller promises it.
    let region = unsafe { &*region.cast::<Region<'_>>() };
    if region.helpers.is_none_or(|most| region.arrivals.fetch_add(1, Ordering::Relaxed) <= most)
        && let Err(payload) = panic::catch_unwind(AssertUnwindSafe(region.work))
        && let Ok(mut slot) = region.panic.lock()
    {
        slot.get_or_insert(payload);
    }
}

impl ThreadPool for OpenMp {
    fn threads(&self) -> usize {
        (self.threads)().into()
    }

    /// The team is always whole, because GNU's runtime ends the threads that a smaller one leaves out.
    fn broadcast(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        let team = (self.threads)();
        let helpers = Some(helpers).filter(|&most| most + 1 < team.into());
        let region =
            Region { work, helpers, arrivals: AtomicUsize::new(0), panic: Mutex::new(None) };
        let data = ptr::from_ref(&region).cast_mut().cast();
        // SAFETY: a parallel region ends only when every thread has returned from `enter`.
        unsafe { (self.parallel)(enter, data, team.into(), 0) };
        if let Ok(Some(payload)) = region.panic.into_inner() {
            panic::resume_unwind(payload);
        }
    }
}
