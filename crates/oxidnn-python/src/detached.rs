//! Computing without the GIL.

use crate::error::Result;
use oxidnn_primitives::ForkDelay;
use pyo3::prelude::*;
use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

/// Taking the GIL may wait 5 ms for another thread, so it must be rare.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

/// Runs `work` while other Python threads run, and makes a `fork` by one of them wait for it. Python
/// forks with the GIL held, so `work` must not need the GIL, and so must not drop the last reference
/// to a tensor that Python lent.
pub(crate) fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    interruptible(py, |_| work())
}

/// Like [`detached`]. `work` gets a function that runs Python's signal handlers now and then, and says
/// whether one has raised, as Ctrl-C's does. That exception is then the result.
pub(crate) fn interruptible<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(&dyn Fn() -> bool) -> Result<T> + Send,
) -> Result<T> {
    py.detach(|| {
        let (delay, raised) = (Cell::new(Some(ForkDelay::begin())), RefCell::new(None));
        let due = Cell::new(Some(Instant::now() + SIGNAL_INTERVAL));
        let result = work(&|| {
            if due.get().is_some_and(|due| Instant::now() >= due) {
                // A thread that waits to fork holds the GIL.
                delay.set(None);
                let handled = Python::attach(handle_signals);
                delay.set(Some(ForkDelay::begin()));
                due.set(matches!(handled, Ok(true)).then(|| Instant::now() + SIGNAL_INTERVAL));
                raised.replace(handled.err());
            }
            raised.borrow().is_some()
        });
        delay.set(None);
        raised.into_inner().map_or(result, |error| Err(error.into()))
    })
}

/// Whether this is the main thread, which alone handles signals.
fn handle_signals(py: Python<'_>) -> PyResult<bool> {
    py.check_signals()?;
    let threading = py.import("threading")?;
    let main = threading.call_method0("main_thread")?.getattr("ident")?;
    main.eq(threading.call_method0("get_ident")?)
}
