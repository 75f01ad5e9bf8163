"""Holds models to ONNX Runtime, unoptimised. `OXIDNN_GRAPH_SEEDS=5000` tries more of them."""

import os

import onnx
import pytest
from random_graphs import Graph, reference

import oxidnn

TOLERANCE = 1e-4  # of a result's largest magnitude
SEEDS = int(os.environ.get("OXIDNN_GRAPH_SEEDS", "200"))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_one_model_agrees_with_onnx_runtime_at_several_shapes(seed, tmp_path):
    graph = Graph(seed)
    model, feeds = graph.model(graph.nodes, graph.outputs)
    onnx.save(model, tmp_path / "graph.onnx")
    ours, theirs = oxidnn.Model(tmp_path / "graph.onnx"), reference(model)
    # All calls come first, so that a later one has its chance to spoil an earlier one's outputs.
    for feed, arrays in [(feed, ours.run(feed)) for feed in feeds + feeds[:1]]:
        # What moves when the inputs move by a rounding error cannot be held to the tolerance.
        nudged = {name: x * graph.noise(x.shape, 2e-7, 1) for name, x in feed.items()}
        for got, wanted, moved in zip(
            arrays, theirs(None, feed), theirs(None, nudged), strict=True
        ):
            assert got.shape == wanted.shape, onnx.printer.to_text(model.graph)
            allowed = TOLERANCE * max(abs(wanted).max(), 0.1) + 20 * abs(wanted - moved).max()
            assert abs(got - wanted).max() <= allowed, onnx.printer.to_text(model.graph)
