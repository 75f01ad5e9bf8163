"""Attention, recurrent layers and the newer norms, held to PyTorch in float64."""

import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from comparing import error
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from oxidnn import ops
from oxidnn._native import Device, Operator
from oxidnn.torch._autograd import _lend, _tensor


def assert_gradients(operator, reference, *inputs):
    """Checks each output that `reference` gives, and the gradients of all floats for them."""
    wide = [x.double().requires_grad_() if x.is_floating_point() else x for x in inputs]
    wanted = reference(*wide)
    wanted = wanted if isinstance(wanted, tuple) else (wanted,)
    arrays, steps = operator.run_into(Device(), _lend(inputs), lambda *_: None, True)
    outputs = [_tensor(array) for array in arrays]
    for got, own in zip(outputs, wanted, strict=False):
        assert error(got, own) < 1e-5
    slopes = [torch.randn(own.shape) for own in wanted]
    torch.autograd.backward(wanted, [slope.double() for slope in slopes])

    known, found = [*inputs, *outputs], {}
    for step in steps:
        given = [slopes[index] for index in step.of_outputs] + [known[at] for at in step.saved]
        found.update(step.run(Device(), _lend(given), [True] * len(inputs)))
    expected = {index: x.grad for index, x in enumerate(wide) if x.grad is not None}
    assert found.keys() == expected.keys()
    for index, gradient in expected.items():
        assert error(_tensor(found[index]), gradient) < 1e-4, index


def attend(query, key, value, mask=None, *, window=(None, None), first=0, cap=None):
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.mT / math.sqrt(query.shape[-1])
    scores = cap * (scores / cap).tanh() if cap else scores
    queries, keys = scores.shape[-2:]
    first = keys - queries if first is None else first
    ahead = torch.arange(keys) - torch.arange(queries)[:, None] - first
    before, after = (math.inf if side is None else side for side in window)
    seen = (ahead >= -before) & (ahead <= after)
    if mask is not None and mask.dtype == torch.bool:
        seen = seen & mask
    elif mask is not None:
        scores = scores + mask
    blind = ~seen.any(-1, keepdim=True)
    return (scores.masked_fill(~seen & ~blind, -math.inf).softmax(-1) * ~blind) @ value


@pytest.mark.parametrize(("queries", "keys", "key_heads"), [(1, 300, 2), (7, 7, 4), (150, 230, 1)])
@pytest.mark.parametrize(
    ("window", "first", "cap", "mask"),
    [
        ((None, None), 0, None, None),
        ((None, 0), 0, None, None),
        ((20, 0), None, 1.5, None),
        ((3, 5), 2, None, "bool"),
        ((None, None), 0, 2.0, "bias"),
    ],
)
def test_attention(queries, keys, key_heads, window, first, cap, mask):
    inputs = [
        torch.randn(2, queries, 4, 24).transpose(1, 2),
        torch.randn(2, key_heads, keys, 24),
        torch.randn(2, key_heads, keys, 10),
    ]
    masks = {"bool": [torch.rand(2, 1, queries, keys) > 0.7], "bias": [torch.randn(4, 1, keys)]}
    inputs += masks.get(mask, [])
    reference = partial(attend, window=window, first=first, cap=cap)
    assert_gradients(Operator.attention(None, cap, window, first, None), reference, *inputs)
    got = ops.attention(*inputs, window=window, first_position=first, soft_cap=cap)
    assert error(got, reference(*inputs)) < 1e-5


def test_attention_has_pytorchs_conventions():
    query, key, value = torch.randn(2, 4, 5, 8), torch.randn(2, 2, 9, 8), torch.randn(2, 2, 9, 8)
    theirs = partial(F.scaled_dot_product_attention, query, key, value, enable_gqa=True)
    got = ops.attention(query, key, value, causal=True, scale=0.2)
    assert error(got, theirs(is_causal=True, scale=0.2)) < 1e-5
    lengths = torch.tensor([9, 4])
    got = ops.attention(query, key, value, lengths=lengths)
    assert error(got, theirs(torch.arange(9) < lengths.view(2, 1, 1, 1))) < 1e-5


