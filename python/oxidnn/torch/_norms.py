"""Normalisation, under PyTorch's own signatures."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from oxidnn._native import Operator
from oxidnn.torch._context import Context, in_format_of
from oxidnn.torch._strides import Order, channels_last, conform, contiguous, format_of, is_plain
from oxidnn.torch._support import check_floats, decline_if_small, decline_unless

_ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": F.relu,
    "relu6": F.relu6,
}


def _check(input: Tensor, *parameters: Tensor | None) -> None:
    check_floats(input, *parameters)
    types = {own.dtype for own in parameters if own is not None}
    decline_unless(types <= {input.dtype} or types == {torch.float32}, "its tensors differ in type")
    decline_if_small(input.numel())


def _affine(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, *like: Tensor | None
) -> tuple[Tensor, Tensor]:
    """A scale and a shift for each channel."""
    if weight is None or bias is None:
        given = next((own for own in (weight, bias, *like) if own is not None), input)
        weight = given.new_ones(input.shape[1]) if weight is None else weight
        bias = given.new_zeros(input.shape[1]) if bias is None else bias
    return weight, bias


def batch_norm(
    context: Context,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: str | None = None,
) -> Tensor:
    """A compiled graph gives the last two."""
    _check(input, running_mean, running_var, weight, bias)
    decline_unless(input.dim() >= 2 and eps > 0, "it has no channels or no epsilon")
    if residual is not None:
        check_floats(residual)
    channels = input.shape[1]
    running = [buffer for buffer in (running_mean, running_var) if buffer is not None]
    usable = all(buffer.shape == (channels,) and not buffer.requires_grad for buffer in running)
    complete = len(running) == 2 or (training and not running)
    decline_unless(usable and complete, "its running statistics do not fit")
    count, has_residual = input.numel() // channels, residual is not None
    decline_unless(count > 1 or not training, "it has one value for each channel")
    is_masked = has_residual and activation is not None

    def reference(data: Tensor, scale: Tensor, shift: Tensor, *others: Tensor) -> Tensor:
        mean, variance = (None, None) if training else others[:2]
        result = F.batch_norm(data, mean, variance, scale, shift, training, 0.0, eps)
        if not is_masked:
            return _ACTIVATIONS[activation](result + others[-1] if has_residual else result)
        # The residual's values are gone, but the result shows where the activation let the sum pass.
        *_, addend, output = others
        return (result + addend) * (output > 0)

    def layouts() -> tuple[list[Order], list[Order]]:
        rank = input.dim()
        if input.is_contiguous():
            order = contiguous(rank)
        elif rank in (4, 5) and input.movedim(1, -1).is_contiguous():
            order = channels_last(rank)
        else:
            order = format_of(input)
        return [order], [order]

    operator = Operator.batch_norm(1, eps, bool(training), activation)
    inputs = [input, *_affine(input, weight, bias, running_mean), *([] if training else running)]
    output, *statistics = context.run(operator, [*inputs, residual], reference, layouts, is_masked)
    if training:
        for buffer, batch, scale in zip(
            running, statistics, (1, count / (count - 1)), strict=False
        ):
            # PyTorch's own update does not count as a write for autograd either.
            buffer.data.mul_(1 - momentum).add_(batch, alpha=momentum * scale)
    return output


def _last_axes(
    context: Context,
    inputs: list[Tensor | None],
    shape: Sequence[int],
    eps: float,
    rms: bool,
) -> Tensor:
    input = inputs[0]
    assert input is not None
    fits = len(shape) > 0 and tuple(input.shape[-len(shape) :]) == tuple(shape)
    decline_unless(fits, "its shape does not fit")

    def reference(data: Tensor, *parameters: Tensor) -> Tensor:
        result: Tensor = context.function(data, shape, *parameters, eps=eps)
        return result

    def layouts() -> tuple[list[Order], list[Order]]:
        # PyTorch spells RMS norm out, so its result lies as its input does.
        order = contiguous(input.dim())
        decline_unless(not rms or is_plain(input), "its input is not contiguous")
        return [order], [order]

    operator = Operator.layer_norm(-len(shape), eps, rms, False)
    return context.run(operator, inputs, reference, layouts)[0]


def layer_norm(
    context: Context,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    _check(input, weight, bias)
    decline_unless(weight is not None or bias is None, "it has a bias but no weight")
    # The result and both gradients are contiguous, so one copy spares the kernels three.
    input = context.as_saved(input, Tensor.contiguous)
    return _last_axes(context, [input, weight, bias], normalized_shape, eps, rms=False)


def rms_norm(
    context: Context,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    _check(input, weight)
    decline_unless(weight is None or weight.dtype is input.dtype, "its tensors differ in type")
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return _last_axes(context, [input, weight], normalized_shape, eps, rms=True)


def _in_its_format(tensor: Tensor) -> Tensor:
    order = format_of(tensor)
    return tensor if tensor.permute(order).is_contiguous() else conform(tensor, order)


def group_norm(
    context: Context,
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    _check(input, weight, bias)
    decline_unless(input.dim() >= 3 and input.numel() > num_groups, "it has no spatial axes")
    input = context.as_saved(input, _in_its_format)

    def reference(data: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return F.group_norm(data, num_groups, scale, shift, eps)

    operator, inputs = Operator.group_norm(num_groups, eps), [input, *_affine(input, weight, bias)]
    return context.run(operator, inputs, reference, in_format_of(input))[0]
