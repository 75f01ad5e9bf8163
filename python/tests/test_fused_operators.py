"""What ONNX Runtime's optimiser and model builder write, held to ONNX Runtime itself."""

import numpy as np
import pytest
from onnx_text import RANDOM, floats

BATCH, HEADS, DEPTH = 2, 4, 16
WIDTH = HEADS * DEPTH


def int32(*values):
    return np.array(values, np.int32)


def key_masks(keys, queries):
    flags = (RANDOM.random((BATCH, queries, keys)) > 0.3).astype(np.int32)
    flags[..., 0] = 1
    ends = int32(keys, 3)
    return {
        "none": None,
        "ends": ends,
        "bounds": int32(*ends, 0, 1),
        "2d": flags[:, 0],
        "3d": flags,
    }


@pytest.mark.parametrize("mask", ["none", "ends", "bounds", "2d", "3d"])
@pytest.mark.parametrize("past", [0, 4])
def test_attention(check, mask, past):
    check(
        f"com.microsoft.Attention<num_heads={HEADS}, unidirectional={int(mask == 'none')}>",
        "y, present" if past else "y",
        x=floats(BATCH, 5, 24),
        W=floats(24, 3 * WIDTH) / 5,
        B=floats(3 * WIDTH),
        mask=key_masks(past + 5, 5)[mask],
        past=floats(2, BATCH, HEADS, past, DEPTH) if past else None,
        bias=None if past else floats(1, HEADS, 5, 5),
    )


def test_attention_with_narrower_values(check):
    node = f"com.microsoft.Attention<num_heads={HEADS}, qkv_hidden_sizes=[32, 32, 12], scale=0.1>"
    check(node, x=floats(BATCH, 5, 24), W=floats(24, 76), B=floats(76))


@pytest.mark.parametrize("columns", [(), (3 * WIDTH,)])
def test_quantised_attention(check, columns):
    check(
        f"com.microsoft.QAttention<num_heads={HEADS}>",
        x=RANDOM.integers(0, 256, (BATCH, 5, 24), np.uint8),
        W=RANDOM.integers(-63, 64, (24, 3 * WIDTH), np.int8),
        B=floats(3 * WIDTH),
        scale=np.array(0.01, np.float32),
        SCALES=RANDOM.uniform(0.005, 0.01, columns).astype(np.float32),
        mask=int32(5, 2),
        zero=np.array(120, np.uint8),
        ZEROS=np.zeros(columns, np.int8),
    )


@pytest.mark.parametrize("mask", ["none", "ends", "2d", "3d"])
@pytest.mark.parametrize(("queries", "keys", "past"), [(5, 7, 0), (1, 1, 6), (3, 3, 2)])
def test_multi_head_attention(check, mask, queries, keys, past):
    causal = int(mask == "none" and queries == keys)
    check(
        f"com.microsoft.MultiHeadAttention<num_heads={HEADS}, unidirectional={causal}>",
        "y, keys, values" if past else "y",
        query=floats(BATCH, queries, WIDTH),
        key=floats(BATCH, keys, WIDTH),
        value=floats(BATCH, keys, WIDTH),
        B=floats(3 * WIDTH),
        mask=key_masks(past + keys, queries)[mask],
        bias=floats(BATCH, 1, queries, past + keys),
        past_key=floats(BATCH, HEADS, past, DEPTH) if past else None,
        past_value=floats(BATCH, HEADS, past, DEPTH) if past else None,
    )


def test_multi_head_attention_to_an_encoders_heads(check):
    key, value = floats(2, BATCH, HEADS, 9, DEPTH)
    node = f"com.microsoft.MultiHeadAttention<num_heads={HEADS}>"
    check(node, query=floats(BATCH, 2, WIDTH), key=key, value=value, B=floats(3 * WIDTH))


