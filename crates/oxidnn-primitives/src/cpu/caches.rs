//! The size of a core's second cache, which block sizes follow.

use crate::Isa;
use oxidnn_simd::MAX_LANES;
use std::sync::LazyLock;

/// In KiB, if the CPU tells it.
static SECOND_CACHE: LazyLock<Option<usize>> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    return Some((std::arch::x86_64::__cpuid(0x8000_0006).ecx >> 16) as usize)
        .filter(|&size| size > 0);
    #[cfg(not(target_arch = "x86_64"))]
    None
});

/// Whether it is AVX-512, or the portable set that stands for it in the tests. Its cores' caches
/// suit other block sizes.
pub(crate) fn is_wide(isa: Isa) -> bool {
    isa.lanes() == MAX_LANES
}

/// The `f32` values that the second cache holds, within the limits of [`for_second_cache`].
pub(crate) fn second_cache_values(isa: Isa) -> usize {
    for_second_cache(isa, tuned_kib(isa) * 1024 / size_of::<f32>())
}

fn tuned_kib(isa: Isa) -> usize {
    if is_wide(isa) { 1024 } else { 512 }
}

/// Fits a number of values to this CPU's second cache. It was tuned for 1 MiB with 16 lanes, and else for 512 KiB.
/// It must not change a result, because those are the same on all CPUs of an instruction set.
pub(crate) fn for_second_cache(isa: Isa, values: usize) -> usize {
    let tuned = tuned_kib(isa);
    // Nothing was measured further from those.
    values * SECOND_CACHE.unwrap_or(tuned).clamp(tuned / 2, 2 * tuned) / tuned
}
