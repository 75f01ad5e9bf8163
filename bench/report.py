"""The tables, and the pages of docs/ that hold them."""

import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from bench import ROOT, chart
from bench.comparisons import Comparison, column
from bench.formats import figure, ratio
from bench.networks import NETWORKS
from bench.parts import PARTS
from bench.results import OURS, Results, Row, Sample

PAGE = ROOT / "docs" / "performance.md"
ROWS_PAGE = PAGE.with_name("performance-rows.md")
CHART = PAGE.with_suffix(".svg")
BEGIN, END = "<!-- bench/run writes what follows. -->", "<!-- bench/run stops here. -->"
SETS = {"avx2": "AVX2", "avx512": "AVX-512"}

Parts = dict[str, dict[str, Results]]


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    escaped = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


def summary(by_set: dict[str, list[Comparison]]) -> str:
    """A line for each kind of work, and a column for each instruction set."""

    def cell(line: Comparison | None) -> str:
        if line is None:
            return ""
        amounts = f"{figure(line.theirs)} / {figure(line.ours)} {line.unit}"
        return f"{ratio(line.ratio)} ({amounts})" + (line.note and f"; {line.note}")

    columns = [{line.work: line for line in lines} for lines in by_set.values()]

    def cells(work: str) -> list[str]:
        lines = [column.get(work) for column in columns]
        peers = dict.fromkeys(line.against for line in lines if line)
        return [work, "; ".join(peers), *map(cell, lines)]

    works = dict.fromkeys(work for column in columns for work in column)
    return table(["Work", "Against", *(SETS.get(name, name) for name in by_set)], map(cells, works))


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
            ratio(row.ratio),
            row.theirs.implementation,
            row.ours.implementation,
        ]

    heading = ["Problem", "Count", "oneDNN, ms", "oxidnn, ms", "Ratio", "Their kernel", "Ours"]
    return table(heading, map(cells, rows))


def paragraph(text: str) -> str:
    return textwrap.fill(text, 110, break_on_hyphens=False)


def summary_blocks(parts: Parts) -> Iterator[str]:
    yield f"![The peer's time over oxidnn's, for each kind of work]({CHART.name})"
    yield paragraph(
        "A cell has the ratio, and then their figure and ours. "
        f"[Every row]({ROWS_PAGE.name}) has a page of its own."
    )
    for name, by_set in parts.items():
        part = PARTS[name]
        yield f"## {part.title}"
        yield paragraph(part.method)
        yield summary({key: list(part.compare(results.rows)) for key, results in by_set.items()})
        yield from (paragraph(results.conditions) for results in by_set.values())


def row_blocks(parts: Parts) -> Iterator[str]:
    yield "# Performance, row by row"
    yield f"`bench/run` writes this page. [Performance]({PAGE.name}) has the method and the summary."
    for name, note in [("models", "the output's relative error"), ("training", "the peak memory")]:
        for key, results in parts.get(name, {}).items():
            yield f"## {PARTS[name].title}, with {SETS.get(key, key)}"
            yield paragraph(f"Milliseconds, with {note} in brackets. {results.conditions}")
            yield network_table(results.rows)
    for name in ["problems", "types", "interface"]:
        for key, results in parts.get(name, {}).items():
            yield f"## {PARTS[name].title}, with {SETS.get(key, key)}"
            notation = "The notation is that of [`bench problems`](command.md#bench-problems)."
            yield paragraph(f"{notation} {results.conditions}")
            for file, rows in groupby(results.rows, key=lambda row: row.file):
                stem, _, factors = file.partition(":")
                title = f"`{stem}.txt`" + (factors and f", in {factors}") if stem else factors
                yield f"### {title}"
                yield problem_table(rows)


def write(saved: Parts, charted_set: str) -> None:
    parts = {name: saved[name] for name in PARTS if name in saved}
    page = PAGE.read_text()
    section = re.search(f"{re.escape(BEGIN)}(.*){re.escape(END)}", page, re.DOTALL)
    if not section:
        raise SystemExit(f"error: {PAGE} should have the lines {BEGIN} and {END}")
    blocks = [page[: section.start(1)], *summary_blocks(parts), page[section.end(1) :]]
    PAGE.write_text("\n\n".join(blocks))
    ROWS_PAGE.write_text("\n\n".join(row_blocks(parts)) + "\n")
    charted = {name: by_set[charted_set] for name, by_set in parts.items() if charted_set in by_set}
    lines = [line for name, own in charted.items() for line in PARTS[name].compare(own.rows)]
    title = SETS.get(charted_set, charted_set)
    CHART.write_text(chart.draw([line for line in lines if line.chart], title))
