"""Runs a PyTorch model's layers on oxidnn, and changes nothing that a program computes.

    import oxidnn.torch

    model = oxidnn.torch.convert(model)
    compiled = torch.compile(model, backend="oxidnn")  # it needs neither the import nor `convert`

Nothing in the model is replaced. A layer gets a hook, which takes over the calls that its own
`forward` makes to `torch.nn.functional`. Every result is a plain tensor on PyTorch's own storage,
with the strides that PyTorch would have given it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn

from oxidnn.torch import _layers, _report, _scope
from oxidnn.torch._support import TOO_SMALL

__all__ = ["convert", "fallbacks", "revert"]

_Model = TypeVar("_Model", bound=nn.Module)


def convert(model: _Model) -> _Model:
    """Makes the model's layers run on oxidnn, forward and backward, and returns the same model.

    Its modules, parameters and `state_dict()` stay as they are, so an optimiser may exist already.
    Copies and pickles of it are converted too. A call that oxidnn cannot take, or that is too small
    to gain, runs in PyTorch, as `fallbacks` reports. Convert it again after adding layers.

    With glibc, its first backward pass stops the process's heap from shrinking, for good.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, but got {type(model).__name__}")
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            "a TorchScript module cannot be converted; convert the model that it is from"
        )
    for module in model.modules():
        if _layers.needs_hooks(module) and not _keys(module._forward_pre_hooks):
            module.register_forward_pre_hook(_enter_layer)
    return model


def revert(model: _Model) -> _Model:
    """Undoes `convert`, as before `torch.jit.script` or to pickle for those without oxidnn."""
    for module in model.modules():
        for hooks in (module._forward_pre_hooks, module._forward_hooks):
            for key in _keys(hooks):
                del hooks[key]
                module._forward_hooks_always_called.pop(key, None)
        _report.forget(module)
    _scope.drop_interrupted()
    return model


def fallbacks(model: nn.Module) -> dict[str, str]:
    """The layers whose latest call ran in PyTorch, forward or backward, and why.

    The keys are those of `model.named_modules()`. It is empty if oxidnn took every call.
    """
    reasons = {}
    for name, module in model.named_modules():
        reasons[name] = None if isinstance(module, _layers.CLAMPS) else _report.reason(module)
        if isinstance(module, _layers.RECURRENT) and not _keys(module._forward_pre_hooks):
            reasons[name] = "it is not converted, and `torch.compile` leaves it out"
    return {name: reason for name, reason in reasons.items() if reason}


def _keys(hooks: dict[int, Callable[..., Any]]) -> list[int]:
    return [key for key, hook in hooks.items() if hook in (_enter_layer, _leave_model)]


# Pickles of converted models hold the names of these two hooks.


@_scope.never_a_graph
def _enter_layer(layer: nn.Module, arguments: tuple[Any, ...]) -> None:
    if torch.compiler.is_compiling():
        _report.note_compiled(layer)
    elif _layers.is_plainly_small(layer, arguments):
        _report.note(layer, TOO_SMALL)
    elif _scope.enter(layer) and not _can_leave(layer):
        # It comes only now, because even an idle hook would cost a tiny layer several percent.
        layer.register_forward_hook(_leave_model, prepend=True, always_call=True)


@_scope.never_a_graph
def _leave_model(layer: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
    if not torch.compiler.is_compiling():
        _scope.leave(layer)


def _can_leave(layer: nn.Module) -> bool:
    return any(key in layer._forward_hooks_always_called for key in _keys(layer._forward_hooks))
