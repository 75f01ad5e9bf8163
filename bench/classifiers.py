"""Image classifiers in PyTorch, and their export to ONNX.

The ResNets have their published weights and the others seeded random ones.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
from torchvision import models

IMAGE = (3, 224, 224)


def settled(network: torch.nn.Module) -> torch.nn.Module:
    """Gives random weights running statistics, so that activations keep a usual scale."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        network.train()(torch.randn(4, *IMAGE))
    return network


CLASSIFIERS: dict[str, Callable[[], torch.nn.Module]] = {
    "resnet18": lambda: timm.create_model("resnet18.a1_in1k", pretrained=True),
    "resnet50": lambda: timm.create_model("resnet50.a1_in1k", pretrained=True),
    "mobilenet_v2": lambda: settled(models.mobilenet_v2()),
    "efficientnet_b0": lambda: settled(models.efficientnet_b0()),
    "regnet_y_800mf": lambda: settled(models.regnet_y_800mf()),
    "convnext_tiny": models.convnext_tiny,
    "resnext50": lambda: settled(models.resnext50_32x4d()),
    "mnasnet": lambda: settled(models.mnasnet1_0()),
    "vgg11": lambda: settled(models.vgg11()),
    "googlenet": lambda: settled(models.googlenet(aux_logits=False, init_weights=False)),
}


def build(name: str) -> torch.nn.Module:
    """The network for inference, with the same weights each time."""
    torch.manual_seed(0)
    return CLASSIFIERS[name]().eval().requires_grad_(False)


def export(name: str, folder: Path) -> None:
    """Writes model.onnx, input.npy and, last, expected.npy, which is computed in float64."""
    folder.mkdir(parents=True, exist_ok=True)
    network, image = build(name), torch.randn(1, *IMAGE)
    torch.onnx.export(
        network,
        (image,),
        folder / "model.onnx",
        input_names=["input"],
        output_names=["output"],
        dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    np.save(folder / "input.npy", image.numpy())
    np.save(folder / "expected.npy", network.double()(image.double()).float().numpy())
