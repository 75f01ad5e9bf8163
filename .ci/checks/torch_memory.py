"""A converted or compiled network must train within the peak memory of PyTorch's own, on Linux.

Each side takes four steps of SGD in a process of its own, after the same imports.
"""

import argparse
import resource
import subprocess
import sys
from collections.abc import Callable

import timm
import torch
import transformers
from torch import Tensor, nn

import oxidnn.torch
from oxidnn.torch._compile import oxidnn as backend

STEPS, CLASSES = 4, 10
IMAGE_NETWORKS = ["resnet18", "resnet50", "efficientnet_b0", "regnety_008", "convnext_tiny"]
# By network, the modes to compare. A compiled one is channels-last, and is compared with that.
MODES = dict.fromkeys(IMAGE_NETWORKS, ("channels_last", "plain", "autocast", "compiled")) | {
    "vit_tiny_patch16_224": ("plain", "autocast", "compiled"),
    "distilbert": ("plain", "autocast", "compiled"),
    "lstm": ("plain", "autocast"),
}


class Lstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(1000, 256), nn.Linear(256, CLASSES)
        self.layers = nn.LSTM(256, 256, 2, batch_first=True)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.layers(self.embedding(tokens))[0][:, -1])


def network(name: str) -> tuple[nn.Module, Tensor]:
    """It comes with a batch."""
    if name == "lstm":
        return Lstm(), torch.randint(1000, (32, 100))
    if name == "distilbert":
        config = transformers.DistilBertConfig(num_labels=CLASSES)
        return transformers.DistilBertForSequenceClassification(config), torch.randint(
            1000, (8, 128)
        )
    return timm.create_model(name, num_classes=CLASSES), torch.randn(16, 3, 224, 224)


def train(name: str, mode: str, side: str) -> None:
    torch.manual_seed(0)
    model, batch = network(name)
    if mode in ("channels_last", "compiled") and name in IMAGE_NETWORKS:
        model = model.to(memory_format=torch.channels_last)
        batch = batch.contiguous(memory_format=torch.channels_last)
    labels = torch.randint(CLASSES, (len(batch),))
    optimiser = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)
    forward: Callable[[Tensor], Tensor] = model
    if side == "oxidnn":
        is_compiled = mode == "compiled"
        forward = (
            torch.compile(model, backend=backend) if is_compiled else oxidnn.torch.convert(model)
        )
    for _ in range(STEPS):
        optimiser.zero_grad()
        with torch.autocast("cpu", enabled=mode == "autocast"):
            result = forward(batch)
            loss = nn.functional.cross_entropy(getattr(result, "logits", result), labels)
        loss.backward()
        optimiser.step()


def peak_mib(name: str, mode: str, side: str) -> int:
    return int(subprocess.check_output([sys.executable, __file__, name, "--run", mode, side]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(MODES))
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        train(arguments.networks[0], *arguments.run)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
        return 0
    failures = 0
    for name in arguments.networks:
        theirs: dict[str, int] = {}
        for mode in MODES[name]:
            peer = MODES[name][0] if mode == "compiled" else mode
            theirs[peer] = theirs.get(peer) or peak_mib(name, peer, "pytorch")
            ours = peak_mib(name, mode, "oxidnn")
            failures += ours > theirs[peer]
            print(f"{name}, {mode}: {ours} MiB, and PyTorch {theirs[peer]}", flush=True)
    print(f"{failures} take more than PyTorch")
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
