"""Linear layers and convolutions, under PyTorch's own signatures."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from oxidnn._arguments import Sizes
from oxidnn._native import Operator
from oxidnn.torch._context import Context
from oxidnn.torch._strides import Order, contiguous, of_convolution
from oxidnn.torch._support import decline_if_small, decline_unless, first_factor

LINEAR = Operator.linear()


def in_one_type(function: Callable[..., Tensor], *settings: Any) -> Callable[..., Tensor]:
    """`function` of data, weights and a bias, after the casts that autocast would make."""

    def run(data: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return function(
            data, weight.to(data.dtype), None if bias is None else bias.to(data.dtype), *settings
        )

    return run


def _rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1, tensor.shape[-1])


def linear(context: Context, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    data = first_factor(input, weight, bias)
    decline_unless(weight.dim() == 2 and data.dim() > 0, "its weights are no matrix")
    decline_if_small(0, data.numel() * weight.shape[0])
    if data.dim() == 1:
        return linear(context, data.unsqueeze(0), weight, bias).squeeze(0)
    rows = data if data.dim() == 2 or data.is_contiguous() else context.as_saved(data, _rows)
    if rows is not data:
        inner = replace(context, freedom=None)
        return linear(inner, rows, weight, bias).view(*data.shape[:-1], -1)

    def layouts() -> tuple[list[Order], list[Order]]:
        decline_unless(weight.is_contiguous(), "its weights are not contiguous")
        # The gradient of a transposed matrix is one too.
        is_transposed = data.dim() == 2 and data.stride() == (1, data.shape[0])
        return [contiguous(data.dim())], [(1, 0) if is_transposed else contiguous(data.dim())]

    inputs = [data, weight.to(data.dtype), bias]
    return context.run(LINEAR, inputs, in_one_type(F.linear), layouts)[0]


def _convolve(
    context: Context,
    operator: Operator,
    inputs: tuple[Tensor, Tensor, Tensor | None],
    reference: Callable[..., Tensor],
    settings: tuple[Sequence[int], Sequence[int], Sequence[int], bool, Sequence[int], int],
) -> Tensor:
    """The settings are those of `torch.convolution`."""
    data, (_, weight, bias) = first_factor(*inputs), inputs
    if data.dim() == context.axes + 1:
        return _convolve(
            context, operator, (data.unsqueeze(0), weight, bias), reference, settings
        ).squeeze(0)
    decline_unless(data.dim() == weight.dim() == context.axes + 2, "its ranks are wrong")
    # PyTorch's convolutions have much overhead of their own, so the stride is left out.
    decline_if_small(data.numel(), data.numel() * (weight.numel() // data.shape[1]))
    data = context.as_saved(data, Tensor.contiguous) if context.axes == 1 else data
    weight = weight.to(data.dtype)

    def layouts() -> tuple[list[Order], list[Order]]:
        order = of_convolution(data, weight, None, *settings)
        return [order], [order, order]

    return context.run(operator, [data, weight, bias], reference, layouts)[0]


def conv(
    context: Context,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    steps, gaps = context.sizes(stride), context.sizes(dilation)
    if padding == "same":
        totals = [gap * (size - 1) for gap, size in zip(gaps, weight.shape[2:], strict=True)]
        decline_unless(set(steps) == {1}, "padding='same' has a stride")
        if any(total % 2 for total in totals):
            # As PyTorch does it.
            input = F.pad(input, [own for total in totals[::-1] for own in (0, total % 2)])
        pads = tuple(total // 2 for total in totals)
    else:
        decline_unless(padding == "valid" or not isinstance(padding, str), "the padding is unknown")
        pads = context.sizes(0 if isinstance(padding, str) else padding)
    operator = Operator.conv(steps, (pads, pads), gaps, groups, None)
    reference = in_one_type(context.function, steps, pads, gaps, groups)
    settings = steps, pads, gaps, False, (0,) * context.axes, groups
    return _convolve(context, operator, (input, weight, bias), reference, settings)


def conv_transpose(
    context: Context,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    given = [stride, padding, output_padding, dilation]
    steps, pads, extra, gaps = (context.sizes(own) for own in given)
    fits = all(added < max(step, gap) for added, step, gap in zip(extra, steps, gaps, strict=True))
    decline_unless(fits, "the output padding is too large")
    operator = Operator.conv(steps, (pads, pads), gaps, groups, extra)
    reference = in_one_type(context.function, steps, pads, extra, groups, gaps)
    settings = steps, pads, gaps, True, extra, groups
    return _convolve(context, operator, (input, weight, bias), reference, settings)
