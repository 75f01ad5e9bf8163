"""Runs the node conformance cases that the `onnx` package generates.

Every case whose operators oxidnn implements must pass, unless a rule here excludes it. Each runs as
it is, and again with all inputs but the first as constants, as real models have them.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

TYPES = {
    TensorProto.FLOAT,
    TensorProto.FLOAT16,
    TensorProto.BFLOAT16,
    TensorProto.DOUBLE,
    TensorProto.INT64,
    TensorProto.INT32,
    TensorProto.INT16,
    TensorProto.UINT16,
    TensorProto.INT8,
    TensorProto.UINT8,
    TensorProto.BOOL,
}
# Only quantising and dequantising take these.
SMALL_TYPES = {
    TensorProto.INT4,
    TensorProto.UINT4,
    TensorProto.INT2,
    TensorProto.UINT2,
    TensorProto.FLOAT8E4M3FN,
    TensorProto.FLOAT8E5M2,
    TensorProto.FLOAT4E2M1,
}
FIRST_OPSET = 9
# A case that silently drops out of scope shows as a wrong count. .ci/full pins the version of onnx.
PASSING_CASES = 1384
# Reasons, each with the names of its cases.
EXCLUDED = {
    "expects NumPy's random numbers": r"test_training_dropout(_default)?(_mask)?",
    "scatters with a reduction": r"test_scatternd_(add|batched_token_add|max|mean|min|multiply).*",
    "takes a softmax or a curved activation in f64": (
        r"test_(attention_local_window_gqa_rank4_mask_expanded|flexattention_double_expanded_ver26"
        r"|geglu_double.*|logsoftmax_small.*float64_axis_-?\d"
        r"|logsoftmax_tied_maxima|mish_expanded_ver29)"
    ),
    "spells out log(sum(exp(x))), yet expects what only log1p gives": (
        r"test_logsoftmax_small_log_probability.*_expanded.*"
    ),
    "expects a log-probability of -3e-8, which is 0 here, with no absolute tolerance": (
        r"test_logsoftmax_small_log_probability_float32_axis_-?\d"
    ),
    "expects every step of attention to round to f16 as NumPy's does": (
        r"test_attention_4d_causal_fp16_expanded"
    ),
    "counts what overhangs the padding, unlike ONNX Runtime and PyTorch": (
        r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    ),
}
# The operators that the documentation promises. A case of one of them is never out of scope.
DOCUMENTATION = Path(__file__).parents[2] / "crates/oxidnn-formats/src/onnx/mod.rs"


def documented_operators() -> set[str]:
    rows = [line for line in DOCUMENTATION.read_text().splitlines() if line.startswith("//! | ")]
    rows = [row for row in rows if "com.microsoft" not in row]
    return {name for row in rows for name in re.findall(r"\w+", row.split("|")[2])}


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the branches and bodies within it."""
    yield graph
    for attribute in (own for node in graph.node for own in node.attribute if own.HasField("g")):
        yield from graphs(attribute.g)


def nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for graph in graphs(model.graph) for node in graph.node]


def exclusion(case: TestCase, model: onnx.ModelProto) -> str | None:
    ports = [*model.graph.input, *model.graph.output]
    types = {port.type.tensor_type.elem_type for port in ports}
    types |= {own.i for node in nodes(model) for own in node.attribute if own.name == "to"}
    if TensorProto.UNDEFINED in types:
        return "has sequences or optional values"
    is_quantising = all(node.op_type.endswith("uantizeLinear") for node in nodes(model))
    if not types <= (TYPES | SMALL_TYPES if is_quantising else TYPES):
        return "has an element type that oxidnn lacks"
    opset = model.opset_import[0].version
    schemas = [onnx.defs.get_schema(node.op_type, max(opset, FIRST_OPSET)) for node in nodes(model)]
    if any(schema.since_version > opset for schema in schemas):
        return f"has a form of its operator from before opset {FIRST_OPSET}"
    return next((why for why, names in EXCLUDED.items() if re.fullmatch(names, case.name)), None)


def as_tensor(value: Any, name: str) -> TensorProto:
    tensor = TensorProto()
    tensor.CopyFrom(
        value if isinstance(value, TensorProto) else numpy_helper.from_array(np.asarray(value))
    )
    tensor.name = name
    return tensor


def compare(case: TestCase, got: np.ndarray, value: Any) -> None:
    expected, rtol = numpy_helper.to_array(as_tensor(value, "")), case.rtol
    if expected.dtype.name == "bfloat16":
        # The command writes it as float32. ONNX's own runner allows it two units in the last place.
        expected, rtol = expected.astype(np.float32), max(rtol, 2**-6)
    elif expected.dtype.name in ("int4", "uint4", "int2", "uint2"):
        expected = expected.astype(expected.dtype.name[:-1] + "8")
    elif expected.dtype.name.startswith(("float8", "float4")):
        expected, rtol = expected.astype(np.float32), 0
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol=rtol, atol=case.atol, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def failure(oxidnn: Path, case: TestCase, given: onnx.ModelProto, folder: Path) -> str | None:
    for inputs, outputs in case.data_sets or []:
        tensors = [
            as_tensor(*pair)
            for pair in zip(inputs, (port.name for port in given.graph.input), strict=True)
        ]
        for count in {len(tensors), min(len(tensors), 1)}:
            model = onnx.ModelProto()
            model.CopyFrom(given)
            # A case has the opset in which its operator last changed.
            model.opset_import[0].version = max(given.opset_import[0].version, FIRST_OPSET)
            model.graph.initializer.extend(tensors[count:])
            onnx.save(model, folder / "model.onnx")
            command: list[str | Path] = [oxidnn, "run", "model.onnx", "--output-dir=."]
            for number, tensor in enumerate(tensors[:count]):
                onnx.save_tensor(tensor, folder / f"{number}.pb")
                command.append(f"--input={number}.pb")
            result = subprocess.run(
                command, cwd=folder, check=False, capture_output=True, text=True, timeout=60
            )
            if result.returncode != 0:
                return result.stderr.strip()
            try:
                for number, expected in enumerate(outputs):
                    compare(case, np.load(folder / f"output_{number}.npy"), expected)
            except AssertionError as error:
                return f"with {count} inputs at run time: {' '.join(str(error).split())[:300]}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("oxidnn", type=Path, help="the command to check")
    oxidnn, operators = parser.parse_args().oxidnn.resolve(), documented_operators()
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    counts, excluded = Counter[str](), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            model = case.model
            if model is None or any(node.op_type not in operators for node in nodes(model)):
                counts["have other operators"] += 1
            elif reason := exclusion(case, model):
                excluded[reason].append(case.name)
            elif problem := failure(oxidnn, case, model, Path(folder)):
                counts["fail"] += 1
                print(f"FAILED {case.name}: {problem}")
            else:
                counts["pass"] += 1
    for reason, names in excluded.items():
        print(f"{len(names)} excluded, as each {reason}: {' '.join(names)}\n")
    print(f"onnx {onnx.__version__}:", ", ".join(f"{n} {what}" for what, n in counts.items()))
    if counts["pass"] != PASSING_CASES:
        print(f"{PASSING_CASES} cases should pass")
    return 1 if counts["fail"] or counts["pass"] != PASSING_CASES else 0


if __name__ == "__main__":
    sys.exit(main())
