"""One call of a function that oxidnn takes over."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor

from oxidnn._native import Operator
from oxidnn.torch._autograd import Call
from oxidnn.torch._report import Outcome
from oxidnn.torch._strides import Order, contiguous, order_of

# Gives PyTorch's orders for the results, and for the gradients of the first few inputs.
Layouts: TypeAlias = Callable[[], tuple[Sequence[Order | None], Sequence[Order]]]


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

    def as_saved(self, tensor: Tensor, copy: Callable[[Tensor], Tensor]) -> Tensor:
        """Where PyTorch saves a copy of an input for the backward pass, a program may write to the original."""
        is_free = self.freedom is not None and id(tensor) in self.freedom.arguments
        return tensor if is_free else copy(tensor)

    def run(
        self,
        operator: Operator,
        inputs: Sequence[Tensor | None],
        reference: Callable[..., Any],
        layouts: Layouts,
        reads_result: bool = False,
    ) -> list[Tensor]:
        """The outputs for the inputs that are present."""
        given = [input for input in inputs if input is not None]
        results: Sequence[Order | None]
        gradients: list[Order | None]
        if self.freedom is None:
            results, first = layouts()
            gradients = [*first, *(contiguous(own.dim()) for own in given[len(first) :])]
        else:
            results, free = [self.freedom.result], self.freedom.arguments
            gradients = [
                None if id(own) in free else order_of(own.shape, own.stride()) for own in given
            ]
        is_bfloat16 = given[0].dtype is torch.bfloat16
        call = Call(
            operator, reference, self.outcome, results, gradients, is_bfloat16, reads_result
        )
        return call.run(*given)
