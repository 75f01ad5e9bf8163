"""What only a compiled graph gives to oxidnn, under PyTorch's own signatures.

These are no faster as such, but they keep the layout, and their results reuse oxidnn's buffers.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from oxidnn._native import Operator
from oxidnn.torch._autograd import Origin
from oxidnn.torch._context import ORIGIN, Context, in_format_of
from oxidnn.torch._functions import Function
from oxidnn.torch._support import check_floats, decline_if_small, decline_unless

# By PyTorch's function, the name of ours.
ACTIVATIONS: dict[Callable[..., Tensor], str] = {
    F.relu: "relu",
    torch.relu: "relu",
    Tensor.relu: "relu",
    F.relu6: "relu6",
    F.silu: "silu",
    F.mish: "mish",
    F.hardswish: "hard_swish",
    torch.sigmoid: "sigmoid",
    Tensor.sigmoid: "sigmoid",
}


def _run(
    context: Context, ours: Operator, inputs: list[Tensor], theirs: Callable[..., Tensor]
) -> Tensor:
    check_floats(*inputs)
    decline_if_small(max(own.numel() for own in inputs))
    return context.run(ours, inputs, theirs, in_format_of(inputs[0]))[0]


def _activation(name: str, context: Context, input: Tensor, inplace: bool = False) -> Tensor:
    # Ours saves its result for the gradient, and PyTorch's its input.
    decline_unless(name != "relu6" or not context.is_result_seen(), "its result may be written to")
    return _run(context, Operator.unary(name, []), [input], context.function)


def _gelu(context: Context, input: Tensor, approximate: str = "none") -> Tensor:
    ours = Operator.unary({"none": "gelu", "tanh": "gelu_tanh"}.get(approximate, approximate), [])
    theirs = partial(F.gelu, approximate=approximate)

    def again(data: Tensor) -> Tensor:
        return theirs(data) if torch.is_grad_enabled() else _run(context, ours, [data], theirs)

    result = _run(context, ours, [input], theirs)
    if result.requires_grad and context.is_free(input) and not context.is_result_seen():
        # It is the widest tensor of a transformer, and cheap beside the product that would save it.
        setattr(result, ORIGIN, Origin(again, [input]))
    return result


def _multiply(context: Context, first: Any, second: Any) -> Tensor:
    are_alike = (
        isinstance(first, Tensor) and isinstance(second, Tensor) and first.dtype is second.dtype
    )
    decline_unless(are_alike, "its factors differ in type")
    return _run(context, Operator.binary("multiply"), [first, second], torch.mul)


def _mean(
    context: Context, input: Tensor, dim: int | Sequence[int], keepdim: bool = False
) -> Tensor:
    axes = list(dim) if isinstance(dim, Sequence) else [dim]
    decline_unless(axes, "it has no axes")
    # The operator keeps the axes, so the order that the graph wants is not that of its result.
    inner = replace(context, freedom=context.freedom and replace(context.freedom, result=None))
    mean = _run(inner, Operator.reduce("mean", axes), [input], lambda x: x.mean(axes, True))
    return (mean if keepdim else mean.squeeze(axes)).clone()


ELEMENTWISE_FUNCTIONS: dict[Callable[..., Any], Function] = {
    F.gelu: Function(_gelu),
    operator.mul: Function(_multiply),
    torch.mul: Function(_multiply),
    Tensor.mul: Function(_multiply),
    torch.mean: Function(_mean),
    Tensor.mean: Function(_mean),
}
ELEMENTWISE_FUNCTIONS |= {
    own: Function(partial(_activation, name)) for own, name in ACTIVATIONS.items()
}
