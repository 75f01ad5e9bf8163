"""Operators that normalise."""

import numpy as np

from oxidnn._arguments import Array, Input, shape_of
from oxidnn._arguments import size as checked_size
from oxidnn._native import Operator
from oxidnn.ops._run import optional, run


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
    operator = Operator.batch_norm(axis, eps, mean is None)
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
    if weight is None and bias is not None:
        weight = np.ones(shape_of(bias), np.float32)
    return run(Operator.layer_norm(axis, eps), x, *optional(weight), *optional(bias))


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
