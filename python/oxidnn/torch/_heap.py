"""A compiled graph's tensors come from glibc's heap, and all go back to it in each backward pass.

glibc would then return their pages to the system, and mapping them again made a step of EfficientNet
a third longer.
"""

import ctypes
import functools
import os
import platform

# The numbers of `mallopt`'s settings, from <malloc.h>.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
# The most that glibc raises the second to by itself, which it stops doing once either is set.
_MAPPED_BYTES = 32 << 20
_USER_SETTINGS = ("GLIBC_TUNABLES", "MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_")


@functools.cache
def keep_pages() -> None:
    """Stops the heap from shrinking, unless the user has tuned it."""
    if platform.libc_ver()[0] == "glibc" and not any(name in os.environ for name in _USER_SETTINGS):
        library = ctypes.CDLL(None)
        library.mallopt(_MMAP_THRESHOLD, _MAPPED_BYTES)
        library.mallopt(_TRIM_THRESHOLD, -1)
