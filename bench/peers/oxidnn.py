"""Our own `Model`, from Python."""

from pathlib import Path

import numpy as np

import oxidnn
from bench.peers import Call, input_files


def load(folder: str) -> Call:
    model = oxidnn.Model(Path(folder, "model.onnx"))
    inputs = zip(model.inputs, input_files(Path(folder)), strict=True)
    feed = {port.name: np.load(file) for port, file in inputs}
    return lambda: model.run(feed)[0]
