"""DistributedDataParallel on two hosts must give the gradients of one process on the joint batch.

The hosts are two network namespaces with a virtual cable between them, so this needs `ip` and root.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import oxidnn.torch

ADDRESSES = ["10.0.0.1", "10.0.0.2"]


def network() -> nn.Module:
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 32, 3, padding=1), nn.GroupNorm(4, 32), nn.GELU(), nn.AvgPool2d(2)]
    layers += [nn.Conv2d(32, 64, 3), nn.Tanh(), nn.Flatten(), nn.Linear(64 * 14 * 14, 128)]
    return nn.Sequential(*layers)


def gradients(model: nn.Module, samples: slice) -> list[Tensor]:
    random = torch.Generator().manual_seed(1)
    images, labels = torch.randn(64, 3, 32, 32, generator=random), torch.arange(64)
    nn.functional.cross_entropy(model(images[samples]), labels[samples]).backward()
    return [own.grad for own in model.parameters() if own.grad is not None]


def host(rank: int, folder: Path) -> None:
    dist.init_process_group("gloo", f"tcp://{ADDRESSES[0]}:29500", rank=rank, world_size=2)
    model = oxidnn.torch.convert(network())
    found = gradients(DistributedDataParallel(model), slice(rank, None, 2))
    assert oxidnn.torch.fallbacks(model) == {}
    torch.save(found, folder / str(rank))
    dist.destroy_process_group()


def ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


def run_hosts(folder: str) -> None:
    first, second = names = [f"oxidnn-{os.getpid()}-{rank}" for rank in range(2)]
    hosts: list[subprocess.Popen[bytes]] = []
    try:
        for name in names:
            ip(f"netns add {name}")
        ip(f"link add cable netns {first} type veth peer name cable netns {second}")
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "cable", "OMP_NUM_THREADS": "1"}
        for rank, (name, address) in enumerate(zip(names, ADDRESSES, strict=True)):
            ip(f"-n {name} address add {address}/24 dev cable")
            ip(f"-n {name} link set cable up")
            ip(f"-n {name} link set lo up")
            command = ["ip", "netns", "exec", name, sys.executable, __file__, str(rank), folder]
            hosts.append(subprocess.Popen(command, env=environment))
        assert [own.wait(300) for own in hosts] == [0, 0]
    finally:
        for own in hosts:
            own.kill()
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        run_hosts(folder)
        found = [torch.load(Path(folder, str(rank))) for rank in range(2)]
    wanted = gradients(network(), slice(None))
    pairs = [pair for own in found for pair in zip(own, wanted, strict=True)]
    worst = max(float((got - exact).norm() / exact.norm()) for got, exact in pairs)
    print(f"The worst of {len(pairs)} gradients has a relative error of {worst:.1e}")
    return 0 if worst < 1e-4 else 1


if __name__ == "__main__":
    if sys.argv[1:]:
        host(int(sys.argv[1]), Path(sys.argv[2]))
    else:
        sys.exit(main())
