"""Tells glibc to keep the pages of a training step for the next one.

A step's tensors are all freed in its backward pass. glibc would then shrink its heap, and it unmaps each
large block. Having those pages cleared and mapped again makes a step up to a third longer.
"""

import ctypes
import functools
import os
import platform
from dataclasses import dataclass

# The numbers of `mallopt`'s settings, from <malloc.h>.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
# glibc raises its threshold for mapping up to this by itself, but not once either setting is made.
MAPPED_BYTES = 32 << 20
_USER_SETTINGS = ("GLIBC_TUNABLES", "MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_")
# Larger blocks leave larger holes in the heap. Those double the peak of a model whose lengths change,
# and raise it by two fifths where one result is most of the memory.
_STEPS_PER_CHANGE, _BLOCKS_PER_STEP = 8, 4
# For what an allocator adds to a block.
_SLACK_BYTES = 1 << 16


@dataclass(slots=True)
class Steps:
    """Follows the results of forward passes, to tell which blocks the heap can serve without waste."""

    # The bytes of this step's results, of its largest, and of the last step's.
    total: int = 0
    largest: int = 0
    last_total: int = 0
    count: int = 0
    changes: int = 0

    def add_result(self, size: int) -> None:
        self.total, self.largest = self.total + size, max(self.largest, size)

    def end_forward(self) -> int:
        """Gives the size from which blocks should be mapped on their own."""
        self.changes += self.count > 0 and self.total != self.last_total
        is_steady = self.changes * _STEPS_PER_CHANGE < self.count
        served = min(self.largest + _SLACK_BYTES, self.total // _BLOCKS_PER_STEP, 2**31 - 1)
        self.count, self.last_total, self.total, self.largest = self.count + 1, self.total, 0, 0
        return max(MAPPED_BYTES, served if is_steady else 0)


STEPS = Steps()


def note_backward() -> None:
    if STEPS.total:
        keep_pages(STEPS.end_forward())


# Only a new threshold needs a call.
@functools.lru_cache(maxsize=1)
def keep_pages(mapped_bytes: int = MAPPED_BYTES) -> None:
    """Stops the heap from shrinking, unless the user has tuned it. An old glibc ignores more than the default."""
    if platform.libc_ver()[0] == "glibc" and not any(name in os.environ for name in _USER_SETTINGS):
        library = ctypes.CDLL(None)
        library.mallopt(_MMAP_THRESHOLD, mapped_bytes)
        library.mallopt(_TRIM_THRESHOLD, -1)
