"""From what users pass to what the extension takes."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Sizes: TypeAlias = int | Sequence[int]


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


Input: TypeAlias = SupportsDLPack | ArrayLike


def lendable(value: Input) -> Any:
    """An object with DLPack. It is `value` itself, unless that is a list or a number,
    or has a byte order or an alignment that DLPack cannot describe."""
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"an array should hold real numbers, but its type is {array.dtype}")
    if array.dtype.isnative and array.flags.aligned:
        return array
    return array.astype(array.dtype.newbyteorder("="))


def shape_of(value: Input) -> tuple[int, ...]:
    array = lendable(value)
    return tuple((array if hasattr(array, "shape") else np.from_dlpack(array)).shape)


def capsule(value: Input) -> Any:
    array = lendable(value)
    try:
        return array.__dlpack__(max_version=(1, 0))
    except TypeError:
        # This is how the protocol tells a producer from before version 1.
        return array.__dlpack__()


def size(name: str, value: int) -> int:
    if operator.index(value) < 0:
        raise ValueError(f"{name} may not be negative, but is {value}")
    return operator.index(value)


def per_axis(name: str, value: Sizes, axes: int) -> list[int]:
    """A size for each spatial axis, from one for all or one for each."""
    sizes = [size(name, each) for each in (value if isinstance(value, Iterable) else [value])]
    if len(sizes) not in (1, axes):
        raise ValueError(f"{name} {value} should have one value for each of {axes} spatial axes")
    return sizes if len(sizes) == axes else sizes * axes
