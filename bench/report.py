"""The tables, and the pages of docs/ that hold them."""

import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from bench import ROOT, chart
from bench.comparisons import Comparison, column, row_goal
from bench.formats import figure, ratio
from bench.networks import NETWORKS
from bench.parts import PARTS
from bench.results import OURS, Results, Row, Sample

PAGE = ROOT / "docs" / "performance.md"
ROWS_PAGE = PAGE.with_name("performance-rows.md")
CHART = PAGE.with_suffix(".svg")
BEGIN, END = "<!-- bench/run writes what follows. -->", "<!-- bench/run stops here. -->"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    escaped = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


def judged(value: float, goal: float | None) -> str:
    """A ratio, in bold if it misses its goal."""
    return ratio(value) if goal is None or value >= goal else f"**{ratio(value)}**"


def summary(comparisons: Iterable[Comparison]) -> str:
    def cells(line: Comparison) -> list[str]:
        values = (line.theirs, line.ours)
        amounts = [figure(each) + ("" if math.isnan(each) else f" {line.unit}") for each in values]
        goal = "" if line.goal is None else ratio(line.goal)
        return [line.work, line.against, *amounts, judged(line.ratio, line.goal), goal]

    return table(["Work", "Against", "Theirs", "Ours", "Ratio", "Goal"], map(cells, comparisons))


def network_table(rows: list[Row]) -> str:
    def cell(sample: Sample | None) -> str:
        if sample is None:
            return ""
        error = "" if math.isnan(sample.error) else f" ({sample.error:.0e})"
        memory = "" if math.isnan(sample.peak_mb) else f" ({figure(sample.peak_mb)} MB)"
        return figure(sample.ms) + (error or memory)

    sides = dict.fromkeys(side for row in rows for side in row.samples if side != OURS)
    columns = [*sides, OURS]
    lines = ([NETWORKS[row.name].title, *map(cell, map(row.samples.get, columns))] for row in rows)
    return table(["Network", *columns], lines)


def problem_table(rows: Iterable[Row]) -> str:
    def cells(row: Row) -> list[str]:
        return [
            f"`{row.name.rpartition(' ')[0]}`",
            column(row, "count"),
            figure(row.theirs.ms),
            figure(row.ours.ms),
            judged(row.ratio, row_goal(row)),
            row.theirs.implementation,
            row.ours.implementation,
        ]

    heading = ["Problem", "Count", "oneDNN, ms", "oxidnn, ms", "Ratio", "Their kernel", "Ours"]
    return table(heading, map(cells, rows))


def paragraph(text: str) -> str:
    return textwrap.fill(text, 110, break_on_hyphens=False)


def summary_blocks(parts: dict[str, Results]) -> Iterator[str]:
    yield f"![The peer's time over oxidnn's, for each kind of work]({CHART.name})"
    yield f"A ratio in bold misses its goal. [Every row]({ROWS_PAGE.name}) has a page of its own."
    for name, results in parts.items():
        yield f"## {PARTS[name].title}"
        yield paragraph(PARTS[name].method)
        yield summary(PARTS[name].compare(results.rows))
        yield paragraph(results.conditions)


def row_blocks(parts: dict[str, Results]) -> Iterator[str]:
    yield "# Performance, row by row"
    yield f"`bench/run` writes this page. [Performance]({PAGE.name}) has the method and the summary."
    for name, note in [("models", "the output's relative error"), ("training", "the peak memory")]:
        if name in parts:
            yield f"## {PARTS[name].title}"
            yield paragraph(f"Milliseconds, with {note} in brackets. {parts[name].conditions}")
            yield network_table(parts[name].rows)
    for name in filter(parts.__contains__, ["problems", "types"]):
        yield f"## {PARTS[name].title}"
        notation = "The notation is that of [`bench problems`](command.md#bench-problems)."
        yield paragraph(f"{notation} {parts[name].conditions}")
        for file, rows in groupby(parts[name].rows, key=lambda row: row.file):
            stem, _, factors = file.partition(":")
            yield f"### `{stem}.txt`" + (factors and f", in {factors}")
            yield problem_table(rows)


def write(saved: dict[str, Results]) -> None:
    parts = {name: saved[name] for name in PARTS if name in saved}
    page = PAGE.read_text()
    section = re.search(f"{re.escape(BEGIN)}(.*){re.escape(END)}", page, re.DOTALL)
    if not section:
        raise SystemExit(f"error: {PAGE} should have the lines {BEGIN} and {END}")
    blocks = [page[: section.start(1)], *summary_blocks(parts), page[section.end(1) :]]
    PAGE.write_text("\n\n".join(blocks))
    ROWS_PAGE.write_text("\n\n".join(row_blocks(parts)) + "\n")
    lines = [line for name, results in parts.items() for line in PARTS[name].compare(results.rows)]
    CHART.write_text(chart.draw([line for line in lines if line.chart]))
