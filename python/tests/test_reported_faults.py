"""Faults that people met on other engines or on this one, each reduced to a tiny model.

Every expected value comes from the NumPy in this file. Unless a comment says otherwise, both ONNX
Runtime 1.32 (optimisations off) and onnx 1.24's ReferenceEvaluator give the same.
"""

import re

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

import oxidnn


@pytest.fixture
def rng(request):
    return np.random.default_rng(list(request.node.name.removeprefix("test_").encode()))


def declare(name, x, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def check(nodes, inputs, constants, outputs, *, opset=17, functions="", tolerance=None):
    """`tolerance` is relative and absolute."""
    model = onnx.parser.parse_model(f"graph () => () {{ {nodes} }} {functions}")
    domains = dict.fromkeys(re.findall(r"= ([a-z.]+)\.[A-Z]", nodes), 1)
    for domain, version in ({"": opset} | domains).items():
        model.opset_import.add(domain=domain, version=version)
    model.ir_version = helper.find_min_ir_version_for(model.opset_import[:1])
    listed = inputs | (constants if model.ir_version < 4 else {})
    model.graph.input.extend(declare(name, x, x.shape) for name, x in listed.items())
    model.graph.output.extend(declare(name, x, [None] * x.ndim) for name, x in outputs.items())
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()
    )
    results = oxidnn.Model(model.SerializeToString()).run(inputs)
    for got, wanted in zip(results, outputs.values(), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        rtol, atol = tolerance or ((1e-3, 1e-4) if wanted.dtype.kind == "f" else (0, 0))
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol, atol)


def f32(x):
    return np.asarray(x, np.float32)


def f16(x):
    return np.asarray(x, np.float16)


def i64(x):
    return np.asarray(x, np.int64)


def normal(rng, *shape):
    return f32(rng.standard_normal(shape))


