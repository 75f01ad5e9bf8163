"""Attention, under PyTorch's own signature.

PyTorch has a fused kernel for it, but spells it out where there is dropout. The two differ in their
strides and in what they save for the backward pass.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from oxidnn._native import Operator
from oxidnn.torch._context import Context
from oxidnn.torch._strides import Order, contiguous, dense_strides, order_of
from oxidnn.torch._support import (
    REFUSALS,
    check_floats,
    decline_if_small,
    decline_unless,
    is_autocast,
)

# The heads of one position lie together.
_BY_POSITION = (0, 2, 1, 3)
# The positions of one feature lie together.
_TRANSPOSED = (0, 1, 3, 2)


def attention(
    context: Context,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    check_floats(query, key, value, attn_mask)
    decline_unless(query.dim() == key.dim() == value.dim() == 4, "its inputs lack an axis")
    decline_unless(attn_mask is None or not is_causal, "it has two masks")
    decline_if_small(0, 2 * query.numel() * key.shape[2])
    if is_autocast():
        query, key, value = (own.to(torch.bfloat16) for own in (query, key, value))
        if attn_mask is not None and attn_mask.is_floating_point():
            attn_mask = attn_mask.to(torch.bfloat16)
    decline_unless(query.dtype is key.dtype is value.dtype, "its tensors differ in type")
    settings: dict[str, Any] = {"is_causal": is_causal, "scale": scale, "enable_gqa": enable_gqa}
    # What its fused kernel refuses, such as inputs that broadcast, has other strides again.
    chosen = torch._fused_sdp_choice(query, key, value, attn_mask, **settings)
    decline_unless(chosen == SDPBackend.FLASH_ATTENTION.value, "PyTorch would spell it out")
    mask_types = (torch.bool, torch.float32, query.dtype)
    decline_unless(attn_mask is None or attn_mask.dtype in mask_types, "its mask has another type")
    decline_unless(not isinstance(dropout_p, Tensor), "its dropout is a tensor")
    window = (None, 0 if is_causal else None)
    operator = Operator.attention(scale, None, window, 0, dropout_p or None)
    if dropout_p:
        return _with_dropout(context, operator, [query, key, value], attn_mask, dropout_p, settings)

    if attn_mask is not None and attn_mask.dtype is torch.bool and torch.is_grad_enabled():
        attn_mask = context.as_saved(attn_mask, _copy)

    def layouts() -> tuple[list[Order], list[Order]]:
        return [_order_like(query)], [_BY_POSITION] * 3

    def reference(*inputs: Tensor) -> Tensor:
        with sdpa_kernel(SDPBackend.MATH):
            return F.scaled_dot_product_attention(*inputs, **settings)  # type: ignore[arg-type]

    return context.run(operator, [query, key, value, attn_mask], reference, layouts)[0]


def _with_dropout(
    context: Context,
    operator: Operator,
    factors: list[Tensor],
    mask: Tensor | None,
    probability: float,
    settings: dict[str, Any],
) -> Tensor:
    query, key, value = factors
    decline_unless(0 < probability < 1, "its dropout keeps nothing")
    decline_unless(query.shape[1] == key.shape[1], "it has both dropout and groups of heads")
    chosen = torch._fused_sdp_choice(query, key, value, mask, probability, **settings)
    decline_unless(chosen == SDPBackend.MATH.value, "PyTorch has a fused kernel with dropout")

    def reference(*inputs: Tensor) -> Tensor:
        *floats, kept = inputs
        if floats[-1].dtype is torch.bool:
            floats[-1] = torch.where(floats[-1], 0.0, -math.inf)
        wide = [own.float() for own in floats]
        _, weights = torch.ops.aten._scaled_dot_product_attention_math(*wide, **settings)
        result: Tensor = (weights * kept / (1 - probability)) @ wide[2]
        return result.to(floats[0].dtype)

    def layouts() -> tuple[list[Order], list[Order]]:
        return [contiguous(4)], [contiguous(4), _TRANSPOSED, contiguous(4)]

    inputs = [*factors, *([] if mask is None else [mask])]
    is_recorded = torch.is_grad_enabled() and any(own.requires_grad for own in inputs)
    if is_recorded:
        inputs = [context.as_saved(own, _copy) for own in inputs]
    # These are the random numbers that PyTorch would draw.
    state = torch.get_rng_state()
    kept = torch.empty(*query.shape[:3], key.shape[2], dtype=torch.bool, device="cpu")
    inputs.append(kept.bernoulli_(1 - probability))
    try:
        result = context.run(operator, inputs, reference, layouts)[0]
    except REFUSALS:
        torch.set_rng_state(state)
        raise
    # Ours saves its result, which PyTorch lets a program write to.
    return result.clone() if is_recorded and context.is_result_seen() else result


def _copy(tensor: Tensor) -> Tensor:
    """An expanded mask stays as small as it is."""
    if tensor.requires_grad:
        return tensor.clone()
    once = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
    return tensor[once].clone().expand(tensor.shape)


def _order_like(tensor: Tensor) -> Order:
    """That of `torch.empty_like`."""
    strides = torch.empty_like(tensor, device="meta").stride()
    order = order_of(tensor.shape, strides)
    decline_unless(dense_strides(tensor.shape, order) == strides, "its strides are unusual")
    return order
