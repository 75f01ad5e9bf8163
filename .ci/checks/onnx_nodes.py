"""Runs all the node conformance cases that the `onnx` package generates, on the Python package.

Every case must pass, unless a rule here excludes it. Each runs as it is, and again with all tensors
but the first as constants, as real models have them.
"""

import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

import oxidnn

FIRST_OPSET = 7
# A case that silently drops out of scope shows as a wrong count. .ci/full pins the version of onnx.
PASSING_CASES = 2011
TYPE_NAMES = {number: name for name, number in TensorProto.DataType.items()}
OTHER_DOMAINS = ("ai.onnx.ml", "ai.onnx.preview.training")
MISSING_OPERATORS = {
    "DequantizePacked",
    "FlexAttention",
    "ImageDecoder",
    "Pack",
    "SequenceMap",
    "TfIdfVectorizer",
    "Unpack",
}
# Reasons, each with the names of its cases.
EXCLUDED = {
    "expects NumPy's random numbers": r"test_training_dropout(_default)?(_mask)?|test_bernoulli.*",
    "has the Scan of opset 8": "test_scan_sum",
    "expects rounding errors of 2e-7 where the result is 0": r"test_dft_inverse(_opset19)?",
    "spells out log(sum(exp(x))), yet expects what only log1p gives": (
        r"test_logsoftmax_small_log_probability.*_expanded.*"
    ),
    "expects every step of attention to round to f16 as NumPy's does": (
        r"test_attention_4d_causal_fp16_expanded"
    ),
    "counts what overhangs the padding, unlike ONNX Runtime and PyTorch": (
        r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    ),
}


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the branches and bodies within it."""
    yield graph
    for attribute in (own for node in graph.node for own in node.attribute if own.HasField("g")):
        yield from graphs(attribute.g)


def nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for graph in graphs(model.graph) for node in graph.node]


def element_type(declared: onnx.TypeProto) -> int:
    kind = declared.WhichOneof("value")
    inner = getattr(declared, kind or "tensor_type")
    is_nested = kind in ("sequence_type", "optional_type")
    return element_type(inner.elem_type) if is_nested else int(getattr(inner, "elem_type", 0))


def other_subject(model: onnx.ModelProto) -> str | None:
    """What a case is about, if that is none of oxidnn's aims."""
    types = {element_type(port.type) for port in [*model.graph.input, *model.graph.output]}
    types |= {own.i for node in nodes(model) for own in node.attribute if own.name == "to"}
    names = {TYPE_NAMES[number] for number in types}
    if any(node.domain in OTHER_DOMAINS for node in nodes(model)):
        return "is for training or ai.onnx.ml"
    if "STRING" in names:
        return "has strings"
    is_quantising = all(node.op_type.endswith("uantizeLinear") for node in nodes(model))
    is_small = any(re.match(r"FLOAT[468]E", name) for name in names)
    return "has floats of 8 bits or fewer" if is_small and not is_quantising else None


def exclusion(case: TestCase, model: onnx.ModelProto) -> str | None:
    if missing := MISSING_OPERATORS & {node.op_type for node in nodes(model)}:
        return f"needs {min(missing)}"
    return next((why for why, names in EXCLUDED.items() if re.fullmatch(names, case.name)), None)


def as_array(value: Any) -> np.ndarray:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def held(value: Any) -> Any:
    """A value with the types in which oxidnn holds those of less than a byte, and small floats."""
    if value is None or isinstance(value, list):
        return value and [held(own) for own in value]
    array = as_array(value)
    if array.dtype.name in ("int4", "uint4", "int2", "uint2"):
        return array.astype(array.dtype.name[:-1] + "8")
    return array.astype(np.float32) if re.match(r"float[468]_", array.dtype.name) else array


def compare(case: TestCase, got: Any, value: Any) -> None:
    if value is None or isinstance(value, list):
        assert type(got) is type(value), f"{got} should be {value}"
        for pair in zip(got or [], value or [], strict=True):
            compare(case, *pair)
        return
    expected, rtol = held(value), case.rtol
    if expected.dtype.name == "bfloat16":
        # ONNX's own runner allows it two units in the last place.
        got, expected, rtol = got.astype(np.float32), expected.astype(np.float32), max(rtol, 2**-6)
    elif expected.dtype != as_array(value).dtype:
        rtol = 0
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol=rtol, atol=case.atol, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def with_constants(given: onnx.ModelProto, constants: dict[str, Any]) -> bytes:
    model = onnx.ModelProto()
    model.CopyFrom(given)
    # A case has the opset in which its operator last changed.
    model.opset_import[0].version = max(given.opset_import[0].version, FIRST_OPSET)
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(as_array(value), name))
    return bytes(model.SerializeToString())


def failure(case: TestCase, model: onnx.ModelProto) -> str | None:
    for inputs, outputs in case.data_sets or []:
        values = dict(zip((port.name for port in model.graph.input), inputs, strict=True))
        tensors = [own.name for own in model.graph.input[1:] if own.type.HasField("tensor_type")]
        for constants in {(), tuple(tensors)}:
            file = with_constants(model, {name: values[name] for name in constants})
            feed = {name: held(value) for name, value in values.items() if name not in constants}
            try:
                for pair in zip(oxidnn.Model(file).run(feed), outputs, strict=True):
                    compare(case, *pair)
            except (AssertionError, ValueError, TypeError, NotImplementedError) as error:
                return f"with {len(constants)} constants: {' '.join(str(error).split())[:300]}"
    return None


def main() -> int:
    with warnings.catch_warnings(action="ignore"):
        cases = [(case, case.model) for case in collect_testcases() if case.model]
    passed, failed, other, excluded = 0, 0, 0, defaultdict(list)
    for case, model in cases:
        subject = other_subject(model)
        other += subject is not None
        if reason := subject or exclusion(case, model):
            excluded[reason].append(case.name)
        elif problem := failure(case, model):
            failed += 1
            print(f"FAILED {case.name}: {problem}")
        else:
            passed += 1
    for reason, names in excluded.items():
        print(f"{len(names)} excluded, as each {reason}: {' '.join(names)}\n")
    print(
        f"onnx {onnx.__version__}: {passed} pass and {failed} fail of {len(cases)} cases,"
        f" of which {other} are on other subjects"
    )
    if passed != PASSING_CASES:
        print(f"{PASSING_CASES} cases should pass")
    return 1 if failed or passed != PASSING_CASES else 0


if __name__ == "__main__":
    sys.exit(main())
