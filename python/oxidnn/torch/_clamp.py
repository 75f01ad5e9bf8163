"""ReLU6 and other clamps in place, for which PyTorch would copy the input and save it.

The gradient needs only to know which values were within the bounds, and that takes a byte for each.
"""

from typing import Any

import torch
from torch import Tensor

from oxidnn._native import Operator
from oxidnn.torch import _threads
from oxidnn.torch._autograd import MARK, run_into
from oxidnn.torch._strides import dense_strides, order_of
from oxidnn.torch._support import is_small, obstacle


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
    if not would_be_copied(input, inplace) or obstacle(input):
        return None
    is_dense = input.stride() == dense_strides(input.shape, order_of(input.shape, input.stride()))
    if not is_dense or not {type(min_val), type(max_val)} <= {int, float} or not min_val < max_val:
        return None
    result: Tensor = _Clamp.apply(input, min_val, max_val)[0]  # type: ignore[no-untyped-call]
    return result


def _run(operator: Operator, first: Tensor, *others: Tensor) -> Tensor:
    """The result lies as the first input does."""
    order = order_of(first.shape, first.stride())
    return run_into(operator, _threads.device(False), [first, *others], [order], False)[0][0]


class _Clamp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, low: float, high: float) -> tuple[Tensor, Tensor]:
        bounds = input.new_tensor([low, high], dtype=torch.float32)
        is_within = _run(Operator.between(), input, *bounds)
        torch.ops.aten.hardtanh_(input, low, high)
        # PyTorch's second derivative gives the input zeros. Through this output they reach it here too.
        link = input.new_zeros(())
        ctx.mark_dirty(input)
        ctx.save_for_backward(MARK, is_within, link)
        ctx.set_materialize_grads(False)
        return input, link

    @staticmethod
    def backward(
        ctx: Any, gradient: Tensor | None, linked: Tensor | None
    ) -> tuple[Tensor | None, None, None]:
        _, is_within, link = ctx.saved_tensors
        if gradient is None:
            zeros = None if linked is None else torch.zeros_like(is_within, dtype=link.dtype)
            return zeros, None, None
        is_plain = is_within.dtype is torch.bool and gradient.stride() == is_within.stride()
        if torch.is_grad_enabled() or not is_plain or obstacle(gradient, is_within):
            stand_in = is_within.to(gradient.dtype) + link
            return torch.ops.aten.hardtanh_backward(gradient, stand_in, 0.5, 1.5), None, None
        return _run(Operator.select(), is_within, gradient, gradient.new_zeros(())), None, None
