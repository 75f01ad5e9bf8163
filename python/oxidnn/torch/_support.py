"""Whether oxidnn can take a call. If it cannot, PyTorch runs it, and raises its own errors."""

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad


class Ordinary(Tensor):
    """The base of our own subclass, whose values are in its memory like those of any tensor."""


class Declined(Exception):
    """Leaves a call to PyTorch, for this reason."""


def decline_unless(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def obstacle(*tensors: Tensor) -> str | None:
    """Why oxidnn cannot compute on these tensors now, if it cannot."""
    if torch._C._is_tracing() or torch._C._len_torch_dispatch_stack():
        return "PyTorch is tracing or intercepting its operators"
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "a torch.func transform or forward-mode differentiation is active"
    if torch.is_autocast_enabled("cpu"):
        return "autocast is on"
    for tensor in tensors:
        if type(tensor) not in (Tensor, nn.Parameter) and not isinstance(tensor, Ordinary):
            return f"a tensor is a {type(tensor).__name__}"
        if not tensor.is_cpu:
            return f"a tensor is on {tensor.device}"
        if tensor.dtype != torch.float32:
            return f"a tensor is {tensor.dtype}"
        is_lazy = tensor.is_neg() or tensor._is_zerotensor()
        if is_lazy or tensor.is_nested or not torch._C._has_storage(tensor):
            return "a tensor is not a plain array in memory"
        if tensor.numel() == 0:
            return "a tensor is empty"
    return None
