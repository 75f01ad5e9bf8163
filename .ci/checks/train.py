"""Checks `oxidnn train` on Fashion-MNIST, alone and against PyTorch.

idx        The defaults reach 90% in three epochs.
step       One step of ResNet-18 on 16 images gives PyTorch's loss and gradients.
fine-tune  On 1,000 of the images, as PNG and JPEG files, ResNet-18 comes within two points of
           PyTorch with the same recipe, in the mean of three seeds, and timm gives the saved
           model's logits.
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
from safetensors.torch import load_file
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
# Fine-tuning magnifies every rounding, and on the 200 held-out images that alone is worth several
# points. So both sides are compared on this many images of the test set.
UNSEEN = 4000
MASK = 2**64 - 1


class Purpose(IntEnum):
    SPLIT, WEIGHTS, ORDER, AUGMENTATION = range(4)


class Random:
    """`oxidnn::nn::Random`, which gives PyTorch the same split, order and crops."""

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
    unseen: int
    seeds: list[int]

    @staticmethod
    def of(arguments: argparse.Namespace, scratch: Path, unseen: int = UNSEEN) -> "Setup":
        oxidnn, data = arguments.oxidnn.resolve(), arguments.fashion_mnist
        return Setup(oxidnn, data, scratch, arguments.side, unseen, arguments.seeds)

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

    def model(self, hub_id: str = MODEL) -> Path:
        """A pretrained model, for images of our size."""
        folder = self.scratch / hub_id
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(hf_hub_download(hub_id, "model.safetensors"), folder / "model.safetensors")
        config = json.loads(Path(hf_hub_download(hub_id, "config.json")).read_text())
        if "pretrained_cfg" in config:
            config["pretrained_cfg"]["input_size"] = [3, self.side, self.side]
        else:
            name = "preprocessor_config.json"
            processor = json.loads(Path(hf_hub_download(hub_id, name)).read_text())
            (folder / name).write_text(json.dumps(processor | {"size": self.side}))
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def photos(self, per_class: int = PER_CLASS) -> Path:
        """The first images of each class, in a folder for each."""
        root = self.scratch / f"{per_class} photos"
        if root.exists():
            return root
        images, labels = self.read_idx("train")
        for label, name in enumerate(CLASSES):
            (root / name).mkdir(parents=True)
            for number, pixels in enumerate(images[labels == label][:per_class]):
                Image.fromarray(pixels).save(
                    root / name / f"{number:03}.{'jpg' if number % 2 else 'png'}"
                )
        return root


@dataclass
class Settings:
    """What a run used, so that PyTorch follows the command's defaults whatever they are."""

    model: str
    epochs: int
    seed: int
    batch: int
    learning_rate: float
    head_factor: float

    @staticmethod
    def of(out: Path) -> "Settings":
        with (out / "checkpoint.safetensors").open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        return Settings(**json.loads(header["__metadata__"]["oxidnn.checkpoint"])["settings"])

    def random(self, purpose: Purpose) -> Random:
        return Random(self.seed).fork(purpose)


def data_config(model: torch.nn.Module) -> dict[str, Any]:
    return dict(resolve_model_data_config(model))  # type: ignore[no-untyped-call, unused-ignore]


