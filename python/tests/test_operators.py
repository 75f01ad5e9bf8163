"""Operators of speech and detection models, held to ONNX Runtime or to NumPy."""

import numpy as np
import pytest
import torch
from onnx import helper, numpy_helper
from onnx_text import RANDOM, floats
from random_graphs import reference
from torch.nn import functional

import oxidnn

# As the attribute of a file holds it.
EPSILON = float(np.float32(1e-5))


def ints(*values):
    return np.array(values, np.int64)


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize("outside", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("axes", [2, 3])
def test_grid_sample(check, mode, outside, axes):
    check(
        f'GridSample<mode="{mode}", padding_mode="{outside}", align_corners={axes % 2}>',
        x=floats(2, 5, *(7, 4, 6)[:axes]),
        grid=floats(2, *(3, 9, 2)[:axes], axes),
    )


@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
def test_roi_align(check, samples, coordinates):
    corners = np.float32(RANDOM.uniform(-4, 30, (9, 2)))
    check(
        f"RoiAlign<output_height=3, output_width=4, spatial_scale=0.5, sampling_ratio={samples},"
        f' coordinate_transformation_mode="{coordinates}">',
        x=floats(2, 19, 13, 17),
        regions=np.hstack([corners, corners + abs(floats(9, 2)) * 9]),
        images=RANDOM.integers(2, size=9),
    )


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(check, centred):
    check(
        f"NonMaxSuppression<center_point_box={centred}>",
        boxes=abs(floats(2, 200, 4)),
        scores=floats(2, 3, 200),
        MOST=ints(40),
        OVERLAP=np.float32([0.3]),
        LEAST=np.float32([-0.5]),
    )


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scattering_to_the_same_place(check, reduction):
    rows = RANDOM.integers(-4, 4, (9, 5))
    x, attribute = floats(4, 5), f'<reduction="{reduction}">'
    check(f"ScatterElements{attribute}", x=x, at=rows, updates=floats(9, 5))
    check(f"ScatterND{attribute}", x=x, at=rows[:, :1], updates=floats(9, 5))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,jk", [(2, 3, 4), (4, 5)]),
        ("ii->i", [(4, 4)]),
        ("iji,j->", [(3, 2, 3), (2,)]),
        ("a...,b...->ab...", [(2, 1, 3), (4, 5, 1)]),
        ("ab,bc,cd,de->ea", [(2, 9), (9, 3), (3, 7), (7, 4)]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_einsum(build, equation, shapes, dtype):
    inputs = {f"x{at}": (3 * floats(*shape)).astype(dtype) for at, shape in enumerate(shapes)}
    _, model = build(f'y = Einsum<equation="{equation}">({", ".join(inputs)})', inputs, {})
    wanted = np.einsum(equation, *inputs.values())
    allowed = {np.float32: 1e-5, np.float64: 1e-13, np.int64: 0}[dtype] * abs(wanted).max()
    np.testing.assert_allclose(model.run(inputs)[0], wanted, rtol=0, atol=allowed, strict=True)


@pytest.mark.parametrize("length", [1, 16, 20, 97])
def test_fourier_transform(build, length):
    inputs = {"x": floats(3, 20, 2)}
    nodes = "y = DFT(x, length) back = DFT<inverse=1>(y)"
    _, model = build(nodes, inputs, {"length": np.int64(length)}, ["y", "back"])
    y, back = (own[..., 0] + 1j * own[..., 1] for own in model.run(inputs))
    np.testing.assert_allclose(y, np.fft.fft(inputs["x"] @ [1, 1j], length), atol=1e-5)
    np.testing.assert_allclose(back, np.fft.ifft(y), atol=1e-5)


def test_selections(check):
    x = np.float32(RANDOM.integers(3, size=(30, 2)))
    check("Unique<axis=0, sorted=0>", "y, firsts, kinds, counts", x=x)
    check("Unique", "y, firsts, kinds, counts", x=x)
    check("Compress<axis=0>", x=x, keep=floats(25) > 0)
    check("OneHot<axis=1>", x=RANDOM.integers(-7, 7, (3, 4)), DEPTH=ints(5), VALUES=floats(2))
    check("ReverseSequence", x=floats(5, 3, 2), lengths=ints(5, 1, 3))


def test_windows_that_are_undone(check):
    check(
        "Col2Im<strides=[2, 1], pads=[1, 0, 1, 0], dilations=[1, 2]>",
        x=floats(2, 12, 12),
        IMAGE=ints(5, 6),
        BLOCK=ints(3, 2),
    )
    at = RANDOM.permutation(64)[:16].reshape(2, 2, 2, 2)
    check("MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>", x=floats(2, 2, 2, 2), at=at)


def test_a_loop_collects_a_sequence(build):
    nodes = """empty = SequenceEmpty()
        parts = Loop<body = round (int64 i, bool go, seq(float[?]) so_far) => (bool on, next) {
            on = Identity(go)
            end = Add(i, one)
            part = Slice(x, zero, end)
            next = SequenceInsert(so_far, part)
        }>(count, "", empty)
        y = ConcatFromSequence<axis=0>(parts)"""
    inputs = {"x": floats(6), "count": np.array(4)}
    file, model = build(nodes, inputs, {"zero": ints(0), "one": ints(1)}, ["y", "parts"])
    for count in (4, 1, 6):
        inputs["count"] = np.array(count)
        y, parts = model.run(inputs)
        np.testing.assert_array_equal(y, reference(file)(["y"], inputs)[0])
        assert [len(part) for part in parts] == list(range(1, count + 1))


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomNormalLike<mean=2.0, scale=3.0, seed=7.0>", 2, 3),
        ("RandomUniformLike<low=-1.0, high=5.0, seed=7.0>", 2, 3**0.5),
        ("Bernoulli<seed=7.0>", 0.2, 0.4),
    ],
)
def test_random_values_follow_their_seed_and_differ_between_calls(build, node, mean, deviation):
    inputs = {"x": np.full(100_000, 0.2, np.float32)}
    model, again = (build(f"y = {node}(x)", inputs, {})[1] for _ in range(2))
    (first,), (second,) = model.run(inputs), model.run(inputs)
    np.testing.assert_allclose([first.mean(), first.std()], [mean, deviation], rtol=0.02)
    np.testing.assert_array_equal(again.run(inputs)[0], first)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.uint32, np.uint64])
