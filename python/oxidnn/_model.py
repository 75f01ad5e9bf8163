"""Whole networks from files."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from oxidnn import _native
from oxidnn._arguments import Array, Input, capsule, result, size

_DTYPES: dict[str | None, np.dtype[Any]] = {
    "f16": np.dtype(np.float16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "i8": np.dtype(np.int8),
    "i16": np.dtype(np.int16),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "u8": np.dtype(np.uint8),
    "u16": np.dtype(np.uint16),
    "bool": np.dtype(np.bool_),
}


@dataclass(frozen=True)
class Port:
    """An input or an output of a `Model`, as its file declares it."""

    name: str
    dtype: np.dtype[Any] | None
    """`None` if the file leaves it open, or if it is bfloat16, which NumPy lacks."""
    shape: tuple[int | None, ...] | None
    """With `None` for an axis of any size. It is `None` itself if even the rank is open."""


def _port(name: str, data_type: str | None, dims: list[int | None] | None) -> Port:
    return Port(name, _DTYPES.get(data_type), None if dims is None else tuple(dims))


class Model:
    """A network that is ready for inference, on inputs of changing shapes and from many threads.

    `path` is an ONNX file, or either file of an MXNet checkpoint: `NAME-symbol.json` gets the
    latest epoch beside it, and `NAME-0007.params` that epoch. With `threads`, the model has a pool
    of that many. Otherwise it shares the process's, which has one for each CPU or
    `OXIDNN_NUM_THREADS`. With `precision="bf16"`, convolutions and matrix products may round their
    factors to bfloat16, on a CPU where that is faster.

    Raises `OSError` for a file that cannot be read, `ValueError` for a malformed one, and
    `NotImplementedError`, with all their names, for operators that oxidnn lacks.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        threads: int | None = None,
        precision: Literal["f32", "bf16"] = "f32",
    ) -> None:
        device = _native.Device(None if threads is None else size("threads", threads))
        self._model = _native.Model(path, device.with_precision(precision))

    @property
    def inputs(self) -> list[Port]:
        """What `run` takes."""
        return [_port(*described) for described in self._model.inputs()]

    @property
    def outputs(self) -> list[Port]:
        """What `run` gives, in order."""
        return [_port(*described) for described in self._model.outputs()]

    def run(self, inputs: Mapping[str, Input]) -> list[Array]:
        """Computes the outputs, as new C-contiguous arrays in the order of `outputs`.

        The inputs are NumPy arrays, or anything else with DLPack, by name. They are read where they
        lie, with any strides. The first call also optimises the model.

        A bfloat16 output is `ml_dtypes.bfloat16` if an input is, and otherwise `float32`.

        Raises `ValueError` if a name is missing or unknown, or a type or a shape is wrong.
        """
        if not isinstance(inputs, Mapping):
            names = [port.name for port in self.inputs]
            raise TypeError(f"expected a dict with the keys {names}, not {type(inputs).__name__}")
        outputs = self._model.run(list(inputs), [capsule(array) for array in inputs.values()])
        return [result(output) for output in outputs]

    def __repr__(self) -> str:
        return f"<oxidnn.Model from {self.inputs} to {self.outputs}>"
