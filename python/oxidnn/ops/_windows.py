"""Operators over the spatial axes."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from oxidnn._arguments import Array, Input, Sizes, per_axis, shape_of
from oxidnn._arguments import size as checked_size
from oxidnn._native import Operator
from oxidnn.ops._run import optional, run

Padding: TypeAlias = int | Sequence[int | tuple[int, int]] | Literal["same"]


def _spatial_axes(x: Input) -> int:
    shape = shape_of(x)
    if not 3 <= len(shape) <= 5:
        raise ValueError(f"expected [batch, channels] and 1 to 3 spatial axes, but got {shape}")
    return len(shape) - 2


def _pads(padding: Padding, axes: int) -> tuple[list[int], list[int]] | None:
    if isinstance(padding, str):
        if padding != "same":
            raise ValueError(f"padding should be 'same' or sizes, but is {padding!r}")
        return None
    ends = [
        each if isinstance(each, Iterable) else (each, each)
        for each in (padding if isinstance(padding, Iterable) else [padding])
    ]
    before, after = [before for before, _ in ends], [after for _, after in ends]
    return per_axis("padding", before, axes), per_axis("padding", after, axes)


def _conv(
    x: Input, stride: Sizes, padding: Padding, dilation: Sizes, groups: int, extra: Sizes | None
) -> Operator:
    axes = _spatial_axes(x)
    return Operator.conv(
        per_axis("stride", stride, axes),
        _pads(padding, axes),
        per_axis("dilation", dilation, axes),
        checked_size("groups", groups),
        None if extra is None else per_axis("output_padding", extra, axes),
    )


def conv(
    x: Input,
    weight: Input,
    bias: Input | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Convolves `x` with a `weight` of `[out, channels / groups, kernel...]`, and adds `bias`.

    Each setting is one number, or one for each spatial axis. An axis's padding may also be a pair
    `(before, after)`, and `"same"` pads for `ceil(size / stride)` results.
    """
    return run(_conv(x, stride, padding, dilation, groups, None), x, weight, *optional(bias))


def conv_transpose(
    x: Input,
    weight: Input,
    bias: Input | None = None,
    *,
    stride: Sizes = 1,
    padding: int | Sequence[int | tuple[int, int]] = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """The transpose of `conv`, with a `weight` of `[channels, out / groups, kernel...]`.

    `padding` is cut from the result, and `output_padding` is added to the end of each axis.
    """
    if isinstance(padding, str):
        raise TypeError(f"a transposed convolution's padding should be sizes, not {padding!r}")
    operator = _conv(x, stride, padding, dilation, groups, output_padding)
    return run(operator, x, weight, *optional(bias))


def _pool(
    kind: str,
    x: Input,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Padding,
    dilation: Sizes,
    ceil_mode: bool,
) -> Array:
    axes = _spatial_axes(x)
    operator = Operator.pool(
        kind,
        per_axis("kernel", kernel, axes),
        per_axis("stride", kernel if stride is None else stride, axes),
        _pads(padding, axes),
        per_axis("dilation", dilation, axes),
        ceil_mode,
    )
    return run(operator, x)


def max_pool(
    x: Input,
    kernel: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Array:
    """The greatest value of each window, or NaN if it has one. Padding never competes.

    The stride is the kernel's size unless it is given. With `ceil_mode`, a last window may
    overhang.
    """
    return _pool("max", x, kernel, stride, padding, dilation, ceil_mode)


def avg_pool(
    x: Input,
    kernel: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each of `max_pool`'s windows. Padding counts as zeros, or not at all."""
    kind = "average_with_padding" if count_include_pad else "average"
    return _pool(kind, x, kernel, stride, padding, 1, ceil_mode)


def adaptive_max_pool(x: Input, size: Sizes) -> Array:
    """The greatest values of as many windows as give a result of this spatial size."""
    return run(Operator.adaptive_pool("max", per_axis("size", size, _spatial_axes(x))), x)


def adaptive_avg_pool(x: Input, size: Sizes) -> Array:
    """The means of as many windows as give a result of this spatial size. 1 is global pooling."""
    return run(Operator.adaptive_pool("average", per_axis("size", size, _spatial_axes(x))), x)


def resize(
    x: Input,
    size: Sizes,
    *,
    mode: Literal["nearest", "linear"] = "nearest",
    align_corners: bool = False,
) -> Array:
    """Resamples to this spatial size. `"linear"` is bilinear on two axes and trilinear on three."""
    return run(Operator.resize(per_axis("size", size, _spatial_axes(x)), mode, align_corners), x)
