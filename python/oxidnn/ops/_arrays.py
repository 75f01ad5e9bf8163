"""Products, reductions and selections."""

from collections.abc import Iterable, Sequence
from typing import Literal

from oxidnn._arguments import Array, Input, shape_of, size
from oxidnn._native import Operator
from oxidnn.ops._run import optional, run, run_all


def linear(x: Input, weight: Input, bias: Input | None = None) -> Array:
    """`x @ weight.T + bias`, for `x` of `[batch..., in]` and a `weight` of `[out, in]`."""
    return run(Operator.linear(), x, weight, *optional(bias))


def matmul(a: Input, b: Input) -> Array:
    """The product of `[batch..., M, K]` and `[batch..., K, N]`, whose batch axes broadcast."""
    return run(Operator.matmul(), a, b)


def reduce(
    x: Input,
    how: Literal["sum", "mean", "max", "min", "product", "l1", "l2"],
    *,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Array:
    """Combines the values along some axes, or along all. The result has the type of `x`."""
    if axis is None:
        axis = range(len(shape_of(x)))
    axes = tuple(axis) if isinstance(axis, Iterable) else (axis,)
    reduced = run(Operator.reduce(how, axes), x)
    return reduced if keepdims else reduced.squeeze(axes)


def concatenate(arrays: Iterable[Input], *, axis: int = 0) -> Array:
    """Joins arrays of one type along an axis."""
    return run(Operator.concat(axis), *arrays)


def take(x: Input, indices: Input, *, axis: int = 0) -> Array:
    """Picks indices of an axis, as an embedding picks rows. Negative ones count from the end."""
    return run(Operator.gather(axis), x, indices)


def top_k(x: Input, k: int, *, axis: int = -1, largest: bool = True) -> tuple[Array, Array]:
    """The `k` largest or smallest values along an axis, in order, and their int64 indices.

    NaN counts as larger than any number, as in PyTorch.
    """
    values, indices = run_all(Operator.top_k(size("k", k), axis, not largest), x)
    return values, indices
