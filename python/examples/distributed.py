"""Trains one network on several processes or machines, with DistributedDataParallel over gloo.

On one machine:

    torchrun --standalone --nproc-per-node 2 distributed.py

On each of two machines, with --node-rank 0 on the first and 1 on the second:

    torchrun --nnodes 2 --node-rank 0 --master-addr FIRST --master-port 29500 distributed.py
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import oxidnn.torch

CLASSES = 4


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in [(CLASSES, 16), (16, 32)]:
        conv = nn.Conv2d(before, after, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm2d(after), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, CLASSES))


def data() -> TensorDataset:
    """Noise, in which the label's channel is a little brighter. Put your own data set here."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(CLASSES, (256,), generator=generator)
    images = torch.randn(len(labels), CLASSES, 16, 16, generator=generator)
    images[range(len(labels)), labels] += 0.5
    return TensorDataset(images, labels)


def train(model: nn.Module, epochs: int = 3) -> None:
    """Nothing here knows of oxidnn."""
    parallel, examples = DistributedDataParallel(model), data()
    optimiser = torch.optim.SGD(parallel.parameters(), lr=0.02, momentum=0.9)
    sampler: DistributedSampler[int] = DistributedSampler(examples)
    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        for images, labels in DataLoader(examples, batch_size=16, sampler=sampler):
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(parallel(images), labels)
            loss.backward()
            optimiser.step()
        if dist.get_rank() == 0:
            print(f"epoch {epoch + 1}: loss {loss.item():.3f}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(oxidnn.torch.convert(network()))
    dist.destroy_process_group()
