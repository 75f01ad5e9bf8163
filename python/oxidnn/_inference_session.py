"""ONNX Runtime's interface, on `Model`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxidnn._model import Model, ModelInput, Port

_CPU = "CPUExecutionProvider"
_ONNX_TYPES = {"float32": "float", "float64": "double"}
# What would change the result or what is written, if it were not at its default.
_REFUSED_SESSION_OPTIONS = ("optimized_model_filepath", "enable_profiling")
_REFUSED_CONFIG_ENTRIES = (
    "session.set_denormal_as_zero",
    "optimization.enable_gelu_approximation",
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
    "session.model_external_initializers_file_folder_path",
)


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as ONNX Runtime describes it."""

    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None]
    """For each axis its size, or else its name, or else `None`."""


@dataclass(frozen=True)
class ModelMetadata:
    """`Metadata`, under ONNX Runtime's names."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _node_arg(port: Port) -> NodeArg:
    element = "undefined" if port.dtype is None else port.dtype.name
    described = f"tensor({_ONNX_TYPES.get(element, element)})"
    described = f"seq({described})" if port.is_sequence else described
    described = f"optional({described})" if port.is_optional else described
    axes = zip(port.shape or (), port.axis_names, strict=True)
    shape = [name if size is None else size for size, name in axes]
    return NodeArg(port.name, described, [] if port.is_sequence else shape)


def _fitted(port: Port | None, value: ModelInput) -> ModelInput:
    """ONNX Runtime gives a list the input's type, and takes one element in any shape as a scalar."""
    if port is None or port.is_sequence:
        return value
    if isinstance(value, list):
        value = np.array(value, port.dtype)
    if port.shape == () and isinstance(value, np.ndarray) and value.size == 1:
        return value.reshape(())
    return value


def _refuse(what: str) -> NotImplementedError:
    return NotImplementedError(f"oxidnn.InferenceSession does not support {what}")


def _config_entry(options: Any, key: str) -> str:
    try:
        return str(options.get_session_config_entry(key))
    except (AttributeError, RuntimeError):
        # ONNX Runtime raises for a key that is not set.
        return ""


def _check_options(options: Any) -> None:
    if options is not None and not hasattr(options, "intra_op_num_threads"):
        raise TypeError(f"sess_options should be SessionOptions, not {type(options).__name__}")
    for name in _REFUSED_SESSION_OPTIONS:
        if getattr(options, name, None):
            raise _refuse(f"the session option {name}")
    if hasattr(options, "has_providers") and options.has_providers():
        raise _refuse("providers in the session options")
    for key in _REFUSED_CONFIG_ENTRIES:
        if _config_entry(options, key) not in ("", "0"):
            raise _refuse(f"the session option {key}")


def _check_providers(providers: Sequence[str | tuple[str, Any]]) -> None:
    for provider in providers:
        name = provider if isinstance(provider, str) else provider[0]
        if name != _CPU:
            raise _refuse(f"the provider {name}, but only {_CPU}")


class InferenceSession:
    """Takes the place of `onnxruntime.InferenceSession` on the CPU.

    Of `sess_options`, `intra_op_num_threads` is obeyed. Options that only tune ONNX Runtime's own
    speed, memory or logging have no effect, and nor have the CPU provider's. Other providers, and
    options that would change the result or write a file, raise `NotImplementedError`. But
    ONNX Runtime shows nobody what was given to `add_initializer`, so that cannot be refused.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: Iterable[str] | None = None,
        enable_fallback: bool = True,
    ) -> None:
        _check_options(sess_options)
        _check_providers(providers or [])
        threads = getattr(sess_options, "intra_op_num_threads", 0)
        self._model = Model(path_or_bytes, threads=threads if threads > 0 else None)
        self._ports = {port.name: port for port in self._model.inputs + self._model.defaults}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ModelInput],
        run_options: Any = None,
    ) -> list[Any]:
        """The outputs of these names, or all of them. See `Model.run`."""
        if getattr(run_options, "terminate", False):
            raise RuntimeError("the run options say to terminate")
        feed = {name: _fitted(self._ports.get(name), value) for name, value in input_feed.items()}
        return self._model.run(feed, outputs=output_names or None)

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self._model.defaults]

    def get_providers(self) -> list[str]:
        return [_CPU]

    def get_modelmeta(self) -> ModelMetadata:
        own = self._model.metadata
        return ModelMetadata(
            producer_name=own.producer,
            graph_name=own.graph_name,
            domain=own.domain,
            description=own.description,
            graph_description=own.graph_description,
            version=2**63 - 1 if own.version is None else own.version,
            custom_metadata_map=own.entries,
        )
