"""Any of oxidnn's operators as a node of PyTorch's autograd."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from oxidnn._native import Array, Device, Gradient, Operator
from oxidnn.torch import _heap, _threads
from oxidnn.torch._report import Outcome
from oxidnn.torch._strides import Order, dense_strides
from oxidnn.torch._support import obstacle

_TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "bool": torch.bool}

# Before version 2.38, glibc reuses a freed block only for an aligned one that is at least 96 bytes
# shorter. With spare bytes, a result's memory can serve for a gradient. That takes a fifth off the
# peak of EfficientNet's training.
_SPARE_BYTES, _LARGE_BYTES = 128, 1 << 18

# A checkpoint compares the shapes of what its two passes save. This makes it raise, and not mix tensors
# up, if only one of them ran on oxidnn.
with torch.inference_mode(False):
    _MARK = torch.empty(0, 7, 0, 11, device="cpu")


class Origin(NamedTuple):
    """How to compute a call's first input again. The tensors for that are saved in its place: they are
    smaller, or saved anyway."""

    function: Callable[..., Tensor]
    inputs: Sequence[Tensor | None]


@dataclass(slots=True)
class Call:
    """In `results` and `gradients`, a tensor with an order is put on PyTorch's own storage. One
    with `None` stays in oxidnn's buffers, in whatever layout suits: only user code must not see it."""

    operator: Operator
    # PyTorch's own function of the same inputs, for the backward passes that oxidnn cannot take.
    reference: Callable[..., Any]
    outcome: Outcome
    results: Sequence[Order | None]
    gradients: Sequence[Order | None]
    is_bfloat16: bool
    # Whether `reference` also takes the first result, in place of an input that is not saved.
    reads_result: bool = False
    origin: Origin | None = None
    # The outputs after the results, until `run` hands them over.
    others: list[Tensor] = field(default_factory=list)

    def run(self, *inputs: Tensor) -> list[Tensor]:
        """The results, which have gradients, and then the operator's other outputs."""
        if not (torch.is_grad_enabled() and any(input.requires_grad for input in inputs)):
            return self.forward(inputs, for_training=False)[0]
        outputs = [*_Node.apply(self, *inputs), *self.others]  # type: ignore[no-untyped-call]
        self.others = []
        return outputs

    def device(self) -> Device:
        return _threads.device(self.is_bfloat16)

    def forward(
        self, inputs: Sequence[Tensor], for_training: bool
    ) -> tuple[list[Tensor], list[Gradient]]:
        return run_into(self.operator, self.device(), inputs, self.results, for_training)


def run_into(
    operator: Operator,
    device: Device,
    inputs: Sequence[Tensor],
    orders: Sequence[Order | None],
    for_training: bool,
) -> tuple[list[Tensor], list[Gradient]]:
    """An output that has an order is put on PyTorch's own storage."""
    placed: dict[int, Tensor] = {}

    def place(index: int, shape: list[int], data_type: str) -> Any:
        if (order := orders[index] if index < len(orders) else None) is None:
            return None
        placed[index] = _result(shape, order, _TYPES[data_type])
        return to_dlpack(placed[index])

    arrays, steps = operator.run_into(device, _lend(inputs), place, for_training)
    return [placed[at] if own is None else _tensor(own) for at, own in enumerate(arrays)], steps


def _empty(shape: Sequence[int], order: Order, dtype: torch.dtype) -> Tensor:
    return torch.empty_permuted(shape, order, dtype=dtype, device="cpu")


