"""Pooling, under PyTorch's own signatures."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from oxidnn._arguments import Sizes
from oxidnn._native import Operator
from oxidnn.torch._context import Context
from oxidnn.torch._strides import Order, contiguous, format_of, is_plain
from oxidnn.torch._support import (
    Declined,
    check_floats,
    decline_if_small,
    decline_unless,
    is_autocast,
)


def _pool(
    context: Context, operator: Operator, input: Tensor, *settings: Any, is_mean: bool = False
) -> Tensor:
    check_floats(input)
    if input.dim() == context.axes + 1 and input.is_contiguous():
        return _pool(context, operator, input.unsqueeze(0), *settings, is_mean=is_mean).squeeze(0)
    decline_unless(input.dim() == context.axes + 2, "its input has no batch axis")
    is_widened = context.axes == 3 and input.dtype is not torch.float32 and is_autocast()
    decline_unless(not is_widened, "autocast keeps it in float32")
    decline_if_small(input.numel())

    def layouts() -> tuple[list[Order], list[Order]]:
        order, usual = format_of(input), contiguous(input.dim())
        # Each of PyTorch's kernels for lines and volumes has rules of its own.
        decline_unless(context.axes == 2 or is_plain(input), "its input is not contiguous")
        return [order], [usual if is_mean else order]

    return context.run(operator, [input], lambda x: context.function(x, *settings), layouts)[0]


def _window(
    context: Context, kernel_size: Sizes, stride: Sizes | None, padding: Sizes
) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
    kernel, pads = context.sizes(kernel_size), context.sizes(padding)
    fits = all(2 * pad <= size for pad, size in zip(pads, kernel, strict=True))
    decline_unless(fits, "the padding is more than half the kernel")
    return kernel, kernel if stride in (None, (), []) else context.sizes(stride or 0), pads


def _spans(input: Tensor, least: Sequence[int]) -> bool:
    """Whether the last axes have at least these sizes."""
    return all(size >= limit for size, limit in zip(input.shape[::-1], least[::-1], strict=False))


def max_pool(
    context: Context,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    decline_unless(not return_indices, "it returns indices")
    kernel, steps, pads = _window(context, kernel_size, stride, padding)
    gaps = context.sizes(dilation)
    decline_unless(_spans(input, gaps), "a window may hold only padding")
    operator = Operator.pool("max", kernel, steps, (pads, pads), gaps, bool(ceil_mode))
    return _pool(context, operator, input, kernel, steps, pads, gaps, ceil_mode)


def avg_pool(
    context: Context,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    kernel, steps, pads = _window(context, kernel_size, stride, padding)
    fits = context.axes < 3 or _spans(input, kernel)
    decline_unless(fits, "the kernel is above the input's size")
    decline_unless(divisor_override is None, "it has a divisor of its own")
    kind = "average_with_padding" if count_include_pad else "average"
    operator = Operator.pool(kind, kernel, steps, (pads, pads), [], bool(ceil_mode))
    return _pool(context, operator, input, kernel, steps, pads, ceil_mode, count_include_pad)


def adaptive_pool(
    kind: str,
    context: Context,
    input: Tensor,
    output_size: int | Sequence[int | None],
    return_indices: bool = False,
) -> Tensor:
    decline_unless(not return_indices, "it returns indices")
    given = output_size if isinstance(output_size, Sequence) else [output_size] * context.axes
    axes = zip(given, input.shape[-context.axes :], strict=True)
    size = context.sizes([own if wanted is None else wanted for wanted, own in axes])
    decline_unless(all(size), "the result is empty")
    # PyTorch takes a mean then, whose gradient is contiguous.
    is_mean = kind == "average" and set(size) == {1}
    return _pool(context, Operator.adaptive_pool(kind, size), input, size, is_mean=is_mean)


def with_indices(context: Context, *arguments: Any, **keywords: Any) -> Tensor:
    raise Declined("it returns indices")
