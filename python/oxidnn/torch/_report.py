"""Which layers ran in PyTorch, and why.

The notes are attributes of the layers, because a compiled graph repeats writes to those.
"""

import weakref

from torch import nn

_FALLBACK = "_oxidnn_fallback"
_COMPILED = "it was compiled by another back end"


class Outcome:
    """Of one call of a layer, with its backward pass. The first reason to fall back stands."""

    __slots__ = ("_layer", "has_fallen_back")

    def __init__(self, layer: nn.Module | None) -> None:
        self._layer, self.has_fallen_back = None if layer is None else weakref.ref(layer), False

    def note(self, fallback: str | None) -> None:
        if not self.has_fallen_back and self._layer and (layer := self._layer()) is not None:
            note(layer, fallback)
            self.has_fallen_back = fallback is not None


def note(layer: nn.Module, fallback: str | None) -> None:
    layer.__dict__[_FALLBACK] = fallback


def reason(layer: nn.Module) -> str | None:
    return layer.__dict__.get(_FALLBACK)


def forget(layer: nn.Module) -> None:
    layer.__dict__.pop(_FALLBACK, None)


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
    note(layer, _COMPILED)
    # The body of a checkpoint or of a condition may have no side effects.
    return output.current_tracer.parent is None


# As `torch.compiler.assume_constant_result`, which would import the compiler, and take seconds.
_note_on_each_run._dynamo_marked_constant = True  # type: ignore[attr-defined]
