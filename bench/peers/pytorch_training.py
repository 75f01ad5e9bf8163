"""The step that `oxidnn bench train` times, in PyTorch over oneDNN."""

from collections.abc import Callable

import torch
import torchvision

from bench.peers import Call


def load(subject: str, change: Callable[[torch.nn.Module], object] | None = None) -> Call:
    """The subject is a network, a batch size and a layout: `resnet18 16 channels_last`."""
    name, batch, layout = subject.split()
    memory_format = getattr(torch, layout)
    network = torchvision.models.get_model(name).to(memory_format=memory_format)
    if change:
        change(network)
    images = torch.randn(int(batch), 3, 224, 224).contiguous(memory_format=memory_format)
    labels = torch.randint(1000, (int(batch),))
    optimiser = torch.optim.SGD(network.parameters(), lr=0.001, momentum=0.9)

    def step() -> None:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(images), labels).backward()
        optimiser.step()

    return step