def test_a_mask_of_integers_is_not_taken_for_lengths():
    x = np.ones((1, 1, 1, 2), np.float32)
    with pytest.raises(ValueError, match="mask should be boolean or floats"):
        ops.attention(x, x, x, np.array([1]))


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary(interleaved):
    x, angles = torch.randn(2, 3, 5, 26), torch.randn(5, 10)

    def reference(x, cos, sin):
        axis = -1 if interleaved else -2
        a, b = x[..., :20].unflatten(-1, (10, 2) if interleaved else (2, 10)).unbind(axis)
        cos, sin = cos.detach(), sin.detach()
        turned = torch.stack([a * cos - b * sin, b * cos + a * sin], axis)
        return torch.cat([turned.flatten(-2), x[..., 20:]], -1)

    inputs = x, angles.cos(), angles.sin()
    assert_gradients(Operator.rotary(20, interleaved), reference, *inputs)
    assert error(ops.rotary(*inputs, interleaved=interleaved), reference(*inputs)) < 1e-6


@pytest.mark.parametrize("name", ["silu", "gelu", "sigmoid", "relu"])
def test_gated(name):
    function, (x, gate) = getattr(F, name), torch.randn(5, 74).chunk(2, -1)
    assert_gradients(Operator.gated(name), lambda x, gate: x * function(gate), x, gate)
    assert error(ops.gated(x, gate, name), x * function(gate)) < 1e-6


def test_rms_norm():
    x, weight = torch.randn(3, 5, 37) + 1, torch.randn(37)
    operator = Operator.layer_norm(-1, 1e-6, True, False)
    assert_gradients(operator, lambda x, weight: F.rms_norm(x, [37], weight, 1e-6), x, weight)
    assert error(ops.rms_norm(x * 1e-4, weight), F.rms_norm(x * 1e-4, [37], weight)) < 1e-5


@pytest.mark.parametrize("rms", [False, True])
def test_add_and_norm(rms):
    def reference(x, residual, *affine):
        norm = F.rms_norm if rms else F.layer_norm
        return norm(x + residual, [37], *affine, eps=1e-5), x + residual

    inputs = [*torch.randn(2, 3, 5, 37), *torch.randn(1 if rms else 2, 37)]
    assert_gradients(Operator.layer_norm(-1, 1e-5, rms, True), reference, *inputs)
    for got, wanted in zip(ops.add_and_norm(*inputs, rms=rms), reference(*inputs), strict=True):
        assert error(got, wanted) < 1e-5


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("groups", [1, 4, 20])
def test_group_norm(groups, layout):
    x, affine = (torch.randn(3, 20, 5, 7) + 3).contiguous(memory_format=layout), torch.randn(2, 20)
    operator = Operator.group_norm(groups, 1e-5)
    assert_gradients(operator, lambda x, *own: F.group_norm(x, groups, *own), x, *affine)
    assert error(ops.group_norm(x, groups, *affine), F.group_norm(x, groups, *affine)) < 1e-5
    assert error(ops.instance_norm(x), F.instance_norm(x)) < 1e-5