def sigmoid(x):
    return np.asarray(1 / (1 + np.exp(-x)))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def conv(x, w, pad=0):
    x = np.pad(x.astype(float), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    return np.asarray(
        np.einsum("nchwij,ocij->nohw", sliding_window_view(x, w.shape[2:], (2, 3)), w)
    )


# Resize. A tie is a position that lies exactly on the border between two choices.


def test_resize_tf_half_pixel_ties(rng):
    """A position that is exactly a whole number is not floored to the pixel before it."""
    # The ReferenceEvaluator lacks this mode.
    x = normal(rng, 1, 2, 14, 20)
    rows, columns = ((2 * np.arange(m) + 1) * n // (2 * m) for n, m in [(14, 9), (20, 22)])
    nodes = """y = Resize <mode = "nearest", nearest_mode = "floor",
        coordinate_transformation_mode = "tf_half_pixel_for_nn"> (x, none, none, sizes)"""
    constants = {"none": f32([]), "sizes": i64([1, 2, 9, 22])}
    check(nodes, {"x": x}, constants, {"y": x[:, :, rows][..., columns]}, opset=11)


def test_resize_channels_last_after_conv(rng):
    """Ties go to the lower neighbour by default, also where the resized axes are 1 and 2."""
    # The ReferenceEvaluator misses the tie by a rounding error.
    x, w = normal(rng, 1, 3, 20, 14), normal(rng, 4, 3, 1, 1)
    rows, columns = (((2 * np.arange(m) + 1) * n - 1) // (2 * m) for n, m in [(20, 14), (14, 17)])
    nodes = """c = Conv (x, w)
        t = Transpose <perm = [0, 2, 3, 1]> (c)
        y = Resize <mode = "nearest"> (t, "", "", sizes)"""
    y = conv(x, w).transpose(0, 2, 3, 1)[:, rows][:, :, columns]
    check(nodes, {"x": x}, {"w": w, "sizes": i64([1, 14, 17, 4])}, {"y": f32(y)})


def test_resize_scales_in_either_layout(rng):
    """Scales of 22/26 and 46/14 pick the same pixels in channels-last as in channels-first."""
    # Taken exactly, these f32 scales miss the tie, and the ReferenceEvaluator does so. Dividing in
    # f32, as ONNX Runtime does, hits it.
    x = normal(rng, 1, 3, 26, 14)
    y = x[:, :, np.arange(22) * 26 // 22][..., np.arange(46) * 14 // 46]
    resize = """Resize <mode = "nearest", nearest_mode = "floor",
        coordinate_transformation_mode = "asymmetric">"""
    nodes = f'first = {resize} (x, "", nchw)  last = {resize} (t, "", nhwc)'
    constants = {"nchw": f32([1, 1, 22 / 26, 46 / 14]), "nhwc": f32([1, 22 / 26, 46 / 14, 1])}
    inputs = {"x": x, "t": x.transpose(0, 2, 3, 1)}
    check(nodes, inputs, constants, {"first": y, "last": y.transpose(0, 2, 3, 1)})


# Half precision. ONNX allows f16 between nodes, but models rely on the f32 that CPU engines use.


def test_f16_rms_norm_outlier(rng):
    """A spelled-out RMS norm survives a value of 700, whose square exceeds f16."""
    # The ReferenceEvaluator keeps f16 between nodes, and overflows.
    x = f16(normal(rng, 2, 32))
    x[0, 5] = 700
    nodes = """p = Pow (x, two)  m = ReduceMean <axes = [-1]> (p)  e = Add (m, epsilon)
        r = Sqrt (e)  y = Div (x, r)"""
    y = x / np.sqrt((f32(x) ** 2).mean(-1, keepdims=True) + 1e-4)
    constants = {"two": f16(2), "epsilon": f16(1e-4)}
    check(nodes, {"x": x}, constants, {"y": f16(y)}, tolerance=(5e-3, 1e-3))


def test_f16_layer_norm_outlier(rng):
    """A spelled-out layer norm survives a value of 700, also if it multiplies by a reciprocal."""
    # The ReferenceEvaluator keeps f16 between nodes, and overflows.
    x = f16(normal(rng, 2, 32))
    x[1, 9] = 700
    nodes = """mean = ReduceMean <axes = [-1]> (x)  d = Sub (x, mean)  p = Mul (d, d)
        v = ReduceMean <axes = [-1]> (p)  e = Add (v, epsilon)  r = Sqrt (e)
        inverse = Reciprocal (r)  y = Mul (d, inverse)"""
    d = f32(x) - f32(x).mean(-1, keepdims=True)
    y = d / np.sqrt((d**2).mean(-1, keepdims=True) + 1e-4)
    check(nodes, {"x": x}, {"epsilon": f16(1e-4)}, {"y": f16(y)}, tolerance=(5e-3, 2e-3))


def test_f16_lowest_mask(rng):
    """Negative scores plus a whole row of -65504 give finite probabilities, not NaN."""
    # The ReferenceEvaluator keeps f16 between nodes, and overflows.
    scores, mask = f16(rng.integers(-22, -17, (3, 6))), f16(np.zeros((3, 6)))
    mask[0, 4:] = mask[2] = -65504
    y = softmax(f32(scores) + f32(mask))
    nodes = "s = Add (scores, mask)  y = Softmax (s)"
    check(nodes, {"scores": scores, "mask": mask}, {}, {"y": f16(y)}, tolerance=(5e-3, 1e-3))


def test_f16_pow_negative_exponent(rng):
    """300 to the power of -2 is 1.1e-5, although 300 squared exceeds f16."""
    x = f16([300, -400, 2, 0.5])
    y = f16(f32(x) ** -2)
    check("y = Pow (x, e)", {"x": x}, {"e": f16(-2)}, {"y": y}, tolerance=(2e-3, 1e-7))


# Values that are not finite.


def test_topk_smallest_with_nan(rng):
    """NaN counts as the largest value, so it is not among the smallest."""
    nodes, x = "values, indices = TopK <largest = 0> (x, k)", f32([1, np.nan, 0, 2])
    check(nodes, {"x": x}, {"k": i64([2])}, {"values": f32([0, 1]), "indices": i64([2, 0])})


def test_conv_nan_stays_in_its_windows(rng):
    """An infinity or a NaN reaches only the outputs whose window covers it."""
    x, w = normal(rng, 1, 64, 56, 56), normal(rng, 64, 64, 3, 3) / 24
    x[0, 7, 21, 30], x[0, 40, 45, 10] = np.inf, np.nan
    nodes = "y = Conv <pads = [1, 1, 1, 1]> (x, w)"
    check(nodes, {"x": x}, {"w": w}, {"y": f32(conv(x, w, 1))}, tolerance=(1e-3, 1e-3))


# Files and types.


def test_initializer_overridden(rng):
    """An initializer that is also an input is only a default, which a given value replaces."""
    x, w, gain = normal(rng, 2, 4), normal(rng, 4, 3), f32([2, -1, 0.5])
    nodes, constants = "p = MatMul (x, w)  y = Mul (p, gain)", {"w": w, "gain": f32([1, 1, 1])}
    check(nodes, {"x": x, "gain": gain}, constants, {"y": x @ w * gain})


def test_opset7_batchnorm_upsample(rng):
    """Opset 7 is read, with BatchNormalization's `spatial` and Upsample's scales as attributes."""
    # The ReferenceEvaluator cannot run it.
    x, (gain, bias, mean), var = normal(rng, 1, 2, 3, 4), normal(rng, 3, 2), f32([0.5, 2])
    nodes = """n = BatchNormalization <spatial = 1> (x, gain, bias, mean, var)
        y = Upsample <mode = "nearest", scales = [1.0, 1.0, 2.0, 3.0]> (n)"""
    n = ((x.transpose(0, 2, 3, 1) - mean) / np.sqrt(var + 1e-5) * gain + bias).transpose(0, 3, 1, 2)
    constants = {"gain": gain, "bias": bias, "mean": mean, "var": var}
    check(nodes, {"x": x}, constants, {"y": n.repeat(2, 2).repeat(3, 3)}, opset=7)


def test_opset8_small_classifier(rng):
    """Opset 8 is read, and weights that its files must list as inputs need not be given."""
    x, w, v = normal(rng, 1, 1, 6, 6), normal(rng, 2, 1, 3, 3), normal(rng, 8, 3)
    nodes = """c = Conv (x, w)  m = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c)
        f = Reshape (m, shape)  y = MatMul (f, v)"""
    y = conv(x, w).reshape(2, 2, 2, 2, 2).max((2, 4)).reshape(1, 8) @ v
    check(nodes, {"x": x}, {"w": w, "shape": i64([1, 8]), "v": v}, {"y": f32(y)}, opset=8)


def test_f64_conv_softmax(rng):
    """A model in f64 runs, and keeps the precision of f64."""
    # ONNX Runtime has no Conv in f64.
    x, w = rng.standard_normal((1, 2, 4, 6)), rng.standard_normal((3, 2, 3, 3))
    nodes, y = "c = Conv (x, w)  t = Tanh (c)  y = Softmax (t)", softmax(np.tanh(conv(x, w)))
    check(nodes, {"x": x}, {"w": w}, {"y": y}, tolerance=(1e-11, 1e-13))


def test_int16_audio(rng):
    """Samples in int16 go in and come out."""
    x = np.array([[-32768, -301, 0, 7, 12345, 32767]], np.int16)
    nodes = """f = Cast <to = 1> (x)  g = Mul (f, gain)  c = Clip (g, low, high)
        y = Cast <to = 5> (c)"""
    constants = {"gain": f32(2), "low": f32(-32768), "high": f32(32767)}
    check(nodes, {"x": x}, constants, {"y": (f32(x) * 2).clip(-32768, 32767).astype(x.dtype)})


def test_unsupported_node_unused(rng):
    """A node that no output needs does not stop the model, whatever its operator."""
    x = normal(rng, 2, 3)
    nodes = "unused = ai.onnx.ml.Binarizer (x)  also_unused = Neg (unused)  y = Relu (x)"
    check(nodes, {"x": x}, {}, {"y": np.maximum(x, 0)})


# Quantisation.


def test_matmulinteger_extremes(rng):
    """Sums of 255 times -128 or 127 are exact on every instruction set, for one row or many."""
    # ONNX Runtime is known to saturate here on AVX2 without VNNI.
    a, b = np.full((5, 70), 255, np.uint8), rng.choice(np.array([-128, 127], np.int8), (70, 19))
    a[1:] -= rng.integers(0, 9, (4, 70), np.uint8)
    nodes = "many = MatMulInteger (a, b, za, zb)  one = MatMulInteger (row, b, za, zb)"
    constants = {"b": b, "za": np.array(3, np.uint8), "zb": np.array(-20, np.int8)}
    y = (a.astype(np.int32) - 3) @ (b.astype(np.int32) + 20)
    check(nodes, {"a": a, "row": a[:1]}, constants, {"many": y, "one": y[:1]})


def test_qlinearconv_padding_per_channel(rng):
    """Padding stands for the zero point, and each output channel has its own scale."""
    x = rng.integers(190, 256, (1, 5, 6, 7), np.uint8)
    w = rng.integers(-128, 128, (4, 5, 3, 3), np.int8)
    bias, sw = rng.integers(-900, 900, 4, np.int32), f32([0.002, 0.004, 0.007, 0.03])
    sums = conv(f32(x) - 215, w, 1) + bias[:, None, None]
    y = (np.rint(sums * sw[:, None, None] * 0.05 / 0.04) + 120).clip(0, 255).astype(np.uint8)
    nodes = "y = QLinearConv <pads = [1, 1, 1, 1]> (x, sx, zx, w, sw, zw, sy, zy, bias)"
    constants = {"sx": f32(0.05), "zx": np.array(215, np.uint8), "w": w, "sw": sw, "bias": bias}
    constants |= {"zw": np.zeros(4, np.int8), "sy": f32(0.04), "zy": np.array(120, np.uint8)}
    check(nodes, {"x": x}, constants, {"y": y}, tolerance=(0, 1))


def test_dynamic_quantize_ties(rng):
    """The zero point and the values both round ties to even."""
    x = f32([-20.25, 107.25, 0.25, 0.75, 1.25, -0.25, -1.25, 0])
    y, zero = (np.rint(x * 2) + 40).astype(np.uint8), np.array(40, np.uint8)
    nodes = "y, scale, zero = DynamicQuantizeLinear (x)"
    check(nodes, {"x": x}, {}, {"y": y, "scale": f32(0.5), "zero": zero})


def test_dequantize_blocks_on_last_axis(rng):
    """Neighbours share a block's scale and zero point, and the last block may be short."""
    x, zero = rng.integers(-128, 128, (2, 3, 10), np.int8), rng.integers(-9, 9, (2, 3, 3), np.int8)
    scale, block = f32(rng.uniform(0.1, 2, (2, 3, 3))), np.arange(10) // 4
    nodes = "y = DequantizeLinear <axis = 2, block_size = 4> (x, scale, zero)"
    y = (f32(x) - zero[..., block]) * scale[..., block]
    check(nodes, {"x": x}, {"scale": scale, "zero": zero}, {"y": y}, opset=21)


def test_matmulnbits_odd_k(rng):
    """A short last block ignores its filling, and each column's zero points start a new byte."""
    # The ReferenceEvaluator lacks the operator. OpenVINO gives the same.
    x, scales = normal(rng, 3, 37), f32(rng.uniform(0.02, 0.1, (5, 3)))
    codes, zeros = rng.integers(0, 16, (5, 48), np.uint8), rng.integers(0, 16, (5, 4), np.uint8)
    block = np.arange(37) // 16
    y = x @ ((f32(codes[:, :37]) - zeros[:, block]) * scales[:, block]).T
    b, z = (own[:, ::2] | own[:, 1::2] << 4 for own in (codes, zeros))
    nodes = "y = com.microsoft.MatMulNBits <K = 37, N = 5, bits = 4, block_size = 16> (x, b, s, z)"
    check(nodes, {"x": x}, {"b": b.reshape(5, 3, 8), "s": scales, "z": z}, {"y": y})


# Attention.


def test_attention_fully_masked_row(rng):
    """A query that may see no key gives zeros: neither NaN nor the mean of the values."""
    q, k, v = normal(rng, 1, 2, 3, 4), normal(rng, 1, 2, 5, 4), normal(rng, 1, 2, 5, 4)
    mask = np.array([[1, 1, 0, 1, 0], [0, 0, 0, 0, 0], [0, 0, 0, 0, 1]], bool)
    y = softmax(np.where(mask, q @ k.mT / 2, -1e30)) @ v * mask.any(-1, keepdims=True)
    inputs = {"q": q, "k": k, "v": v, "mask": mask}
    check("y = Attention (q, k, v, mask)", inputs, {}, {"y": f32(y)}, opset=23)


def test_attention_groups_with_past(rng):
    """Neighbouring query heads share a key head, and the causal mask starts after the past."""
    q, keys, values = normal(rng, 1, 6, 2, 4), normal(rng, 1, 2, 5, 4), normal(rng, 1, 2, 5, 4)
    scores = np.where(np.tri(2, 5, 3, bool), q @ keys.repeat(3, 1).mT / 2, -np.inf)
    y = f32(softmax(scores) @ values.repeat(3, 1))
    nodes = 'y, keys, values = Attention <is_causal = 1> (q, k, v, "", past_k, past_v)'
    inputs = {"q": q, "k": keys[:, :, 3:], "v": values[:, :, 3:]}
    inputs |= {"past_k": keys[:, :, :3], "past_v": values[:, :, :3]}
    check(nodes, inputs, {}, {"y": y, "keys": keys, "values": values}, opset=23)


def test_rotary_interleaved_partial(rng):
    """Neighbouring pairs turn by their position's angles, and the rest of the head is kept."""
    x, angles, positions = normal(rng, 2, 2, 3, 26), normal(rng, 9, 11), i64([[4, 5, 6], [8, 0, 2]])
    turned = (x[..., 0:22:2] + 1j * x[..., 1:22:2]) * np.exp(1j * angles[positions][:, None])
    y = x.copy()
    y[..., 0:22:2], y[..., 1:22:2] = turned.real, turned.imag
    nodes = "y = RotaryEmbedding <interleaved = 1, rotary_embedding_dim = 22> (x, cos, sin, at)"
    constants = {"cos": np.cos(angles), "sin": np.sin(angles)}
    check(nodes, {"x": x, "at": positions}, constants, {"y": y}, opset=23)


# Recurrent layers and control flow.


def test_lstm_bidirectional_lengths(rng):
    """The backward pass starts at each sequence's own end, and outputs beyond that are zero."""
    # The ReferenceEvaluator ignores the lengths.
    x, lengths = normal(rng, 4, 3, 2), np.array([2, 4, 1], np.int32)
    w, r, b = normal(rng, 2, 12, 2), normal(rng, 2, 12, 3), normal(rng, 2, 24)
    y, h, c = f32(np.zeros((4, 2, 3, 3))), f32(np.zeros((2, 3, 3))), f32(np.zeros((2, 3, 3)))
    for way, n in np.ndindex(2, 3):
        for t in range(lengths[n])[:: -1 if way else 1]:
            sums = w[way] @ x[t, n] + r[way] @ h[way, n] + b[way, :12] + b[way, 12:]
            enter, leave, forget, new = np.split(sums, 4)
            c[way, n] = sigmoid(forget) * c[way, n] + sigmoid(enter) * np.tanh(new)
            y[t, way, n] = h[way, n] = sigmoid(leave) * np.tanh(c[way, n])
    nodes = 'y, h, c = LSTM <hidden_size = 3, direction = "bidirectional"> (x, w, r, b, lengths)'
    inputs = {"x": x, "lengths": lengths}
    check(nodes, inputs, {"w": w, "r": r, "b": b}, {"y": y, "h": h, "c": c})


def test_gru_linear_before_reset_no_bias(rng):
    """With linear_before_reset, the reset gate scales the product, also without a bias."""
    x, w, r = normal(rng, 3, 4, 2), normal(rng, 1, 15, 2), normal(rng, 1, 15, 5)
    h = f32(np.zeros((4, 5)))
    for step in x:
        (xz, xr, xn), (hz, hr, hn) = np.split(step @ w[0].T, 3, 1), np.split(h @ r[0].T, 3, 1)
        keep = sigmoid(xz + hz)
        h = keep * h + (1 - keep) * np.tanh(xn + sigmoid(xr + hr) * hn)
    nodes = '"", h = GRU <hidden_size = 5, linear_before_reset = 1> (x, w, r)'
    check(nodes, {"x": x}, {"w": w, "r": r}, {"h": h[None]})


def test_loop_zero_trips(rng):
    """A loop that never runs gives back its initial state, and a stack of no rows."""
    # The ReferenceEvaluator cannot run it.
    x = normal(rng, 2, 3)
    nodes = """last, stack = Loop <body = body (int64 i, bool go, float[2, 3] state)
            => (bool again, float[2, 3] next, float[2, 3] row) {
            again = Identity (go)  next = Add (state, state)  row = Neg (state)
        }> (trips, yes, x)
        y = Add (last, x)"""
    outputs = {"y": 2 * x, "stack": f32(np.zeros((0, 2, 3)))}
    check(nodes, {"x": x, "trips": i64(0)}, {"yes": np.array(True)}, outputs)


def test_if_nested_outer_values(rng):
    """A branch within a branch reads values from two levels up, even after their last other use."""
    x, w = normal(rng, 2, 3), normal(rng, 3)
    nodes = """kept = Relu (x)  later = Sigmoid (kept)
        y = If <then_branch = a () => (float[2, 3] inner) {
            shifted = Add (later, w)
            inner = If <then_branch = b () => (float[2, 3] p) { p = Neg (shifted) },
                else_branch = c () => (float[2, 3] q) { q = Mul (shifted, kept) }> (second)
        }, else_branch = d () => (float[2, 3] other) { other = Identity (x) }> (first)"""
    inputs, kept = {"x": x, "first": np.array(True), "second": np.array(False)}, np.maximum(x, 0)
    check(nodes, inputs, {"w": w}, {"y": (sigmoid(kept) + w) * kept})


def test_function_passes_attribute_on(rng):
    """An attribute reaches a function within a function, under another name in each."""
    # The ReferenceEvaluator cannot run it.
    x = normal(rng, 8)
    functions = """<domain: "local", opset_import: ["" : 17]>
        Inner <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }
        <domain: "local", opset_import: ["" : 17, "local" : 1]>
        Outer <leak> (a) => (b) { t = local.Inner <slope: float = @leak> (a)  b = Neg (t) }"""
    nodes = "t = local.Outer <leak = 0.5> (x)  y = local.Outer <leak = 0.25> (t)"
    check(nodes, {"x": x}, {}, {"y": np.where(x > 0, x / 4, x / 2)}, functions=functions)


# Other operators.


def test_nms_second_image(rng):
    """Each image has its own boxes, and each class its own limit."""
    near = [[0, 0, 4, 4], [0, 0.5, 4, 4.5], [10, 10, 12, 12], [20, 20, 21, 21]]
    apart = [[0, 0, 4, 4], [5, 5, 9, 9], [5, 5.5, 9, 9.5], [0, 0, 4, 4.5]]
    scores = f32([[[0.9, 0.8, 0.7, 0.6], [0.1, 0.5, 0.2, 0.15]]] * 2)
    y = i64([[0, 0, 0], [0, 0, 2], [0, 1, 1], [1, 0, 0], [1, 0, 1], [1, 1, 1]])
    nodes = "y = NonMaxSuppression (boxes, scores, most, overlap, least)"
    constants = {"most": i64([2]), "overlap": f32([0.5]), "least": f32([0.3])}
    check(nodes, {"boxes": f32([near, apart]), "scores": scores}, constants, {"y": y})


def test_nonzero_scalar_and_none(rng):
    """The result has a row for each axis, so none for a scalar; -0 is zero and NaN is not."""
    # ONNX Runtime gives a scalar one row, against the specification.
    inputs = {"a": f32(3), "b": f32(np.zeros((2, 3))), "c": f32([-0.0, np.nan, 0, 1e-30])}
    outputs = {"p": i64(np.zeros((0, 1))), "q": i64(np.zeros((2, 0))), "r": i64([[1, 3]])}
    check("p = NonZero (a)  q = NonZero (b)  r = NonZero (c)", inputs, {}, outputs)


def test_gridsample_cubic_border(rng):
    """With border padding, each of the 16 taps is clamped, and the position itself is not."""
    # The ReferenceEvaluator differs at some points. PyTorch gives the same.
    x, grid = normal(rng, 1, 2, 5, 5), f32(rng.uniform(-1.3, 1.3, (1, 4, 6, 2)))
    at = ((grid[0] + 1) * 5 - 1) / 2
    taps = np.floor(at)[..., None] + np.arange(-1, 3)
    d = abs(taps - at[..., None])
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    index = i64(taps.clip(0, 4))
    pixels = x[:, :, index[:, :, 1, :, None], index[:, :, 0, None, :]]
    y = np.einsum("nchwij,hwi,hwj->nchw", pixels, weights[:, :, 1], weights[:, :, 0])
    nodes = 'y = GridSample <mode = "cubic", padding_mode = "border"> (x, grid)'
    check(nodes, {"x": x, "grid": grid}, {}, {"y": f32(y)}, opset=20)


def test_einsum_three_operands(rng):
    """Labels that only one of three operands has, and the result lacks, are summed."""
    inputs = {"a": normal(rng, 2, 3, 4), "b": normal(rng, 4, 5), "c": normal(rng, 5, 2, 3)}
    y = np.einsum("pqr,rs,stu->qsp", *inputs.values())
    check('y = Einsum <equation = "pqr,rs,stu->qsp"> (a, b, c)', inputs, {}, {"y": y})


def test_stft_frames_that_do_not_fit(rng):
    """A frame of 20 needs no power of two, and samples after the last whole frame are dropped."""
    x, window = normal(rng, 2, 67, 1), f32(np.sin(np.arange(20) * np.pi / 20) ** 2)
    bins = np.fft.rfft(sliding_window_view(x[..., 0], 20, 1)[:, ::8] * window)
    constants = {"step": i64(8), "window": window, "length": i64(20)}
    y = f32(np.stack([bins.real, bins.imag], -1))
    check("y = STFT (x, step, window, length)", {"x": x}, constants, {"y": y})
