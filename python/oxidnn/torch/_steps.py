"""The functions that a compiled graph calls in place of PyTorch's."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.fx import GraphModule
from torch.utils.checkpoint import checkpoint, noop_context_fn

from oxidnn.torch import _scope
from oxidnn.torch._context import Freedom
from oxidnn.torch._nodes import COMPILED_FUNCTIONS
from oxidnn.torch._report import Outcome
from oxidnn.torch._strides import Order, conform, dense_strides, order_of


@dataclass
class Step:
    """Calls oxidnn's function, or PyTorch's if that declines."""

    function: Callable[..., Any]
    outcome: Outcome
    is_first_of_layer: bool
    # Otherwise it has PyTorch's strides throughout, as in a converted model.
    is_in_stretch: bool
    # That of the result, if it leaves the stretch.
    order: Order | None

    def __call__(self, free: Sequence[Tensor], /, *args: Any, **kwargs: Any) -> Any:
        """`free` has those arguments that lie within the stretch."""
        if self.is_first_of_layer:
            self.outcome.has_fallen_back = False
        freedom = Freedom(self.order, [id(own) for own in free]) if self.is_in_stretch else None
        result = COMPILED_FUNCTIONS[self.function].attempt(
            self.function, self.outcome, freedom, args, kwargs
        )
        if result is None:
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


def multi_head_attention(layer: nn.Module) -> Callable[..., Any]:
    """That function of this layer, with the calls within it taken over as in a converted one."""
    held = weakref.ref(layer)

    def enter_layer() -> nn.Module | None:
        layer = held()
        return layer if layer is not None and _scope.enter(layer) else None

    def attend(*args: Any, **kwargs: Any) -> Any:
        entered = enter_layer()
        try:
            return F.multi_head_attention_forward(*args, **kwargs)
        finally:
            if entered is not None:
                _scope.leave(entered)

    return attend


def checkpointed(part: GraphModule, *inputs: Any, **settings: Any) -> Any:
    """TorchDynamo's own operator would draw new random numbers when it runs the part again."""
    settings["use_reentrant"] = False
    settings["context_fn"] = part.meta.get("_checkpoint_context_fn", noop_context_fn)
    return checkpoint(part, *inputs, **settings)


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
