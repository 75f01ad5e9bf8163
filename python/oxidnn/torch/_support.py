"""Whether oxidnn can take a call. If it cannot, PyTorch runs it, and raises its own errors."""

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

TOO_SMALL = "it is too small to gain"
# Below these, the Python around a call costs more than the kernel saves.
LEAST_MULTIPLICATIONS, LEAST_VALUES = 1 << 23, 1 << 16
_TYPES = (torch.float32, torch.bfloat16, torch.bool)


class Declined(Exception):
    """Leaves a call to PyTorch, for this reason."""


# With what a wrong argument raises, here or in the extension.
REFUSALS = (Declined, ValueError, TypeError, OverflowError, NotImplementedError, IndexError)


def decline_unless(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def is_small(values: int, multiplications: int = 0) -> bool:
    return values < LEAST_VALUES and multiplications < LEAST_MULTIPLICATIONS


def decline_if_small(values: int, multiplications: int = 0) -> None:
    decline_unless(not is_small(values, multiplications), TOO_SMALL)


def obstacle(*tensors: Tensor | None) -> str | None:
    """Why oxidnn cannot compute on these tensors now, if it cannot."""
    if torch._C._is_tracing() or torch._C._len_torch_dispatch_stack():
        return "PyTorch is tracing or intercepting its operators"
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "a torch.func transform or forward-mode differentiation is active"
    for tensor in tensors:
        if tensor is None:
            continue
        if type(tensor) is not Tensor and type(tensor) is not nn.Parameter:
            return f"a tensor is a {type(tensor).__name__}"
        if not tensor.is_cpu:
            return f"a tensor is on {tensor.device}"
        if tensor.dtype not in _TYPES:
            return f"a tensor is {tensor.dtype}"
        is_lazy = tensor.is_neg() or tensor._is_zerotensor()
        if is_lazy or tensor.is_nested or not torch._C._has_storage(tensor):
            return "a tensor is not a plain array in memory"
        if tensor.numel() == 0:
            return "a tensor is empty"
    return None


def saved_tensor_hooks() -> object:
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


def check_floats(data: Tensor, *others: Tensor | None) -> None:
    """Declines unless oxidnn can read them all, and the data are floats."""
    if reason := obstacle(data, *others):
        raise Declined(reason)
    decline_unless(data.dtype is not torch.bool, "the input is boolean")


def is_autocast() -> bool:
    if not torch.is_autocast_enabled("cpu"):
        return False
    decline_unless(torch.get_autocast_dtype("cpu") is torch.bfloat16, "autocast is not to bfloat16")
    return True


def first_factor(data: Tensor, *others: Tensor | None) -> Tensor:
    """The data of a product, in the result's type. The caller casts what else autocast would."""
    check_floats(data, *others)
    types = {own.dtype for own in others if own is not None}
    if is_autocast() and torch.bool not in types:
        return data.to(torch.bfloat16)
    decline_unless(types <= {data.dtype}, "its tensors differ in type")
    return data
