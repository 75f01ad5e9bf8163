"""Recurrent layers, under PyTorch's own signatures."""

import math
from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from oxidnn._native import Operator
from oxidnn.torch._autograd import Origin
from oxidnn.torch._context import Context
from oxidnn.torch._products import LINEAR, in_one_type
from oxidnn.torch._strides import contiguous
from oxidnn.torch._support import (
    decline_if_small,
    decline_unless,
    first_factor,
    is_autocast,
)

# A recurrent layer takes a few steps at a time, so that their gates take little memory and stay in the cache.
_STRETCH_GATES = 1 << 19


def _step(
    cell: str, gates: Tensor, weights: Tensor, states: list[Tensor], bias: Tensor | None
) -> list[Tensor]:
    """In PyTorch's operators."""
    products = states[0] @ weights.flatten(0, 1).T
    if cell == "lstm":
        enter, forget, new, leave = (gates + products).chunk(4, -1)
        cell_state = forget.sigmoid() * states[1] + enter.sigmoid() * new.tanh()
        return [leave.sigmoid() * cell_state.tanh(), cell_state]
    reset, keep, _ = (gates + products).sigmoid().chunk(3, -1)
    of_state = products.chunk(3, -1)[2]
    new = (gates.chunk(3, -1)[2] + reset * (of_state if bias is None else of_state + bias)).tanh()
    return [keep * states[0] + (1 - keep) * new]


def _recurrence(cell: str, gates: Tensor, weights: Tensor, *others: Tensor) -> list[Tensor]:
    """What the operator computes, in PyTorch's."""
    count, outputs, lasts = 1 + (cell == "lstm"), [], []
    weights, others = weights.float(), tuple(own.float() for own in others)
    for direction, own in enumerate(gates.chunk(len(weights), -1)):
        states, steps = [state[direction] for state in others[:count]], []
        bias = others[count][direction] if others[count:] else None
        for step in own.flip(0) if direction else own:
            states = _step(cell, step, weights[direction], states, bias)
            steps.append(states[0])
        outputs.append(torch.stack(steps[::-1] if direction else steps))
        lasts.append(states)
    results = [torch.cat(outputs, -1), *map(torch.stack, zip(*lasts, strict=True))]
    return [own.to(gates.dtype) for own in results]


def _layer(
    context: Context,
    cell: str,
    input: Tensor,
    states: list[Tensor],
    directions: list[Sequence[Tensor]],
) -> list[Tensor]:
    """Each direction has the weights of the input and of the state, and perhaps their biases."""
    of_input, of_state, *biases = (
        torch.stack(same) if len(same) > 1 else same[0].contiguous().unsqueeze(0)
        for same in zip(*directions, strict=True)
    )
    hidden, names, bias = of_state.shape[-1], ["state", "cell_state"][: len(states)], None
    if biases and cell == "gru":
        # The reset gate scales the candidate's bias too, so that one cannot join the input's.
        states, names = [*states, biases[1][:, 2 * hidden :]], [*names, "reset_bias"]
        biases[1] = F.pad(biases[1][:, : 2 * hidden], (0, hidden))
    if biases:
        bias = (biases[0] + biases[1]).flatten()
    order, count = contiguous(3), 1 + (cell == "lstm")
    operator = Operator.recurrent(cell, "both" if len(directions) == 2 else "forward", names)
    input_weights, state_weights = of_input.flatten(0, 1), of_state.unflatten(1, (-1, hidden))
    gate_count = input.shape[0] * input.shape[1] * len(input_weights)
    # Each stretch goes over the weights and their gradients. Two directions need all steps at once.
    most_gates = max(_STRETCH_GATES, of_input.numel() + of_state.numel())
    stretches = math.ceil(gate_count / most_gates) if len(directions) == 1 else 1
    outputs = []
    for steps in input.chunk(stretches):
        factors = [steps, input_weights, bias]
        origin = Origin(in_one_type(F.linear), factors)
        (gates,) = context.run(LINEAR, factors, origin.function, lambda: ([None], [order]))
        output, *others = context.run(
            operator,
            [gates, state_weights, *states],
            partial(_recurrence, cell),
            lambda: ([order] * (1 + count), [None]),
            # PyTorch too saves the input only for its weights' gradient.
            origin=origin if input_weights.requires_grad else None,
        )
        del gates
        states[:count] = others[:count]
        outputs.append(output)
    return [torch.cat(outputs) if outputs[1:] else outputs[0], *states[:count]]


def recurrent(
    cell: str,
    context: Context,
    input: Tensor,
    hx: Tensor | Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    decline_unless(isinstance(has_biases, bool), "its sequences are packed")
    states = [hx] if isinstance(hx, Tensor) else list(hx)
    data, count, own = first_factor(input, *states, *params), 1 + bidirectional, 2 + 2 * has_biases
    decline_unless(len(params) == num_layers * count * own, "it has a projection")
    decline_unless(cell == "lstm" or not is_autocast(), "autocast gives it mixed types")
    decline_if_small(0, input.shape[0] * input.shape[1] * sum(each.numel() for each in params))
    data, lasts = (data.transpose(0, 1) if batch_first else data).contiguous(), []
    for layer in range(num_layers):
        if layer and train and dropout:
            data = torch.dropout(data, dropout, True)
        rows = range(layer * count, (layer + 1) * count)
        weights = [params[row * own : (row + 1) * own] for row in rows]
        firsts = [state[rows.start : rows.stop] for state in states]
        data, *last = _layer(context, cell, data, firsts, weights)
        lasts.append(last)
    return data.transpose(0, 1) if batch_first else data, *map(torch.cat, zip(*lasts, strict=True))
