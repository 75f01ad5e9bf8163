"""OpenVINO, compiled for the inputs' shapes."""

from pathlib import Path

import numpy as np
import openvino

from bench.peers import THREADS, Call, input_files


def load(folder: str) -> Call:
    core, inputs = openvino.Core(), [np.load(file) for file in input_files(Path(folder))]
    model = core.read_model(Path(folder, "model.onnx"))
    model.reshape({index: list(array.shape) for index, array in enumerate(inputs)})
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs)[0]
