"""The functions that a compiled graph calls in place of PyTorch's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from oxidnn.torch._context import Context, Freedom
from oxidnn.torch._nodes import FUNCTIONS
from oxidnn.torch._report import Outcome
from oxidnn.torch._strides import Order, conform, dense_strides, order_of
from oxidnn.torch._support import REFUSALS


@dataclass
class Step:
    """Calls oxidnn's function, or PyTorch's if that declines."""

    function: Callable[..., Any]
    outcome: Outcome
    # Otherwise it has PyTorch's strides throughout, as in a converted model.
    is_in_stretch: bool
    # That of the result, if it leaves the stretch.
    order: Order | None

    def __call__(self, free: Sequence[Tensor], /, *args: Any, **kwargs: Any) -> Any:
        """`free` has those arguments that lie within the stretch."""
        ours = FUNCTIONS[self.function]
        freedom = Freedom(self.order, [id(own) for own in free]) if self.is_in_stretch else None
        try:
            result = ours.run(
                Context(self.function, ours.axes, self.outcome, freedom), *args, **kwargs
            )
            self.outcome.note(None)
        except REFUSALS as refusal:
            self.outcome.note(str(refusal))
            result = self._in_pytorch(free, args, kwargs)
        return result if self.order is None else conform(result, self.order)

    def _in_pytorch(
        self, free: Sequence[Tensor], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        def guarded(value: Any) -> Any:
            is_outside = isinstance(value, Tensor) and not any(value is own for own in free)
            return enter(value) if is_outside and self.is_in_stretch else value

        args, kwargs = [*map(guarded, args)], {name: guarded(own) for name, own in kwargs.items()}
        residual, activation = kwargs.pop("residual", None), kwargs.pop("activation", None)
        result = self.function(*args, **kwargs)
        result = result if residual is None else result + residual
        return getattr(F, activation)(result) if activation else result


def enter(tensor: Tensor) -> Tensor:
    """For a tensor that PyTorch's own operator takes into a stretch. Its gradient leaves it."""
    is_recorded = (
        tensor.requires_grad and torch.is_grad_enabled() and tensor.layout == torch.strided
    )
    return _Entrance.apply(tensor) if is_recorded else tensor  # type: ignore[no-untyped-call]


class _Entrance(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        ctx.order = order_of(tensor.shape, tensor.stride())
        return tensor.view_as(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        if gradient.untyped_storage().resizable():
            return conform(gradient, ctx.order)
        return gradient.new_empty_strided(
            gradient.shape, dense_strides(gradient.shape, ctx.order)
        ).copy_(gradient)
