"""Which modules `convert` gives hooks."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oxidnn.torch._clamp import would_be_copied
from oxidnn.torch._support import is_small

ATTENTION = F.scaled_dot_product_attention
RECURRENT = (nn.LSTM, nn.GRU)
_CONV = nn.modules.conv._ConvNd
# They make one pass over their input.
_PASSES = (
    nn.LayerNorm,
    nn.RMSNorm,
    nn.GroupNorm,
    nn.modules.batchnorm._BatchNorm,
    nn.modules.pooling._MaxPoolNd,
    nn.modules.pooling._AvgPoolNd,
    nn.modules.pooling._AdaptiveMaxPoolNd,
    nn.modules.pooling._AdaptiveAvgPoolNd,
)
LAYERS = (nn.Linear, _CONV, *_PASSES, *RECURRENT, nn.MultiheadAttention)
# PyTorch does their work, and so they never fall back. We only save less for the backward pass.
CLAMPS = (nn.Hardtanh,)
# A subclass may do more than its base.
_OWN_CLASSES = {own for own in vars(nn).values() if isinstance(own, type)}


def needs_hooks(module: nn.Module) -> bool:
    is_in_place = isinstance(module, CLAMPS) and getattr(module, "inplace", False)
    return isinstance(module, LAYERS) or is_in_place or _may_call_attention(module)


def _may_call_attention(module: nn.Module) -> bool:
    code = getattr(type(module).forward, "__code__", None)
    name = type(module).__name__.lower()
    names_it = code is not None and ATTENTION.__name__ in code.co_names
    # Around one of these, a mode would turn PyTorch's kernels for inference off.
    return (names_it or "attention" in name or "attn" in name) and not any(
        isinstance(own, nn.MultiheadAttention) for own in module.modules()
    )


def is_plainly_small(layer: nn.Module, arguments: tuple[Any, ...]) -> bool:
    """Whether its function would decline the call for that. This is all that a tiny layer pays for."""
    if type(layer) not in _OWN_CLASSES or not arguments or type(arguments[0]) is not Tensor:
        return False
    if torch._C._is_tracing():
        return False
    if isinstance(layer, CLAMPS):
        return not would_be_copied(arguments[0], layer.inplace)
    values = arguments[0].numel()
    if isinstance(layer, nn.Linear):
        return is_small(0, values * layer.out_features)
    if isinstance(layer, _CONV):
        return is_small(
            values, values * layer.out_channels * math.prod(layer.kernel_size) // layer.groups
        )
    return isinstance(layer, _PASSES) and is_small(values)
