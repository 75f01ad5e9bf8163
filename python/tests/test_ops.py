"""`oxidnn.ops` beside PyTorch, and the arrays that it takes."""

import ctypes
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from comparing import error

from oxidnn import ops

X, C = (2, 4, 7, 6), (4,)
AFFINE = {"weight": torch.tensor([1.0, -2, 3, 0.5]), "bias": torch.tensor([0.0, 4, -1, 2])}
SAME_NAME = ["relu", "relu6", "elu", "selu", "gelu", "silu", "mish", "leaky_relu", "softplus"]
# Our function's name and keywords, PyTorch's function, and the shapes of the inputs.
CASES: list[tuple[str, dict[str, Any], Callable[..., Any], list[tuple[int, ...]]]] = [
    ("conv", {"stride": 2, "padding": (1, 0), "groups": 2}, lambda *a: F.conv2d(*a, 2, (1, 0), 1, 2), [X, (6, 2, 3, 3), (6,)]),
    ("conv", {"padding": "same", "dilation": 2}, partial(F.conv1d, padding=2, dilation=2), [X[:3], (2, 4, 3)]),
    ("conv", {"padding": [(0, 1), 2]}, lambda x, w: F.conv2d(F.pad(x, (2, 2, 0, 1)), w), [X, (2, 4, 3, 3)]),
    ("conv_transpose", {"stride": 2, "padding": 1, "output_padding": 1}, lambda *a: F.conv_transpose2d(*a, 2, 1, 1), [X, (4, 3, 3, 3), (3,)]),
    ("max_pool", {"kernel": 2, "ceil_mode": True}, lambda x: F.max_pool2d(x, 2, ceil_mode=True), [X]),
    ("avg_pool", {"kernel": 3, "stride": 2, "padding": 1}, lambda x: F.avg_pool2d(x, 3, 2, 1), [X]),
    ("avg_pool", {"kernel": 3, "padding": 1, "count_include_pad": False}, lambda x: F.avg_pool2d(x, 3, 3, 1, False, False), [X]),
    ("adaptive_max_pool", {"size": (3, 2)}, lambda x: F.adaptive_max_pool2d(x, (3, 2)), [X]),
    ("adaptive_avg_pool", {"size": 1}, lambda x: F.adaptive_avg_pool2d(x, 1), [X]),
    ("resize", {"size": (9, 4)}, lambda x: F.interpolate(x, (9, 4)), [X]),
    ("resize", {"size": 9, "mode": "linear"}, lambda x: F.interpolate(x, 9, mode="bilinear"), [X]),
    ("resize", {"size": 9, "mode": "linear", "align_corners": True}, lambda x: F.interpolate(x, 9, None, "bilinear", True), [X]),
    ("linear", {}, F.linear, [X, (3, 6), (3,)]),
    ("matmul", {}, torch.matmul, [X, (4, 6, 5)]),
    ("batch_norm", AFFINE, lambda x: F.batch_norm(x, None, None, *AFFINE.values(), True), [X]),
    ("batch_norm", {"mean": np.ones(4, "f"), "variance": np.full(4, 3, "f"), "eps": 1, **AFFINE}, lambda x: F.batch_norm(x, torch.ones(C), torch.full(C, 3.0), *AFFINE.values(), eps=1), [X[:3]]),
    ("layer_norm", {"axis": 2}, lambda x, *a: F.layer_norm(x, X[2:], *a), [X, X[2:], X[2:]]),
    ("layer_norm", {"bias": np.ones(6, "f")}, lambda x: F.layer_norm(x, [6]) + 1, [X]),
    ("local_response_norm", {"size": 2, "alpha": 1}, lambda x: F.local_response_norm(x, 2, 1), [X]),
    ("softmax", {"axis": 1}, lambda x: x.softmax(1), [X]),
    ("log_softmax", {}, lambda x: x.log_softmax(-1), [X]),
    ("cross_entropy", {"labels": [2, 0], "label_smoothing": 0.1}, lambda x: F.cross_entropy(x, torch.tensor([2, 0]), label_smoothing=0.1), [(2, 3)]),
    ("reduce", {"how": "sum"}, torch.sum, [X]),
    ("reduce", {"how": "mean", "axis": (0, -1), "keepdims": True}, lambda x: x.mean((0, -1), True), [X]),
    ("reduce", {"how": "max", "axis": 1}, lambda x: x.amax(1), [X]),
    ("reduce", {"how": "min", "axis": 1}, lambda x: x.amin(1), [X]),
    ("reduce", {"how": "product", "axis": 1}, lambda x: x.prod(1), [X]),
    ("reduce", {"how": "l1"}, lambda x: x.norm(1), [X]),
    ("reduce", {"how": "l2"}, torch.norm, [X]),
    ("take", {"indices": [-1, 0], "axis": 1}, lambda x: x[:, [-1, 0]], [X]),
    ("clip", {"max": 0.5}, lambda x: x.clamp(max=0.5), [X]),
    ("gelu", {"approximate": "tanh"}, partial(F.gelu, approximate="tanh"), [X]),
    ("hard_sigmoid", {}, F.hardsigmoid, [X]),
    ("hard_swish", {}, F.hardswish, [X]),
    ("prelu", {}, F.prelu, [(2, 4, 3, 4), C]),
    ("prelu", {}, lambda x, slopes: F.prelu(x, slopes.flatten()), [X, (4, 1, 1)]),
    *((name, {}, getattr(F, name), [X]) for name in SAME_NAME),
    *((name, {}, getattr(torch, name), [X]) for name in ["sigmoid", "tanh", "exp", "log", "erf"]),
    *((name, {}, getattr(torch, name), [X, (7, 1)]) for name in ["add", "subtract", "multiply", "divide", "maximum", "minimum"]),
]  # fmt: skip


