"""Operators that normalise."""

import numpy as np

from oxidnn._arguments import Array, Input, shape_of
from oxidnn._arguments import size as checked_size
from oxidnn._native import Operator
from oxidnn.ops._run import optional, run, run_all


def batch_norm(
    x: Input,
    *,
    weight: Input,
    bias: Input,
    mean: Input | None = None,
    variance: Input | None = None,
    axis: int = 1,
    eps: float = 1e-5,
) -> Array:
    """`weight * (x - mean) / √(variance + eps) + bias`, with one of each for each index of `axis`.

    Without `mean` and `variance`, it takes those of the batch itself.
    """
    if (mean is None) != (variance is None):
        raise ValueError("batch norm takes both mean and variance, or neither")
    operator = Operator.batch_norm(axis, eps, mean is None, None)
    return run(operator, x, weight, bias, *optional(mean), *optional(variance))


def layer_norm(
    x: Input,
    weight: Input | None = None,
    bias: Input | None = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
) -> Array:
    """Normalises over the axes from `axis` on, whose shape `weight` and `bias` have."""
    return run(Operator.layer_norm(axis, eps, False, False), x, *_affine(weight, bias))


def _affine(weight: Input | None, bias: Input | None) -> list[Input]:
    if weight is None and bias is not None:
        weight = np.ones(shape_of(bias), np.float32)
    return [*optional(weight), *optional(bias)]


def rms_norm(
    x: Input, weight: Input | None = None, *, axis: int = -1, eps: float = 2**-23
) -> Array:
    """`weight * x / √(mean(x²) + eps)`, over the axes from `axis` on."""
    return run(Operator.layer_norm(axis, eps, True, False), x, *optional(weight))


def add_and_norm(
    x: Input,
    residual: Input,
    weight: Input | None = None,
    bias: Input | None = None,
    *,
    rms: bool = False,
    axis: int = -1,
    eps: float = 1e-5,
) -> tuple[Array, Array]:
    """The `layer_norm` or `rms_norm` of `x + residual`, and that sum, from one pass."""
    operator = Operator.layer_norm(axis, eps, rms, True)
    normalised, total = run_all(operator, x, residual, *_affine(weight, bias))
    return normalised, total


def group_norm(
    x: Input,
    groups: int,
    weight: Input | None = None,
    bias: Input | None = None,
    *,
    eps: float = 1e-5,
) -> Array:
    """Normalises each group of each sample's channels. `weight` and `bias` are by channel."""
    return _by_channel(Operator.group_norm(checked_size("groups", groups), eps), x, weight, bias)


def instance_norm(
    x: Input, weight: Input | None = None, bias: Input | None = None, *, eps: float = 1e-5
) -> Array:
    """`group_norm` in which each channel is a group."""
    return _by_channel(Operator.group_norm(None, eps), x, weight, bias)


def _by_channel(operator: Operator, x: Input, weight: Input | None, bias: Input | None) -> Array:
    channels = shape_of(x)[1:2]
    weight = np.ones(channels, np.float32) if weight is None else weight
    return run(operator, x, weight, np.zeros(channels, np.float32) if bias is None else bias)


def local_response_norm(
    x: Input, size: int, *, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Array:
    """`x / (k + alpha / size * Σx²) ** beta`, summing over `size` neighbouring channels."""
    return run(Operator.lrn(checked_size("size", size), alpha, beta, k), x)


def softmax(x: Input, *, axis: int = -1) -> Array:
    """`exp(x)`, scaled to add up to 1 along `axis`."""
    return run(Operator.softmax(axis, False), x)


def log_softmax(x: Input, *, axis: int = -1) -> Array:
    """The logarithm of `softmax`, without its underflow."""
    return run(Operator.softmax(axis, True), x)


def cross_entropy(
    logits: Input, labels: Input, *, ignore_index: int = -100, label_smoothing: float = 0.0
) -> Array:
    """The mean loss of `[batch, classes]` logits for int64 `[batch]` labels, as a 0-d array.

    Samples whose label is `ignore_index` do not count. If none counts, the mean is NaN.
    """
    return run(Operator.cross_entropy(label_smoothing, ignore_index), logits, labels)
