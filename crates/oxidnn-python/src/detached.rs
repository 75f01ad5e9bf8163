//! Computing without the GIL.

use crate::error::Result;
use oxidnn_primitives::ForkDelay;
use pyo3::Python;

/// Runs `work` while other Python threads run, and makes a `fork` by one of them wait for it. Python
/// forks with the GIL held, so `work` must not need the GIL, and so must not drop the last reference
/// to a tensor that Python lent.
pub(crate) fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    py.detach(|| {
        let _until_done = ForkDelay::begin();
        work()
    })
}
