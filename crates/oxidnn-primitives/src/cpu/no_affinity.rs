//! Outside Linux a new thread does not inherit its creator's pinning, and threads stay where the system puts them.

pub(super) fn with_process_cpus<R>(work: impl FnOnce() -> R) -> R {
    work()
}

pub(super) fn current_cpu() -> Option<usize> {
    None
}

pub(super) fn leave_cpu(_: usize) {}
