"""From each part's rows to the lines of its summary, each beside its goal."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from bench.measure import BUSY, FROM_RUST
from bench.networks import NETWORKS, SUBJECT
from bench.results import Row

PASSES = {
    "infer": "inference",
    "train": "forward",
    "bwd_d": "data gradient",
    "bwd_w": "weight gradient",
}
OTHER_PRIMITIVES = "other_primitives"
PLANNING_LIMIT_US = 50


@dataclass
class Comparison:
    work: str
    against: str
    theirs: float
    ours: float
    # The least ratio that oxidnn aims for.
    goal: float | None
    unit: str = "ms"
    # The heading under which the chart shows it, if it does.
    chart: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def column(row: Row, name: str) -> str:
    """A column of a problem's line."""
    return row.name.split()[["primitive", "pass", "layout", "problem", "count"].index(name)]


def row_goal(row: Row) -> float:
    return 1 / 1.2 if row.file == OTHER_PRIMITIVES else 0.9


def convolution_sums(rows: list[Row]) -> Iterator[Comparison]:
    for name, network in NETWORKS.items():
        layers = [row for row in rows if row.file in (f"{name}_infer", f"{name}_train")]
        for key, title in PASSES.items():
            if chosen := [row for row in layers if column(row, "pass") == key]:
                theirs = sum(int(column(row, "count")) * row.theirs.ms for row in chosen)
                ours = sum(int(column(row, "count")) * row.ours.ms for row in chosen)
                work, goal = f"{network.title}, {title}", network.convolution_goal
                yield Comparison(work, "oneDNN", theirs, ours, goal, chart="Convolutions, summed")


def geometric_means(rows: list[Row]) -> Iterator[Comparison]:
    memory_bound = [row for row in rows if row.file == "memory_bound"]
    planar = [row for row in memory_bound if row.name.startswith("pool") and " nchw " in row.name]
    for work, chosen, goal in [
        ("Pooling in NCHW", planar, 8.0),
        (
            "Pooling in NHWC, and batch norm",
            [row for row in memory_bound if row not in planar],
            1.2,
        ),
        ("Other primitives", [row for row in rows if row.file == OTHER_PRIMITIVES], None),
    ]:
        if chosen:
            theirs = statistics.geometric_mean(row.theirs.ms for row in chosen)
            ours = statistics.geometric_mean(row.ours.ms for row in chosen)
            yield Comparison(work, "oneDNN", theirs, ours, goal, chart="Geometric means")


def weakest_rows(rows: list[Row]) -> Iterator[Comparison]:
    for goal in sorted(set(map(row_goal, rows)), reverse=True):
        chosen = [row for row in rows if row_goal(row) == goal]
        weakest = min(chosen, key=lambda row: 0 if math.isnan(row.ratio) else row.ratio)
        short = sum(not row.ratio >= goal for row in chosen)
        subject = "other primitives" if weakest.file == OTHER_PRIMITIVES else "rows"
        work = f"The weakest of {len(chosen)} {subject} ({short} below the goal)"
        yield Comparison(work, "oneDNN", weakest.theirs.ms, weakest.ours.ms, goal)


def problems(rows: list[Row]) -> Iterator[Comparison]:
    yield from convolution_sums(rows)
    yield from geometric_means(rows)
    yield from weakest_rows(rows)
    # A gradient's planning time includes that of its forward pass.
    forward = [row for row in rows if row.name.startswith(("conv infer", "conv train"))]
    if times := [row.ours.plan_us for row in forward if not math.isnan(row.ours.plan_us)]:
        work = f"The slowest to plan of {len(times)} convolutions"
        yield Comparison(work, "A limit", PLANNING_LIMIT_US, max(times), 1.0, "µs")


def types(rows: list[Row]) -> Iterator[Comparison]:
    for file, group in groupby(rows, key=lambda row: row.file):
        (name, _, factors), chosen = file.partition(":"), list(group)
        network = NETWORKS.get(name.removesuffix("_infer"))
        theirs = sum(int(column(row, "count")) * row.theirs.ms for row in chosen)
        ours = sum(int(column(row, "count")) * row.ours.ms for row in chosen)
        work = f"{network.title if network else 'Matrix products'}, {factors}"
        yield Comparison(work, "oneDNN", theirs, ours, 1.0)


def models(rows: list[Row]) -> Iterator[Comparison]:
    for row in rows:
        network, (peer, theirs) = NETWORKS[row.name], row.fastest_peer()
        goal, chart = network.inference_goal, "Inference at batch 1"
        yield Comparison(network.title, peer, theirs.ms, row.ours.ms, goal, chart=chart)


def time_and_memory(row: Row, goal: float | None, chart: str = "") -> Iterator[Comparison]:
    title, (peer, theirs) = NETWORKS[row.name].title, row.fastest_peer()
    yield Comparison(title, peer, theirs.ms, row.ours.ms, goal, chart=chart)
    yield Comparison(f"{title}, peak memory", peer, theirs.peak_mb, row.ours.peak_mb, 1.0, "MB")


def training(rows: list[Row]) -> Iterator[Comparison]:
    for row in rows:
        yield from time_and_memory(row, NETWORKS[row.name].training_goal, "A step of training")


def layers(rows: list[Row]) -> Iterator[Comparison]:
    for row in rows:
        yield Comparison(row.name, "PyTorch", row.theirs.ms, row.ours.ms, 1.2)


def python(rows: list[Row]) -> Iterator[Comparison]:
    for row in rows:
        network = NETWORKS[row.name]
        if FROM_RUST in row.samples:
            work = f"{network.title}, `Model.run`"
            yield Comparison(work, FROM_RUST, row.theirs.ms, row.ours.ms, 1 / 1.05)
        else:
            yield from time_and_memory(row, network.converted_goal, "A step of PyTorch, converted")


def scaling(rows: list[Row]) -> Iterator[Comparison]:
    goals = {"2 threads": 1.7, BUSY: 1.0}
    for row in rows:
        (first, baseline), *others = row.samples.items()
        for side, sample in others:
            goal = goals.get(side) if row.name == "threads" else 1.0
            work = f"{NETWORKS[SUBJECT].title}, {side.lower()}"
            yield Comparison(work, first, baseline.ms, sample.ms, goal)


def startup(rows: list[Row]) -> Iterator[Comparison]:
    for row in rows:
        yield from time_and_memory(row, 1.0)
