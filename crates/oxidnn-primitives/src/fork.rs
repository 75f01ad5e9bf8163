//! Locks that are safe across `fork`.
//!
//! A child process has only the thread that forked, so a lock that another thread held would stay
//! locked in it for ever. So `fork` waits until no other thread holds a [`ForkDelay`], and each
//! [`Lock`] holds one while it is locked.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

/// How many threads hold a delay, or [`FORKING`].
static HOLDERS: AtomicUsize = AtomicUsize::new(0);
const FORKING: usize = usize::MAX;
/// How long a thread sleeps while it waits for a fork, or a fork for the holders.
const PAUSE: Duration = Duration::from_micros(20);

thread_local! {
    /// The delays that this thread holds. A fork that it makes counts as one.
    static HELD: Cell<usize> = const { Cell::new(0) };
}

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// A number that is greater in a child than in its parent. The process id would cost a system call.
pub fn generation() -> usize {
    #[cfg(unix)]
    handlers::register();
    FORKS.load(Ordering::Relaxed)
}

/// While it lives, a `fork` by another thread waits.
///
/// A fork that waits holds nobody back, because a holder may itself be waiting for a thread that
/// needs a delay.
#[derive(Debug)]
pub struct ForkDelay(PhantomData<*const ()>);

impl ForkDelay {
    /// Waits for the end of a fork that is under way.
    pub fn begin() -> Self {
        if HELD.replace(HELD.get() + 1) == 0 {
            #[cfg(unix)]
            handlers::register();
            let join = |holders| (holders != FORKING).then(|| holders + 1);
            while HOLDERS.fetch_update(Ordering::Acquire, Ordering::Relaxed, join).is_err() {
                thread::sleep(PAUSE);
            }
        }
        ForkDelay(PhantomData)
    }
}

impl Drop for ForkDelay {
    fn drop(&mut self) {
        if HELD.replace(HELD.get() - 1) == 1 {
            HOLDERS.fetch_sub(1, Ordering::Release);
        }
    }
}

#[cfg(unix)]
mod handlers {
    use super::*;
    use std::sync::atomic::AtomicBool;

    pub(super) fn register() {
        // Not a `Once`, which a fork could leave locked.
        static REGISTERED: AtomicBool = AtomicBool::new(false);
        if !REGISTERED.load(Ordering::Relaxed) && !REGISTERED.swap(true, Ordering::Relaxed) {
            // SAFETY: the C library forgets the handlers if it unloads the library that has them.
            unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        }
    }

    /// A thread that forks while it holds a lock cannot wait: the others may be waiting for that lock.
    extern "C" fn before() {
        if HELD.replace(HELD.get() + 1) == 0 {
            while HOLDERS
                .compare_exchange(0, FORKING, Ordering::Acquire, Ordering::Relaxed)
                .is_err()
            {
                thread::sleep(PAUSE);
            }
        }
    }

    extern "C" fn in_parent() {
        if HELD.replace(HELD.get() - 1) == 1 {
            HOLDERS.store(0, Ordering::Release);
        }
    }

    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
        HELD.set(HELD.get() - 1);
        HOLDERS.store(HELD.get().min(1), Ordering::Release);
    }
}

/// A mutex that no `fork` leaves locked, and that a panic does not poison.
#[derive(Debug, Default)]
pub struct Lock<T>(Mutex<T>);

/// Access to the value of a [`Lock`], until this is dropped.
#[derive(Debug)]
pub struct LockGuard<'a, T> {
    // Dropped first, so the mutex is free before a fork can go ahead.
    value: MutexGuard<'a, T>,
    _delay: ForkDelay,
}

impl<T> Lock<T> {
    /// An unlocked one.
    pub const fn new(value: T) -> Self {
        Lock(Mutex::new(value))
    }

    /// Waits until no other thread holds it.
    pub fn lock(&self) -> LockGuard<'_, T> {
        let delay = ForkDelay::begin();
        LockGuard { value: self.0.lock().unwrap_or_else(PoisonError::into_inner), _delay: delay }
    }

    /// The value, which needs no locking while nobody else can reach it.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Deref for LockGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for LockGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
