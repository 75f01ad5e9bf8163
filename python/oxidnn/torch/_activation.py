"""The tensors between the layers of a converted model."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.utils._pytree import tree_leaves

from oxidnn.torch import _report
from oxidnn.torch._functions import FUNCTIONS, Context
from oxidnn.torch._relu6 import hardtanh
from oxidnn.torch._support import Declined, Ordinary

# They fail on a layout that does not suit them.
_VIEWS = {Tensor.view, Tensor.view_as, torch.view_as_complex}
# They copy from a layout that does not suit them, so writes to the result would be lost.
_RESHAPES = {
    Tensor.reshape,
    Tensor.reshape_as,
    Tensor.flatten,
    Tensor.ravel,
    torch.reshape,
    torch.flatten,
    torch.ravel,
}
# They draw random numbers in the order of memory, which a checkpoint must find the same both times.
_DROPOUTS = {F.dropout, F.alpha_dropout}
# Their callers may count on the layout that PyTorch would have chosen.
_STRIDES = {Tensor.stride, Tensor.as_strided, torch.as_strided, torch.rand_like, torch.randn_like}
# They run hooks and checkpointed layers, for which this class must stay in force.
_BACKWARD = {Tensor.backward, torch.autograd.backward, torch.autograd.grad}
# Their results exist already.
_FIELDS = torch.overrides.get_default_nowrap_functions()


class Activation(Ordinary):
    """A tensor that may be channels-last where PyTorch's would be contiguous.

    It sends the functions that oxidnn has to oxidnn, hands its class on to what is computed from
    it, and becomes contiguous as soon as a view needs that.
    """

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Collection[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            # Compiled graphs cannot take this class, so what involves it is left out of them.
            return _uncompiled(func, types, args, kwargs)
        is_foreign = any(kind is not cls and kind is not Tensor for kind in types)
        if is_foreign or func in _BACKWARD:
            with _as_plain(tree_leaves((args, kwargs)), make_contiguous=is_foreign):
                return func(*args, **kwargs)

        with torch._C.DisableTorchFunctionSubclass():
            if func in FUNCTIONS and (result := _on_oxidnn(func, args, kwargs)) is not None:
                return result if result.is_contiguous() else _with_class(result, cls)
            if func is F.hardtanh and (result := hardtanh(*args, **kwargs)) is not None:
                return result
            if func in _VIEWS and args:
                result = _view(func, args, kwargs)
            elif func in _RESHAPES and args:
                result = _reshape(func, args, kwargs)
            elif func is Tensor.contiguous and not kwargs and _is_contiguous_by_chance(args[0]):
                result = args[0].clone()
            else:
                drops = func in _DROPOUTS and kwargs["training"] and kwargs["p"] > 0
                if (drops or func in _STRIDES) and args and not torch.compiler.is_compiling():
                    _make_contiguous(args[0])
                result = func(*args, **kwargs)
            if func not in _FIELDS:
                for each in result if isinstance(result, (tuple, list)) else [result]:
                    _hand_on(each, [*args, *kwargs.values()])
            return result

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        with _as_plain([self], make_contiguous=True):
            return copy.deepcopy(self, memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It is saved as a plain tensor, which loads without oxidnn."""
        with _as_plain([self], make_contiguous=True):
            return self.__reduce_ex__(protocol)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        with _as_plain([self], make_contiguous=False):
            return repr(self)


# The public `torch.compiler.disable` would import the compiler, which takes seconds.
@_disable_dynamo
def _uncompiled(*arguments: Any) -> Any:
    return Activation.__torch_function__(*arguments)


def to_plain(tensor: Activation) -> Tensor:
    """Makes it a contiguous `torch.Tensor`. Only a view is copied, since a copy is not what the
    model's other outputs were computed from."""
    with torch._C.DisableTorchFunctionSubclass():
        _make_contiguous(tensor)
        return _with_class(tensor.contiguous(), Tensor)


def _with_class(tensor: Tensor, kind: type[Tensor]) -> Tensor:
    """`as_subclass` would make a view, and autograd copies the gradient of one written in place."""
    tensor.__class__ = kind
    return tensor


def _hand_on(result: object, arguments: list[Any]) -> None:
    # Even a contiguous tensor may be a permutation of one that is not.
    if (
        type(result) is Tensor
        and result.layout == torch.strided
        and result.dim() > 1
        and not any(result is argument for argument in arguments)
    ):
        _with_class(result, Activation)


def _on_oxidnn(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Tensor | None:
    (ours, axes), outcome = FUNCTIONS[function], _report.claim()
    try:
        return ours(Context(function, axes, outcome), *args, **kwargs)
    except (Declined, ValueError, TypeError, OverflowError, NotImplementedError) as refusal:
        outcome.fallback = str(refusal)
        return None


def _make_contiguous(tensor: object) -> bool:
    """Moves the tensor's own values, so that writes through later views of it still reach it.
    Says whether it did."""
    if isinstance(tensor, Activation) and tensor._base is None and not tensor.is_contiguous():
        tensor.data = tensor.detach().contiguous()
        return True
    return False


def _is_contiguous_by_chance(tensor: Tensor) -> bool:
    """As `x.permute(0, 2, 3, 1)` is, which in PyTorch `contiguous` would copy."""
    base = tensor._base
    return base is not None and tensor.is_contiguous() and not base.is_contiguous()


def _view(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    with suppress(RuntimeError):
        return function(*args, **kwargs)
    _make_contiguous(args[0])
    return function(args[0].contiguous(), *args[1:], **kwargs)


def _reshape(function: Callable[..., Tensor], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    result = function(*args, **kwargs)
    is_copy = not torch._C._is_alias_of(result, args[0])  # type: ignore[attr-defined]
    return function(*args, **kwargs) if is_copy and _make_contiguous(args[0]) else result


@contextmanager
def _as_plain(values: list[Any], *, make_contiguous: bool) -> Iterator[None]:
    """Makes the activations among `values` plain tensors for a while."""
    activations = [value for value in values if isinstance(value, Activation)]
    if make_contiguous:
        with torch._C.DisableTorchFunctionSubclass():
            for activation in activations:
                _make_contiguous(activation)
    try:
        for activation in activations:
            _with_class(activation, Tensor)
        yield
    finally:
        for activation in activations:
            _with_class(activation, Activation)
