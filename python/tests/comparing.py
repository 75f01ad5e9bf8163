"""Comparing a converted model with the PyTorch model that it is a copy of."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from oxidnn.torch import _compile, convert, fallbacks


class Function(nn.Module):
    """A model whose `forward` is `function(input, *layers)`."""

    def __init__(self, function: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, input: Tensor) -> Any:
        return self.function(input, *self.layers)


def error(got: Any, wanted: Any) -> float:
    """Relative to the norm of `wanted`, unless that is almost zero."""
    got, wanted = (torch.as_tensor(values).detach().double() for values in (got, wanted))
    assert got.shape == wanted.shape
    return float((got - wanted).norm() / wanted.norm().clamp(min=1e-2))


def converted_copy(model: nn.Module) -> nn.Module:
    return convert(copy.deepcopy(model))


def compiled(model: Any) -> Any:
    """The tests may run on a package that is not installed, and so has no entry point."""
    torch.compiler.reset()
    return torch.compile(model, backend=_compile.oxidnn, fullgraph=True)


def passes(model: nn.Module, input: Tensor, **keywords: Any) -> dict[str, Tensor]:
    """The output, every gradient and every buffer, after one pass in each direction."""
    input = input.detach().requires_grad_()
    # So that the next model draws the same numbers.
    with torch.random.fork_rng(devices=[]):
        output = model(input, **keywords)
    slopes = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    output.backward(slopes.to(output.dtype))
    named = [("input", input), *model.named_parameters()]
    gradients = {name: tensor.grad for name, tensor in named if tensor.grad is not None}
    return {"output": output, **gradients, **dict(model.named_buffers())}


def assert_same(got: dict[str, Tensor], wanted: dict[str, Tensor]) -> None:
    assert got.keys() == wanted.keys()
    for name, tensor in wanted.items():
        assert got[name].dtype == tensor.dtype, name
        assert error(got[name], tensor) < 1e-4, name


def assert_matches(model: nn.Module, input: Tensor, **keywords: Any) -> nn.Module:
    """Checks that oxidnn took every layer and got PyTorch's results, and gives its copy."""
    ours = converted_copy(model)
    assert_same(passes(ours, input, **keywords), passes(model, input, **keywords))
    assert fallbacks(ours) == {}
    return ours
