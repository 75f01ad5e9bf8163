"""Runs a PyTorch model's convolutions, linear layers, batch norms and pools on oxidnn.

    import oxidnn.torch

    model = oxidnn.torch.convert(model)

Nothing in the model is replaced. Each such layer gets a hook, which turns its input into a subclass
of `torch.Tensor`. The layer's own `forward` then runs as ever, and that subclass takes over its
call to `torch.nn.functional`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_any_only, tree_map_only

from oxidnn.torch import _activation, _report, _support

__all__ = ["convert", "fallbacks", "revert"]

_Model = TypeVar("_Model", bound=nn.Module)

_LAYERS = (
    nn.Linear,
    nn.modules.conv._ConvNd,
    nn.modules.batchnorm._BatchNorm,
    nn.modules.pooling._MaxPoolNd,
    nn.modules.pooling._AvgPoolNd,
    nn.modules.pooling._AdaptiveMaxPoolNd,
    nn.modules.pooling._AdaptiveAvgPoolNd,
)


def convert(model: _Model) -> _Model:
    """Makes the model's layers run on oxidnn, forward and backward, and returns the same model.

    Its modules, parameters and `state_dict()` stay as they are, so an optimiser may exist already.
    Copies and pickles of it are converted too. A call that oxidnn cannot take runs in PyTorch, as
    `fallbacks` reports. Convert it again after adding layers.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, but got {type(model).__name__}")
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            "a TorchScript module cannot be converted; convert the model that it is from"
        )
    for module in model.modules():
        if isinstance(module, _LAYERS) and _enter_layer not in module._forward_pre_hooks.values():
            module.register_forward_pre_hook(_enter_layer)
    if _leave_model not in model._forward_hooks.values():
        model.register_forward_hook(_leave_model)
    return model


def revert(model: _Model) -> _Model:
    """Undoes `convert`, as before `torch.jit.script` or to pickle for those without oxidnn."""

    def remove(hooks: dict[int, Callable[..., Any]]) -> None:
        for key in [key for key, hook in hooks.items() if hook in (_enter_layer, _leave_model)]:
            del hooks[key]

    for module in model.modules():
        remove(module._forward_pre_hooks)
        remove(module._forward_hooks)
        _report.forget(module)
    return model


def fallbacks(model: nn.Module) -> dict[str, str]:
    """The converted layers whose latest call ran in PyTorch, forward or backward, and why.

    The keys are those of `model.named_modules()`. It is empty if oxidnn took every call.
    """
    reasons = {name: _report.reason(module) for name, module in model.named_modules()}
    return {name: reason for name, reason in reasons.items() if reason}


# Pickles of converted models hold the names of these two hooks.


def _enter_layer(layer: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
    if torch.compiler.is_compiling():
        return None
    if not (arguments and isinstance(arguments[0], Tensor)):
        _report.enter(layer, "its first positional argument is not a tensor")
        return None
    input, *others = arguments
    with torch._C.DisableTorchFunctionSubclass():
        reason = _support.obstacle(input)
        _report.enter(layer, reason or "it calls no function that oxidnn has")
        if reason or isinstance(input, _activation.Activation):
            return None
        return (input.as_subclass(_activation.Activation), *others)


def _leave_model(model: nn.Module, arguments: tuple[Any, ...], output: Any) -> Any:
    """A caller who passes contiguous tensors gets plain, contiguous ones. Another may count on
    getting channels-last back, and so keeps the class whose views work either way."""
    ours = _activation.Activation
    if torch.compiler.is_compiling() or not tree_any_only(ours, lambda _: True, output):
        return None
    if tree_any_only(Tensor, lambda tensor: not tensor.is_contiguous(), arguments):
        return None
    return tree_map_only(ours, _activation.to_plain, output)
