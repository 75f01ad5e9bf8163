"""Quantised models, held to NumPy's integers or to ONNX Runtime with its optimisations off."""

import ml_dtypes
import numpy as np
import pytest
from onnx_text import RANDOM, floats
from random_graphs import reference

import oxidnn

BYTES = [np.uint8, np.int8]


def integers(shape, dtype, most=255):
    """With a `most` of 63, ONNX Runtime's products do not saturate on any CPU."""
    limits = np.iinfo(dtype)
    return RANDOM.integers(
        max(limits.min, -most - 1), min(limits.max, most), shape, dtype, endpoint=True
    )


def scales(*shape):
    return RANDOM.uniform(0.01, 0.02, shape).astype(np.float32)


def assert_agrees(built, inputs, steps=0.0):
    """Bytes may differ by one where a value is within rounding of a tie, which few are."""
    model, ours = built
    (got,), (wanted,) = ours.run(inputs), reference(model)(None, inputs)
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    if steps:
        distance = abs(got.astype(np.float64) - wanted)
        assert distance.max() <= 1.001 * steps and (distance > steps / 2).mean() < 0.01
        assert len(np.unique(wanted)) > min(8, wanted.size / 4), "the values are saturated"
    else:
        np.testing.assert_allclose(got, wanted, atol=1e-5 * abs(wanted).max())


@pytest.mark.parametrize("left", BYTES)
@pytest.mark.parametrize("right", BYTES)
@pytest.mark.parametrize("zeros", [((), ()), ((), (19,)), ((5,), (19,))])
@pytest.mark.parametrize("is_constant", [True, False])
def test_matmul_integer_is_exact(build, left, right, zeros, is_constant):
    a, b = integers((2, 5, 70), left), integers((70, 19), right)
    za, zb = integers(zeros[0], left), integers(zeros[1], right)
    others = {"b": b, "za": za, "zb": zb}
    inputs, constants = ({"a": a}, others) if is_constant else ({"a": a} | others, {})
    _, model = build("y = MatMulInteger (a, b, za, zb)", inputs, constants)
    wanted = (a - za.astype(np.int32)[..., None]) @ (b - zb.astype(np.int32))
    np.testing.assert_array_equal(model.run(inputs)[0], wanted, strict=True)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("groups, channels", [(1, 5), (2, 4), (2, 3), (6, 1)])
