"""Checks the default learning rate of `oxidnn train` against five fixed ones.

Each model is fine-tuned on 160 images in five classes, and scored on 1,000 others. In the mean of
the seeds, the default must come within three points of the best fixed rate. The models' weights
differ tenfold in size, and so do their best rates.

The images are from Debian's dataset-fashion-mnist, or from `--photos`. They are scaled to 64 pixels;
`--side 224` is the models' own size. This downloads the models unless they are there.
"""

import argparse
import random
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from train import Setup, add_setup_arguments

MODELS = ["timm/resnet18.tv_in1k", "timm/resnet18.a1_in1k", "microsoft/resnet-50"]
RATES = [0.00006, 0.0002, 0.0006, 0.002, 0.006]
CLASSES = 5
# The command holds out a fifth of these.
GIVEN_PER_CLASS = 40
UNSEEN_PER_CLASS = 200
TOLERANCE = 0.03


def divide(photos: Path, given: Path) -> list[Path]:
    """Copies a few images of each class to `given`, and returns others to score on."""
    unseen = []
    for folder in sorted(path for path in photos.iterdir() if path.is_dir())[:CLASSES]:
        paths = sorted(folder.iterdir())
        random.Random(0).shuffle(paths)
        (given / folder.name).mkdir(parents=True)
        for path in paths[:GIVEN_PER_CLASS]:
            shutil.copy(path, given / folder.name)
        unseen += paths[GIVEN_PER_CLASS:][:UNSEEN_PER_CLASS]
    return unseen


def score(setup: Setup, options: list[object], unseen: list[Path]) -> tuple[float, float]:
    """Fine-tunes with each seed. Returns the learning rate and the mean accuracy."""
    out, accuracies = setup.scratch / "trained", []
    for seed in setup.seeds:
        report = setup.json("train", *options, "--seed", seed, "--out", out)
        results = setup.json("classify", "--model", out, "--top", 1, *unseen)
        guesses = (result["predictions"][0]["label"] for result in results)
        pairs = zip(guesses, unseen, strict=True)
        accuracies.append(statistics.fmean(guess == path.parent.name for guess, path in pairs))
        shutil.rmtree(out)
    return report["learning_rate"], statistics.fmean(accuracies)


def default_is_good(setup: Setup, hub_id: str, given: Path, unseen: list[Path]) -> bool:
    options: list[object] = ["--data", given, "--model", setup.model(hub_id)]
    rate, default = score(setup, options, unseen)
    print(f"{hub_id}: {default:.1%} at the default, {rate}", flush=True)
    best = 0.0
    for rate in RATES:
        _, fixed = score(setup, [*options, "--learning-rate", rate], unseen)
        print(f"{hub_id}: {fixed:.1%} at {rate}", flush=True)
        best = max(best, fixed)
    return round(best - default, 6) <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_setup_arguments(parser)
    parser.add_argument("--photos", type=Path, help="a folder of 240 images for each class")
    parser.add_argument("--models", nargs="+", default=MODELS, help="hub ids")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        setup, given = Setup.of(arguments, Path(scratch)), Path(scratch) / "given"
        photos = arguments.photos or setup.photos(GIVEN_PER_CLASS + UNSEEN_PER_CLASS)
        unseen = divide(photos, given)
        verdicts = [default_is_good(setup, hub_id, given, unseen) for hub_id in arguments.models]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
