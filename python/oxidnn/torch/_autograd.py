"""Any of oxidnn's operators as a node of PyTorch's autograd."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from oxidnn._native import Array, Operator
from oxidnn.torch import _threads
from oxidnn.torch._report import Outcome
from oxidnn.torch._support import Declined, obstacle


@dataclass
class Call:
    operator: Operator
    # PyTorch's own function of the same inputs, for the backward passes that oxidnn cannot take.
    reference: Callable[..., Tensor]
    outcome: Outcome

    def run(self, *inputs: Tensor) -> Sequence[Tensor]:
        """The outputs, of which the first has a gradient."""
        if reason := obstacle(*inputs):
            raise Declined(reason)
        if torch.is_grad_enabled() and any(input.requires_grad for input in inputs):
            outputs: Sequence[Tensor] = _Node.apply(self, *inputs)  # type: ignore[no-untyped-call]
            return outputs
        return [to_tensor(array) for array in self.operator.run(_threads.device(), lend(inputs))]


def lend(tensors: Iterable[Tensor]) -> list[Any]:
    return [to_dlpack(tensor) for tensor in tensors]


def to_tensor(array: Array) -> Tensor:
    return from_dlpack(array.__dlpack__())


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        arrays, steps = call.operator.run_for_training(_threads.device(), lend(inputs))
        outputs = tuple(to_tensor(array) for array in arrays)
        needed = ctx.needs_input_grad[1:]
        ctx.steps = [step for step in steps if any(needed[index] for index in step.of_inputs)]
        ctx.call, ctx.layouts = call, [(input.shape, input.stride()) for input in inputs]

        # Saving more would cost memory, and forbid writes in place that PyTorch allows. But
        # PyTorch's own function can only remake a saved output from the data.
        saved = {index for step in ctx.steps for index in step.saved}
        if any(index >= len(inputs) for index in saved):
            saved.add(0)
        tensors = enumerate([*inputs, *outputs])
        ctx.save_for_backward(*(tensor if index in saved else None for index, tensor in tensors))
        ctx.mark_non_differentiable(*outputs[1:])
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        found: dict[int, Tensor] = {}
        if gradient is not None:
            # Unpacking may run a checkpointed part of the model again, so it sees our subclass.
            saved, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
            with torch._C.DisableTorchFunctionSubclass():
                twice = "its backward pass is to be differentiated" * torch.is_grad_enabled()
                if reason := twice or obstacle(gradient):
                    ctx.call.outcome.fallback = reason
                    found = _in_pytorch(ctx, saved, needed, gradient)
                else:
                    found = _in_oxidnn(ctx, saved, needed, gradient)
        return None, *map(found.get, range(len(ctx.layouts)))


def _in_oxidnn(
    ctx: Any, saved: Sequence[Tensor], needed: Sequence[bool], gradient: Tensor
) -> dict[int, Tensor]:
    device, found = _threads.device(), {}
    for step in ctx.steps:
        inputs = lend([gradient, *(saved[index] for index in step.saved)])
        for index, array in step.run(device, inputs, needed):
            found[index] = _restrided(to_tensor(array), ctx.layouts[index][1])
    return found


def _restrided(gradient: Tensor, strides: tuple[int, ...]) -> Tensor:
    """The stride of a unit axis means nothing, but DistributedDataParallel compares it too."""
    axes = zip(gradient.shape, gradient.stride(), strides, strict=True)
    if gradient.stride() != strides and all(size == 1 or own == given for size, own, given in axes):
        return gradient.as_strided(gradient.shape, strides)
    return gradient


def _in_pytorch(
    ctx: Any, saved: Sequence[Tensor | None], needed: Sequence[bool], gradient: Tensor
) -> dict[int, Tensor]:
    def stand_in(index: int) -> Tensor:
        # The gradients do not depend on an input that was not saved.
        if (tensor := saved[index]) is None:
            zeros = torch.zeros(ctx.layouts[index][0], dtype=torch.float32, device="cpu")
            return zeros.requires_grad_(needed[index])
        # Through a view, the gradient leaves out any path from one input to another.
        return tensor.view_as(tensor)

    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        inputs = [stand_in(index) for index in range(len(needed))]
        indices = [index for index, is_needed in enumerate(needed) if is_needed]
        wanted = [inputs[index] for index in indices]
        output = ctx.call.reference(*inputs)
    gradients = torch.autograd.grad(output, wanted, gradient, create_graph=create_graph)
    return dict(zip(indices, gradients, strict=True))
