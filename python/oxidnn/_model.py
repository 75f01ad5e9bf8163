"""Whole networks from files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from oxidnn import _native
from oxidnn._arguments import Array, Input, capsule, result, size

ModelInput: TypeAlias = Input | Sequence[Input] | None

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
    "u32": np.dtype(np.uint32),
    "u64": np.dtype(np.uint64),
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
    axis_names: tuple[str | None, ...] = field(default=(), compare=False, repr=False)
    """For each axis of `shape`, the name that the file gives it, such as `batch`."""
    is_sequence: bool = field(default=False, repr=False)
    """Whether its value is a list of such arrays."""
    is_optional: bool = field(default=False, repr=False)
    """Whether its value may be `None`."""


@dataclass(frozen=True)
class Metadata:
    """What a file says about its model. What it leaves out is empty."""

    producer: str
    producer_version: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int | None
    entries: dict[str, str]
    """Any other texts by key, such as a recogniser's characters."""


@dataclass(frozen=True)
class Step:
    """One step of `Model.profile`."""

    layer: str
    """The name in the file of its first layer."""
    operator: str
    """With what is fused into it, such as `convolution+add+relu`."""
    implementation: str
    arithmetic: str
    """What its kernel computes with, such as `f32` or `u8*i8`."""
    shape: tuple[int, ...]
    """Of its first output."""
    seconds: float
    flops: int
    """0 if memory bounds the work."""


def _port(
    name: str,
    data_type: str | None,
    axes: list[tuple[int | None, str | None]] | None,
    is_sequence: bool,
    is_optional: bool,
) -> Port:
    shape = None if axes is None else tuple(size for size, _ in axes)
    axis_names = tuple(name for _, name in axes or [])
    return Port(name, _DTYPES.get(data_type), shape, axis_names, is_sequence, is_optional)


def _request(
    runner: _native.Model | _native.Session,
    sequences: set[str],
    inputs: Mapping[str, ModelInput],
    outputs: Sequence[str] | None,
) -> tuple[list[str], list[Any], Sequence[str] | None]:
    if not isinstance(inputs, Mapping):
        names = [name for name, *_ in runner.inputs()]
        raise TypeError(f"expected a dict with the keys {names}, not {type(inputs).__name__}")
    if isinstance(outputs, str):
        raise TypeError(f"outputs should be a list of names, such as [{outputs!r}]")

    def lend(name: str, value: Any) -> Any:
        if name in sequences and isinstance(value, list | tuple):
            return [capsule(array) for array in value]
        return None if value is None else capsule(value)

    return list(inputs), [lend(*pair) for pair in inputs.items()], outputs


def _value(output: _native.Array | list[_native.Array] | None) -> Array | list[Array] | None:
    if isinstance(output, list):
        return [result(array) for array in output]
    return None if output is None else result(output)


class Model:
    """A network that is ready for inference, on inputs of changing shapes and from many threads.

    `path` is an ONNX file, or either file of an MXNet checkpoint: `NAME-symbol.json` gets the
    latest epoch beside it, and `NAME-0007.params` that epoch. `bytes` are an ONNX file's contents.
    With `threads`, the model has a pool of that many. Otherwise it shares the process's, which has
    one for each CPU or `OXIDNN_NUM_THREADS`. With `precision="bf16"`, convolutions and matrix
    products may round their factors to bfloat16, on a CPU where that is faster.

    Raises `OSError` for a file that cannot be read, `ValueError` for a malformed one, and
    `NotImplementedError`, with all their names, for operators that oxidnn lacks.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | bytes,
        *,
        threads: int | None = None,
        precision: Literal["f32", "bf16"] = "f32",
    ) -> None:
        device = _native.Device(None if threads is None else size("threads", threads))
        device = device.with_precision(precision)
        if isinstance(path, bytes):
            self._model = _native.Model.from_onnx_bytes(path, device)
        else:
            self._model = _native.Model(path, device)
        self._sequences = {port.name for port in self.inputs if port.is_sequence}

    @property
    def inputs(self) -> list[Port]:
        """What `run` takes."""
        return [_port(*described) for described in self._model.inputs()]

    @property
    def outputs(self) -> list[Port]:
        """What `run` gives, in order."""
        return [_port(*described) for described in self._model.outputs()]

    @property
    def defaults(self) -> list[Port]:
        """Further inputs, for which the file has values. `run` may be given others."""
        return [_port(*described) for described in self._model.defaults()]

    @property
    def metadata(self) -> Metadata:
        """What the file says about its model."""
        texts, version, entries = self._model.metadata()
        producer, producer_version, domain, description, name, about = texts
        return Metadata(
            producer, producer_version, domain, description, name, about, version, entries
        )

    def run(
        self, inputs: Mapping[str, ModelInput], *, outputs: Sequence[str] | None = None
    ) -> list[Any]:
        """Computes the outputs, as new C-contiguous arrays in the order of `self.outputs`.

        The inputs are NumPy arrays, or anything else with DLPack, by name. They are read where they
        lie, with any strides. A sequence is a list of arrays, and an absent value is `None`. With
        `outputs`, only those of these names are computed, and come in that order.

        The first call also optimises the model. Ctrl-C stops a call between two steps.

        A bfloat16 output is `ml_dtypes.bfloat16` if an input is, and otherwise `float32`.

        Raises `ValueError` if a name is missing or unknown, or a type or a shape is wrong.
        """
        values, _ = self._model.run(
            (*_request(self._model, self._sequences, inputs, outputs), False)
        )
        return [_value(value) for value in values]

    def profile(self, inputs: Mapping[str, ModelInput]) -> list[Step]:
        """Runs the model once, and times each step."""
        _, steps = self._model.run((*_request(self._model, self._sequences, inputs, None), True))
        return [Step(*step[:4], tuple(step[4]), *step[5:]) for step in steps]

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
    model fixes its sizes, or names them as those of other inputs. Sessions can run at once, but
    each serves one thread at a time.
    """

    def __init__(self, session: _native.Session) -> None:
        self._session = session
        self._sequences = {port.name for port in self.inputs if port.is_sequence}

    @property
    def inputs(self) -> list[Port]:
        """What `run` needs: the model's inputs that are not tied."""
        return [_port(*described) for described in self._session.inputs()]

    @property
    def outputs(self) -> list[Port]:
        """What `run` gives, in order: the model's outputs that are not tied."""
        return [_port(*described) for described in self._session.outputs()]

    def run(
        self, inputs: Mapping[str, ModelInput], *, outputs: Sequence[str] | None = None
    ) -> list[Any]:
        """As `Model.run`, and keeps the new state. A call that fails leaves the old one, except
        that in a cache of fixed size the positions that it was to write may have been written.

        A tied input that is given takes the place of its state.
        """
        request = _request(self._session, self._sequences, inputs, outputs)
        return [_value(value) for value in self._session.run((*request, False))[0]]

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
