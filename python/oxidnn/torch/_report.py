"""Which layers ran in PyTorch, and why."""

import threading
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from torch import nn


@dataclass
class Outcome:
    """Of one call of a layer."""

    fallback: str | None = None


_LATEST: WeakKeyDictionary[nn.Module, Outcome] = WeakKeyDictionary()
_ENTERED = threading.local()


def enter(layer: nn.Module, fallback: str) -> None:
    """Notes a call, which counts as a fallback until a function claims it."""
    _ENTERED.outcome = _LATEST[layer] = Outcome(fallback)


def claim() -> Outcome:
    """The outcome of the layer that this thread has just entered. Outside one, nobody reads it."""
    outcome: Outcome = vars(_ENTERED).pop("outcome", None) or Outcome()
    outcome.fallback = None
    return outcome


def reason(layer: nn.Module) -> str | None:
    return _LATEST.get(layer, Outcome()).fallback


def forget(layer: nn.Module) -> None:
    _LATEST.pop(layer, None)