@pytest.mark.parametrize("name, keywords, theirs, shapes", CASES)
def test_operator(
    name: str, keywords: dict[str, Any], theirs: Callable[..., Any], shapes: list[tuple[int, ...]]
) -> None:
    inputs = [torch.randn(shape) for shape in shapes]
    for given in [inputs, [input.numpy() for input in inputs]]:
        got = getattr(ops, name)(*given, **keywords)
        assert type(got) is np.ndarray and got.flags.writeable
        wanted = theirs(*inputs).numpy()
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)


def test_every_operator_is_tested_and_documented() -> None:
    # The tests of sequences have these.
    elsewhere = {"attention", "rotary", "rnn", "lstm", "gru", "gated", "add_and_norm", "rms_norm"}
    elsewhere |= {"group_norm", "instance_norm"}
    assert {case[0] for case in CASES} | {"concatenate", "top_k"} | elsewhere == set(ops.__all__)
    assert all(getattr(ops, name).__doc__ for name in ops.__all__)


def test_gelu_refuses_an_unknown_approximation() -> None:
    with pytest.raises(ValueError, match="'none' or 'tanh'"):
        ops.gelu(np.ones(2, "f"), approximate=True)


def test_nearest_resizing_picks_pytorchs_pixels() -> None:
    for before in range(1, 51):
        x = torch.arange(before, dtype=torch.float32).reshape(1, 1, before)
        for after in range(1, 51):
            assert ops.resize(x, after).tolist() == F.interpolate(x, after).tolist()


def test_top_k() -> None:
    assert ops.top_k([1, np.nan, 0], 2, largest=False)[1].tolist() == [2, 0]
    values, indices = ops.top_k([[3, 9, 1, 4]], 2)
    assert (values.tolist(), indices.tolist()) == ([[9, 4]], [[1, 3]])
    assert ops.top_k([3, 9, 1], 1, largest=False)[1].tolist() == [2]


def arrays() -> dict[str, Any]:
    grid = np.arange(-12, 12, dtype=np.float32).reshape(2, 3, 4)
    records = np.zeros(5, [("flag", np.uint8), ("value", np.float32)])
    records["value"] = range(5)
    return {
        "transposed": grid.T,
        "backwards, with gaps": grid[::-1, 1:, ::-2],
        "broadcast and read-only": np.broadcast_to(grid[0, 0], (3, 2, 4)),
        "overlapping": np.lib.stride_tricks.sliding_window_view(grid.ravel(), 3),
        "big-endian": grid.astype(">f4"),
        "unaligned": np.frombuffer(b"\0" + grid.tobytes(), np.float32, offset=1),
        "a field": records["value"],
        "no axes": np.array(2, np.float32),
        "a scalar": np.float32(2),
        "empty": grid[:, :0],
        **{
            name: grid.astype(np.int8).astype(name) for name in ["f2", "f8", "i1", "u1", "i4", "i8"]
        },
    }


@pytest.mark.parametrize("name", arrays())
def test_any_numpy_array(name: str) -> None:
    array = arrays()[name]
    np.testing.assert_array_equal(ops.add(array, array), np.asarray(array + array), strict=True)
    np.testing.assert_array_equal(ops.multiply(2, array), np.asarray(2 * array), strict=True)


def test_a_result_is_its_own_memory_and_inputs_are_given_back() -> None:
    array = np.array([True, False])
    references = sys.getrefcount(array)
    result = ops.concatenate([array])
    assert result.tolist() == [True, False] and not np.shares_memory(result, array)
    with pytest.raises(ValueError):
        ops.concatenate([array], axis=3)
    assert sys.getrefcount(array) == references


def test_pytorch_s_bfloat16_comes_back_as_float32() -> None:
    input = torch.randn(X).bfloat16()
    assert error(ops.relu(input), input.relu()) == 0 and ops.relu(input).dtype == np.float32


