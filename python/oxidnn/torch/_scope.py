"""Taking over the functions that a layer calls, from its first hook to its last."""

import sys
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from oxidnn.torch import _clamp, _report
from oxidnn.torch._functions import LAYER_FUNCTIONS
from oxidnn.torch._layers import ATTENTION, CLAMPS, LAYERS
from oxidnn.torch._support import obstacle, saved_tensor_hooks

_Function = TypeVar("_Function", bound=Callable[..., Any])


def never_a_graph(function: _Function) -> _Function:
    """After a break in its graph, TorchDynamo would compile the function on its own, and wrongly."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


@dataclass(slots=True)
class _Entry:
    layer: nn.Module
    # That of PyTorch's function which calls the hooks and `forward`.
    frame: FrameType
    outcome: _report.Outcome
    saved_tensor_hooks: object

    def is_running(self) -> bool:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self.frame:
            frame = frame.f_back
        return frame is not None


class _Mode(TorchFunctionMode):
    """It is on PyTorch's stack of modes while it has entries."""

    def __init__(self) -> None:
        self.entries: list[_Entry] = []

    @never_a_graph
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
                self.entries[-1].outcome.note("it returns the attention's weights")
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        entry, result = self.entries[-1], None
        if func in LAYER_FUNCTIONS and _takes(entry, func):
            result = LAYER_FUNCTIONS[func].attempt(func, entry.outcome, None, args, kwargs)
        elif func is F.hardtanh and _takes(entry, func):
            result = _clamp.hardtanh(*args, **kwargs)
        return func(*args, **kwargs) if result is None else result


def _takes(entry: _Entry, function: Callable[..., Any]) -> bool:
    is_layer = isinstance(entry.layer, CLAMPS if function is F.hardtanh else LAYERS)
    if not (function is ATTENTION or is_layer) or not entry.is_running():
        return False
    if entry.saved_tensor_hooks != saved_tensor_hooks():
        # The backward pass will run that part again without the layer's hooks.
        entry.outcome.note("a part of it is checkpointed")
        return False
    return True


class _Local(threading.local):
    def __init__(self) -> None:
        self.mode = _Mode()


_LOCAL = _Local()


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


def enter(layer: nn.Module) -> bool:
    """Takes over the layer's functions until `leave`, if it can. The caller of its caller runs them."""
    mode = _LOCAL.mode
    drop_interrupted()
    reason = _obstacle(layer)
    unclaimed = "it calls no function that oxidnn has" if isinstance(layer, LAYERS) else None
    _report.note(layer, reason or unclaimed)
    if reason:
        return False
    if not mode.entries:
        torch._C._push_on_torch_function_stack(mode)
    mode.entries.append(
        _Entry(layer, sys._getframe(2), _report.Outcome(layer), saved_tensor_hooks())
    )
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
