"""Writes small valid files to fuzz/corpus, for the fuzzer to start from. This needs onnx."""

import gzip
import io
import json
import math
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper, parser
from onnx.backend.test.case.node import collect_testcases

MAX_BYTES = 1024
WINDOW = "kernel=(2,2) stride=(2,1) pad=(1,0)"
# An operator with its attributes, and the shapes of its inputs after the data, which is 1x2x4x4.
OPERATORS: dict[str, list[list[int]]] = {
    f"Convolution {WINDOW} dilate=(1,2) num_filter=2 num_group=2": [[2, 1, 2, 2], [2]],
    f"Deconvolution {WINDOW} adj=(1,0) target_shape=(0,0) num_filter=2": [[2, 2, 2, 2]],
    f"Pooling {WINDOW} pool_type=avg pooling_convention=full layout=NHWC": [],
    f"Pooling {WINDOW} pool_type=lp p_value=2 global_pool=0": [],
    "FullyConnected num_hidden=2 flatten=0 no_bias=0": [[2, 4], [2]],
    "UpSampling scale=2 sample_type=nearest num_args=2": [[1, 1, 2, 2]],
    "UpSampling scale=2 sample_type=bilinear num_filter=2": [[2, 1, 4, 4]],
    "_contrib_AdaptiveAvgPooling2D output_size=(3,5)": [],
    "_contrib_BilinearResize2D height=3 scale_width=2 align_corners=0": [],
    "Pad mode=reflect pad_width=(0,0,0,0,1,2,5,0)": [],
    "InstanceNorm": [[2]] * 2,
    "BatchNorm axis=1 fix_gamma=1 output_mean_var=0 eps=1": [[2]] * 4,
    "LayerNorm axis=-1 output_mean_var=1": [[4]] * 2,
    "LRN nsize=3 beta=1": [],
    "L2Normalization mode=spatial": [],
    "LeakyReLU act_type=prelu": [[2]],
    "softmax axis=1 temperature=2 use_length=1 dtype=float16": [[1, 4, 4]],
    "SoftmaxOutput multi_output=1 preserve_shape=0": [],
    "Cast dtype=int32": [],
    "Concat dim=2 num_args=2": [[1, 2, 1, 4]],
    "Crop h_w=(2,2) offset=(1,1) center_crop=0": [],
    "Reshape shape=(0,-4,1,-1,-3,-2) reverse=0": [],
    "Reshape target_shape=(1,0,2) keep_highest=1": [],
    "SliceChannel num_outputs=2 axis=1 squeeze_axis=1": [],
    "SwapAxis dim1=1 dim2=-1": [],
    "broadcast_div": [[2, 1, 1]],
    "_rminus_scalar scalar=1": [],
    "clip a_min=0 a_max=6": [],
    "expand_dims axis=-1": [],
    "mean axis=(1,-1) keepdims=0 exclude=1": [],
    "slice begin=(0,None,3) end=(1,-1,0) step=(1,None,-2)": [],
    "slice_axis axis=2 begin=-3 end=4": [],
    "slice_like axes=(0,1)": [[1, 1]],
    "squeeze axis=0": [],
    "transpose axes=(0,3,-2,1)": [],
}
ONNX_HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1, "f" : 1]>'
# What the conformance cases lack: nested subgraphs, functions, and quantised layers that fuse.
ONNX_MODELS = [
    """g (float[2] x, bool c) => (y, all) <int64 n = {3}> {
        y, all = Loop<body = b (int64 i, bool go, float[2] s) => (bool on, t, float[2] row) {
            on = Identity(go)
            t = If<then_branch = p () => (u) { u = Add(s, x) },
                else_branch = q () => (v) { v = Concat<axis = 0>(s, s) }>(c)
            row = Neg(x)
        }>(n, c, x)
    }""",
    """g (float[2, 3] x) => (y) <int64 n = {2}> {
        parts = SplitToSequence(x)
        all = Loop<body = b (int64 i, bool go, s) => (bool on, t) {
            on = Identity(go) part = SequenceAt(parts, i) t = SequenceInsert(s, part)
        }>(n, "", parts)
        y = ConcatFromSequence<axis = 1>(all)
    }""",
    """g (float[4] x) => (y) { t = f.Outer<leak = 0.5>(x) y = f.Inner(t) }
    <domain: "f", opset_import: ["" : 21]>
    Inner <slope: float = 2.0> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
    <domain: "f", opset_import: ["" : 21, "f" : 1]>
    Outer <leak> (a) => (b) { t = f.Inner<slope: float = @leak>(a) b = Add(t, a) }""",
    """g (float[1, 2, 3, 3] x) => (y) <float s = {0.1}, uint8 z = {7}, float[2] ws = {0.5, 2},
        int8[2] wz = {0, 1}, int8[2, 2, 1, 1] w = {1, -128, 127, 4}> {
        q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)
        b = DequantizeLinear<axis = 0>(w, ws, wz)
        c = Conv<pads = [1, 0, 0, 1]>(a, b) r = Relu(c) y = QuantizeLinear(r, s, z)
    }""",
    """g (float[2, 4] x) => (y) <float[2, 2] s = {1, 2, 3, 4}, int4[4, 2] w = {1, 2, 3, 4}> {
        b = DequantizeLinear<axis = 0, block_size = 2>(w, s) y = MatMul(x, b)
    }""",
    """g (float[2, 2] x) => (y) <int8[2, 1] w = {3, -4}, int8 wz = {1}> {
        q, s, z = DynamicQuantizeLinear(x)
        p = MatMulInteger(q, w, z, wz) f = Cast<to = 1>(p) y = Mul(f, s)
    }""",
    """g (float[1, 16] x) => (y) <uint8[1, 1, 8] w = {1, 2, 3, 4, 5, 6, 7, 8}, float[1] s = {2}> {
        y = com.microsoft.MatMulNBits<K = 16, N = 1, bits = 4, block_size = 16>(x, w, s)
    }""",
]