def test_integers_keep_all_their_bits(build, dtype):
    top = np.iinfo(dtype).max
    inputs = {"a": np.array([top, top - 1, 5], dtype), "b": np.array([3, top, 2], dtype)}
    nodes = "quotient = Div(a, b) less = Less(a, b) most = Max(a, b)"
    results = build(nodes, inputs, {}, ["quotient", "less", "most"])[1].run(inputs)
    a, b = inputs.values()
    for got, wanted in zip(results, [a // b, a < b, np.maximum(a, b)], strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("indices", [ints(1, 5), ints([0, 1], [1, 2])])
def test_a_sparse_initializer(build, indices):
    file, _ = build("y = Add(x, w)", {"x": floats(2, 3)}, {"w": floats(2, 3)})
    del file.graph.initializer[:]
    values = numpy_helper.from_array(np.float32([7, 9]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2, 3])
    file.graph.sparse_initializer.append(sparse)
    (y,) = oxidnn.Model(file.SerializeToString()).run({"x": np.zeros((2, 3), np.float32)})
    assert y.tolist() == [[0, 7, 0], [0, 0, 9]]


def test_a_network_in_f64_keeps_its_precision(build):
    nodes = """c = Conv<pads=[1, 1], strides=[2], group=2>(x, w)
        n = InstanceNormalization(c, gain, gain)
        t = ConvTranspose<strides=[2]>(n, v)
        p = AveragePool<kernel_shape=[3]>(t)
        g = Gelu(p)
        l = LayerNormalization(g, row)
        m = MatMul(l, matrix)
        y = LogSoftmax(m)"""
    shapes = {"w": (6, 2, 3), "gain": (6,), "v": (6, 3, 2), "row": (8,), "matrix": (8, 5)}
    constants = {name: RANDOM.normal(size=shape) for name, shape in shapes.items()}
    inputs = {"x": RANDOM.normal(size=(2, 4, 9))}
    (y,) = build(nodes, inputs, constants)[1].run(inputs)

    x, w, gain, v, row, matrix = map(torch.tensor, (inputs | constants).values())
    n = functional.instance_norm(
        functional.conv1d(x, w, None, 2, 1, 1, 2), weight=gain, bias=gain, eps=EPSILON
    )
    g = functional.gelu(functional.avg_pool1d(functional.conv_transpose1d(n, v, stride=2), 3, 1))
    wanted = (functional.layer_norm(g, [8], row, eps=EPSILON) @ matrix).log_softmax(-1)
    np.testing.assert_allclose(y, wanted.numpy(), rtol=1e-11, strict=True)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = OneHot(size, size, two)", "limit"),
        ("y = HannWindow(size)", "limit"),
        ("y = DFT(signal, size)", "not from 1 to"),
        ("y = ScatterElements(two, wrong, two)", "9"),
        ("less = Neg(wrong) y = ReverseSequence(square, less)", "length -9"),
        ("all = SplitToSequence(two) y = SequenceAt(all, size)", "2"),
        ('y = Einsum<equation="ab,b">(two, two)', "ab"),
    ],
)
def test_values_out_of_range_are_refused(build, nodes, reason):
    inputs = {"size": np.array(1 << 40), "wrong": ints(0, 9)}
    constants = {"two": floats(2), "signal": floats(1, 4, 1), "square": floats(12, 2)}
    with pytest.raises((ValueError, NotImplementedError), match=reason):
        build(nodes, inputs, constants)[1].run(inputs)


