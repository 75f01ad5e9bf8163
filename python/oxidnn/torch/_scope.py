"""Taking over the functions that a layer calls, from its first hook to its last."""

import sys
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from oxidnn.torch import _report
from oxidnn.torch._context import Context
from oxidnn.torch._functions import FUNCTIONS
from oxidnn.torch._support import REFUSALS, TOO_SMALL, TooSmall, obstacle

# The time of their calls depends on the size of their first argument alone.
_SIMPLE_LAYERS = (
    nn.Linear,
    nn.LayerNorm,
    nn.RMSNorm,
    nn.GroupNorm,
    nn.LSTM,
    nn.GRU,
    nn.modules.conv._ConvNd,
    nn.modules.batchnorm._BatchNorm,
    nn.modules.pooling._MaxPoolNd,
    nn.modules.pooling._AvgPoolNd,
    nn.modules.pooling._AdaptiveMaxPoolNd,
    nn.modules.pooling._AdaptiveAvgPoolNd,
)
_LAYERS = (*_SIMPLE_LAYERS, nn.MultiheadAttention)
_ATTENTION = F.scaled_dot_product_attention


def is_layer(module: nn.Module) -> bool:
    """Whether it is one of PyTorch's layers that oxidnn has, or may call attention."""
    code = getattr(type(module).forward, "__code__", None)
    name = type(module).__name__.lower()
    names_it = code is not None and _ATTENTION.__name__ in code.co_names
    return isinstance(module, _LAYERS) or names_it or "attention" in name or "attn" in name


@dataclass(slots=True)
class _Entry:
    layer: nn.Module
    # That of PyTorch's function which calls the hooks and `forward`.
    frame: FrameType
    size: int | None
    saved_tensor_hooks: object
    has_fallen_back: bool = False

    def is_running(self) -> bool:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self.frame:
            frame = frame.f_back
        return frame is not None

    def note(self, fallback: str | None) -> None:
        if not self.has_fallen_back:
            self.layer.__dict__[_report.FALLBACK] = fallback
            self.has_fallen_back = fallback is not None


def _saved_tensor_hooks() -> object:
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


class _Mode(TorchFunctionMode):
    """It is on PyTorch's stack of modes while it has entries."""

    def __init__(self) -> None:
        self.entries: list[_Entry] = []

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Collection[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or not self.entries:
            return func(*args, **kwargs)
        if func is F.multi_head_attention_forward and _takes(self.entries[-1], func):
            if kwargs.get("need_weights", True):
                self.entries[-1].note("it returns the attention's weights")
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        if func in FUNCTIONS and _takes(entry := self.entries[-1], func):
            try:
                context = Context(func, FUNCTIONS[func].axes, _report.Outcome(entry.layer))
                result = FUNCTIONS[func].run(context, *args, **kwargs)
            except REFUSALS as refusal:
                if isinstance(refusal, TooSmall) and entry.size is not None:
                    entry.layer.__dict__[_report.SMALL_SIZE] = entry.size
                entry.note(str(refusal))
            else:
                entry.note(None)
                return result
        return func(*args, **kwargs)


def _takes(entry: _Entry, function: Callable[..., Any]) -> bool:
    if not (function is _ATTENTION or isinstance(entry.layer, _LAYERS)) or not entry.is_running():
        return False
    if entry.saved_tensor_hooks != _saved_tensor_hooks():
        # The backward pass will run that part again without the layer's hooks.
        entry.note("a part of it is checkpointed")
        return False
    return True


class _Local(threading.local):
    def __init__(self) -> None:
        self.mode = _Mode()


_LOCAL = _Local()


def _size(arguments: tuple[Any, ...]) -> int | None:
    is_plain = arguments and type(arguments[0]) is Tensor and not torch._C._is_tracing()
    return arguments[0].numel() if is_plain else None


def is_too_small(layer: nn.Module, arguments: tuple[Any, ...]) -> bool:
    """Whether a call at least as large was. This is all that a tiny layer pays for."""
    notes = layer.__dict__
    size = notes.get(_report.SMALL_SIZE)
    if size and (own := _size(arguments)) and own <= size:
        notes[_report.FALLBACK] = TOO_SMALL
        return True
    return False


def _obstacle(layer: nn.Module) -> str | None:
    depth = torch._C._len_torch_function_stack()
    for at in range(depth):
        if not isinstance(torch._C._get_function_stack_at(at), _Mode | DeviceContext):
            return "PyTorch is tracing or intercepting its functions"
    if isinstance(layer, nn.MultiheadAttention):
        if not hasattr(torch.overrides, "redispatch_function"):
            return "this version of PyTorch is too old"
        # A mode would turn that kernel off, and it has other strides and takes nested tensors.
        is_recorded = torch.is_grad_enabled() and layer.out_proj.weight.requires_grad
        if layer.batch_first and not layer.training and not is_recorded:
            return "PyTorch has a kernel of its own for it in inference"
    return obstacle()


def enter(layer: nn.Module, arguments: tuple[Any, ...]) -> bool:
    """Takes over the layer's functions until `leave`, if it can."""
    mode = _LOCAL.mode
    drop_interrupted()
    reason = _obstacle(layer)
    unclaimed = "it calls no function that oxidnn has" if isinstance(layer, _LAYERS) else None
    layer.__dict__[_report.FALLBACK] = reason or unclaimed
    if reason:
        return False
    size = _size(arguments) if isinstance(layer, _SIMPLE_LAYERS) else None
    if not mode.entries:
        torch._C._push_on_torch_function_stack(mode)
    mode.entries.append(_Entry(layer, sys._getframe(2), size, _saved_tensor_hooks()))
    return True


def leave(layer: nn.Module) -> None:
    entries = _LOCAL.mode.entries
    if entries and entries[-1].layer is layer:
        _pop()
    else:
        drop_interrupted()


def drop_interrupted() -> None:
    """Ctrl-C ends a call without its last hook."""
    entries = _LOCAL.mode.entries
    while entries and not entries[-1].is_running():
        _pop()


def _pop() -> None:
    mode = _LOCAL.mode
    mode.entries.pop()
    if mode.entries:
        return
    # After Ctrl-C, others may have come above it.
    stack = [
        torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())
    ]
    for other in reversed(stack):
        if other is not mode:
            torch._C._push_on_torch_function_stack(other)