def shape(dims: list[int]) -> bytes:
    return struct.pack(f"<i{len(dims)}q", len(dims), *dims)


def legacy_array(dims: list[int]) -> bytes:
    head = struct.pack(f"<{len(dims) + 4}i", len(dims), *dims, 1, 0, 0)
    return head + struct.pack("<f", 1) * math.prod(dims)


def params(arrays: dict[str, bytes]) -> bytes:
    count = struct.pack("<q", len(arrays))
    names = [struct.pack("<q", len(name)) + name.encode() for name in arrays]
    return b"".join([struct.pack("<2q", 0x112, 0), count, *arrays.values(), count, *names])


def mxnet_params() -> Iterator[bytes]:
    yield params({"arg:w": legacy_array([2]), "none": bytes(4)})
    for magic in [0xF993FAC9, 0xF993FACA]:
        for indices in [[], [[1]], [[0, 1, 2], [1, 0]]]:
            record = struct.pack("<2I", magic, len(indices))
            record += (shape([2]) if indices else b"") + shape([2, 2] if indices else [2])
            record += struct.pack("<3i", 1, 0, 0)
            record += b"".join(struct.pack("<i", 6) + shape([len(own)]) for own in indices)
            record += bytes(8) + b"".join(np.array(own, "<i8").tobytes() for own in indices)
            yield params({"w": record})


def mxnet() -> Iterator[bytes]:
    for line, shapes in OPERATORS.items():
        op, *attributes = line.split()
        arrays = {f"w{number}": legacy_array(dims) for number, dims in enumerate(shapes)}
        nodes: list[dict[str, object]] = [
            {"op": "null", "name": name, "inputs": []} for name in ["x", *arrays]
        ]
        inputs, settings = [[at, 0] for at in range(len(nodes))], (a.split("=") for a in attributes)
        nodes.append({"op": op, "name": "y", "inputs": inputs, "attrs": dict(settings)})
        nodes.append({"op": "relu", "name": "z", "inputs": [[len(nodes) - 1, 0]]})
        symbol = json.dumps({"nodes": nodes, "heads": [[len(nodes) - 1, 0]]}, separators=(",", ":"))
        yield symbol.encode() + b"\0" + params(arrays)


def onnx() -> Iterator[bytes]:
    """Our own models, and the conformance cases with all inputs but the first as constants.

    Of those with the same operators and attributes only one is taken, or else a short run would
    end before it had read them all.
    """
    for text in ONNX_MODELS:
        yield parser.parse_model(ONNX_HEADER + text).SerializeToString()
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    seen = set()
    for case in cases:
        if case.model is None or not case.data_sets:
            continue
        graph = case.model.graph
        form = frozenset((node.op_type, *(a.name for a in node.attribute)) for node in graph.node)
        if form in seen:
            continue
        seen.add(form)
        for port, value in list(zip(graph.input, case.data_sets[0][0], strict=False))[1:]:
            if isinstance(value, np.ndarray | np.generic):
                graph.initializer.append(numpy_helper.from_array(np.asarray(value), port.name))
            elif isinstance(value, TensorProto):
                graph.initializer.append(value)
        yield case.model.SerializeToString()


def npy() -> Iterator[bytes]:
    for array in [np.ones((2, 3), ">f4", order="F"), np.ones((), "?"), np.ones((0, 2), "<i8")]:
        np.save(file := io.BytesIO(), array)
        yield file.getvalue()


def idx() -> Iterator[bytes]:
    yield (file := struct.pack(">4I", 0x803, 2, 2, 3) + bytes(12))
    yield gzip.compress(file, mtime=0)


def safetensors() -> Iterator[bytes]:
    tensor = {"dtype": "F16", "shape": [1, 2], "data_offsets": [0, 4]}
    header = json.dumps({"__metadata__": {"a": "b"}, "w": tensor}).encode()
    yield struct.pack("<q", len(header)) + header + bytes(4)


if __name__ == "__main__":
    for seeds in [idx, mxnet, mxnet_params, npy, onnx, safetensors]:
        folder = Path(__file__).parent / "corpus" / seeds.__name__
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            if len(seed) <= MAX_BYTES:
                (folder / f"seed-{number}").write_bytes(seed)