def test_numpy_s_bfloat16_keeps_its_type():
    values = np.arange(-12, 12, dtype=np.float32).reshape(4, 6) / 4
    array = values.astype(ml_dtypes.bfloat16)
    unaligned = np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(4, 6)
    for given in [array, array.T, array[::-1, ::2], array[:0], array[2, 3], unaligned]:
        got = ops.relu(given)
        assert got.dtype == ml_dtypes.bfloat16 and got.shape == given.shape
        assert got.tolist() == np.maximum(given.astype(np.float32), 0).tolist()

    exact = (values @ values.T).astype(ml_dtypes.bfloat16)
    assert ops.linear(array, array).tolist() == exact.tolist()
    largest, indices = ops.top_k(array, 1)
    assert (largest.dtype, indices.dtype) == (array.dtype, np.int64)
    with pytest.raises(ValueError, match="u16"):
        ops.relu(np.ones(3, np.uint16))
    with pytest.raises(TypeError):
        ops.relu(np.ones(3, ml_dtypes.float8_e4m3fn))


@pytest.mark.parametrize("labels", [[2, -100, 0, -100], [-100] * 4])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_cross_entropy_ignores_the_label_that_pytorch_does(labels, smoothing):
    logits, labels = torch.randn(4, 3), torch.tensor(labels)
    for given, options in [(labels, {}), (labels.clamp(min=1), {"ignore_index": 1})]:
        got = ops.cross_entropy(logits, given, label_smoothing=smoothing, **options)
        expected = F.cross_entropy(logits, given, label_smoothing=smoothing, **options)
        np.testing.assert_allclose(got, expected.numpy(), rtol=1e-5)
    with pytest.raises(ValueError, match="label -100"):
        ops.cross_entropy(logits, labels, ignore_index=1)


class Header(ctypes.Structure):
    """DLPack's `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


class Legacy:
    """A producer from before version 1, with null strides and a byte offset."""

    def __init__(self, array: Any, device_type: int = 1) -> None:
        self.array, self.device_type = array, device_type

    def __dlpack__(self) -> Any:
        capsule = self.array.__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
        header = Header.from_address(pointer(capsule, b"dltensor"))
        header.data, header.byte_offset = header.data - 8, 8
        header.strides, header.device_type = None, self.device_type
        return capsule


def test_a_legacy_producer() -> None:
    array = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
    assert ops.relu(Legacy(array)).tolist() == [[0, 0, 0], [0, 1, 2]]
    assert ops.reduce(Legacy(array), "sum") == -3
    with pytest.raises(BufferError, match="not the CPU"):
        ops.relu(Legacy(array, device_type=2))


def test_an_unaligned_tensor() -> None:
    memory = bytearray(b"\0" + np.array([-1, 2, 3], np.float32).tobytes())
    tensor = torch.frombuffer(memory, dtype=torch.float32, offset=1)
    assert ops.relu(tensor).tolist() == [0, 2, 3] and ops.relu(tensor[::2]).tolist() == [0, 3]


IMAGE, WEIGHT = np.ones(X, np.float32), np.ones((2, 4, 3, 3), np.float32)


@pytest.mark.parametrize(
    "call, exception, message",
    [
        (lambda: ops.conv(IMAGE, WEIGHT[:, :3]), ValueError, "convolution"),
        (lambda: ops.conv(IMAGE[0, 0], WEIGHT), ValueError, "spatial axes"),
        (lambda: ops.conv(IMAGE, WEIGHT, stride=-1), ValueError, "stride"),
        (lambda: ops.conv(IMAGE, WEIGHT, stride=(1, 1, 1)), ValueError, "stride"),
        (lambda: ops.conv(IMAGE, WEIGHT, stride=1.5), TypeError, "float"),
        (lambda: ops.conv(IMAGE, WEIGHT, padding="full"), ValueError, "full"),
        (lambda: ops.conv(IMAGE.astype(float), WEIGHT), ValueError, "f64"),
        (lambda: ops.linear(IMAGE, WEIGHT), ValueError, "linear"),
        (lambda: ops.resize(IMAGE, 1 << 18), ValueError, "limit"),
        (lambda: ops.reduce(IMAGE, "median"), ValueError, "median"),
        (lambda: ops.take(IMAGE, [2]), ValueError, "gather"),
        (lambda: ops.concatenate([]), ValueError, "no input"),
        (lambda: ops.relu(torch.ones(2, dtype=torch.complex64)), TypeError, "64 bits"),
        (lambda: ops.relu("text"), TypeError, "real numbers"),
    ],
)
def test_errors(call: Callable[[], Any], exception: type[Exception], message: str) -> None:
    with pytest.raises(exception, match=message):
        call()
