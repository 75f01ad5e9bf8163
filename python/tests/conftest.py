from functools import partial

import numpy as np
import onnx_text
import pytest
import torch

pytest.register_assert_rewrite("comparing")


@pytest.fixture(autouse=True)
def seeded() -> None:
    torch.manual_seed(0)
    onnx_text.RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


@pytest.fixture
def build(tmp_path):
    return partial(onnx_text.make, tmp_path / "model.onnx")
