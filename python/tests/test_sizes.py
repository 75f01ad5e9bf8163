"""Passes that the first call's sizes invite must hold at all others."""

import numpy as np
import pytest
from onnx_text import floats
from random_graphs import reference

BLOCK = """
    wide = Conv(x, EXPAND, BIAS)
    active = Relu(wide)
    mixed = Conv<group=48, pads=[1, 1, 1, 1]>(active, DEPTHWISE)
    {gate}
    narrow = Conv(gated, PROJECT)
    y = Add(narrow, x)
"""
GATE = "mean = GlobalAveragePool(mixed) gate = Sigmoid(mean) gated = Mul(mixed, gate)"
# With a batch of 8, the gates would broadcast against the last weights.
SIZES = [(1, 8, 200, 190), (1, 8, 5, 4), (8, 8, 70, 61), (1, 8, 1, 9000), (3, 8, 101, 150)]


@pytest.mark.parametrize("gate", ["gated = Relu(mixed)", GATE])
def test_a_block_of_large_maps_serves_other_sizes(build, gate):
    constants = {
        "EXPAND": floats(48, 8, 1, 1),
        "BIAS": floats(48),
        "DEPTHWISE": floats(48, 1, 3, 3),
        "PROJECT": floats(8, 48, 1, 1),
    }
    model, ours = build(BLOCK.format(gate=gate), {"x": floats(*SIZES[0])}, constants)
    theirs = reference(model)
    for size in [*SIZES, SIZES[0]]:
        inputs = {"x": floats(*size)}
        (got,), (wanted,) = ours.run(inputs), theirs(None, inputs)
        np.testing.assert_allclose(got, wanted, atol=2e-5 * abs(wanted).max())
