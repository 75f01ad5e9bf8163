"""Checks five image classifiers, exported to ONNX, against PyTorch in float64.

Each must match to a relative error of 1e-4 and run no layer on a reference kernel. The ResNets have
their published weights and the others seeded random ones. This needs torch, torchvision and timm.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
from torchvision import models

TOLERANCE = 1e-4
IMAGE = (3, 224, 224)


def settled(network: torch.nn.Module) -> torch.nn.Module:
    """Gives random weights running statistics, so that activations keep a usual scale."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    network.train()(torch.randn(4, *IMAGE))
    return network


NETWORKS: dict[str, Callable[[], torch.nn.Module]] = {
    "resnet18": lambda: timm.create_model("resnet18.a1_in1k", pretrained=True),
    "resnet50": lambda: timm.create_model("resnet50.a1_in1k", pretrained=True),
    "mobilenet_v2": lambda: settled(models.mobilenet_v2()),
    "vgg11": lambda: settled(models.vgg11()),
    "googlenet": lambda: settled(models.googlenet(aux_logits=False, init_weights=False)),
}


def export(name: str, folder: Path) -> None:
    """Writes model.onnx, input.npy and, last, expected.npy."""
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        network, image = NETWORKS[name]().eval(), torch.randn(1, *IMAGE)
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


def agrees(oxidnn: Path, folder: Path) -> bool:
    def call(*arguments: str | Path) -> bytes:
        command = [oxidnn, *arguments, "model.onnx", "--input=input.npy"]
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout

    call("run", "--output-dir=.")
    got, expected = np.load(folder / "output_0.npy"), np.load(folder / "expected.npy")
    error = float(np.linalg.norm(got - expected) / np.linalg.norm(expected))
    layers = json.loads(call("bench", "model", "--profile", "--json", "--seconds=0.01"))["layers"]
    slow = [layer for layer in layers if layer["implementation"] in ("reference", "eager")]
    print(f"{folder.name}: error {error:.1e}; {len(slow)} of {len(layers)} layers on a reference")
    return got.shape == expected.shape and error <= TOLERANCE and not slow


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("oxidnn", type=Path, help="the command to check")
    parser.add_argument("folder", type=Path, help="where the exported networks are kept")
    arguments = parser.parse_args()
    results = []
    for name in NETWORKS:
        folder = arguments.folder / name
        if not (folder / "expected.npy").exists():
            export(name, folder)
        results.append(agrees(arguments.oxidnn.resolve(), folder))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