def run_padded(module, parameters, x, states, lengths):
    packed = pack_padded_sequence(x, lengths, enforce_sorted=False)
    given = tuple(states) if len(states) == 2 else states[0]
    output, last = torch.func.functional_call(module, parameters, (packed, given))
    padded = pad_packed_sequence(output, total_length=len(x))[0]
    return padded, *(last if len(states) == 2 else [last])


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("direction", ["forward", "both"])
@pytest.mark.parametrize(
    ("cell", "kind", "options"),
    [
        ("tanh", "RNN", {}),
        ("relu", "RNN", {"nonlinearity": "relu"}),
        ("gru", "GRU", {}),
        ("lstm", "LSTM", {}),
        ("lstm", "LSTM", {"proj_size": 6}),
    ],
)
def test_recurrent_layers(cell, kind, options, direction):
    suffixes = ["_l0", "_l0_reverse"][: 1 + (direction == "both")]
    count, hidden, width = len(suffixes), 21, options.get("proj_size", 21)
    module = getattr(torch.nn, kind)(9, hidden, bidirectional=count == 2, **options)
    names = ["weight_ih", "weight_hh", "bias_ih", "bias_hh", *["weight_hr"] * (width != hidden)]
    weights = {
        name: torch.stack([getattr(module, name + suffix) for suffix in suffixes]).detach()
        for name in names
    }
    x, lengths = torch.randn(6, 3, 9), torch.tensor([4, 6, 1])
    optional = {"state": torch.randn(count, 3, width)}
    optional |= {"cell_state": torch.randn(count, 3, hidden)} if cell == "lstm" else {}
    states = list(optional.values())

    own = [weights[name].squeeze(0) for name in names]
    settings = {"projection": own.pop()} if width != hidden else {}
    settings |= {"nonlinearity": cell} if kind == "RNN" else {}
    function = getattr(ops, kind.lower())
    got = function(x, *own, **optional, lengths=lengths, direction=direction, **settings)
    for ours, wanted in zip(got, run_padded(module, {}, x, states, lengths), strict=True):
        assert error(ours, wanted) < 1e-5

    # The operator starts from the gates' inputs, which PyTorch gets through identity weights.
    rows = weights["weight_hh"].shape[1]
    module = getattr(torch.nn, kind)(count * rows, hidden, bidirectional=count == 2, **options)
    optional |= {"reset_bias": torch.randn(count, hidden)} if cell == "gru" else {}
    optional |= {"projection": weights["weight_hr"]} if width != hidden else {}

    def reference(gates, state_weights, *others):
        given, zeros = dict(zip(optional, others, strict=False)), gates.new_zeros(count, rows)
        stacked = {
            "weight_ih": torch.eye(count * rows).double().view(count, rows, -1),
            "weight_hh": state_weights.flatten(1, 2),
            "bias_ih": zeros,
            "bias_hh": F.pad(given["reset_bias"], [2 * hidden, 0]) if cell == "gru" else zeros,
            "weight_hr": given.get("projection"),
        }
        parameters = {
            name + suffix: stacked[name][at] for name in names for at, suffix in enumerate(suffixes)
        }
        return run_padded(module.double(), parameters, gates, others[: len(states)], lengths)

    inputs = torch.randn(6, 3, count * rows), weights["weight_hh"].view(count, -1, hidden, width)
    operator = Operator.recurrent(cell, direction, [*optional, "lengths"])
    assert_gradients(operator, reference, *inputs, *optional.values(), lengths)


def test_peepholes():
    def reference(gates, weights, peepholes):
        state, cell, states = gates.new_zeros(3, 5), gates.new_zeros(3, 5), []
        for step in gates:
            i, f, g, o = (step + state @ weights.flatten(0, 2).T).chunk(4, -1)
            i, f = ((own + peepholes[0, at] * cell).sigmoid() for at, own in enumerate([i, f]))
            cell = f * cell + i * g.tanh()
            state = (o + peepholes[0, 2] * cell).sigmoid() * cell.tanh()
            states.append(state)
        return torch.stack(states), state[None], cell[None]

    inputs = torch.randn(4, 3, 20), torch.randn(1, 4, 5, 5), torch.randn(1, 3, 5)
    assert_gradients(Operator.recurrent("lstm", "forward", ["peepholes"]), reference, *inputs)
    got = ops.lstm(inputs[0], torch.eye(20), inputs[1].view(20, 5), peepholes=inputs[2][0])
    assert error(got[0], reference(*inputs)[0]) < 1e-5


def test_a_gru_may_reset_first_and_run_backwards():
    def reference(gates, weights):
        state, states, (reset, update, new) = gates.new_zeros(3, 5), [], weights[0]
        for step in gates.flip(0):
            r, z, n = step.chunk(3, -1)
            r, z = (r + state @ reset.T).sigmoid(), (z + state @ update.T).sigmoid()
            state = z * state + (1 - z) * (n + (r * state) @ new.T).tanh()
            states.insert(0, state)
        return torch.stack(states), state[None]

    gates, weights = torch.randn(4, 3, 15), torch.randn(1, 3, 5, 5)
    operator = Operator.recurrent("gru_reset_first", "reverse", [])
    assert_gradients(operator, reference, gates, weights)
    got = ops.gru(gates, torch.eye(15), weights.view(15, 5), direction="reverse", reset_first=True)
    assert error(got[0], reference(gates, weights)[0]) < 1e-5
