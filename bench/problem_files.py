"""Writes the convolutions of some networks into problems/: `python -m bench.problem_files`."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import timm
import torch
from torch import nn
from torchvision.models import get_model

from bench import ROOT

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
DECONVOLUTIONS = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


@dataclass
class Source:
    build: Callable[[], nn.Module]
    # Of one sample.
    shape: tuple[int, ...] = (3, 224, 224)
    training_batch: int = 16


class UNet(nn.Module):
    """Two convolutions at each size, on the way down and again on the way up."""

    def __init__(self, axes: int, widths: Sequence[int]) -> None:
        super().__init__()
        conv, deconv = CONVOLUTIONS[axes - 1], DECONVOLUTIONS[axes - 1]

        def block(src: int, dst: int) -> nn.Module:
            return nn.Sequential(conv(src, dst, 3, padding=1), conv(dst, dst, 3, padding=1))

        self.pool = (nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d)[axes - 1](2)
        self.down = nn.ModuleList(block(src, dst) for src, dst in pairwise([1, *widths]))
        rising = list(pairwise(reversed(widths)))
        self.spread = nn.ModuleList(deconv(src, dst, 2, stride=2) for src, dst in rising)
        self.up = nn.ModuleList(block(2 * dst, dst) for _, dst in rising)
        self.head = conv(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for block in self.down:
            x = block(self.pool(x) if skips else x)
            skips.append(x)
        for spread, block, skip in zip(self.spread, self.up, reversed(skips[:-1]), strict=True):
            x = block(torch.cat([spread(x), skip], 1))
        return self.head.forward(x)


def vocoder() -> nn.Module:
    """The layers of HiFi-GAN's small generator (V3), one after another."""
    layers: list[nn.Module] = [nn.Conv1d(80, 256, 7, padding=3)]
    for width, stride in [(128, 8), (64, 8), (32, 4)]:
        layers.append(nn.ConvTranspose1d(2 * width, width, 2 * stride, stride, stride // 2))
        for kernel, dilation in [(3, 1), (3, 2), (5, 2), (5, 6), (7, 3), (7, 12)]:
            padding = kernel // 2 * dilation
            layers.append(nn.Conv1d(width, width, kernel, padding=padding, dilation=dilation))
    return nn.Sequential(*layers, nn.Conv1d(32, 1, 7, padding=3))


SOURCES = {
    "resnet18": Source(partial(get_model, "resnet18")),
    "resnet50": Source(partial(get_model, "resnet50")),
    "mobilenet_v2": Source(partial(get_model, "mobilenet_v2")),
    "efficientnet_b0": Source(partial(get_model, "efficientnet_b0")),
    "regnet_y_800mf": Source(partial(get_model, "regnet_y_800mf")),
    "convnext_tiny": Source(partial(get_model, "convnext_tiny")),
    "unet": Source(partial(UNet, 2, [32, 64, 128, 256]), (1, 128, 128), 4),
    "unet3d": Source(partial(UNet, 3, [16, 32, 64]), (1, 32, 32, 32), 2),
    "vocoder": Source(vocoder, (80, 32), 4),
    "resnext50": Source(partial(get_model, "resnext50_32x4d"), training_batch=8),
    "mnasnet": Source(partial(get_model, "mnasnet1_0")),
    "regnetx_002": Source(partial(timm.create_model, "regnetx_002")),
    "mobilenet_v3": Source(partial(get_model, "mobilenet_v3_large")),
    "shufflenet_v2": Source(partial(get_model, "shufflenet_v2_x1_0")),
    "regnet_x_400mf": Source(partial(get_model, "regnet_x_400mf")),
    "efficientnet_v2_s": Source(partial(get_model, "efficientnet_v2_s"), training_batch=8),
    "fbnet": Source(partial(timm.create_model, "fbnetc_100")),
}


def convolutions(source: Source) -> Iterator[tuple[str, str]]:
    """Each layer's primitive, and its problem with `{}` for the batch."""
    calls = []
    network = source.build().eval()
    for layer in network.modules():
        if isinstance(layer, CONVOLUTIONS + DECONVOLUTIONS):
            layer.register_forward_pre_hook(
                lambda own, inputs: calls.append((own, inputs[0].shape))
            )
    with torch.no_grad():
        network(torch.zeros(1, *source.shape))
    for layer, shape in calls:
        axis = "whd"[len(shape) - 3]
        groups = f"g{layer.groups}" if layer.groups > 1 else ""
        dilation = f"d{axis}{layer.dilation[0] - 1}" if layer.dilation[0] > 1 else ""
        window = f"k{axis}{layer.kernel_size[0]}s{axis}{layer.stride[0]}{dilation}"
        sizes = f"ic{layer.in_channels}i{axis}{shape[2]}oc{layer.out_channels}"
        primitive = "deconv" if layer.transposed else "conv"
        yield primitive, f"{groups}mb{{}}{sizes}{window}p{axis}{layer.padding[0]}"


def write(name: str, source: Source) -> None:
    layers, batch = list(convolutions(source)), source.training_batch

    def lines(direction: str, batch: int, skipped: int = 0) -> list[str]:
        return [
            f"{primitive} {direction} any {problem.format(batch)} {count}"
            for (primitive, problem), count in Counter(layers[skipped:]).items()
        ]

    # The input needs no gradient.
    training = lines("train", batch) + lines("bwd_d", batch, skipped=1) + lines("bwd_w", batch)
    for kind, subject, rows in [
        ("infer", f"{name} at batch 1", lines("infer", 1)),
        ("train", f"one {name} training step at batch {batch}", training),
    ]:
        heading = [f"# The convolutions of {subject}.", "# primitive pass layout problem count"]
        file = ROOT / "bench" / "problems" / f"{name}_{kind}.txt"
        file.write_text("\n".join([*heading, *rows, ""]))


if __name__ == "__main__":
    for name, source in SOURCES.items():
        write(name, source)
