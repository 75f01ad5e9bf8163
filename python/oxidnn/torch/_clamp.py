"""ReLU6 and other clamps in place, for which PyTorch would copy the input and save it.

The gradient needs only to know which values were within the bounds, and that takes a byte for each.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from oxidnn._native import Operator
from oxidnn.torch import _threads
from oxidnn.torch._autograd import run_into
from oxidnn.torch._strides import Order, channels_last, contiguous
from oxidnn.torch._support import REFUSALS, is_small, obstacle, saved_tensor_hooks


def would_be_copied(input: object, inplace: object) -> bool:
    """Leaves and views stay with PyTorch, whose checks come before it writes."""
    return (
        inplace is True
        and type(input) is Tensor
        and torch.is_grad_enabled()
        and not (input.is_leaf or input._is_view() or is_small(input.numel()))
    )


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor | None:
    """The result of PyTorch's function, or `None` if that must compute it."""
    # Hooks on saved tensors would get a mask where they expect floats.
    if not would_be_copied(input, inplace) or obstacle(input) or saved_tensor_hooks():
        return None
    are_numbers = {type(min_val), type(max_val)} <= {int, float}
    if not (are_numbers and min_val < max_val and (order := _shared_format(input))):
        return None
    try:
        bounds = input.new_tensor([min_val, max_val], dtype=torch.float32)
        is_within = _run(Operator.between(), [input, *bounds], order)
    except REFUSALS:
        return None
    zeros = _Zeros.apply(input)  # type: ignore[no-untyped-call]
    others = _Others(min_val, max_val, is_within, zeros)
    result: Tensor = _Clamp.apply(input, others)  # type: ignore[no-untyped-call]
    return result


def _shared_format(*tensors: Tensor) -> Order | None:
    """That in which they all lie, if any. PyTorch's elementwise results then have it too."""
    if all(own.is_contiguous() for own in tensors):
        return contiguous(tensors[0].dim())
    if all(own.is_contiguous(memory_format=torch.channels_last) for own in tensors):
        return channels_last(4)
    return None


def _run(operator: Operator, inputs: list[Tensor], order: Order) -> Tensor:
    return run_into(operator, _threads.device(False), inputs, [order], False)[0][0]


class _Zeros(torch.autograd.Function):
    """Zeros that pass their gradient to the input, which PyTorch's second derivative reaches too."""

    @staticmethod
    def forward(ctx: Any, input: Tensor) -> Tensor:
        return input.new_zeros(()).expand(input.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


class _Others(NamedTuple):
    """In a tuple, tensors are no inputs of the node, and so hooks see only the gradients that they expect."""

    low: float
    high: float
    is_within: Tensor
    zeros: Tensor


class _Clamp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, others: _Others) -> Tensor:
        # Only `mark_dirty` counts as a write.
        torch.ops.aten.hardtanh_(input.data, others.low, others.high)
        ctx.mark_dirty(input)
        ctx.save_for_backward(others.is_within)
        ctx.set_materialize_grads(False)
        ctx.zeros = others.zeros
        return input

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, None]:
        if gradient is None:
            return None, None
        (is_within,) = ctx.saved_tensors
        is_ours = not (torch.is_grad_enabled() or obstacle(gradient))
        if is_ours and (order := _shared_format(gradient, is_within)):
            return _run(
                Operator.select(), [is_within, gradient, gradient.new_zeros(())], order
            ), None
        # Its ones are within these bounds, and its zeros are not.
        stand_in = is_within.to(gradient.dtype) + ctx.zeros
        return torch.ops.aten.hardtanh_backward(gradient, stand_in, 0.5, 1.5), None
