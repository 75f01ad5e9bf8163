"""One call of a function that oxidnn takes over."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor

from oxidnn._arguments import Sizes, per_axis
from oxidnn._native import Operator
from oxidnn.torch._autograd import Call, Origin
from oxidnn.torch._report import Outcome
from oxidnn.torch._strides import Order, contiguous, format_of, order_of

# Gives PyTorch's orders for the results, and for the gradients of the first few inputs. `None` is for a
# tensor that user code cannot see.
Layouts: TypeAlias = Callable[[], tuple[Sequence[Order | None], Sequence[Order | None]]]
# The attribute under which a tensor within a stretch may have its `Origin`.
ORIGIN = "_oxidnn_origin"


def in_format_of(input: Tensor) -> Layouts:
    return lambda: ([format_of(input)], [format_of(input)])


@functools.lru_cache(maxsize=1024, typed=True)
def _sizes(value: Sizes, axes: int) -> tuple[int, ...]:
    return tuple(per_axis("a setting", value, axes))


@dataclass(slots=True)
class Freedom:
    """What a compiled graph knows: which tensors only oxidnn and its like will see."""

    # The order of the result, unless it is one of those.
    result: Order | None
    # The `id` of each such argument.
    arguments: Collection[int]


@dataclass(slots=True)
class Context:
    """One call of `function`, which has this many spatial axes."""

    function: Callable[..., Any]
    axes: int
    outcome: Outcome
    freedom: Freedom | None = None

    def sizes(self, value: Sizes) -> tuple[int, ...]:
        return _sizes(tuple(value) if isinstance(value, list) else value, self.axes)

    def is_result_seen(self) -> bool:
        """Whether user code can reach the result."""
        return self.freedom is None or self.freedom.result is not None

    def is_free(self, argument: Tensor) -> bool:
        return self.freedom is not None and id(argument) in self.freedom.arguments

    def as_saved(self, tensor: Tensor, copy: Callable[[Tensor], Tensor]) -> Tensor:
        """Where PyTorch saves a copy of an input for the backward pass, a program may write to the original."""
        return tensor if self.is_free(tensor) else copy(tensor)

    def run(
        self,
        operator: Operator,
        inputs: Sequence[Tensor | None],
        reference: Callable[..., Any],
        layouts: Layouts,
        reads_result: bool = False,
        origin: Origin | None = None,
    ) -> list[Tensor]:
        """The outputs for the inputs that are present."""
        given = [input for input in inputs if input is not None]
        results: Sequence[Order | None]
        gradients: list[Order | None]
        if self.freedom is None or not self.freedom.arguments:
            results, first = layouts()
            gradients = [*first, *(contiguous(own.dim()) for own in given[len(first) :])]
        else:
            free = self.freedom.arguments
            gradients = [
                None if id(own) in free else order_of(own.shape, own.stride()) for own in given
            ]
        if self.freedom is not None:
            results = [self.freedom.result]
        is_bfloat16 = given[0].dtype is torch.bfloat16
        call = Call(
            operator,
            reference,
            self.outcome,
            results,
            gradients,
            is_bfloat16,
            reads_result,
            origin or getattr(given[0], ORIGIN, None),
        )
        return call.run(*given)
