"""What a service needs of a model, and ONNX Runtime's interface to it."""

import os
import signal
import threading

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_text import floats

import oxidnn

SCALED = """
<ir_version: 10, opset_import: ["" : 21], producer_name: "maker", domain: "org.example",
    model_version: 3, doc_string: "It scales.", metadata_props: ["character": "a\\"é"]>
scaling (float[batch, 2] x, int64[?] at, float[2] gain) => (float[batch, 2] y, float[?, 2] picked)
    <float[2] gain = {2, 3}> {
    squared = Mul(gain, gain)
    y = Mul(x, squared)
    picked = Gather(y, at)
}"""
ENDLESS = """
<ir_version: 10, opset_import: ["" : 21]>
endless (bool go, float x) => (float y) {
    y = Loop<body = round (int64 i, bool on, float old) => (bool still, float new) {
        still = Identity(on)
        new = Neg(old)
    }>("", go, x)
}"""
COLLECTIONS = """
<ir_version: 10, opset_import: ["" : 21]>
collections (seq(float[?]) all, optional(float[2]) extra)
    => (seq(float[?]) fewer, optional(float[2]) same) {
    fewer = SequenceErase(all)
    same = Identity(extra)
}"""
INPUTS = {"x": np.ones((1, 2), np.float32), "at": np.array([0, 0])}


def file(text):
    return onnx.parser.parse_model(text).SerializeToString()


def test_only_the_chosen_outputs_are_computed():
    model, out_of_range = oxidnn.Model(file(SCALED)), INPUTS | {"at": np.array([7])}
    picked, y = model.run(INPUTS, outputs=["picked", "y"])
    assert (picked.tolist(), y.tolist()) == ([[4, 9]] * 2, [[4, 9]])
    assert model.run(out_of_range, outputs=["y"])[0].tolist() == [[4, 9]]
    with pytest.raises(ValueError, match="7"):
        model.run(out_of_range)
    with pytest.raises(ValueError, match='"z" is unknown'):
        model.run(INPUTS, outputs=["z"])
    with pytest.raises(TypeError, match="a list of names"):
        model.run(INPUTS, outputs="y")


def test_a_default_is_replaced_for_one_call():
    model = oxidnn.Model(file(SCALED))
    assert [port.name for port in model.inputs + model.defaults] == ["x", "at", "gain"]
    for gain in (5, None, 6):
        given = {"gain": np.full(2, gain, np.float32)} if gain else {}
        assert model.run(INPUTS | given)[0].tolist() == [[gain**2] * 2 if gain else [4, 9]]
    with pytest.raises(ValueError, match=r'"gain" should be f32\[2\]'):
        model.run(INPUTS | {"gain": floats(3)})


def test_axis_names_metadata_and_profile():
    model = oxidnn.Model(file(SCALED))
    assert [port.axis_names for port in model.inputs] == [("batch", None), (None,)]
    assert (model.metadata.version, model.metadata.entries) == (3, {"character": 'a"é'})
    last = model.profile(INPUTS)[-1]
    assert (last.operator, last.shape) == ("gather", (2, 2))


def test_sequences_are_lists_and_absent_values_are_none():
    model, arrays = oxidnn.Model(file(COLLECTIONS)), [floats(3), floats(1)]
    for given in ({}, {"extra": None}):
        (first,), absent = model.run({"all": arrays} | given)
        np.testing.assert_array_equal(first, arrays[0])
        assert absent is None
    assert model.run({"all": arrays[:1], "extra": np.float32([1, 2])})[1].tolist() == [1, 2]
    with pytest.raises(ValueError, match="should be sequence of f32"):
        model.run({"all": arrays[0]})


@pytest.mark.parametrize("in_session", [False, True])
def test_ctrl_c_stops_an_endless_loop(in_session):
    model = oxidnn.Model(file(ENDLESS))
    runner = model.session() if in_session else model
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        runner.run({"go": np.array(True), "x": np.float32(1)})
    assert runner.run({"go": np.array(False), "x": np.float32(1)}) == [1]


def described(session):
    ports = session.get_inputs() + session.get_outputs() + session.get_overridable_initializers()
    fields = ["producer_name", "graph_name", "domain", "description", "version"]
    texts = [getattr(session.get_modelmeta(), name) for name in [*fields, "custom_metadata_map"]]
    return [(port.name, port.type, port.shape) for port in ports], texts


@pytest.mark.parametrize("text", [SCALED, ENDLESS, COLLECTIONS])
def test_the_session_class_describes_a_model_as_onnx_runtime_does(text):
    theirs = onnxruntime.InferenceSession(file(text))
    assert described(oxidnn.InferenceSession(file(text))) == described(theirs)


def test_the_session_class_takes_onnx_runtimes_arguments(tmp_path):
    (tmp_path / "model.onnx").write_bytes(file(SCALED))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    session = oxidnn.InferenceSession(tmp_path / "model.onnx", options, providers=providers)
    assert [len(session.run(names, INPUTS)) for names in (None, [], ["y"])] == [2, 2, 1]


def test_the_session_class_refuses_what_it_would_have_to_ignore():
    flushing, saving = onnxruntime.SessionOptions(), onnxruntime.SessionOptions()
    flushing.add_session_config_entry("session.set_denormal_as_zero", "1")
    saving.optimized_model_filepath = "optimised.onnx"
    for arguments, reason in [
        ([flushing], "denormal"),
        ([saving], "optimized_model_filepath"),
        ([None, ["CUDAExecutionProvider"]], "CUDA"),
    ]:
        with pytest.raises(NotImplementedError, match=reason):
            oxidnn.InferenceSession(file(SCALED), *arguments)
    with pytest.raises(TypeError, match="SessionOptions"):
        oxidnn.InferenceSession(file(SCALED), ["CUDAExecutionProvider"])


def test_the_session_class_takes_lists_and_run_options():
    session, options = oxidnn.InferenceSession(file(ENDLESS)), onnxruntime.RunOptions()
    feed = {"go": np.array([False]), "x": [2.0]}
    assert session.run(None, feed, options) == [2]
    options.terminate = True
    with pytest.raises(RuntimeError, match="terminate"):
        session.run(None, feed, options)
