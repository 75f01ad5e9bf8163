"""`nn.ReLU6(inplace=True)`, which calls `hardtanh`.

PyTorch keeps a copy of the input for the gradient, and gives that gradient new memory too. Touching
those fresh pages took 40% of a step of MobileNetV2, whereas oxidnn's buffers are used again.
"""

from typing import Any

import torch
from torch import Tensor

from oxidnn._native import Operator
from oxidnn.torch import _threads
from oxidnn.torch._autograd import lend, to_tensor
from oxidnn.torch._support import obstacle


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor | None:
    """`None` leaves it to PyTorch, which has further rules for writing to leaves and views."""
    is_recorded = torch.is_grad_enabled() and not input.is_leaf and input._base is None
    if not (inplace and is_recorded and (min_val, max_val) == (0, 6)) or obstacle(input):
        return None
    clipped: Tensor = _Relu6.apply(input)  # type: ignore[no-untyped-call]
    return clipped


class _Relu6(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor) -> Tensor:
        operator = Operator.unary("relu6", [])
        (array,), (ctx.step,) = operator.run_for_training(_threads.device(), lend([input]))
        # The result tells which values were within bounds, and this copy of it is never written.
        result = to_tensor(array)
        ctx.save_for_backward(result)
        ctx.mark_dirty(input)
        return input.copy_(result)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (result,) = ctx.saved_tensors
        with torch._C.DisableTorchFunctionSubclass():
            if torch.is_grad_enabled() or obstacle(gradient):
                return torch.ops.aten.hardtanh_backward(gradient, result, 0, 6)
            ((_, array),) = ctx.step.run(_threads.device(), lend([gradient, result]), [True])
        return to_tensor(array)
