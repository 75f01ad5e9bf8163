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


def _run(runner: _native.Model | _native.Session, inputs: Mapping[str, Input]) -> list[Array]:
    if not isinstance(inputs, Mapping):
        names = [name for name, _, _ in runner.inputs()]
        raise TypeError(f"expected a dict with the keys {names}, not {type(inputs).__name__}")
    outputs = runner.run(list(inputs), [capsule(array) for array in inputs.values()])
    return [result(output) for output in outputs]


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
        return _run(self._model, inputs)

    def session(self, ties: Mapping[str, str] = {}, *, limit: int | None = None) -> "Session":
        """A new `Session`, which shares this model's weights.

        `ties` gives, for the name of an output, that of the input which takes it on the next call.
        Each `present...` is tied to its `past_key_values...` or `past...` unasked. A call is
        refused if an axis of the state would grow past `limit`, which is 32,768 by default.
        """
        session = self._model.session(None if limit is None else size("limit", limit))
        for output, input in ties.items():
            session.tie(output, input)
        return Session(session)

    def __repr__(self) -> str:
        return f"<oxidnn.Model from {self.inputs} to {self.outputs}>"


class Session:
    """A model with state that stays between calls. `Model.session` makes one.

    A cache of keys and values starts empty and grows in place. Other state starts as zeros if the
    model fixes its shape. Sessions can run at once, but each serves one thread at a time.
    """

    def __init__(self, session: _native.Session) -> None:
        self._session = session

    @property
    def inputs(self) -> list[Port]:
        """What `run` needs: the model's inputs that are not tied."""
        return [_port(*described) for described in self._session.inputs()]

    @property
    def outputs(self) -> list[Port]:
        """What `run` gives, in order: the model's outputs that are not tied."""
        return [_port(*described) for described in self._session.outputs()]

    def run(self, inputs: Mapping[str, Input]) -> list[Array]:
        """As `Model.run`, and keeps the new state. A call that fails leaves the old one.

        A tied input that is given takes the place of its state.
        """
        return _run(self._session, inputs)

    def state(self, name: str) -> Array | None:
        """A copy of a tied input's present value, or `None` if it has none."""
        state = self._session.state(name)
        return None if state is None else result(state)

    def reset(self) -> None:
        """Drops the state, so that the next call is like the first."""
        self._session.reset()

    def copy(self) -> "Session":
        """A session that goes on from the same state, as a branch of a beam search does."""
        return Session(self._session.copy())

    __copy__ = copy

    def __repr__(self) -> str:
        return f"<oxidnn.Session from {self.inputs} to {self.outputs}>"
