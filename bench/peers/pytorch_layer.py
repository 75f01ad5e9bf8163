"""The passes that `oxidnn bench layer` times, in PyTorch."""

from collections.abc import Callable

import torch

from bench.peers import Call


def load(subject: str) -> Call:
    """The subject has that command's arguments: `attention 8 8 512 64 --causal`."""
    kind, *words = subject.split()
    sizes, has_option = [int(word) for word in words[:4]], len(words) > 4
    forward: Callable[[], torch.Tensor]
    if kind == "attention":
        leaves = [torch.randn(sizes, requires_grad=True) for _ in range(3)]
        query, key, value = leaves

        def forward() -> torch.Tensor:
            attend = torch.nn.functional.scaled_dot_product_attention
            return attend(query, key, value, is_causal=has_option)
    else:
        layer = getattr(torch.nn, kind.upper())(*sizes[2:], bidirectional=has_option)
        data = torch.randn(sizes[:3], requires_grad=True)
        leaves = [data, *layer.parameters()]

        def forward() -> torch.Tensor:
            output: torch.Tensor = layer(data)[0]
            return output

    gradient = torch.randn_like(forward())
    return lambda: torch.autograd.grad(forward(), leaves, gradient)
