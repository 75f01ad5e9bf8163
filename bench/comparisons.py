"""From each part's rows to the lines of its summary."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from bench.measure import FROM_RUST
from bench.networks import NETWORKS, SUBJECT
from bench.results import Row

PASSES = {
    "infer": "inference",
    "train": "forward",
    "bwd_d": "data gradient",
    "bwd_w": "weight gradient",
}
OTHER_PRIMITIVES = "other_primitives"
# Ratios this near to 1 are within the noise.
LEVEL = 0.9


@dataclass
class Comparison:
    work: str
    against: str
    theirs: float
    ours: float
    unit: str = "ms"
    # The heading under which the chart shows it, if it does.
    chart: str = ""
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def column(row: Row, name: str) -> str:
    """A column of a problem's line."""
    return row.name.split()[["primitive", "pass", "layout", "problem", "count"].index(name)]


def convolution_sums(rows: list[Row]) -> Iterator[Comparison]:
    for name, network in NETWORKS.items():
        layers = [row for row in rows if row.file in (f"{name}_infer", f"{name}_train")]
        for key, title in PASSES.items():
            if chosen := [row for row in layers if column(row, "pass") == key]:
                theirs = sum(int(column(row, "count")) * row.theirs.ms for row in chosen)
                ours = sum(int(column(row, "count")) * row.ours.ms for row in chosen)
                chart = "Convolutions, summed" if network.is_trained else ""
                yield Comparison(f"{network.title}, {title}", "oneDNN", theirs, ours, chart=chart)


def geometric_means(rows: list[Row]) -> Iterator[Comparison]:
    memory_bound = [row for row in rows if row.file == "memory_bound"]
    planar = [row for row in memory_bound if row.name.startswith("pool") and " nchw " in row.name]
    for work, chosen in [
        ("Pooling in NCHW", planar),
        ("Pooling in NHWC, and batch norm", [row for row in memory_bound if row not in planar]),
        ("Other primitives", [row for row in rows if row.file == OTHER_PRIMITIVES]),
    ]:
        if chosen:
            theirs = statistics.geometric_mean(row.theirs.ms for row in chosen)
            ours = statistics.geometric_mean(row.ours.ms for row in chosen)
            yield Comparison(work, "oneDNN", theirs, ours, chart="Geometric means")


def problems(rows: list[Row]) -> Iterator[Comparison]:
    yield from convolution_sums(rows)
    yield from geometric_means(rows)
    weakest = min(rows, key=lambda row: 0 if math.isnan(row.ratio) else row.ratio)
    note = f"{sum(not row.ratio >= LEVEL for row in rows)} of {len(rows):,} are below {LEVEL}"
    yield Comparison("The weakest row", "oneDNN", weakest.theirs.ms, weakest.ours.ms, note=note)


def types(rows: list[Row]) -> Iterator[Comparison]:
    for file, group in groupby(rows, key=lambda row: row.file):
        (name, _, factors), chosen = file.partition(":"), list(group)
        network = NETWORKS.get(name.removesuffix("_infer"))
        theirs = sum(int(column(row, "count")) * row.theirs.ms for row in chosen)
        ours = sum(int(column(row, "count")) * row.ours.ms for row in chosen)
        work = f"{network.title if network else 'Matrix products'}, {factors}"
        yield Comparison(work, "oneDNN", theirs, ours)


def interface(rows: list[Row]) -> Iterator[Comparison]:
    for kind, group in groupby(rows, key=lambda row: row.file.partition(":")[2]):
        chosen = list(group)
        theirs = statistics.geometric_mean(row.theirs.ms for row in chosen)
        ours = statistics.geometric_mean(row.ours.ms for row in chosen)
        yield Comparison(f"{kind}, {len(chosen)} rows", "oneDNN", theirs, ours)


def models(rows: list[Row]) -> Iterator[Comparison]:
    for row in rows:
        network, (peer, theirs) = NETWORKS[row.name], row.fastest_peer()
        chart = "Inference at batch 1"
        yield Comparison(network.title, peer, theirs.ms, row.ours.ms, chart=chart)


def time_and_memory(row: Row, chart: str = "") -> Iterator[Comparison]:
    title, (peer, theirs) = NETWORKS[row.name].title, row.fastest_peer()
    yield Comparison(title, peer, theirs.ms, row.ours.ms, chart=chart)
    yield Comparison(f"{title}, peak memory", peer, theirs.peak_mb, row.ours.peak_mb, "MB")


def training(rows: list[Row]) -> Iterator[Comparison]:
    for row in rows:
        yield from time_and_memory(row, "A step of training")


def layers(rows: list[Row]) -> Iterator[Comparison]:
    for row in rows:
        yield Comparison(row.name, "PyTorch", row.theirs.ms, row.ours.ms)


def python(rows: list[Row]) -> Iterator[Comparison]:
    for row in rows:
        network = NETWORKS[row.name]
        if FROM_RUST in row.samples:
            work = f"{network.title}, `Model.run`"
            yield Comparison(work, FROM_RUST, row.theirs.ms, row.ours.ms)
        else:
            yield from time_and_memory(row, "A step of PyTorch, converted")


def scaling(rows: list[Row]) -> Iterator[Comparison]:
    for row in rows:
        (first, baseline), *others = row.samples.items()
        for side, sample in others:
            work = f"{NETWORKS[SUBJECT].title}, {side.lower()}"
            yield Comparison(work, first, baseline.ms, sample.ms)


def startup(rows: list[Row]) -> Iterator[Comparison]:
    for row in rows:
        yield from time_and_memory(row)