def test_conv_integer_is_exact(build, dtype, groups, channels):
    x, w = integers((2, groups * channels, 5, 6), dtype), integers((6, channels, 3, 3), dtype)
    zx, zw = integers((), dtype), integers(6, dtype)
    nodes = f"y = ConvInteger <group = {groups}, pads = [1, 1, 1, 1]> (x, w, zx, zw)"
    _, model = build(nodes, {"x": x}, {"w": w, "zx": zx, "zw": zw})
    padded = np.pad(x.astype(np.int32) - zx, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    filters = (w - zw.astype(np.int32)[:, None, None, None]).reshape(groups, -1, channels, 3, 3)
    wanted = np.einsum(
        "ngchwij,gocij->ngohw", windows.reshape(2, groups, channels, 5, 6, 3, 3), filters
    )
    np.testing.assert_array_equal(model.run({"x": x})[0], wanted.reshape(2, 6, 5, 6), strict=True)


@pytest.mark.parametrize(
    "dtype, wanted",
    [
        (np.int8, [-128, -128, -2, 0, 0, 2, 2, 127, 127]),
        (np.uint8, [0, 0, 0, 0, 0, 2, 2, 128, 255]),
        (np.uint16, [0, 0, 0, 0, 0, 2, 2, 128, 65535]),
    ],
)
def test_quantising_rounds_ties_to_even_and_saturates(build, dtype, wanted):
    x = np.array([-1e10, -128.6, -2.5, -0.5, 0.5, 1.5, 2.5, 127.5, 1e10], np.float32)
    _, model = build("y = QuantizeLinear (x, s, z)", {"x": x}, {"s": np.float32(1), "z": dtype(0)})
    np.testing.assert_array_equal(model.run({"x": x})[0], np.array(wanted, dtype), strict=True)


@pytest.mark.parametrize(
    "attributes, shape", [("axis = 1", (3,)), ("axis = -1, block_size = 4", (2, 3, 3))]
)
def test_scales_for_an_axis_or_for_blocks(build, attributes, shape):
    nodes = (
        f"q = QuantizeLinear <{attributes}> (x, s, z) y = DequantizeLinear <{attributes}> (q, s, z)"
    )
    inputs = {"x": floats(2, 3, 10)}
    assert_agrees(
        build(nodes, inputs, {"s": scales(*shape), "z": integers(shape, np.int8, 20)}), inputs
    )


@pytest.mark.parametrize(
    "scale, zero_point, words",
    [
        (
            scales(4),
            np.zeros(4, np.uint8),
            r"the scale has 4 values along axis 1, but the data are \[2, 3\]",
        ),
        (scales(3), np.zeros(2, np.uint8), "the zero point has 2 values"),
        (scales(1, 3, 2), np.uint8(0), "should be one value or a vector"),
        (scales(), np.int8(0), "should be floats and u8"),
    ],
)
def test_a_scale_or_a_zero_point_that_does_not_fit_is_refused(build, scale, zero_point, words):
    inputs = {"x": integers((2, 3), np.uint8)}
    with pytest.raises(ValueError, match=words):
        build("y = DequantizeLinear (x, s, z)", inputs, {"s": scale, "z": zero_point})[1].run(
            inputs
        )


def through_bytes(x, y, grid):
    return f"q{y} = QuantizeLinear ({x}, s{grid}, z{grid}) {y} = DequantizeLinear (q{y}, s{grid}, z{grid}) "


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("groups", [1, 2, 8])
@pytest.mark.parametrize("activation", ["Identity", "Relu", "Tanh"])
def test_a_residual_block_in_qdq_form(build, dtype, groups, activation):
    nodes = through_bytes("x", "a", 0) + through_bytes("r", "b", 1)
    nodes += "f = DequantizeLinear <axis = 0> (w, sw, zw) "
    nodes += f"c = Conv <group = {groups}, pads = [1, 1, 1, 1]> (a, f, bias) d = {activation} (c) "
    nodes += (
        through_bytes("d", "e", 2)
        + f"g = Add (b, e) h = {activation} (g) "
        + through_bytes("h", "y", 3)
    )
    constants = {
        "w": integers((8, 8 // groups, 3, 3), np.int8),
        "sw": scales(8) / 8,
        "zw": np.zeros(8, np.int8),
    }
    constants["bias"] = floats(8)
    for grid, (scale, zero_point) in enumerate(
        [(0.02113, 121), (0.02707, 140), (0.02339, 101), (0.04981, 99)]
    ):
        constants |= {
            f"s{grid}": np.float32(scale),
            f"z{grid}": dtype(zero_point + np.iinfo(dtype).min),
        }
    inputs = {"x": floats(2, 8, 7, 9), "r": floats(2, 8, 7, 9)}
    built = build(nodes, inputs, constants)
    assert_agrees(built, inputs, 0.05)
    # The fused layer cannot broadcast like this, so its parts run apart.
    assert_agrees(built, inputs | {"r": floats(1, 8, 7, 1)}, 0.05)


@pytest.mark.parametrize("dtype, zero_point", [(np.int8, 0), (np.uint8, 128), (np.uint8, 120)])
@pytest.mark.parametrize("product", ["MatMul (a, f)", "Gemm <transB = 1> (a, f, bias)"])
def test_a_product_in_qdq_form_with_a_float_result(build, dtype, zero_point, product):
    axis = int("MatMul" in product)
    nodes = (
        through_bytes("x", "a", "")
        + f"f = DequantizeLinear <axis = {axis}> (w, sw, zw) y = {product}"
    )
    constants = {
        "w": integers((20, 20), dtype),
        "sw": scales(20),
        "zw": np.full(20, zero_point, dtype),
    }
    constants |= {"s": np.float32(0.03), "z": np.uint8(131), "bias": floats(20)}
    built = build(nodes, {"x": floats(3, 20)}, constants)
    for rows in (3, 1):
        assert_agrees(built, {"x": floats(rows, 20)})


QLINEAR = [
    "QLinearConv <pads = [1, 0, 1, 0]> (x, s, z, filters, sw, zw, sy, zy, bias)",
    "QLinearMatMul (x, s, z, matrix, sw, zw, sy, zy)",
    "com.microsoft.QLinearAdd (x, s, z, row, s, zy, sy, zy)",
    "com.microsoft.QLinearMul (x, s, z, row, s, zy, sy, zy)",
    "com.microsoft.QLinearSigmoid (x, s, z, fine, none)",
    "com.microsoft.QLinearLeakyRelu <alpha = 0.3> (x, s, z, sy, zy)",
    "com.microsoft.QLinearSoftmax <opset = 13> (x, s, z, fine, none)",
    "com.microsoft.QLinearConcat <axis = 1> (sy, zy, x, s, z, x, sy, zy)",
    "com.microsoft.QLinearGlobalAveragePool <channels_last = 0> (x, s, z, fine, zy)",
    "com.microsoft.QLinearGlobalAveragePool <channels_last = 1> (x, s, z, fine, zy)",
    "com.microsoft.QLinearAveragePool <kernel_shape = [3, 3]> (x, s, z, s, zy)",
    "com.microsoft.QLinearWhere (flags, x, s, z, row, s, zy, sy, zy)",
]


@pytest.mark.parametrize("node", QLINEAR)
def test_the_qlinear_family(build, node):
    constants = {
        "s": np.float32(0.0213),
        "z": np.uint8(125),
        "sy": np.float32(0.0577),
        "zy": np.uint8(131),
    }
    constants |= {
        "filters": integers((6, 4, 3, 3), np.int8, 63),
        "matrix": integers((9, 6), np.int8, 63),
    }
    constants |= {
        "sw": scales(6) / 2,
        "zw": np.zeros(6, np.int8),
        "bias": integers(6, np.int32, 900),
    }
    constants |= {"row": integers(9, np.uint8), "fine": np.float32(1 / 256), "none": np.uint8(0)}
    constants["flags"] = floats(7, 9) > 0
    inputs = {"x": integers((3, 4, 7, 9), np.uint8)}
    assert_agrees(build(f"y = {node}", inputs, constants), inputs, 1)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = com.microsoft.DynamicQuantizeMatMul (x, w, sw, zw, bias)",
        "q, s, z = DynamicQuantizeLinear (x) y = com.microsoft.MatMulIntegerToFloat (q, w, s, sw, z, zw, bias)",
        """q, s, z = DynamicQuantizeLinear (x) p = MatMulInteger (q, w, z, zw) f = Cast <to = 1> (p)
        both = Mul (s, sw) scaled = Mul (f, both) y = Add (scaled, bias)""",
        "q, s, z = DynamicQuantizeLinear (x) y = com.microsoft.QGemm (q, s, z, w, sw, zw, one)",
        "q, s, z = DynamicQuantizeLinear (x) y = com.microsoft.QGemm <alpha = 0.5> (q, s, z, w, sw, zw, whole)",
    ],
)
def test_dynamic_quantisation(build, nodes):
    constants = {
        "w": integers((37, 21), np.int8, 63),
        "sw": scales(21),
        "zw": np.zeros(21, np.int8),
    }
    constants |= {"bias": floats(21), "whole": integers(21, np.int32, 900), "one": np.int32([77])}
    built = build(nodes, {"x": floats(1, 37)}, constants)
    for rows in (1, 9):
        assert_agrees(built, {"x": floats(rows, 37)})


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zero_points", ["none", "packed", "floats"])
@pytest.mark.parametrize("level", [0, 4])
def test_matmul_nbits_keeps_15_bits_of_the_activations_or_all(build, bits, zero_points, level):
    def packed(codes):
        places = np.uint8(1) << np.arange(0, 8, bits, dtype=np.uint8)
        return codes.reshape(len(codes), -1, len(places)) @ places

    codes, zeros = integers((5, 48), np.uint8, 2**bits - 1), integers((5, 4), np.uint8, 2**bits - 1)
    constants = {"b": packed(codes).reshape(5, 3, -1), "s": scales(15), "bias": floats(5)}
    if zero_points == "none":
        zeros[:] = 2 ** (bits - 1)
    elif zero_points == "packed":
        constants["z"] = packed(zeros)[:, : -(-3 * bits // 8)]
    else:
        constants["z"] = zeros[:, :3].astype(np.float32)
    attributes = f"K = 37, N = 5, bits = {bits}, block_size = 16, accuracy_level = {level}"
    third = "z" if "z" in constants else '""'
    nodes = f'y = com.microsoft.MatMulNBits <{attributes}> (x, b, s, {third}, "", bias)'
    _, model = build(nodes, {"x": floats(1, 1, 37)}, constants)
    block = np.arange(37) // 16
    weights = (codes[:, :37].astype(float) - zeros[:, block]) * constants["s"].reshape(5, 3)[
        :, block
    ]
    for x in (floats(1, 1, 37), floats(2, 4, 37)):
        wanted = x @ weights.T + constants["bias"]
        rounding = 2**-16 * abs(x).max(-1, keepdims=True) * abs(weights).sum(-1) if level else 0
        assert (abs(model.run({"x": x})[0] - wanted) <= 1e-5 * abs(wanted).max() + rounding).all()
    with pytest.raises(ValueError, match="its last axis should be K"):
        model.run({"x": floats(1, 1, 36)})


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn]
)
def test_small_floats_are_read_and_rounded_exactly(build, dtype):
    limits = ml_dtypes.finfo(dtype)
    codes = np.arange(2**limits.bits, dtype=np.uint8).view(dtype)
    values, one = codes.astype(np.float32), np.float32([1])
    _, model = build("y = DequantizeLinear (w, s)", {"s": one}, {"w": codes})
    np.testing.assert_array_equal(model.run({"s": one})[0], values)

    grid = np.unique(values[np.isfinite(values)])
    ties = (grid[1:] + grid[:-1]) / 2
    near = [np.nextafter(own, to) for own in (grid, ties) for to in (-1e9 * one, 1e9 * one)]
    x = np.concatenate([grid, ties, *near, np.float32([1e9, -np.inf])])
    constants = {"s": np.float32(1), "z": np.zeros((), dtype)}
    nodes = "q = QuantizeLinear (x, s, z) y = DequantizeLinear (q, s, z)"
    (got,) = build(nodes, {"x": x}, constants)[1].run({"x": x})
    np.testing.assert_array_equal(got, x.clip(grid[0], grid[-1]).astype(dtype).astype(np.float32))


@pytest.mark.parametrize("dtype, least", [(ml_dtypes.int2, -2), (ml_dtypes.uint2, 0)])
def test_integers_of_2_bits_saturate(build, dtype, least):
    x = np.arange(-4, 5, dtype=np.float32)
    constants = {"s": np.float32(1), "z": np.array(1, dtype)}
    (got,) = build("y = QuantizeLinear (x, s, z)", {"x": x}, constants)[1].run({"x": x})
    np.testing.assert_array_equal(got, (x + 1).clip(least, least + 3))


def nibbles(shape, dtype):
    least = -8 if dtype == ml_dtypes.int4 else 0
    return RANDOM.integers(least, least + 16, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int16, np.uint16])
