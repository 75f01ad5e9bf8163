//! The process's one engine, and its threads.

use oxidnn_primitives::{Cpu, Result};
use std::sync::LazyLock;

/// Every engine handle points at it, so none can outlive its engine. Its threads are oxidnn's own.
pub(crate) fn engine() -> Result<&'static Cpu> {
    static ENGINE: LazyLock<Result<Cpu>> = LazyLock::new(Cpu::new);
    ENGINE.as_ref().map_err(Clone::clone)
}

/// Where primitives are planned and run.
#[cfg(not(target_os = "linux"))]
pub(crate) use engine as workers;
#[cfg(target_os = "linux")]
pub(crate) use openmp::workers;

#[cfg(target_os = "linux")]
mod openmp {
    use super::{Cpu, LazyLock, Result, engine};
    use oxidnn_primitives::{generation, openmp::OpenMp};
    use std::env;
    use std::ffi::{c_int, c_uint, c_void};
    use std::sync::Arc;

    // A host's own runtime comes first in the loader's order, and so answers these. Some hosts also count on
    // getting OpenMP through oneDNN's link to it.
    #[link(name = "libgomp.so.1", kind = "dylib", modifiers = "+verbatim")]
    unsafe extern "C" {
        fn GOMP_parallel(
            body: unsafe extern "C" fn(*mut c_void),
            data: *mut c_void,
            threads: c_uint,
            flags: c_uint,
        );
        safe fn omp_get_max_threads() -> c_int;
        safe fn omp_in_parallel() -> c_int;
    }

    struct Teams {
        generation: usize,
        openmp: Cpu,
        /// For a forked child, where GNU's runtime waits for ever for threads that only the parent has.
        own: LazyLock<Result<Cpu>>,
    }

    /// As in oneDNN, a call from a parallel region opens no nested team.
    fn team_size() -> u16 {
        match omp_in_parallel() {
            0 => omp_get_max_threads().try_into().unwrap_or(u16::MAX),
            _ => 1,
        }
    }

    /// Where primitives are planned and run: on OpenMP's team, unless `OXIDNN_NUM_THREADS` asks for our own.
    pub(crate) fn workers() -> Result<&'static Cpu> {
        static TEAMS: LazyLock<Option<Teams>> = LazyLock::new(|| {
            let is_overridden =
                env::var_os("OXIDNN_NUM_THREADS").is_some_and(|value| !value.is_empty());
            // SAFETY: it is that function, and this library is linked to it.
            let pool = Arc::new(unsafe { OpenMp::new(GOMP_parallel, team_size) });
            let own: fn() -> _ = || engine()?.with_threads(team_size().into());
            let openmp = engine().ok().filter(|_| !is_overridden)?.with_pool(pool);
            Some(Teams { generation: generation(), openmp, own: LazyLock::new(own) })
        });
        match &*TEAMS {
            Some(teams) if teams.generation == generation() => Ok(&teams.openmp),
            Some(teams) => teams.own.as_ref().map_err(Clone::clone),
            None => engine(),
        }
    }
}
