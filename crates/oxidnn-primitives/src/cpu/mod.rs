//! The engine: an instruction set and a pool of threads.

#[cfg(target_os = "linux")]
mod affinity;
mod caches;
pub mod openmp;
mod pool;
mod tasks;
#[cfg(test)]
mod tests;
mod turns;

pub(crate) use caches::{for_second_cache, is_wide, second_cache_values};
pub(crate) use tasks::{Disjoint, TASK_ELEMENTS, Workers, carve};

use crate::{Error, ForkDelay, Isa, Result, ensure};
#[cfg(target_os = "linux")]
use affinity::with_process_cpus;
use pool::SpinPool;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::{env, fmt, thread};

/// More threads than any machine has: a larger request is a mistake.
const MAX_THREADS: usize = 4096;

/// Here a new thread does not inherit its creator's pinning.
#[cfg(not(target_os = "linux"))]
fn with_process_cpus<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Threads that primitives can borrow. Implement it to run them on a host's own pool.
pub trait ThreadPool: Send + Sync {
    /// How many threads can work at once, the caller among them.
    fn threads(&self) -> usize;

    /// Calls `work` on this thread and on up to `helpers` others, and returns when every call
    /// that began has ended. The calls share out the tasks themselves, so any number of them
    /// gets the job done. The caller may hold locks, so it must run nothing else while it waits.
    fn broadcast(&self, helpers: usize, work: &(dyn Fn() + Sync));
}

/// How exactly convolutions and matrix products of `f32` are computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// The factors keep all their bits.
    #[default]
    F32,
    /// Where the CPU and the layer gain by it, the factors are rounded to `bf16`, which has 8 bits.
    /// Sums and results stay in `f32`.
    Bf16,
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "f32" => Ok(Precision::F32),
            "bf16" => Ok(Precision::Bf16),
            _ => Err(Error::invalid("precision", format!("expected f32 or bf16, got {name:?}"))),
        }
    }
}

/// Where primitives run. Clones share their threads, and any number of callers may use them at once.
#[derive(Clone)]
pub struct Cpu {
    isa: Isa,
    precision: Precision,
    shares_heap: bool,
    pool: Arc<dyn ThreadPool>,
}

impl Cpu {
    /// The process's shared engine, with the fastest instruction set and one thread for each CPU
    /// that the process may use, even if the calling thread is pinned. `OXIDNN_MAX_ISA` and
    /// `OXIDNN_NUM_THREADS` change those; they are read once, and a bad value is an error.
    pub fn new() -> Result<Cpu> {
        static SHARED: LazyLock<Result<Cpu>> = LazyLock::new(|| {
            let setting = |name| {
                env::var_os(name)
                    .filter(|value| !value.is_empty())
                    .map(|value| value.display().to_string())
            };
            Cpu::from_settings(
                setting("OXIDNN_MAX_ISA").as_deref(),
                setting("OXIDNN_NUM_THREADS").as_deref(),
            )
        });
        let _delay = ForkDelay::begin();
        SHARED.clone()
    }

    fn from_settings(max_isa: Option<&str>, threads: Option<&str>) -> Result<Cpu> {
        let isa = max_isa.map_or(Ok(Isa::best()), Isa::at_most);
        let isa = isa.map_err(|error| Error::invalid("OXIDNN_MAX_ISA", error.to_string()))?;
        let threads = match threads {
            None => with_process_cpus(thread::available_parallelism).map_or(1, usize::from),
            Some(text) => {
                text.parse().ok().filter(|count| (1..=MAX_THREADS).contains(count)).ok_or_else(
                    || {
                        Error::invalid(
                            "OXIDNN_NUM_THREADS",
                            format!("expected a number from 1 to {MAX_THREADS}, got {text:?}"),
                        )
                    },
                )?
            }
        };
        let pool = Arc::new(SpinPool::new(threads));
        Ok(Cpu { isa, precision: Precision::F32, shares_heap: false, pool })
    }

    /// The same instruction set, on a new pool of `threads` threads, the caller among them.
    pub fn with_threads(&self, threads: usize) -> Result<Cpu> {
        ensure!(
            (1..=MAX_THREADS).contains(&threads),
            "Cpu",
            "expected 1 to {MAX_THREADS} threads, got {threads}"
        );
        Ok(self.with_pool(Arc::new(SpinPool::new(threads))))
    }

    /// The same instruction set, on the host's own threads.
    pub fn with_pool(&self, pool: Arc<dyn ThreadPool>) -> Cpu {
        Cpu { pool, ..*self }
    }

    /// The same threads, with another instruction set.
    pub fn with_isa(&self, isa: Isa) -> Cpu {
        Cpu { isa, ..self.clone() }
    }

    /// The same threads, with another precision for the plans that are made for it.
    pub fn with_precision(&self, precision: Precision) -> Cpu {
        Cpu { precision, ..self.clone() }
    }

    /// The same threads, for a host that allocates its own tensors with `malloc`. Temporary memory is then freed after
    /// each use, so that they can reuse it. Blocks of [`AlignedBytes::MAPPED`](crate::AlignedBytes::MAPPED) or more
    /// are still kept, since `malloc` would map them anew each time.
    #[doc(hidden)]
    pub fn sharing_heap(&self) -> Cpu {
        Cpu { shares_heap: true, ..self.clone() }
    }

    /// Whether it was made by [`Cpu::sharing_heap`].
    #[doc(hidden)]
    pub fn shares_heap(&self) -> bool {
        self.shares_heap
    }

    /// The precision that plans are made for.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The instruction set that plans are made for.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// How many threads work on one primitive.
    pub fn threads(&self) -> usize {
        self.pool.threads().clamp(1, MAX_THREADS)
    }
}

impl fmt::Debug for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cpu").field("isa", &self.isa).field("threads", &self.threads()).finish()
    }
}