def test_4_and_16_bits_saturate_at_their_own_ends(build, dtype):
    nodes = "q = QuantizeLinear (x, s, z) y = DequantizeLinear (q, s, z)"
    inputs = {"x": floats(3, 67) * np.float32([[1], [10], [1e5]])}
    assert_agrees(build(nodes, inputs, {"s": np.float32(0.5), "z": np.array(3, dtype)}), inputs)


def test_other_operators_refuse_4_bits(build):
    with pytest.raises(NotImplementedError, match="it has an input of 4 bits"):
        build("y = Add (x, w)", {"x": integers(3, np.int8)}, {"w": nibbles(3, ml_dtypes.int4)})


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, *BYTES])
@pytest.mark.parametrize("block", [0, 32, 24])
@pytest.mark.parametrize("product", ["MatMul (x, f)", "Gemm <transB = 1> (x, f, bias)"])
def test_floats_times_dequantised_weights(build, dtype, block, product):
    draw = integers if dtype in BYTES else nibbles
    flip = (lambda x: x) if "MatMul" in product else (lambda x: x.T.copy())
    shape = (-(-64 // block), 19) if block else (19,)
    axis = int(("MatMul" in product) != bool(block))
    nodes = f"f = DequantizeLinear <axis = {axis}, block_size = {block}> (w, s, z) y = {product}"
    constants = {"w": draw((64, 19), dtype), "s": scales(*shape), "z": draw(shape, dtype)}
    constants = {name: flip(x) for name, x in constants.items()} | {"bias": floats(19)}
    model, ours = build(nodes, {"x": floats(1, 64)}, constants)
    for x in (floats(1, 64), floats(9, 64)):
        (wanted,) = reference(model)(None, {"x": x})
        np.testing.assert_allclose(ours.run({"x": x})[0], wanted, atol=1e-6 * abs(wanted).max())


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.uint8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_gather_block_quantized(build, dtype, has_zero_points):
    if dtype == np.uint8:
        constants = {"w": integers((7, 24), dtype), "z": integers((7, 2), dtype)}
    else:
        constants = {"w": nibbles((7, 48), dtype), "z": nibbles((7, 3), dtype)}
    last = ", z" if has_zero_points else ""
    nodes = f"y = com.microsoft.GatherBlockQuantized <block_size = 16> (w, i, s{last})"
    built = build(nodes, {"i": np.array([[0]])}, constants | {"s": scales(7, 3)})
    for indices in ([[6]], [[1, -1, 3], [0, 0, 2]]):
        assert_agrees(built, {"i": np.array(indices)})


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    "nodes",
    [
        "b = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (a)",
        'b = Resize <mode = "nearest"> (a, "", twice)',
        'b = Resize <mode = "linear"> (a, "", twice)',
        "g = Sigmoid (a) b = Mul (a, g)",
        "g = HardSwish (a) t = Transpose <perm = [0, 1, 3, 2]> (g) b = Concat <axis = 1> (t, a)",
        "f = DequantizeLinear <axis = 1> (w, sw, zw) b = ConvTranspose <strides = [2, 2]> (a, f)",
        "f = DequantizeLinear <axis = 0> (d, sd, zd) b = Conv <group = 16, pads = [1, 1, 1, 1]> (a, f)",
    ],
)
def test_layers_between_two_grids(build, dtype, nodes):
    constants = {"w": integers((16, 5, 3, 3), dtype), "sw": scales(5) / 8, "zw": integers(5, dtype)}
    constants |= {
        "d": integers((16, 1, 3, 3), dtype),
        "sd": scales(16) / 8,
        "zd": integers(16, dtype),
    }
    constants["twice"] = np.float32([1, 1, 2, 2])
    for grid, (scale, zero_point) in enumerate([(0.02113, 121), (0.02707, 101)]):
        least = np.iinfo(dtype).min
        constants |= {f"s{grid}": np.float32(scale), f"z{grid}": dtype(zero_point + least)}
    nodes = f"{through_bytes('x', 'a', 0)} {nodes} {through_bytes('b', 'y', 1)}"
    built = build(nodes, {"x": floats(2, 16, 7, 7)}, constants)
    for side in (7, 4):
        assert_agrees(built, {"x": floats(2, 16, side, side)}, 0.02707)


def test_bf16_is_asked_for_by_name(build, tmp_path):
    x, w = floats(9, 200), floats(200, 30)
    exact = build("y = MatMul (x, w)", {"x": x}, {"w": w})[1].run({"x": x})[0]
    (got,) = oxidnn.Model(tmp_path / "model.onnx", precision="bf16").run({"x": x})
    x, w = (own.astype(ml_dtypes.bfloat16).astype(np.float64) for own in (x, w))
    # A CPU without the instructions keeps f32.
    assert np.array_equal(got, exact) or np.allclose(got, x @ w, atol=1e-4)
    with pytest.raises(ValueError, match="expected f32 or bf16"):
        oxidnn.Model(tmp_path / "model.onnx", precision="f8")


@pytest.mark.parametrize(
    "nodes, words",
    [
        ("y = MatMulInteger (a, b, z, column)", "may not vary along the sum"),
        ("y = MatMulInteger (a, b, a)", "may not vary along the sum"),
        ("y = ConvInteger (x, w, z, w)", "should be one value or a vector"),
        ("y = QLinearConv (x, s, z, w, s, z, four, z)", "the scale .* should be one value"),
        ("y = QLinearConv (x, four, z, w, s, z, s, z)", "the scale .* should be one value"),
        ("y = com.microsoft.MatMulIntegerToFloat (a, column, s, four)", "the scale has 4 values"),
        ("y = QuantizeLinear <output_dtype = 3> (s, s, z)", "output_dtype is i8"),
        ("y = com.microsoft.GatherBlockQuantized (b, i, tall, b)", "zero points .* does not fit"),
    ],
)
def test_each_operator_refuses_scales_that_it_has_no_meaning_for(build, nodes, words):
    inputs = {"a": integers((3, 4), np.uint8), "x": integers((1, 4, 4, 4), np.uint8)}
    constants = {"b": integers((4, 4), np.uint8), "w": integers((4, 4, 1, 1), np.uint8)}
    constants |= {"z": np.uint8(3), "column": integers((4, 1), np.uint8), "i": np.array([1])}
    constants |= {"s": scales(), "four": scales(4), "tall": scales(4, 1)}
    with pytest.raises(ValueError, match=words):
        build(nodes, inputs, constants)[1].run(inputs)


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize("level", ["", ", accuracy_level = 0", ", accuracy_level = 1"])
def test_an_outlier_costs_nothing_unless_the_file_allows_it(build, rows, level):
    x = np.tile(np.float32([1e5] + 31 * [0.01]), (rows, 1))
    constants = {"b": np.uint8([[[128] + 31 * [129]]]), "s": np.float32([1])}
    attributes = f"K = 32, N = 1, bits = 8, block_size = 32{level}"
    _, model = build(f"y = com.microsoft.MatMulNBits <{attributes}> (x, b, s)", {"x": x}, constants)
    np.testing.assert_allclose(model.run({"x": x})[0], np.full((rows, 1), 0.31), rtol=1e-6)


def test_a_long_chain_on_dequantised_weights_is_not_unfolded(build):
    chain = " ".join(f"v{at + 1} = Max (v{at}, v{at})" for at in range(60))
    nodes, inputs = f"v0 = DequantizeLinear (w, s) {chain} y = Add (x, v60)", {"x": floats(8, 8)}
    assert_agrees(build(nodes, inputs, {"w": integers((8, 8), np.int8), "s": scales()}), inputs)