def test_a_steady_signal_has_a_phase_in_every_bin(build):
    window = np.float32(np.sin(np.arange(20) * np.pi / 20) ** 2)
    inputs = {"x": np.repeat(floats(500, 1, 1), 20, axis=1)}
    constants = {"step": np.int64(5), "window": window}
    (y,) = build("y = STFT(x, step, window)", inputs, constants)[1].run(inputs)
    assert abs(y).sum(-1).all()
    assert (y[:, :, 0, 1] > 0).all()


@pytest.mark.parametrize("size", [1, 300, 1e5])
def test_snake_is_one_step(build, size):
    nodes = """angle = Mul(frequency, x) sine = Sin(angle) square = Pow(sine, two)
        term = Mul(gain, square) y = Add(x, term)"""
    constants = {"frequency": size * floats(19, 1), "gain": floats(19, 1), "two": np.float32(2)}
    x = floats(2, 19, 333)
    _, model = build(nodes, {"x": x}, constants)
    wanted = x + constants["gain"] * np.sin(np.float64(constants["frequency"] * x)) ** 2
    np.testing.assert_allclose(model.run({"x": x})[0], wanted, rtol=0, atol=2e-6)
    assert [step.operator for step in model.profile({"x": x})] == ["snake"]


def test_unbind_drops_its_axis(build):
    nodes, inputs = "rows = SplitToSequence<keepdims=0>(x, one)", {"x": floats(2, 3)}
    (rows,) = build(nodes, inputs, {"one": np.int64(1)}, ["rows"])[1].run(inputs)
    assert [row.shape for row in rows] == [(3,), (3,)]


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.uint32])
def test_totals_wrap_around_as_sums_do(build, dtype):
    x = np.full(3, np.iinfo(dtype).max - 1, dtype)
    nodes = 'running = CumSum(x, axis) doubled = ScatterElements<reduction="add">(x, at, x)'
    constants = {"axis": np.int64(0), "at": ints(0, 1, 2)}
    running, doubled = build(nodes, {"x": x}, constants, ["running", "doubled"])[1].run({"x": x})
    assert (running.tolist(), doubled.tolist()) == (
        x.cumsum(dtype=dtype).tolist(),
        (x + x).tolist(),
    )