class Peer:
    """The recipe of docs/training.md, in PyTorch."""

    def __init__(self, photos: Path, settings: Settings, model: torch.nn.Module) -> None:
        self.settings, self.model, self.config = settings, model, data_config(model)
        self.paths: list[Path] = []
        self.labels: list[int] = []
        self.training: list[int] = []
        self.held_out: list[int] = []
        for label, folder in enumerate(sorted(photos.iterdir())):
            paths = sorted(folder.iterdir())
            members = list(range(len(self.paths), len(self.paths) + len(paths)))
            members = settings.random(Purpose.SPLIT).fork(label).shuffled(members)
            self.paths += paths
            self.labels += [label] * len(paths)
            self.held_out += members[: len(paths) // 5]
            self.training += members[len(paths) // 5 :]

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

    def backward(self, numbers: list[int], epoch: int) -> float:
        """Leaves the gradients of a batch in the model, and returns its loss."""
        augmentation = self.settings.random(Purpose.AUGMENTATION).fork(epoch)
        images = torch.stack([self.varied(number, augmentation.fork(number)) for number in numbers])
        # In channels-last, PyTorch's float32 gradients on these flat images are up to 10% off.
        images = images.to(next(self.model.parameters()).dtype).contiguous()
        logits = self.model.train()(images)
        labels = torch.tensor([self.labels[number] for number in numbers])
        loss = torch.nn.functional.cross_entropy(logits, labels)
        self.model.zero_grad()
        torch.autograd.backward(loss)
        return float(loss.item())

    def fine_tune(self) -> None:
        settings = self.settings
        batches = math.ceil(len(self.training) / settings.batch)
        steps = batches * settings.epochs
        warm_up = steps // 10

        def share(step: int) -> float:
            if step < warm_up:
                return (step + 1) / warm_up
            return (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2

        head = list(self.model.get_submodule("fc").parameters())
        for parameter in head:
            parameter.data.zero_()
        body = [each for name, each in self.model.named_parameters() if not name.startswith("fc.")]
        head_rate = settings.learning_rate * settings.head_factor
        groups: list[dict[str, Any]] = [{"params": body}, {"params": head, "lr": head_rate}]
        optimiser = torch.optim.AdamW(groups, settings.learning_rate, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, share)
        for epoch in range(settings.epochs):
            order = settings.random(Purpose.ORDER).fork(epoch).shuffled(self.training)
            for numbers in torch.tensor(order).tensor_split(batches):
                self.backward(numbers.tolist(), epoch)
                optimiser.step()
                schedule.step()


@torch.no_grad()
def logits(model: torch.nn.Module, images: list[Image.Image]) -> torch.Tensor:
    transform = create_transform(**data_config(model))
    results = []
    for start in range(0, len(images), 16):
        batch = torch.stack(list(map(transform, images[start : start + 16])))
        results.append(model.eval()(batch.contiguous(memory_format=torch.channels_last)))
    return torch.cat(results)


def hits(model: torch.nn.Module, images: list[Image.Image], labels: list[int]) -> torch.Tensor:
    """1 for each image that it gets right, and otherwise 0."""
    return (logits(model, images).argmax(1) == torch.tensor(labels)).double()


def check_idx(setup: Setup) -> bool:
    report = setup.json("train", "--data", setup.fashion_mnist, "--out", setup.scratch / "idx")
    epochs, right = len(report["history"]), float(report["accuracy"])
    print(f"idx: {right:.2%} after {epochs} epochs and {report['seconds']:.0f} s")
    return epochs == 3 and right >= 0.9


def check_step(setup: Setup) -> bool:
    out, photos = setup.scratch / "step", setup.scratch / "one batch"
    for name in CLASSES[:4]:
        (photos / name).mkdir(parents=True)
        for path in sorted((setup.photos() / name).glob("*.png"))[:5]:
            shutil.copy(path, photos / name)
    # At this rate the saved weights are those that the one step began with.
    options = ["--model", "resnet18", "--epochs", 1, "--learning-rate", 1e-30]
    report = setup.json("train", "--data", photos, *options, "--out", out)
    # In float64, so that the only rounding is ours.
    model = timm.create_model(f"local-dir:{out}", pretrained=True).double()
    peer = Peer(photos, Settings.of(out), model)
    difference = abs(float(report["history"][0]["loss"]) - peer.backward(peer.training, 0))

    state, errors = load_file(out / "checkpoint.safetensors"), []
    for name, parameter in peer.model.named_parameters():
        # After one step, AdamW's average is a tenth of the gradient.
        ours, theirs = 10 * state[f"optimiser.{name}.exp_avg"], parameter.grad
        assert theirs is not None
        errors.append(float((ours - theirs).norm() / theirs.norm()))
    print(f"step: the loss is within {difference:.1e}, and each gradient within {max(errors):.1e}")
    return difference <= 1e-4 and all(error <= 5e-2 for error in errors)


def check_fine_tune(setup: Setup) -> bool:
    # Two runs on the same batches drift apart through rounding alone, so one pair says little.
    model = setup.model()
    gaps, differences = zip(*(fine_tune(setup, model, seed) for seed in setup.seeds), strict=True)
    gap = sum(gaps) / len(gaps)
    print(f"fine-tune: a mean gap of {gap * 100:+.1f} points over the seeds {setup.seeds}")
    return bool(round(abs(gap), 6) <= 0.02 and all(each < 1e-3 for each in differences))


def fine_tune(setup: Setup, model: Path, seed: int) -> tuple[float, float]:
    """Gives our accuracy less PyTorch's, and how far timm's logits are from ours."""
    out, photos = setup.scratch / f"fine-tuned {seed}", setup.photos()
    report = setup.json("train", "--data", photos, "--model", model, "--seed", seed, "--out", out)
    saved = timm.create_model(f"local-dir:{out}", pretrained=True)
    start = timm.create_model(f"local-dir:{model}", pretrained=True, num_classes=len(CLASSES))
    peer = Peer(photos, Settings.of(out), start)
    peer.fine_tune()
    labels = [peer.labels[number] for number in peer.held_out]
    held_out = hits(peer.model, list(map(peer.image, peer.held_out)), labels).mean()
    print(f"fine-tune: {report['accuracy']:.1%} of the held-out images; PyTorch {held_out:.1%}")

    pixels, classes = (values[: setup.unseen] for values in setup.read_idx("t10k"))
    images = [Image.fromarray(each).convert("RGB") for each in pixels]
    labels = [sorted(CLASSES).index(CLASSES[each]) for each in classes]
    ours, theirs = (hits(each, images, labels) for each in (saved, peer.model))
    gap, error = float((ours - theirs).mean()), (ours - theirs).std() / math.sqrt(len(images))
    print(
        f"fine-tune: {ours.mean():.1%} of {len(images)} unseen images; PyTorch {theirs.mean():.1%};"
        f" a gap of {gap * 100:+.1f} points, with a standard error of {error * 100:.1f}"
    )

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
    return gap, difference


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


PARTS = {"idx": check_idx, "step": check_step, "fine-tune": check_fine_tune, "resume": check_resume}


def add_setup_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("oxidnn", type=Path, help="the command to check")
    parser.add_argument(
        "--fashion-mnist", type=Path, default=Path("/usr/share/datasets/fashion-mnist")
    )
    parser.add_argument("--side", type=int, default=64, help="of the images, in fine-tuning")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="to fine-tune with")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_setup_arguments(parser)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--unseen", type=int, default=UNSEEN, help="images to compare on")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup.of(arguments, Path(scratch), arguments.unseen)
        failures = [part for part in arguments.parts if not PARTS[part](setup)]
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
