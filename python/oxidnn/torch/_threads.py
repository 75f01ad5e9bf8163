"""oxidnn runs on PyTorch's own threads.

After each of PyTorch's operators, its OpenMP threads spin in wait for the next, and would take the
cores from a second pool. As members of the same team, they take our tasks at once instead.
"""

import ctypes
import functools
import os

import torch

from oxidnn._native import Device

_IMPORTING_PROCESS = os.getpid()


def _parallel_address() -> int | None:
    """As the loader finds it for PyTorch: in a preloaded runtime, or in its own."""
    if os.name == "posix" and torch.backends.openmp.is_available():
        for library in [None, torch._C.__file__]:
            if function := getattr(ctypes.CDLL(library), "GOMP_parallel", None):
                return ctypes.cast(function, ctypes.c_void_p).value
    return None


@functools.lru_cache(maxsize=4)
def _device(threads: int, is_forked: bool, is_bfloat16: bool) -> Device:
    if is_bfloat16:
        return _device(threads, is_forked, False).with_precision("bf16")
    # In a forked child, GNU's runtime waits for ever for threads that only the parent has.
    address = None if is_forked else _parallel_address()
    return (Device.on_openmp(threads, address) if address else Device(threads)).sharing_heap()


def device(is_bfloat16: bool) -> Device:
    """One with as many threads as PyTorch is set to use."""
    return _device(torch.get_num_threads(), os.getpid() != _IMPORTING_PROCESS, is_bfloat16)
