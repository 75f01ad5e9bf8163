"""Which layers ran in PyTorch, and why.

The notes are attributes of the layers, because a compiled graph repeats writes to those.
"""

import weakref

from torch import nn

FALLBACK, SMALL_SIZE = "_oxidnn_fallback", "_oxidnn_small_size"
_COMPILED = "it was compiled by another back end"


class Outcome:
    """Of one call of a layer, which its backward pass may still change."""

    __slots__ = ("_layer",)

    def __init__(self, layer: nn.Module | None) -> None:
        self._layer = None if layer is None else weakref.ref(layer)

    def note(self, fallback: str | None) -> None:
        if self._layer and (layer := self._layer()) is not None:
            layer.__dict__[FALLBACK] = fallback


def reason(layer: nn.Module) -> str | None:
    return layer.__dict__.get(FALLBACK)


def forget(layer: nn.Module) -> None:
    for name in (FALLBACK, SMALL_SIZE):
        layer.__dict__.pop(name, None)


def note_compiled(layer: nn.Module) -> None:
    """For a call that is being traced. Our own back end reports for itself."""
    if _note_on_each_run(layer):
        layer._oxidnn_fallback = _COMPILED  # type: ignore[assignment]


def _note_on_each_run(layer: nn.Module) -> bool:
    from torch._dynamo.symbolic_convert import tls

    output = getattr(getattr(tls, "current_tx", None), "output", None)
    if output is None or output.export:
        return False
    if "oxidnn" in str(getattr(output.compiler_fn, "compiler_name", "")):
        return False
    layer.__dict__[FALLBACK] = _COMPILED
    # The body of a checkpoint or of a condition may have no side effects.
    return output.current_tracer.parent is None


# As `torch.compiler.assume_constant_result`, which would import the compiler, and take seconds.
_note_on_each_run._dynamo_marked_constant = True  # type: ignore[attr-defined]
