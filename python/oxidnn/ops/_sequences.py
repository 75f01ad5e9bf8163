"""Attention and recurrent layers."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from oxidnn._arguments import Array, Input, array_like, capsule, result, shape_of, size
from oxidnn._native import Device, Operator
from oxidnn.ops._run import optional, run

Direction: TypeAlias = Literal["forward", "reverse", "both"]


def _optional_size(name: str, value: int | None) -> int | None:
    return None if value is None else size(name, value)


def attention(
    query: Input,
    key: Input,
    value: Input,
    mask: Input | None = None,
    *,
    lengths: Input | None = None,
    causal: bool = False,
    window: tuple[int | None, int | None] = (None, None),
    first_position: int | None = 0,
    scale: float | None = None,
    soft_cap: float | None = None,
) -> Array:
    """`softmax(scale * query @ key.mT + mask) @ value`, in memory that is linear in the length.

    The three are `[batch, heads, positions, depth]`, and `key` and `value` may have fewer heads.
    `scale` is `1 / √depth` by default, and `soft_cap` turns a score into `cap * tanh(score / cap)`.

    A `mask` of floats is added to the scores, and a boolean one is true where a query may see a
    key. `lengths` says how many keys each sequence has. `window` says how many keys a query sees
    before and after its own position, and `causal` makes the second 0. The first query is at
    `first_position` among the keys; with `None` the queries are the last, as after a cache.
    A query that may see no key gives zeros.
    """
    before, after = (_optional_size("window", side) for side in window)
    first = _optional_size("first_position", first_position)
    operator = Operator.attention(scale, soft_cap, (before, 0 if causal else after), first, None)
    # The operator tells its further inputs apart by their types.
    if mask is not None and _holds_integers(mask):
        raise ValueError("attention: the mask should be boolean or floats, but is integers")
    if lengths is not None and not _holds_integers(lengths):
        raise ValueError("attention: the lengths should be integers")
    return run(operator, query, key, value, *optional(mask), *optional(lengths))


def _holds_integers(value: Input) -> bool:
    return "int" in str(array_like(value).dtype)


def rotary(x: Input, cos: Input, sin: Input, *, interleaved: bool = False) -> Array:
    """Turns each pair `(a, b)` of the last axis into `(a * cos - b * sin, b * cos + a * sin)`.

    The tables' last axis has one value for each pair, and their other axes broadcast. Values past
    the last pair stay. A pair is one value from each half, or with `interleaved` two neighbours.
    """
    return run(Operator.rotary(2 * (shape_of(cos) or (1,))[-1], interleaved), x, cos, sin)


def _layer(
    cell: str,
    direction: Direction,
    x: Input,
    weights: Sequence[Input],
    **others: Input | None,
) -> list[Array]:
    """`others` are in the operator's order."""

    def by_direction(array: Input) -> Input:
        return array if direction == "both" else array_like(array)[None]

    if len(weights) not in (2, 4):
        raise ValueError("a layer has weight_ih and weight_hh, and perhaps bias_ih and bias_hh")
    given = {name: array for name, array in others.items() if array is not None}
    for name in given.keys() & {"peepholes", "projection"}:
        given[name] = by_direction(given[name])
    inputs = [x, *map(by_direction, weights), *given.values()]
    operator = Operator.recurrent(cell, direction, list(given))
    return [result(output) for output in operator.run_layer(Device(), list(map(capsule, inputs)))]


def rnn(
    x: Input,
    *weights: Input,
    state: Input | None = None,
    lengths: Input | None = None,
    direction: Direction = "forward",
    nonlinearity: Literal["tanh", "relu"] = "tanh",
) -> tuple[Array, Array]:
    """One layer of PyTorch's `RNN`. It gives the state after each step, and the last one.

    `x` is `[steps, batch, inputs]`. The `weights` are `weight_ih` and `weight_hh`, and perhaps
    `bias_ih` and `bias_hh`. For both directions, each has a first axis of 2. A state is
    `[directions, batch, hidden]`, and starts as zeros. Past its entry in `lengths`, a sequence
    gives zeros and keeps its state.
    """
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"the nonlinearity should be 'tanh' or 'relu', not {nonlinearity!r}")
    output, last = _layer(nonlinearity, direction, x, weights, state=state, lengths=lengths)
    return output, last


def gru(
    x: Input,
    *weights: Input,
    state: Input | None = None,
    lengths: Input | None = None,
    direction: Direction = "forward",
    reset_first: bool = False,
) -> tuple[Array, Array]:
    """One layer of PyTorch's `GRU`, with the arguments and results of `rnn`.

    With `reset_first`, the reset gate scales the state before its product, as by default in ONNX.
    """
    cell = "gru_reset_first" if reset_first else "gru"
    output, last = _layer(cell, direction, x, weights, state=state, lengths=lengths)
    return output, last


def lstm(
    x: Input,
    *weights: Input,
    state: Input | None = None,
    cell_state: Input | None = None,
    lengths: Input | None = None,
    direction: Direction = "forward",
    peepholes: Input | None = None,
    projection: Input | None = None,
) -> tuple[Array, Array, Array]:
    """One layer of PyTorch's `LSTM`. As `rnn`, and it also gives the last cell state.

    `projection` is PyTorch's `weight_hr`. `peepholes` is `[3, hidden]`, for the input, the forget
    and the output gate. For both directions, these too have a first axis of 2.
    """
    output, last, last_cell = _layer(
        "lstm",
        direction,
        x,
        weights,
        state=state,
        cell_state=cell_state,
        peepholes=peepholes,
        projection=projection,
        lengths=lengths,
    )
    return output, last, last_cell
