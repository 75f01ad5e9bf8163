"""`oxidnn.Model`, on files that the tests write."""

import json
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import pytest
import torch

from oxidnn import Model, Port

GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
graph (float[N, 2, H, W] image, int64[1] count) => (float[N, 1, H, W] mixed, int64[1] doubled)
<float[1, 2, 1, 1] weight = {1, 10}>
{
    doubled = Add(count, count)
    mixed = Conv(image, weight)
}
"""


def saved(folder: Path, graph: str) -> Path:
    onnx.save(onnx.parser.parse_model(graph), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture
def model(tmp_path: Path) -> Model:
    return Model(saved(tmp_path, GRAPH))


def check(model: Model, image: object) -> None:
    mixed, doubled = model.run({"count": np.array([3]), "image": image})
    values = np.asarray(image)
    np.testing.assert_allclose(mixed, values[:, :1] + 10 * values[:, 1:], atol=1e-5)
    assert doubled.tolist() == [6] and mixed.flags.c_contiguous and mixed.flags.writeable


def test_bfloat16_comes_back_in_the_type_that_the_caller_has(tmp_path):
    graph = """
    <ir_version: 8, opset_import: ["" : 17]>
    graph (bfloat16[N] x) => (bfloat16[N] doubled, float[N] wide)
    { doubled = Add(x, x)  wide = Cast<to = 1>(x) }
    """
    model = Model(saved(tmp_path, graph))
    for given, dtype in [
        (np.array([1.5, -3], ml_dtypes.bfloat16), ml_dtypes.bfloat16),
        (torch.tensor([1.5, -3]).bfloat16(), np.float32),
    ]:
        doubled, wide = model.run({"x": given})
        assert (doubled.dtype, wide.dtype) == (dtype, np.float32)
        assert (doubled.tolist(), wide.tolist()) == ([3, -6], [1.5, -3])


def test_ports(model: Model) -> None:
    image = Port("image", np.dtype(np.float32), (None, 2, None, None))
    assert model.inputs == [image, Port("count", np.dtype(np.int64), (1,))]
    assert [port.name for port in model.outputs] == ["mixed", "doubled"]


def test_inputs_of_any_shape_and_layout_from_many_threads(model: Model) -> None:
    base = np.random.default_rng(0).standard_normal((3, 2, 5, 4), np.float32)
    images = [base, base[::-1, :, ::2], np.asfortranarray(base), base.astype(">f4"), base[:0]]
    images += [np.broadcast_to(base[:1, :, :1], base.shape), torch.from_numpy(base).mT]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda image: check(model, image), images))


def test_a_changed_input_gives_a_new_result_and_leaves_the_last(model: Model) -> None:
    inputs = {"image": np.ones((1, 2, 1, 1), np.float32), "count": np.array([1])}
    first = model.run(inputs)[0]
    inputs["image"] *= 2
    assert (model.run(inputs)[0].item(), first.item()) == (22, 11)


def peak_bytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM"))


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux")
def test_an_input_is_not_copied(tmp_path: Path) -> None:
    header = GRAPH.split("graph")[0]
    graph = "graph (float[N] x) => (float[1] y) { y = ReduceMax(x) }"
    model, large = Model(saved(tmp_path, header + graph), threads=1), np.ones(1 << 24, np.float32)
    # This resets the peak.
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_bytes()
    assert model.run({"x": large})[0] == 1
    assert peak_bytes() - before < large.nbytes / 4


def test_an_mxnet_checkpoint(tmp_path: Path) -> None:
    nodes = [{"op": "null", "name": name, "inputs": []} for name in ["data", "weight"]]
    dense = {"op": "FullyConnected", "name": "dense", "inputs": [[0, 0, 0], [1, 0, 0]]}
    nodes.append(dense | {"attrs": {"num_hidden": "1", "no_bias": "True"}})
    symbol = {"nodes": nodes, "arg_nodes": [0, 1], "heads": [[2, 0, 0]]}
    (tmp_path / "net-symbol.json").write_text(json.dumps(symbol))
    # A list of one dense array of 1 × 2 floats on the CPU, and then its name.
    arrays = struct.pack("<3Q IiI2q iii 2f", 0x112, 0, 1, 0xF993FAC9, 0, 2, 1, 2, 1, 0, 0, 3, 4)
    (tmp_path / "net-0001.params").write_bytes(arrays + struct.pack("<2Q", 1, 10) + b"arg:weight")
    for name in ["net-symbol.json", "net-0001.params"]:
        (output,) = Model(str(tmp_path / name)).run({"data": np.array([[1, 2]], np.float32)})
        assert output.tolist() == [[11]]


def test_bad_inputs(model: Model) -> None:
    image, count = np.ones((1, 2, 1, 1), np.float32), np.array([1])
    for inputs, message in [
        ({"image": image}, '"count" is missing'),
        ({"image": image, "count": count, "other": count}, '"other" is unknown'),
        ({"image": image.astype(float), "count": count}, "f64"),
        ({"image": image[0], "count": count}, r"\[2, 1, 1\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.run(inputs)
    with pytest.raises(TypeError, match="image"):
        model.run([image, count])


def test_bad_files(tmp_path: Path) -> None:
    with pytest.raises(FileNotFoundError, match="absent.onnx"):
        Model(tmp_path / "absent.onnx")
    with pytest.raises(ValueError, match="ONNX"):
        Model(__file__)
    with pytest.raises(NotImplementedError, match="Unheard"):
        Model(saved(tmp_path, GRAPH.replace("Conv", "Unheard")))
    with pytest.raises(ValueError, match="threads"):
        Model(saved(tmp_path, GRAPH), threads=0)
