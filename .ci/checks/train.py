"""Checks `oxidnn train` on Fashion-MNIST, alone and against PyTorch.

idx        The defaults reach 90% in three epochs.
fine-tune  On 1,000 of the images, as PNG and JPEG files, ResNet-18 comes within two points of
           PyTorch with the same recipe, and timm gives the saved model's logits.
resume     On those files, a killed and resumed run ends with the same bits.

The last two scale the images to 64 pixels, which takes a twelfth of the time. `--side 224` is the
model's own size.

This needs torch, timm and Debian's dataset-fashion-mnist, and downloads the model unless it is there.
"""

import argparse
import gzip
import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform

MODEL = "timm/resnet18.a1_in1k"
CLASSES = [
    "T-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle boot",
]
PER_CLASS = 100
# The command's defaults for these images.
SEED, BATCH, LEARNING_RATE, EPOCHS = 0, 16, 0.003, 4
# Fine-tuning magnifies every rounding, and on the 200 held-out images that alone is worth several
# points. So both sides are compared on this many images of the test set.
UNSEEN = 2000
MASK = 2**64 - 1


class Purpose(IntEnum):
    SPLIT, WEIGHTS, ORDER, AUGMENTATION = range(4)


class Random:
    """`oxidnn::nn::Random`, which gives PyTorch the same split, new head, order and crops."""

    def __init__(self, state: int) -> None:
        self.state = state

    def next(self) -> int:
        self.state = (self.state + 0x9E3779B97F4A7C15) & MASK
        bits = (self.state ^ self.state >> 30) * 0xBF58476D1CE4E5B9 & MASK
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & MASK
        return bits ^ bits >> 31

    def fork(self, key: int) -> "Random":
        return Random(Random(Random(self.state).next() ^ key).next())

    def unit(self) -> float:
        return (self.next() >> 40) / (1 << 24)

    def shuffled(self, items: list[int]) -> list[int]:
        items = items.copy()
        for last in range(len(items) - 1, 0, -1):
            other = self.next() * (last + 1) >> 64
            items[last], items[other] = items[other], items[last]
        return items


@dataclass
class Setup:
    oxidnn: Path
    fashion_mnist: Path
    scratch: Path
    side: int

    def command(self, *arguments: object) -> list[str]:
        return [str(self.oxidnn), *map(str, arguments)]

    def json(self, *arguments: object) -> Any:
        result = subprocess.run(
            self.command(*arguments, "--json"), check=True, stdout=subprocess.PIPE
        )
        return json.loads(result.stdout.splitlines()[-1])

    def read_idx(self, part: str) -> tuple[np.ndarray, np.ndarray]:
        def read(kind: str, header: int) -> np.ndarray:
            packed = (self.fashion_mnist / f"{part}-{kind}-ubyte.gz").read_bytes()
            return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

        return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)

    def model(self) -> Path:
        """The pretrained model, for images of our size."""
        folder = self.scratch / "model"
        folder.mkdir(exist_ok=True)
        shutil.copyfile(hf_hub_download(MODEL, "model.safetensors"), folder / "model.safetensors")
        config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
        config["pretrained_cfg"]["input_size"] = [3, self.side, self.side]
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def photos(self) -> Path:
        """The first images of each class, in a folder for each."""
        root = self.scratch / "photos"
        if root.exists():
            return root
        images, labels = self.read_idx("train")
        for label, name in enumerate(CLASSES):
            (root / name).mkdir(parents=True)
            for number, pixels in enumerate(images[labels == label][:PER_CLASS]):
                Image.fromarray(pixels).save(
                    root / name / f"{number:03}.{'jpg' if number % 2 else 'png'}"
                )
        return root


def data_config(model: torch.nn.Module) -> dict[str, Any]:
    return dict(resolve_model_data_config(model))  # type: ignore[no-untyped-call, unused-ignore]


