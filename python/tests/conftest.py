from functools import partial

import numpy as np
import onnx_text
import pytest
import torch
from random_graphs import reference

from oxidnn.torch import _support

pytest.register_assert_rewrite("comparing")


@pytest.fixture(autouse=True)
def seeded() -> None:
    torch.manual_seed(0)
    onnx_text.RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


@pytest.fixture(autouse=True)
def small_calls_are_taken(monkeypatch):
    """Otherwise tests would need large tensors to reach oxidnn."""
    monkeypatch.setattr(_support, "LEAST_VALUES", 0)


@pytest.fixture
def build(tmp_path):
    return partial(onnx_text.make, tmp_path / "model.onnx")


@pytest.fixture
def check(build):
    """Holds one node to ONNX Runtime. `None` is left out, and a name in capitals is a constant."""

    def run(node, outputs="y", tolerance=2e-5, **arguments):
        names = ", ".join('""' if x is None else name for name, x in arguments.items())
        given = {name: x for name, x in arguments.items() if x is not None}
        inputs = {name: x for name, x in given.items() if name.islower()}
        constants = {name: x for name, x in given.items() if name.isupper()}
        read = [name for name in outputs.split(", ") if name != '""']
        model, ours = build(f"{outputs} = {node}({names})", inputs, constants, read)
        for got, wanted in zip(ours.run(inputs), reference(model)(None, inputs), strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(got, wanted, atol=tolerance * abs(wanted).max(initial=0))

    return run
