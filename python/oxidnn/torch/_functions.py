"""The functions of PyTorch that a layer's hooks take over.

Each of ours declines what PyTorch would refuse and oxidnn would not, so that the error is PyTorch's.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from oxidnn.torch import _attention, _norms, _pools, _products, _recurrent
from oxidnn.torch._context import Context, Freedom
from oxidnn.torch._report import Outcome
from oxidnn.torch._support import REFUSALS


class Function(NamedTuple):
    # It takes a `Context`, and then the arguments of PyTorch's.
    run: Callable[..., Any]
    axes: int = 0

    def attempt(
        self,
        function: Callable[..., Any],
        outcome: Outcome,
        freedom: Freedom | None,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        """The result of PyTorch's `function`, or `None` if that must compute it."""
        try:
            result = self.run(Context(function, self.axes, outcome, freedom), *args, **kwargs)
        except REFUSALS as refusal:
            outcome.note(str(refusal))
            return None
        outcome.note(None)
        return result


_SPATIAL: dict[str, Callable[..., Any]] = {
    "conv{}d": _products.conv,
    "conv_transpose{}d": _products.conv_transpose,
    "max_pool{}d": _pools.max_pool,
    "max_pool{}d_with_indices": _pools.with_indices,
    "avg_pool{}d": _pools.avg_pool,
    "adaptive_max_pool{}d": partial(_pools.adaptive_pool, "max"),
    "adaptive_max_pool{}d_with_indices": _pools.with_indices,
    "adaptive_avg_pool{}d": partial(_pools.adaptive_pool, "average"),
}

LAYER_FUNCTIONS: dict[Callable[..., Any], Function] = {
    F.linear: Function(_products.linear),
    F.batch_norm: Function(_norms.batch_norm),
    F.layer_norm: Function(_norms.layer_norm),
    F.rms_norm: Function(_norms.rms_norm),
    F.group_norm: Function(_norms.group_norm),
    F.scaled_dot_product_attention: Function(_attention.attention),
    torch.lstm: Function(partial(_recurrent.recurrent, "lstm")),
    torch.gru: Function(partial(_recurrent.recurrent, "gru")),
    **{
        getattr(F, name.format(axes)): Function(ours, axes)
        for name, ours in _SPATIAL.items()
        for axes in (1, 2, 3)
    },
}
