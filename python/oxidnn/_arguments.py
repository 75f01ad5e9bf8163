"""From what users pass to what the extension takes, and back."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Sizes: TypeAlias = int | Sequence[int]


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


Input: TypeAlias = SupportsDLPack | ArrayLike


@dataclass(frozen=True)
class Bfloat16Capsule:
    """An array of `ml_dtypes.bfloat16`, which NumPy can lend only as `uint16`."""

    bits: Any


def is_bfloat16(array: object) -> bool:
    # The type's name spares an import of ml_dtypes, which is no dependency. `dtype.name` is slow.
    return isinstance(array, np.ndarray) and array.dtype.type.__name__ == "bfloat16"


def lendable(value: Input) -> Any:
    """An object with DLPack. It is `value` itself, unless that is a list or a number,
    or has a byte order or an alignment that DLPack cannot describe."""
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" and not is_bfloat16(array):
        raise TypeError(f"an array should hold real numbers, but its type is {array.dtype}")
    if array.dtype.isnative and array.flags.aligned:
        return array
    return array.astype(array.dtype.newbyteorder("="))


def array_like(value: Input) -> Any:
    """An object with DLPack that also has a shape, a type and indexing."""
    array = lendable(value)
    return array if hasattr(array, "shape") else np.from_dlpack(array)


def shape_of(value: Input) -> tuple[int, ...]:
    return tuple(array_like(value).shape)


def capsule(value: Input) -> Any:
    array = lendable(value)
    if is_bfloat16(array):
        return Bfloat16Capsule(capsule(array.view(np.uint16)))
    try:
        return array.__dlpack__(max_version=(1, 0))
    except TypeError:
        # This is how the protocol tells a producer from before version 1.
        return array.__dlpack__()


def result(output: Any) -> Array:
    """The NumPy array of one of the extension's results."""
    array = np.from_dlpack(output)
    # It comes as uint16, and only after an input of that type, so NumPy knows the name.
    return array.view("bfloat16") if output.is_bfloat16 else array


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
