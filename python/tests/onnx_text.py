"""Small ONNX models from text, and random data for them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import oxidnn

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def make(path, nodes, inputs, constants, outputs=("y",)):
    """The model of these nodes, as ONNX has it and as oxidnn does. Its inputs' sizes are open."""
    graph = onnx.parser.parse_graph(f"graph () => () {{ {nodes} }}")
    for name, x in inputs.items():
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(helper.make_tensor_value_info(name, kind, [None] * x.ndim))
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    onnx.save(model, path)
    return model, oxidnn.Model(path)
