"""State that stays between calls."""

import runpy
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_text import floats

import oxidnn

EXAMPLE = Path(__file__).parents[1] / "examples" / "decode.py"
# One layer that attends to the embeddings of all tokens so far.
DECODER = """
<ir_version: 10, opset_import: ["" : 23]>
decoder (int64[1, ?] input_ids, float[?, 1, ?, 8] "past_key_values.0.key")
    => (float[1, ?, 50] logits, float[?, 1, ?, 8] "present.0.key") <int64[1] one = {1}> {
    embedded = Gather(table, input_ids)
    new = Unsqueeze(embedded, one)
    "present.0.key" = Concat<axis=2>("past_key_values.0.key", new)
    mixed = Attention(new, "present.0.key", "present.0.key")
    flat = Squeeze(mixed, one)
    spread = MatMul(flat, head)
    logits = Sin(spread)
}
"""
CACHE = "past_key_values.0.key"


@pytest.fixture
def decoder(tmp_path):
    model = onnx.parser.parse_model(DECODER)
    for name, value in [("table", floats(50, 8) / 2), ("head", 100 * floats(8, 50))]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    onnx.save(model, tmp_path / "decoder.onnx")
    return oxidnn.Model(tmp_path / "decoder.onnx")


def ids(*tokens):
    return {"input_ids": np.array([tokens])}


def test_the_example_gives_the_tokens_of_a_plain_loop(decoder):
    tokens, cache, wanted = [3, 1, 4], np.zeros((1, 1, 0, 8), np.float32), []
    for _ in range(300):
        logits, cache = decoder.run(ids(*tokens) | {CACHE: cache})
        tokens = [int(logits[0, -1].argmax())]
        wanted += tokens
    assert len(set(wanted)) > 20
    assert list(islice(runpy.run_path(str(EXAMPLE))["decode"](decoder, [3, 1, 4]), 300)) == wanted


def test_a_session_hides_its_tied_ports_and_can_be_reset(decoder):
    session = decoder.session()
    assert [port.name for port in session.inputs + session.outputs] == ["input_ids", "logits"]
    (first,) = session.run(ids(1, 2))
    session.run(ids(3))
    assert session.state(CACHE).shape == (1, 1, 3, 8)
    session.reset()
    assert session.state(CACHE) is None
    np.testing.assert_array_equal(session.run(ids(1, 2))[0], first)


def test_copies_and_states_are_independent(decoder):
    session, fresh = decoder.session(), decoder.session()
    for each in (session, fresh):
        each.run(ids(1, 2))
    session.state(CACHE)[:] = 0
    branch = session.copy()
    session.run(ids(3))
    branch.run(ids(4))
    fresh.run(ids(3))
    np.testing.assert_array_equal(session.run(ids(5))[0], fresh.run(ids(5))[0])
    assert not np.array_equal(branch.state(CACHE)[0, 0, 2], session.state(CACHE)[0, 0, 2])


@pytest.mark.parametrize(("tokens", "reason"), [((4, 5, 6), "limit of 4"), ((99,), "99")])
def test_a_refused_call_leaves_the_state(decoder, tokens, reason):
    session = decoder.session(limit=4)
    session.run(ids(1, 2))
    before = session.state(CACHE)
    with pytest.raises(ValueError, match=reason):
        session.run(ids(*tokens))
    np.testing.assert_array_equal(session.state(CACHE), before)
    session.run(ids(3, 4))


def test_the_user_ties_a_recurrent_state(build):
    inputs = {"x": floats(6, 1, 3), "state": floats(1, 1, 4)}
    weights = {"W": floats(1, 12, 3), "R": floats(1, 12, 4)}
    nodes = 'y, last = GRU<hidden_size=4>(x, W, R, "", "", state)'
    _, model = build(nodes, inputs, weights, ["y", "last"])
    session = model.session({"last": "state"})
    with pytest.raises(ValueError, match="the first call needs its value"):
        session.run({"x": inputs["x"]})
    first = session.run(inputs | {"x": inputs["x"][:2]})[0]
    parts = np.concatenate([first, session.run({"x": inputs["x"][2:]})[0]])
    np.testing.assert_allclose(parts, model.run(inputs)[0], atol=1e-6)
    with pytest.raises(ValueError, match='"lost" is unknown'):
        model.session({"lost": "state"})


def test_the_state_never_stays_in_the_callers_array(build):
    inputs = {"x": floats(3), "old": floats(3)}
    _, model = build("y = Identity(old) new = Identity(x)", inputs, {}, ["y", "new"])
    session, kept = model.session({"new": "old"}), inputs["x"].copy()
    session.run(inputs)
    inputs["x"][:] = 0
    np.testing.assert_array_equal(session.run({"x": inputs["x"]})[0], kept)


def tied(signature, nodes):
    text = f'<ir_version: 10, opset_import: ["" : 21]> graph {signature} {{ {nodes} }}'
    return oxidnn.Model(onnx.parser.parse_model(text).SerializeToString())


def test_a_first_state_takes_its_sizes_from_axes_of_the_same_name():
    nodes = "present_state = Add(x, past_state) y = Identity(present_state)"
    outputs = "(float[batch, 4] y, float[batch, 4] present_state)"
    session = tied(f"(float[batch, 4] x, float[batch, 4] past_state) => {outputs}", nodes).session()
    session.run({"x": np.ones((3, 4), np.float32)})
    assert session.run({"x": np.ones((3, 4), np.float32)})[0].tolist() == [[2] * 4] * 3
    unnamed = tied(f"(float[?, 4] x, float[?, 4] past_state) => {outputs}", nodes).session()
    with pytest.raises(ValueError, match="the first call needs its value"):
        unnamed.run({"x": floats(1, 4)})


def test_the_limit_is_not_on_the_depth_of_a_cache():
    inputs = "(float[1, 1, 16] x, float[1, 1, ?, ?] past_k, float[1, 1, ?, ?] past_v)"
    text = f"""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        graph {inputs} => (float[1, 1, 16] y, float[1, 1, ?, ?] present_k, float[1, 1, ?, ?] present_v)
        <int32[1] last = {{0}}, int32 total = {{1}}> {{
            y, present_k, present_v = com.microsoft.GroupQueryAttention
                <num_heads = 1, kv_num_heads = 1> (x, x, x, past_k, past_v, last, total)
        }}"""
    session = oxidnn.Model(onnx.parser.parse_model(text).SerializeToString()).session(limit=4)
    session.run({"x": floats(1, 1, 16)})
    assert session.state("past_k").shape == (1, 1, 1, 16)


def test_the_state_advances_whatever_outputs_are_chosen(decoder):
    session, plain = decoder.session(), decoder.session()
    assert session.run(ids(1, 2), outputs=[]) == []
    plain.run(ids(1, 2))
    cache, logits = session.run(ids(3), outputs=["present.0.key", "logits"])
    np.testing.assert_array_equal(logits, plain.run(ids(3))[0])
    session.run(ids(4))
    np.testing.assert_array_equal(cache, plain.state(CACHE))
