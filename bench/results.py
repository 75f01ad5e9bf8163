"""What is measured, and the files that keep it."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Any

from bench import ROOT

FOLDER = ROOT / "bench" / "results"
OURS = "oxidnn"


@dataclass(frozen=True)
class Sample:
    """One side's figures. One that is missing is NaN, and so is whatever follows from it."""

    ms: float = math.nan
    peak_mb: float = math.nan
    probe: float = math.nan
    error: float = math.nan
    implementation: str = ""
    failure: str = ""


@dataclass
class Row:
    """The same work, done by several sides in alternating rounds."""

    name: str
    samples: dict[str, Sample]
    # The problem file that it is from.
    file: str = ""

    @property
    def ours(self) -> Sample:
        return self.samples[OURS]

    def fastest_peer(self) -> tuple[str, Sample]:
        peers = [(side, sample) for side, sample in self.samples.items() if side != OURS]
        return min(peers, key=lambda peer: math.inf if peer[1].failure else peer[1].ms)

    @property
    def theirs(self) -> Sample:
        return self.fastest_peer()[1]

    @property
    def ratio(self) -> float:
        return self.theirs.ms / self.ours.ms


@dataclass
class Results:
    """One part's rows, with a sentence on the machine, versions and rounds that gave them."""

    conditions: str
    rows: list[Row]


def present_fields(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {
        name: float(f"{value:.6g}") if isinstance(value, float) else value
        for name, value in fields
        if value != "" and not (isinstance(value, float) and math.isnan(value))
    }


def save(part: str, instruction_set: str, results: Results) -> None:
    """Writes JSON lines: the conditions, and then each row."""
    lines = [
        results.conditions,
        *(asdict(row, dict_factory=present_fields) for row in results.rows),
    ]
    folder = FOLDER / instruction_set
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{part}.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def load() -> dict[str, dict[str, Results]]:
    """Every part that has been saved, with its results for each instruction set."""
    parts: dict[str, dict[str, Results]] = {}
    for file in sorted(FOLDER.glob("*/*.jsonl")):
        conditions, *rows = map(json.loads, file.read_text().splitlines())
        for row in rows:
            row["samples"] = {side: Sample(**sample) for side, sample in row["samples"].items()}
        results = Results(conditions, [Row(**row) for row in rows])
        parts.setdefault(file.stem, {})[file.parent.name] = results
    return parts
