//! The process's one engine.

use oxidnn_primitives::{Cpu, Result};
use std::env;
use std::sync::LazyLock;

/// Every engine handle points at it, so none can outlive its engine.
pub(crate) fn engine() -> Result<&'static Cpu> {
    static ENGINE: LazyLock<Result<Cpu>> = LazyLock::new(|| {
        let cpu = Cpu::new()?;
        let overridden = env::var_os("OXIDNN_NUM_THREADS").is_some_and(|value| !value.is_empty());
        // OpenMP takes a count for each level of nesting, and ignores a bad one.
        let asked = env::var("OMP_NUM_THREADS").ok().filter(|_| !overridden);
        let threads = asked.and_then(|counts| counts.split(',').next()?.trim().parse().ok());
        Ok(threads.and_then(|threads| cpu.with_threads(threads).ok()).unwrap_or(cpu))
    });
    ENGINE.as_ref().map_err(Clone::clone)
}
