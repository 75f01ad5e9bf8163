"""Jobs for Debian 13's PyTorch and ONNX Runtime, which link to libdnnl. See .ci/debian.

Usage: debian_programs.py FOLDER

FOLDER holds minilm.onnx, minilm-int8.onnx and resnet18.onnx. On oneDNN, the results are saved there. On oxidnn,
each job must agree with them, and must have run on the library wherever it did on oneDNN.
"""

import ctypes
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import nn
from torch.ao.nn import quantized
from torch.utils import mkldnn

FOLDER = Path(sys.argv[1])
LIBRARY = ctypes.CDLL("libdnnl.so.3.6")


def trained(build: Callable[[], nn.Module], dims: list[int], *, narrow: bool = False) -> np.ndarray:
    """The result and the gradients of the last of three steps."""
    model, data = build(), torch.randn(dims, requires_grad=True)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(3):
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=narrow):
            result = model(data)
        result = (result[0] if isinstance(result, tuple) else result).float()
        (result * torch.randn_like(result.contiguous())).mean().backward()
        optimiser.step()
    found = [result, data.grad, *(own.grad for own in model.parameters() if own.dim() > 1)]
    return np.concatenate([(own / own.norm()).detach().flatten().numpy() for own in found])


def convolutions() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 32, 7, 2, 3),
        nn.BatchNorm2d(32),
        nn.GELU(),
        nn.Conv2d(32, 32, 3, padding=1, groups=32),
        nn.Conv2d(32, 48, 3, padding=2, dilation=2),
        nn.ConvTranspose2d(48, 16, 4, 2, 1),
        nn.Flatten(2),
        nn.Conv1d(16, 8, 5),
    )


def blocked_tensors() -> np.ndarray:
    head = [nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, 10)]
    converted = mkldnn.to_mkldnn(nn.Sequential(*convolutions()[:5], *head).eval())
    with torch.inference_mode():
        return np.asarray(converted(torch.randn(2, 3, 32, 32).to_mkldnn()).to_dense())


def quantised_layers() -> np.ndarray:
    torch.backends.quantized.engine = "onednn"
    convolution, linear = quantized.Conv2d(16, 32, 3, padding=1), quantized.Linear(14, 20)
    for layer, dims in [(convolution, [32, 16, 3, 3]), (linear, [20, 14])]:
        # Without VNNI, oneDNN's sums of two products saturate unless the weights are small.
        weights = torch.quantize_per_tensor(
            torch.randn(dims).clamp(-2, 2) / 10, 0.005, 0, torch.qint8
        )
        layer.set_weight_bias(weights, torch.randn(dims[0]))
        layer.scale, layer.zero_point = 0.04, 120
    data = torch.quantize_per_tensor(torch.randn(2, 16, 14, 14), 0.03, 128, torch.quint8)
    return np.asarray(linear(convolution(data)).dequantize())


def session(file: str, feed: dict[str, np.ndarray], provider: str = "Dnnl") -> np.ndarray:
    onnxruntime.set_default_logger_severity(3)
    model = onnxruntime.InferenceSession(FOLDER / file, providers=[f"{provider}ExecutionProvider"])
    model.disable_fallback()
    return np.asarray(model.run(None, feed)[0])


def jobs() -> Iterator[tuple[str, Callable[[], np.ndarray], float | np.ndarray]]:
    """Each with the relative error that rounding explains, or else with the exact result."""
    layers: dict[str, tuple[Callable[[], nn.Module], list[int]]] = {
        "convolutions": (convolutions, [4, 3, 32, 32]),
        "lstm": (partial(nn.LSTM, 24, 40, 2, bidirectional=True), [9, 4, 24]),
        "transformer": (partial(nn.TransformerEncoderLayer, 64, 4, 128, 0, "gelu"), [20, 4, 64]),
    }
    for name, (build, dims) in layers.items():
        yield name, partial(trained, build, dims), 1e-4
        # On a CPU without bf16, PyTorch asks oneDNN for this LSTM all the same, and fails.
        if name != "lstm" or torch.ops.mkldnn._is_mkldnn_bf16_supported():
            yield f"{name} in bf16", partial(trained, build, dims, narrow=True), 3e-2
    yield "blocked tensors", blocked_tensors, 1e-4
    yield "quantised layers", quantised_layers, 5e-3

    random = np.random.default_rng(0)
    image = random.normal(size=(1, 3, 224, 224)).astype(np.float32)
    yield "resnet18", partial(session, "resnet18.onnx", {"input": image}), 1e-4
    ids = random.integers(1000, 20000, (2, 40))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    exact = session("minilm.onnx", feed, "CPU")
    yield "minilm-int8", partial(session, "minilm-int8.onnx", feed), exact


@contextmanager
def executions() -> Iterator[set[str]]:
    """Collects the kinds of primitive that the library logs as executed."""
    kinds: set[str] = set()
    with tempfile.TemporaryFile("w+") as log:
        output = os.dup(1)
        os.dup2(log.fileno(), 1)
        LIBRARY.dnnl_set_verbose(1)
        try:
            yield kinds
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(output, 1)
        log.seek(0)
        kinds.update(line.partition(",exec,cpu,")[2].partition(",")[0] for line in log)
    kinds -= {"", "reorder"}


def distance(got: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))


def main() -> int:
    on_oxidnn, failed = "OXIDNN_ANNOUNCE" in os.environ, 0
    for name, job, standard in jobs():
        torch.manual_seed(0)
        with executions() as kinds:
            result = job()
        if not on_oxidnn:
            np.savez(FOLDER / name, result=result, kinds=list(kinds))
            continue
        wanted = np.load(FOLDER / f"{name}.npz")
        if isinstance(standard, float):
            error, tolerance = distance(result, wanted["result"]), standard
        else:
            error, tolerance = (
                distance(result, standard),
                1.1 * distance(wanted["result"], standard),
            )
        is_right = error <= tolerance and kinds >= set(wanted["kinds"])
        report = f"{name}: an error of {error:.1e}, within {tolerance:.1e};"
        print("ok" if is_right else "FAILED", report, *sorted(kinds), flush=True)
        failed += not is_right
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
