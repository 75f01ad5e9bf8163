"""Checks that `oxidnn classify` gives PyTorch's top five, in order, on five photos.

Each model gets its own library's preprocessing. This needs torch, timm, transformers and
scikit-image, and both sides download the models unless they have them already.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import timm
import torch
from PIL import Image
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform
from transformers import AutoImageProcessor, AutoModelForImageClassification

PHOTOS = ["astronaut.png", "camera.png", "chelsea.png", "coffee.png", "rocket.jpg"]
TOP = 5

Classifier = Callable[[Image.Image], torch.Tensor]


def load_transformers(hub_id: str) -> Classifier:
    # The other backend resizes with fewer bits than Pillow, with which the model was scored.
    processor = AutoImageProcessor.from_pretrained(hub_id, backend="pil")
    model = AutoModelForImageClassification.from_pretrained(hub_id).eval()
    return lambda image: model(**processor(image, return_tensors="pt")).logits


def load_timm(hub_id: str) -> Classifier:
    model = timm.create_model(f"hf-hub:{hub_id}", pretrained=True).eval()
    config = resolve_model_data_config(model)  # type: ignore[no-untyped-call, unused-ignore]
    transform = create_transform(**config)
    return lambda image: model(transform(image).unsqueeze(0))


MODELS = {"microsoft/resnet-50": load_transformers, "timm/resnet18.a1_in1k": load_timm}


@torch.no_grad()
def agrees(oxidnn: Path, hub_id: str, photos: list[str]) -> bool:
    """Prints a line for each photo, and returns whether all have the same top five."""
    command = [str(oxidnn), "classify", "--json", f"--top={TOP}", f"--model={hub_id}", *photos]
    results = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    classifier = MODELS[hub_id](hub_id)

    all_same = True
    for photo, result in zip(photos, results, strict=True):
        probabilities = classifier(Image.open(photo).convert("RGB"))[0].softmax(0)
        expected = probabilities.topk(TOP).indices.tolist()
        got = {entry["class"]: entry["probability"] for entry in result["predictions"]}
        difference = max(abs(value - probabilities[index].item()) for index, value in got.items())
        same = list(got) == expected
        verdict = "same top five" if same else f"got {list(got)}, expected {expected}"
        print(f"{hub_id} {Path(photo).name}: {verdict}; probabilities within {difference:.1e}")
        all_same &= same
    return all_same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("oxidnn", type=Path, help="the command to check")
    oxidnn: Path = parser.parse_args().oxidnn.resolve()
    photos = [str(resources.files("skimage.data") / name) for name in PHOTOS]
    failures = [hub_id for hub_id in MODELS if not agrees(oxidnn, hub_id, photos)]
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
