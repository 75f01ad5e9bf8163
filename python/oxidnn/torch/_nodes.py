"""What a node of TorchDynamo's graph does with the memory of its inputs."""

import operator
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node

from oxidnn.torch import _elementwise, _functions
from oxidnn.torch._strides import Order, order_of

COMPILED_FUNCTIONS = _functions.LAYER_FUNCTIONS | _elementwise.ELEMENTWISE_FUNCTIONS
SUMS = {operator.add, torch.add, Tensor.add}


def _named(*names: str) -> set[Callable[..., Any]]:
    homes = (torch, Tensor, operator)
    return {getattr(home, name) for name in names for home in homes if hasattr(home, name)}


_NEUTRAL = _named("add", "sub", "truediv", "div", "neg", "pow", "sum", "cat", "matmul", "addcmul")
_NEUTRAL |= _named("softmax", "tanh", "rsqrt", "new_empty", "size") | {F.hardsigmoid, F.softmax}
_VIEWS = _named("permute", "transpose", "reshape", "flatten", "unflatten", "unsqueeze", "squeeze")
_VIEWS |= _named("expand", "getitem", "chunk", "split", "unbind", "contiguous")
_RESTRIDING = _named("as_strided_", "resize_", "resize_as_", "set_", "squeeze_", "unsqueeze_")
_RESTRIDING |= _named("t_", "transpose_", "swapaxes_", "swapdims_")
_OUT_OF_PLACE: dict[Callable[..., Any], Callable[..., Any]] = {
    operator.iadd: operator.add,
    operator.imul: operator.mul,
    Tensor.add_: Tensor.add,
    Tensor.mul_: Tensor.mul,
    Tensor.relu_: Tensor.relu,
    torch.relu_: torch.relu,
}
# Where their `inplace` stands, if it is not given by name.
_FLAGS: dict[Callable[..., Any], int] = {F.hardtanh: 3} | dict.fromkeys(
    [F.relu, F.relu6, F.silu, F.mish, F.hardswish, F.hardsigmoid], 1
)


class Kind(Enum):
    # It reads any layout, and makes a new tensor: in oxidnn, or in PyTorch.
    OURS = auto()
    NEUTRAL = auto()
    # It takes any layout, and may share its input's memory.
    VIEW = auto()
    # It must get what it would get in PyTorch.
    OPAQUE = auto()


def function(node: Node) -> Any:
    if node.op == "call_method":
        return (
            getattr(Tensor, str(node.target), None)
            if isinstance(example(node.args[0]), Tensor)
            else None
        )
    return node.target if node.op == "call_function" else None


def example(node: object) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else None


def order(node: Node) -> Order | None:
    """That of its result in PyTorch, if it is a tensor whose sizes do not depend on values."""
    value = example(node)
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_nested:
        return None
    sizes, strides = (
        [own if isinstance(own, int) else own.node.hint for own in all]
        for all in (value.shape, value.stride())
    )
    return None if None in sizes + strides else order_of(sizes, strides)


def changes_strides(node: Node) -> bool:
    """Then the examples of earlier nodes have the new ones too."""
    return function(node) in _RESTRIDING


def switches_mode(node: Node) -> bool:
    """As where `no_grad` or `autocast` begins or ends."""
    return getattr(function(node), "__name__", "").startswith(("_set_", "_enter_", "_exit_"))


def out_of_place(node: Node) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]] | None:
    """If it writes to its first argument: the call that gives the same values as a new tensor."""
    own, kwargs = function(node), {name: x for name, x in node.kwargs.items() if name != "inplace"}
    if own in _OUT_OF_PLACE:
        return _OUT_OF_PLACE[own], node.args, kwargs
    if own in _FLAGS and (node.kwargs.get("inplace") or any(node.args[_FLAGS[own] :])):
        return own, node.args[: _FLAGS[own]], kwargs
    return None


def _is_idle_dropout(node: Node) -> bool:
    settings = dict(zip(["input", "p", "training"], node.args, strict=False)) | node.kwargs
    return bool(settings.get("p", 0.5) == 0) or settings.get("training", True) is False


def kind(node: Node) -> Kind:
    own = function(node)
    if own in _VIEWS or (own is F.dropout and _is_idle_dropout(node)):
        return Kind.VIEW
    if (
        own is Tensor.view
        and not any(isinstance(x, torch.dtype) for x in node.args)
        and not node.kwargs
    ):
        return Kind.VIEW
    if own is Tensor.size:
        return Kind.NEUTRAL
    if out_of_place(node) or "out" in node.kwargs or order(node) is None:
        return Kind.OPAQUE
    return (
        Kind.OURS if own in COMPILED_FUNCTIONS else Kind.NEUTRAL if own in _NEUTRAL else Kind.OPAQUE
    )
