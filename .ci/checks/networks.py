"""Checks five image classifiers, exported to ONNX, against PyTorch in float64.

Each must match to a relative error of 1e-4 and run no layer on a reference kernel. This needs torch,
torchvision and timm, and the repository's root on PYTHONPATH.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

import numpy as np

from bench.classifiers import CLASSIFIERS, export

TOLERANCE = 1e-4


def agrees(oxidnn: Path, folder: Path, operators: Collection[str] = ()) -> bool:
    """`operators` must be among those that run."""

    def call(*arguments: str | Path) -> bytes:
        command = [
            oxidnn,
            *arguments,
            "model.onnx",
            "--input",
            *sorted(folder.resolve().glob("input*.npy")),
        ]
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout

    call("run", "--output-dir=.")
    got, expected = np.load(folder / "output_0.npy"), np.load(folder / "expected.npy")
    error = float(np.linalg.norm(got - expected) / np.linalg.norm(expected))
    layers = json.loads(call("bench", "model", "--profile", "--json", "--seconds=0.01"))["layers"]
    slow = [layer for layer in layers if layer["implementation"] in ("reference", "eager")]
    print(f"{folder.name}: error {error:.1e}; {len(slow)} of {len(layers)} layers on a reference")
    ran = {part for layer in layers for part in layer["operator"].split("+")}
    if missing := set(operators) - ran:
        print(f"  not recognised: {sorted(missing)}")
    return got.shape == expected.shape and error <= TOLERANCE and not slow and not missing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("oxidnn", type=Path, help="the command to check")
    parser.add_argument("folder", type=Path, help="where the exported networks are kept")
    arguments = parser.parse_args()
    results = []
    for name in CLASSIFIERS:
        folder = arguments.folder / name
        if not (folder / "expected.npy").exists():
            export(name, folder)
        results.append(agrees(arguments.oxidnn.resolve(), folder))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
