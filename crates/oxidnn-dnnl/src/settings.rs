//! Settings of the whole library that change nothing here, but that programs set and read back.

use crate::ffi::{Out, Status, guard};
use oxidnn_primitives::ensure;
use std::sync::atomic::{AtomicI32, Ordering};

/// Exports the getter and the setter of a number that has a least value.
macro_rules! numbers {
    ($($(#[$doc:meta])* $number:ident = $first:expr, $least:literal: $getter:ident, $setter:ident;)*) => {$(
        $(#[$doc])*
        static $number: AtomicI32 = AtomicI32::new($first);

        #[unsafe(no_mangle)]
        extern "C" fn $getter(out: Out<i32>) -> Status {
            guard(|| out.set($number.load(Ordering::Relaxed)))
        }

        #[unsafe(no_mangle)]
        extern "C" fn $setter(value: i32) -> Status {
            guard(|| {
                ensure!(value >= $least, stringify!($setter), "{value} is less than {}", $least);
                $number.store(value, Ordering::Relaxed);
                Ok(())
            })
        }
    )*};
}

numbers! {
    /// Planning compiles nothing, so there is no cache to size.
    CACHE_CAPACITY = 1024, 0: dnnl_get_primitive_cache_capacity, dnnl_set_primitive_cache_capacity;
    /// A stream's thread pool is only kept for its getter.
    MAX_CONCURRENCY = 1, 1: dnnl_threadpool_interop_get_max_concurrency, dnnl_threadpool_interop_set_max_concurrency;
}