@pytest.mark.parametrize(
    "options",
    [
        "scale=0.0",
        "local_window_size=3, softcap=2.0",
        "smooth_softmax=1, scale=0.3",
        "do_rotary=1",
        "do_rotary=1, rotary_interleaved=1",
    ],
)
@pytest.mark.parametrize(
    ("count", "room", "lengths"),
    [(6, 0, [6, 6]), (1, 7, [8, 8]), (4, 5, [9]), (1, 12, [5, 9]), (6, 12, [6, 6])],
    ids=["prompt", "token", "later prompt", "tokens in a buffer", "prompt in a buffer"],
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_group_query_attention(check, options, count, room, lengths, is_packed):
    batch, angles = len(lengths), floats(16, DEPTH // 2)
    used = np.arange(room)[:, None] < np.reshape(lengths, (-1, 1, 1, 1)) - count
    check(
        f"com.microsoft.GroupQueryAttention<num_heads={HEADS}, kv_num_heads=2, {options}>",
        "y, keys, values",
        query=floats(batch, count, WIDTH * (1 + is_packed)),
        key=None if is_packed else floats(batch, count, 2 * DEPTH),
        value=None if is_packed else floats(batch, count, 2 * DEPTH),
        past_key=floats(batch, 2, room, DEPTH) * used,
        past_value=floats(batch, 2, room, DEPTH) * used,
        lasts=int32(*lengths) - 1,
        total=np.array(max(lengths), np.int32),
        COS=np.cos(angles) if "rotary" in options else None,
        SIN=np.sin(angles) if "rotary" in options else None,
    )


@pytest.mark.parametrize("options", ["interleaved=0", "interleaved=1", "rotary_embedding_dim=8"])
@pytest.mark.parametrize("shape", [(BATCH, 5, WIDTH), (BATCH, HEADS, 5, DEPTH)])
@pytest.mark.parametrize("positions", [[3], [[0, 1, 2, 3, 4], [7, 7, 0, 2, 9]]])
def test_rotary_embedding(check, options, shape, positions):
    angles = floats(10, 4 if "dim" in options else DEPTH // 2)
    node = f"com.microsoft.RotaryEmbedding<num_heads={HEADS * ('dim' in options)}, {options}>"
    check(node, x=floats(*shape), ids=np.array(positions), COS=np.cos(angles), SIN=np.sin(angles))


@pytest.mark.parametrize("skip", [(BATCH, 5, 24), (5, 24)])
def test_skip_layer_norms(check, skip):
    given = {"x": floats(BATCH, 5, 24), "skip": floats(*skip), "SCALE": floats(24)}
    outputs, name = 'y, "", "", sum', "com.microsoft.Skip{}LayerNormalization<epsilon=0.01>"
    check(name.format(""), outputs, **given, SHIFT=floats(24), BIAS=floats(24))
    check(name.format("Simplified"), outputs, **given, BIAS=floats(24))
    check(name.format("Simplified"), **given)


def test_simplified_layer_norm(check):
    check("SimplifiedLayerNormalization<axis=1>", x=floats(3, 4, 5) + 1, SCALE=floats(4, 5))


@pytest.mark.parametrize("has_all", [False, True])
def test_embed_layer_norm(check, has_all):
    def ids(count):
        return RANDOM.integers(0, count, (BATCH, 5), np.int32)

    check(
        "com.microsoft.EmbedLayerNormalization",
        "y, lengths, sum",
        ids=ids(30),
        segments=ids(2) if has_all else None,
        WORDS=floats(30, 24),
        POSITIONS=floats(9, 24),
        SEGMENTS=floats(2, 24) if has_all else None,
        SCALE=floats(24),
        SHIFT=floats(24),
        mask=int32([1, 1, 1, 1, 1], [1, 1, 0, 0, 0]) if has_all else None,
        positions=ids(9) if has_all else None,
    )


def test_gelus(check):
    x, bias = 3 * floats(3, 5, 24), floats(24)
    check("com.microsoft.Gelu", x=x)
    check("com.microsoft.BiasGelu", x=x, B=bias)
    check("com.microsoft.FastGelu", x=x, B=bias)
    check("com.microsoft.QuickGelu", x=x)
    check("com.microsoft.QuickGelu<alpha=1.0>", x=x)


@pytest.mark.parametrize("flag", ["transA", "transB", "transBatchA", "transBatchB"])
def test_fused_matmul(check, flag):
    check(f"com.microsoft.FusedMatMul<alpha=0.5, {flag}=1>", a=floats(4, 4, 4), b=floats(4, 4, 4))


@pytest.mark.parametrize(
    ("node", "gates"),
    [
        ('RNN<activations=["Relu", "Relu"]', 1),
        ("GRU<linear_before_reset=0", 3),
        ("GRU<linear_before_reset=1", 3),
        ("LSTM<input_forget=0", 4),
        ("LSTM<input_forget=1", 4),
        ("LSTM<clip=0.8", 4),
    ],
)
def test_recurrent_layers(check, node, gates):
    of_lstm = {"cell": floats(2, 3, 10), "P": floats(2, 30)} if gates == 4 else {}
    check(
        f'{node}, hidden_size=10, direction="bidirectional">',
        "y, last, last_cell" if gates == 4 else "y, last",
        x=floats(6, 3, 7),
        W=floats(2, gates * 10, 7) / 3,
        R=floats(2, gates * 10, 10) / 3,
        B=floats(2, gates * 20),
        lengths=int32(6, 2, 4),
        state=floats(2, 3, 10),
        **of_lstm,
    )


def test_dynamic_quantize_lstm(check):
    """ONNX Runtime also rounds the data to bytes, and oxidnn does not."""
    check(
        "com.microsoft.DynamicQuantizeLSTM<hidden_size=10>",
        "y, last, last_cell",
        0.02,
        x=floats(6, 3, 7),
        W=RANDOM.integers(-63, 64, (1, 7, 40), np.int8),
        R=RANDOM.integers(-63, 64, (1, 10, 40), np.int8),
        B=floats(1, 80),
        lengths=None,
        state=None,
        cell=None,
        peepholes=None,
        W_SCALE=RANDOM.uniform(0.005, 0.01, (1, 40)).astype(np.float32),
        W_ZERO=np.zeros((1, 40), np.int8),
        R_SCALE=np.array([0.01], np.float32),
        R_ZERO=np.array([3], np.int8),
    )