class Peer:
    """The recipe of docs/training.md, in PyTorch."""

    def __init__(self, photos: Path, model: Path) -> None:
        self.paths = [
            path for folder in sorted(photos.iterdir()) for path in sorted(folder.iterdir())
        ]
        self.training: list[int] = []
        self.held_out: list[int] = []
        for label in range(len(CLASSES)):
            members = list(range(label * PER_CLASS, (label + 1) * PER_CLASS))
            members = Random(SEED).fork(Purpose.SPLIT).fork(label).shuffled(members)
            self.held_out += members[: PER_CLASS // 5]
            self.training += members[PER_CLASS // 5 :]

        self.model = timm.create_model(
            f"local-dir:{model}", pretrained=True, num_classes=len(CLASSES)
        )
        self.config = data_config(self.model)
        random, head = Random(SEED).fork(Purpose.WEIGHTS), self.model.get_submodule("fc")
        bound = head.get_parameter("weight").shape[1] ** -0.5
        for parameter in head.parameters():
            values = [bound * (2 * random.unit() - 1) for _ in range(parameter.numel())]
            parameter.data = torch.tensor(values).view_as(parameter)

    def image(self, number: int) -> Image.Image:
        return Image.open(self.paths[number]).convert("RGB")

    def varied(self, number: int, random: Random) -> torch.Tensor:
        side = self.config["input_size"][1]
        size = int(side / self.config["crop_pct"])
        left, top = (int((size - side + 1) * random.unit()) for _ in range(2))
        image = self.image(number).resize((size, size), Image.Resampling.BICUBIC)
        image = image.crop((left, top, left + side, top + side))
        mean, deviation = (torch.tensor(self.config[key]) for key in ["mean", "std"])
        pixels = ((torch.tensor(np.array(image)) / 255 - mean) / deviation).permute(2, 0, 1)
        return pixels.flip(2) if random.unit() < 0.5 else pixels

    def train(self) -> None:
        batches = math.ceil(len(self.training) / BATCH)
        steps = batches * EPOCHS
        warm_up = steps // 10

        def share(step: int) -> float:
            if step < warm_up:
                return (step + 1) / warm_up
            return (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2

        optimiser = torch.optim.AdamW(self.model.train().parameters(), LEARNING_RATE)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, share)
        for epoch in range(EPOCHS):
            order = Random(SEED).fork(Purpose.ORDER).fork(epoch).shuffled(self.training)
            augmentation = Random(SEED).fork(Purpose.AUGMENTATION).fork(epoch)
            for numbers in torch.tensor(order).tensor_split(batches):
                images = torch.stack(
                    [self.varied(number, augmentation.fork(number)) for number in numbers.tolist()]
                )
                logits = self.model(images.contiguous(memory_format=torch.channels_last))
                optimiser.zero_grad()
                torch.autograd.backward(
                    torch.nn.functional.cross_entropy(logits, numbers // PER_CLASS)
                )
                optimiser.step()
                schedule.step()


@torch.no_grad()
def logits(model: torch.nn.Module, images: list[Image.Image]) -> torch.Tensor:
    transform = create_transform(**data_config(model))
    batches = (images[start : start + BATCH] for start in range(0, len(images), BATCH))
    return torch.cat([model.eval()(torch.stack(list(map(transform, each)))) for each in batches])


def accuracy(model: torch.nn.Module, images: list[Image.Image], labels: list[int]) -> float:
    return float((logits(model, images).argmax(1) == torch.tensor(labels)).double().mean().item())


def check_idx(setup: Setup) -> bool:
    report = setup.json("train", "--data", setup.fashion_mnist, "--out", setup.scratch / "idx")
    epochs, right = len(report["history"]), float(report["accuracy"])
    print(f"idx: {right:.2%} after {epochs} epochs and {report['seconds']:.0f} s")
    return epochs == 3 and right >= 0.9


def check_fine_tune(setup: Setup) -> bool:
    out, photos, model = setup.scratch / "fine-tuned", setup.photos(), setup.model()
    options = ["--epochs", EPOCHS, "--batch", BATCH, "--learning-rate", LEARNING_RATE]
    report = setup.json("train", "--data", photos, "--model", model, *options, "--out", out)
    saved, peer = timm.create_model(f"local-dir:{out}", pretrained=True), Peer(photos, model)
    peer.train()
    labels = [number // PER_CLASS for number in peer.held_out]
    held_out = accuracy(peer.model, list(map(peer.image, peer.held_out)), labels)
    print(f"fine-tune: {report['accuracy']:.1%} of the held-out images; PyTorch {held_out:.1%}")

    pixels, classes = (values[:UNSEEN] for values in setup.read_idx("t10k"))
    images = [Image.fromarray(each).convert("RGB") for each in pixels]
    labels = [sorted(CLASSES).index(CLASSES[each]) for each in classes]
    ours, theirs = (accuracy(each, images, labels) for each in (saved, peer.model))
    print(f"fine-tune: {ours:.1%} of {UNSEEN} unseen images; PyTorch {theirs:.1%}")

    # Decoders round JPEG differently, and that is not what this compares.
    numbers = [number for number in peer.held_out if peer.paths[number].suffix == ".png"][::5]
    results = setup.json(
        "classify",
        "--model",
        out,
        "--top",
        len(CLASSES),
        *(peer.paths[number] for number in numbers),
    )
    ranked = [sorted(result["predictions"], key=lambda entry: entry["class"]) for result in results]
    probabilities = torch.tensor(
        [[entry["probability"] for entry in entries] for entries in ranked]
    )
    expected = logits(saved, list(map(peer.image, numbers))).log_softmax(1)
    # The logarithms of probabilities are the logits, less a constant for each image.
    difference = (probabilities.log() - expected).abs().max().item()
    print(f"fine-tune: timm's logits are within {difference:.1e} on {len(numbers)} images")
    return round(abs(ours - theirs), 6) <= 0.02 and difference < 1e-3


def check_resume(setup: Setup) -> bool:
    train = ["train", "--data", setup.photos(), "--model", setup.model(), "--epochs", 2, "--out"]
    unbroken, broken = setup.scratch / "unbroken", setup.scratch / "broken"
    setup.json(*train, unbroken)
    # The first kill comes while the first checkpoint is written, and the second in the next epoch.
    for pattern in ["*.partial", "training.svg"]:
        with subprocess.Popen(
            setup.command(*train, broken, "--resume"), stdout=subprocess.DEVNULL
        ) as process:
            while process.poll() is None and not any(broken.glob(pattern)):
                time.sleep(0.01)
            process.kill()
    was_cut_short = not (broken / "model.safetensors").exists()
    setup.json(*train, broken, "--resume")
    expected, got = (
        {path.name: path.read_bytes() for path in out.iterdir()} for out in (unbroken, broken)
    )
    print(
        f"resume: {'the same' if got == expected else 'other'} bits; killed in time: {was_cut_short}"
    )
    return was_cut_short and got == expected


PARTS = {"idx": check_idx, "fine-tune": check_fine_tune, "resume": check_resume}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("oxidnn", type=Path, help="the command to check")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--fashion-mnist", type=Path, default=Path("/usr/share/datasets/fashion-mnist")
    )
    parser.add_argument("--side", type=int, default=64, help="of the images, in fine-tuning")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(
            arguments.oxidnn.resolve(), arguments.fashion_mnist, Path(scratch), arguments.side
        )
        failures = [part for part in arguments.parts if not PARTS[part](setup)]
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
