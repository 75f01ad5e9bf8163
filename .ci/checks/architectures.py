"""Checks small networks of many kinds, as PyTorch's two exporters write them, against ONNX Runtime.

Each has random weights and open axes, and runs at a size other than the one it was exported at. It
must match to a relative error of 1e-4, as a planned graph that runs no layer on a reference kernel.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from networks import agrees
from torch import Tensor, nn
from torchvision.models import ShuffleNetV2, SwinTransformer, segmentation

from bench.export import adopt

VOCABULARY = 99
LAYERS: dict[str, Any] = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}
torch.manual_seed(0)
# The inputs of the export, and those of the run.
IMAGES = [[torch.randn(2, 3, 64, 64)], [torch.randn(3, 3, 96, 64)]]
BATCHES = [[torch.randn(2, 3, 40, 40)], [torch.randn(3, 3, 40, 40)]]
TEXTS = [
    [torch.randint(3, VOCABULARY, (texts, length)), torch.ones(texts, length).tril(5).long()]
    for texts, length in [(2, 9), (3, 13)]
]


def followed_by(network: nn.Module, last_step: Callable[[Any], Any]) -> nn.Module:
    whole = nn.Module()
    whole.add_module("network", network)
    whole.forward = lambda *inputs: last_step(network(*inputs))
    return whole.eval()


def first_output(outputs: Any) -> Any:
    return next(iter(outputs.values())) if isinstance(outputs, dict) else outputs


def best_cells(grid: Tensor) -> Tensor:
    """Picks as a detector without non-maximum suppression does."""
    cells = grid.flatten(2).transpose(1, 2).sigmoid()
    best = cells.amax(-1).topk(5)[1]
    return cells.gather(1, best.unsqueeze(-1).repeat(1, 1, grid.shape[1]))


def transformer(kind: str, **settings: Any) -> nn.Module:
    return transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, **LAYERS, **settings)
    )


def restyler() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 8, 5, 2, 2, padding_mode="reflect"),
        nn.InstanceNorm2d(8, affine=True),
        nn.PReLU(8),
        nn.ConvTranspose2d(8, 12, 3, 2, 1, 1),
        nn.GroupNorm(4, 12),
        nn.PixelShuffle(2),
        nn.Upsample(scale_factor=1.5, mode="bicubic"),
    )


# Each network with its inputs and its opsets. Those from 18 on are written by the newer exporter.
NETWORKS: dict[str, tuple[Callable[[], nn.Module], list[list[Tensor]], list[int]]] = {
    "shufflenet": (lambda: ShuffleNetV2([2] * 3, [8, 16, 32, 64, 64]), IMAGES, [9]),
    "efficientnet": (lambda: timm.create_model("test_efficientnet", pad_type="same"), IMAGES, [11]),
    "convnext": (lambda: timm.create_model("test_convnext"), IMAGES, [11, 17]),
    "swin": (lambda: SwinTransformer([4, 4], 16, [2, 2], [2, 2], [4, 4]), BATCHES, [17]),
    "dinov2": (lambda: transformer("dinov2", patch_size=8, image_size=32), IMAGES, [17, 20]),
    "lraspp": (lambda: segmentation.lraspp_mobilenet_v3_large(weights_backbone=None), IMAGES, [11]),
    "detector": (lambda: followed_by(nn.Conv2d(3, 6, 8, 8), best_cells), IMAGES, [13]),
    "restyler": (restyler, IMAGES, [11, 21]),
    "bert": (lambda: transformer("bert", vocab_size=VOCABULARY), TEXTS, [14, 18]),
    "mpnet": (lambda: transformer("mpnet", vocab_size=VOCABULARY), TEXTS, [14]),
    "xlm-roberta": (lambda: transformer("xlm-roberta", vocab_size=VOCABULARY), TEXTS, [17]),
}


def export(network: nn.Module, inputs: list[list[Tensor]], opset: int, path: Path) -> None:
    first, second = (own[0].shape for own in inputs)
    axes = {axis: f"axis{axis}" for axis in range(len(first)) if first[axis] != second[axis]}
    names = [f"input{number}" for number in range(len(inputs[0]))]
    settings: dict[str, Any] = (
        {"dynamo": False, "dynamic_axes": dict.fromkeys(names, axes)}
        if opset < 18
        else {"dynamic_shapes": ((axes,) * len(names),), "external_data": False, "verbose": False}
    )
    wrapped = followed_by(network, first_output)
    torch.onnx.export(
        wrapped, tuple(inputs[0]), path, input_names=names, opset_version=opset, **settings
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("oxidnn", type=Path, help="the command to check")
    oxidnn = parser.parse_args().oxidnn.resolve()
    results = []
    for name, (make, inputs, opsets) in NETWORKS.items():
        for opset in opsets:
            with tempfile.TemporaryDirectory() as root:
                model, folder = Path(root) / "model.onnx", Path(root) / f"{name}, opset {opset}"
                export(make(), inputs, opset, model)
                adopt(model, [tensor.numpy() for tensor in inputs[1]], folder)
                results.append(agrees(oxidnn, folder))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
