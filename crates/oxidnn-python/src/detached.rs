//! Computing without the GIL, and keeping `fork` away meanwhile.
//!
//! A child has only the thread that forked, so a lock that another held would stay locked for ever.

use crate::error::Result;
use pyo3::Python;
use std::sync::atomic::{AtomicUsize, Ordering};

static RUNNING: AtomicUsize = AtomicUsize::new(0);

struct Running;

impl Running {
    fn start() -> Running {
        RUNNING.fetch_add(1, Ordering::Relaxed);
        Running
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Ordering::Release);
    }
}

/// Runs `work` while other Python threads run. It must not need the GIL, and so must not drop the
/// last reference to a tensor that Python lent.
pub(crate) fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let running = Running::start();
    py.detach(|| {
        let _until_done = running;
        work()
    })
}

/// Makes `fork` wait for the work in progress. Python forks with the GIL held, so none can begin.
#[cfg(unix)]
pub(crate) fn delay_forks() -> std::io::Result<()> {
    extern "C" fn wait() {
        while RUNNING.load(Ordering::Acquire) > 0 {
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
    }
    // SAFETY: Python never unloads an extension module, so the handler stays valid.
    match unsafe { libc::pthread_atfork(Some(wait), None, None) } {
        0 => Ok(()),
        code => Err(std::io::Error::from_raw_os_error(code)),
    }
}