def _result(shape: Sequence[int], order: Order, dtype: torch.dtype) -> Tensor:
    count = math.prod(shape)
    if count * dtype.itemsize < _LARGE_BYTES:
        return _empty(shape, order, dtype)
    values = torch.empty(count + _SPARE_BYTES // dtype.itemsize, dtype=dtype, device="cpu")
    # `torch.save` writes the whole storage.
    values.data[count:].zero_()
    result = values.data.as_strided_(shape, dense_strides(shape, order))
    return result.data


def _lend(tensors: Iterable[Tensor]) -> list[Any]:
    return [to_dlpack(tensor) for tensor in tensors]


def _tensor(array: Array) -> Tensor:
    return torch._C._from_dlpack(array.__dlpack__())


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs, steps = call.forward(inputs, for_training=True)
        results, call.others = outputs[: len(call.results)], outputs[len(call.results) :]
        _heap.STEPS.add_result(results[0].nbytes)
        needed = ctx.needs_input_grad[1:]
        ctx.steps = [step for step in steps if any(needed[index] for index in step.of_inputs)]
        ctx.call, ctx.inputs = call, [(input.shape, input.dtype) for input in inputs]

        # Saving more would cost memory, and forbid writes in place that PyTorch allows. But
        # PyTorch's own function can only remake a saved output from the data.
        saved = {index for step in ctx.steps for index in step.saved}
        ctx.remake, sources = call.origin or (None, ())
        call.origin = None
        if ctx.remake:
            saved.discard(0)
        elif saved and max(saved) >= len(inputs):
            saved.add(0)
        tensors = [own if at in saved else None for at, own in enumerate([*inputs, *outputs])]
        ctx.tensor_count = len(tensors)
        ctx.save_for_backward(_MARK, *tensors, *sources)
        ctx.set_materialize_grads(len(results) > 1)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        _heap.note_backward()
        found: dict[int, Tensor] = {}
        if given[0] is not None:
            saved, needed = ctx.saved_tensors[1:], ctx.needs_input_grad[1:]
            twice = "its backward pass is to be differentiated" * torch.is_grad_enabled()
            if reason := twice or obstacle(*given):
                ctx.call.outcome.note(reason)
                found = _in_pytorch(ctx, saved, needed, given)
            else:
                found = _in_oxidnn(ctx, saved, needed, given)
        return None, *map(found.get, range(len(ctx.inputs)))


def _saved(ctx: Any, saved: Sequence[Any], index: int) -> Any:
    return ctx.remake(*saved[ctx.tensor_count :]) if index == 0 and ctx.remake else saved[index]


def _in_oxidnn(
    ctx: Any, saved: Sequence[Tensor], needed: Sequence[bool], given: Sequence[Tensor]
) -> dict[int, Tensor]:
    device, found = ctx.call.device(), {}
    places: list[Any] = list(needed)
    for index, order in enumerate(ctx.call.gradients):
        if needed[index] and order is not None:
            shape, dtype = ctx.inputs[index]
            found[index] = _empty(shape, order, dtype)
            places[index] = to_dlpack(found[index])
    for step in ctx.steps:
        read = [
            *(given[at] for at in step.of_outputs),
            *(_saved(ctx, saved, at) for at in step.saved),
        ]
        for index, array in step.run(device, _lend(read), places):
            found[index] = _tensor(array)
    return found


def _in_pytorch(
    ctx: Any, saved: Sequence[Tensor | None], needed: Sequence[bool], given: Sequence[Tensor]
) -> dict[int, Tensor]:
    def stand_in(index: int) -> Tensor:
        tensor: Tensor | None = _saved(ctx, saved, index)
        if tensor is not None:
            # Through a view, the gradient leaves out any path from one input to another.
            return tensor.view_as(tensor)
        # The gradients do not depend on the values of an input that was not saved.
        shape, dtype = ctx.inputs[index]
        order = ctx.call.gradients[index] or tuple(range(len(shape)))
        return _empty(shape, order, dtype).zero_().requires_grad_(needed[index])

    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        inputs = [stand_in(index) for index in range(len(needed))]
        indices = [index for index, is_needed in enumerate(needed) if is_needed]
        wanted = [inputs[index] for index in indices]
        outputs = ctx.call.reference(*inputs, *saved[len(inputs) :][: ctx.call.reads_result])
    gradients = torch.autograd.grad(outputs, wanted, given, create_graph=create_graph)
    return dict(zip(indices, gradients, strict=True))
