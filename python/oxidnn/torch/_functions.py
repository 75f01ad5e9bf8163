"""The functions of `torch.nn.functional` that oxidnn takes over, under PyTorch's own signatures.

Each declines what PyTorch would refuse and oxidnn would not, so that the error is PyTorch's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from oxidnn._arguments import Sizes, per_axis
from oxidnn._native import Operator
from oxidnn.torch._autograd import Call
from oxidnn.torch._report import Outcome
from oxidnn.torch._support import Declined, decline_unless, obstacle


@dataclass
class Context:
    """One call of `function`, which has this many spatial axes."""

    function: Callable[..., Tensor]
    axes: int
    outcome: Outcome

    def run(
        self, operator: Operator, inputs: Sequence[Tensor | None], reference: Callable[..., Tensor]
    ) -> Tensor:
        """The first output for the inputs that are present, with or without a batch axis."""
        data, *others = (input for input in inputs if input is not None)
        call = Call(operator, reference, self.outcome)
        if data.dim() == self.axes + 1:
            return call.run(data.unsqueeze(0), *others)[0].squeeze(0)
        decline_unless(not self.axes or data.dim() == self.axes + 2, "the input's rank is wrong")
        return call.run(data, *others)[0]

    def sizes(self, value: Sizes) -> list[int]:
        return per_axis("a setting", value, self.axes)


def linear(context: Context, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return context.run(Operator.linear(), [input, weight, bias], F.linear)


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
    steps, pads = context.sizes(stride), None
    if padding == "same":
        decline_unless(set(steps) == {1}, "padding='same' has a stride")
    else:
        decline_unless(padding == "valid" or not isinstance(padding, str), "the padding is unknown")
        amounts = context.sizes(0 if isinstance(padding, str) else padding)
        pads = amounts, amounts
    operator = Operator.conv(steps, pads, context.sizes(dilation), groups, None)
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return context.run(operator, [input, weight, bias], partial(context.function, **settings))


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
    steps, pads, extra, gaps = map(context.sizes, [stride, padding, output_padding, dilation])
    fits = all(added < max(step, gap) for added, step, gap in zip(extra, steps, gaps, strict=True))
    decline_unless(fits, "the output padding is too large")
    operator = Operator.conv(steps, (pads, pads), gaps, groups, extra)
    settings = {"stride": steps, "padding": pads, "output_padding": extra, "dilation": gaps}
    reference = partial(context.function, groups=groups, **settings)
    return context.run(operator, [input, weight, bias], reference)


def batch_norm(
    context: Context,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    decline_unless(input.dim() >= 2 and eps > 0, "it has no channels or no epsilon")
    channels = input.shape[1]
    running = [buffer for buffer in (running_mean, running_var) if buffer is not None]
    usable = all(buffer.shape == (channels,) and not buffer.requires_grad for buffer in running)
    complete = len(running) == 2 or (training and not running)
    decline_unless(usable and complete, "its running statistics do not fit")
    if reason := obstacle(input, *running):
        raise Declined(reason)
    weight = input.new_ones(channels) if weight is None else weight
    bias = input.new_zeros(channels) if bias is None else bias

    def reference(data: Tensor, scale: Tensor, shift: Tensor, *given: Tensor) -> Tensor:
        mean, variance = given or (None, None)
        return F.batch_norm(data, mean, variance, scale, shift, training, 0.0, eps)

    call = Call(Operator.batch_norm(1, eps, bool(training)), reference, context.outcome)
    if not training:
        return call.run(input, weight, bias, *running)[0]
    count = input.numel() // channels
    decline_unless(count > 1, "it has one value for each channel")
    output, mean, variance = call.run(input, weight, bias)
    for buffer, batch in zip(running, [mean, variance * (count / (count - 1))], strict=False):
        # PyTorch's own update does not count as a write for autograd either.
        buffer.data.mul_(1 - momentum).add_(batch, alpha=momentum)
    return output


def _window(
    context: Context, kernel_size: Sizes, stride: Sizes | None, padding: Sizes
) -> tuple[list[int], list[int], list[int]]:
    kernel, pads = context.sizes(kernel_size), context.sizes(padding)
    fits = all(2 * pad <= size for pad, size in zip(pads, kernel, strict=True))
    decline_unless(fits, "the padding is more than half the kernel")
    return kernel, kernel if stride in (None, (), []) else context.sizes(stride or 0), pads


def _spans(input: Tensor, least: list[int]) -> bool:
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
    kernel, steps, pads = _window(context, kernel_size, stride, padding)
    gaps = context.sizes(dilation)
    decline_unless(_spans(input, gaps), "a window may hold only padding")
    operator = Operator.pool("max", kernel, steps, (pads, pads), gaps, bool(ceil_mode))
    settings = kernel, steps, pads, gaps, ceil_mode
    return context.run(operator, [input], lambda data: context.function(data, *settings))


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
    decline_unless(
        context.axes < 3 or _spans(input, kernel), "the kernel is above the input's size"
    )
    decline_unless(divisor_override != 0, "the divisor is 0")
    settings: tuple[Any, ...] = kernel, steps, pads, ceil_mode, count_include_pad
    kind = "average_with_padding" if count_include_pad else "average"
    if divisor_override:
        kind, settings = "sum", (*settings, 1)
    operator = Operator.pool(kind, kernel, steps, (pads, pads), [], bool(ceil_mode))
    pooled = context.run(operator, [input], lambda data: context.function(data, *settings))
    return pooled / divisor_override if divisor_override else pooled


def adaptive_pool(
    kind: str,
    context: Context,
    input: Tensor,
    output_size: int | Sequence[int | None],
    return_indices: bool = False,
) -> Tensor:
    given = output_size if isinstance(output_size, Sequence) else [output_size] * context.axes
    axes = zip(given, input.shape[-context.axes :], strict=True)
    size = context.sizes([own if wanted is None else wanted for wanted, own in axes])
    decline_unless(all(size), "the result is empty")
    operator = Operator.adaptive_pool(kind, size)
    return context.run(operator, [input], lambda data: context.function(data, size))


def with_indices(context: Context, *arguments: Any, **keywords: Any) -> Tensor:
    raise Declined("it returns indices")


_SPATIAL: dict[str, Callable[..., Tensor]] = {
    "conv{}d": conv,
    "conv_transpose{}d": conv_transpose,
    "max_pool{}d": max_pool,
    "max_pool{}d_with_indices": with_indices,
    "avg_pool{}d": avg_pool,
    "adaptive_max_pool{}d": partial(adaptive_pool, "max"),
    "adaptive_max_pool{}d_with_indices": with_indices,
    "adaptive_avg_pool{}d": partial(adaptive_pool, "average"),
}

# For each of PyTorch's functions, ours and the number of spatial axes.
FUNCTIONS: dict[Callable[..., Any], tuple[Callable[..., Tensor], int]] = {
    F.linear: (linear, 0),
    F.batch_norm: (batch_norm, 0),
    **{
        getattr(F, name.format(axes)): (ours, axes)
        for name, ours in _SPATIAL.items()
        for axes in (1, 2, 3)
    },
}
