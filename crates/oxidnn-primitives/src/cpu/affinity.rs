//! Which CPUs the process may use.
//!
//! Linux keeps an affinity mask for each thread, and none for the process. A new thread inherits its
//! creator's mask, so the workers of a pinned caller would all share that caller's one CPU. We take
//! the process's CPUs to be those of the main thread, which `taskset` sets, and of the caller. With
//! `OMP_PROC_BIND`, an OpenMP runtime pins the main thread too. It has first cut the original mask
//! into its "places", so we ask it for those.

use std::ffi::{CStr, c_int, c_void};
use std::{env, mem, process};

/// The settings with which an OpenMP runtime pins threads.
const OPENMP_BINDING: [&str; 4] =
    ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"];

/// Runs `work` with this thread's mask widened to the process's CPUs, so that it counts all of them
/// and the threads that it starts may use them. The mask is then put back.
pub(super) fn with_process_cpus<R>(work: impl FnOnce() -> R) -> R {
    // This comes first, because LLVM's runtime pins a thread at its first call.
    let places = openmp_places();
    let (Some(own), Some(main)) = (CpuSet::of(0), CpuSet::of(process::id().cast_signed())) else {
        return work();
    };
    let mut allowed = own.union(&main);
    // A mask that is none of the places was set by the user, and holds.
    for places in places.iter().filter(|places| places.contains(&main) || places.contains(&own)) {
        allowed = places.iter().fold(allowed, CpuSet::union);
    }
    if allowed == own {
        return work();
    }
    allowed.apply();
    let result = work();
    own.apply();
    result
}

/// An affinity mask, as the kernel takes it.
#[derive(Clone, Copy, PartialEq)]
struct CpuSet([usize; CpuSet::CPUS / usize::BITS as usize]);

impl CpuSet {
    /// The most that Linux can be built for.
    const CPUS: usize = 8192;
    const EMPTY: CpuSet = CpuSet([0; _]);

    /// The mask of a thread, where 0 is the calling one.
    fn of(thread: libc::pid_t) -> Option<Self> {
        let mut set = CpuSet::EMPTY;
        // SAFETY: the call gets the size of the memory that it writes.
        let status = unsafe {
            libc::sched_getaffinity(thread, size_of::<Self>(), set.0.as_mut_ptr().cast())
        };
        (status == 0).then_some(set)
    }

    fn from_cpus(cpus: &[c_int]) -> Self {
        let (mut set, bits) = (CpuSet::EMPTY, usize::BITS as usize);
        for cpu in cpus.iter().map(|&cpu| cpu as usize).filter(|&cpu| cpu < Self::CPUS) {
            set.0[cpu / bits] |= 1 << (cpu % bits);
        }
        set
    }

    fn union(mut self, other: &Self) -> Self {
        self.0.iter_mut().zip(other.0).for_each(|(word, other)| *word |= other);
        self
    }

    /// Makes it the calling thread's mask. If the system refuses, the thread keeps the one it has.
    fn apply(&self) {
        // SAFETY: the call gets the size of the memory that it reads.
        unsafe { libc::sched_setaffinity(0, size_of::<Self>(), self.0.as_ptr().cast()) };
    }
}

/// The places of each OpenMP runtime that is loaded and was told to pin threads.
fn openmp_places() -> Vec<Vec<CpuSet>> {
    if !OPENMP_BINDING.iter().any(|name| env::var_os(name).is_some()) {
        return Vec::new();
    }
    let mut runtimes = vec![places_in(libc::RTLD_DEFAULT)];
    // Python's packages bring private copies of GNU's runtime, and the first to load pins the
    // thread. LLVM's is not sought in this way, because starting a second copy of it aborts.
    for path in loaded_libraries().iter().filter(|path| is_gnu_runtime(path)) {
        // SAFETY: nothing new is loaded, and the handle is closed after its last use.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if !library.is_null() {
                runtimes.push(places_in(library));
                libc::dlclose(library);
            }
        }
    }
    runtimes
}

fn is_gnu_runtime(path: &CStr) -> bool {
    path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default().starts_with(b"libgomp")
}

fn loaded_libraries() -> Vec<Box<CStr>> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and the list that it was given below.
        unsafe {
            if !(*info).dlpi_name.is_null() {
                (*paths.cast::<Vec<Box<CStr>>>()).push(CStr::from_ptr((*info).dlpi_name).into());
            }
        }
        0
    }
    let mut paths = Vec::new();
    // SAFETY: the list outlives the call, and has the type that `add` expects.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}

/// The places of the runtime that `dlsym` finds through a handle, if it finds one.
fn places_in(library: *mut c_void) -> Vec<CpuSet> {
    let names = [c"omp_get_num_places", c"omp_get_place_num_procs", c"omp_get_place_proc_ids"];
    // SAFETY: the handle is open. The functions have these types in OpenMP 4.5 and later, where the
    // third writes as many numbers as the second gives.
    unsafe {
        let functions = names.map(|name| libc::dlsym(library, name.as_ptr()));
        if functions.iter().any(|function| function.is_null()) {
            return Vec::new();
        }
        let count: unsafe extern "C" fn() -> c_int = mem::transmute(functions[0]);
        let size: unsafe extern "C" fn(c_int) -> c_int = mem::transmute(functions[1]);
        let list: unsafe extern "C" fn(c_int, *mut c_int) = mem::transmute(functions[2]);
        let place = |number| {
            let mut cpus = vec![-1; size(number).try_into().unwrap_or(0)];
            list(number, cpus.as_mut_ptr());
            CpuSet::from_cpus(&cpus)
        };
        (0..count()).map(place).collect()
    }
}
