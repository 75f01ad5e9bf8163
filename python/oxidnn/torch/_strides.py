"""The order in which PyTorch lays out the axes of a result."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from oxidnn.torch._support import Declined

# Axes, from the outermost in memory to the innermost.
Order: TypeAlias = tuple[int, ...]


def contiguous(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return 0, *range(2, rank), 1


def order_of(sizes: Sequence[int], strides: Sequence[int]) -> Order:
    """An axis of one element lies within a longer one of the same stride."""
    return tuple(sorted(range(len(sizes)), key=lambda axis: (-strides[axis], sizes[axis] == 1)))


def dense_strides(sizes: Sequence[int], order: Order) -> tuple[int, ...]:
    strides, stride = [0] * len(order), 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * sizes[axis]
    return tuple(strides)


def conform(tensor: Tensor, order: Order) -> Tensor:
    """It, or else a copy whose axes lie in this order."""
    strides = dense_strides(tensor.shape, order)
    if tensor.stride() == strides:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def is_plain(tensor: Tensor) -> bool:
    """Whether it is contiguous in the strides of its axes of one element too."""
    return tensor.stride() == dense_strides(tensor.shape, contiguous(tensor.dim()))


def format_of(tensor: Tensor) -> Order:
    """The memory format that PyTorch's kernels infer from its strides."""
    return _format(tensor.shape, tensor.stride())


@functools.lru_cache(maxsize=1024)
def _format(sizes: tuple[int, ...], strides: tuple[int, ...]) -> Order:
    inferred = suggest_memory_format(torch.empty_strided(sizes, strides, device="meta"))
    return (contiguous if inferred == torch.contiguous_format else channels_last)(len(sizes))


def of_convolution(input: Tensor, weight: Tensor, *settings: Any) -> Order:
    """For the result and both gradients. The settings are those of `torch.convolution`."""
    if input.dim() == 3:
        # PyTorch takes a line for an image of one row.
        bias, stride, padding, dilation, is_transposed, extra, groups = settings
        window = (1, *stride), (0, *padding), (1, *dilation), is_transposed, (0, *extra), groups
        order = of_convolution(input.unsqueeze(2), weight.unsqueeze(2), bias, *window)
        return contiguous(3) if order == contiguous(4) else channels_last(3)
    try:
        backend = torch._C._select_conv_backend(input, weight, *settings)
    except RuntimeError as error:
        raise Declined(str(error)) from None
    chosen = torch._C._conv_determine_backend_memory_format(input, weight, backend)
    return (contiguous if chosen == torch.contiguous_format else channels_last)(input.dim())
