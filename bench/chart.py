"""The chart: a bar for each ratio, on a logarithmic scale from the line where both are level."""

import math
from itertools import groupby
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from bench.comparisons import Comparison
from bench.formats import ratio

WIDTH, MARGIN, LINE = 820, 20, 22
PEER_COLUMN, PLOT_LEFT, PLOT_RIGHT, PLOT_TOP = 250, 400, 750, 84
INK, FAINT, GRID, AHEAD, BEHIND = "#1f2328", "#656d76", "#e4e7eb", "#2f6fba", "#d9772b"


def add(parent: Element, tag: str, text: str = "", **attributes: str | float) -> None:
    def written(value: str | float) -> str:
        return value if isinstance(value, str) else f"{round(value, 1):g}"

    named = {name.replace("_", "-"): written(value) for name, value in attributes.items()}
    SubElement(parent, tag, named).text = text


def draw(lines: list[Comparison], instruction_set: str) -> str:
    groups = [(title, list(group)) for title, group in groupby(lines, lambda line: line.chart)]
    values = [line.ratio for line in lines if line.ratio > 0]
    low, high = math.log2(min([0.8, *values])), math.log2(max([2, *values]))

    def across(value: float) -> float:
        return PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * (math.log2(value) - low) / (high - low)

    bottom = PLOT_TOP + LINE * (len(lines) + 1.5 * len(groups))
    size = {"viewBox": f"0 0 {WIDTH} {bottom + MARGIN:g}", "width": str(WIDTH)}
    font = {"font-family": "Helvetica, Arial, sans-serif", "font-size": "13", "fill": INK}
    svg = Element("svg", size | font, xmlns="http://www.w3.org/2000/svg")
    add(svg, "rect", width="100%", height="100%", fill="white")
    title = "How many times as fast oxidnn is as the fastest peer"
    add(svg, "text", title, x=MARGIN, y=32, font_size=17, font_weight="bold")
    key = f"The peer's time over ours, in f32 on all cores, with {instruction_set}."
    add(svg, "text", key, x=MARGIN, y=52, fill=FAINT)
    for power in range(math.ceil(low), math.floor(high) + 1):
        x = across(2**power)
        add(svg, "line", x1=x, x2=x, y1=PLOT_TOP, y2=bottom, stroke=GRID if power else FAINT)
        add(svg, "text", f"{2**power:g}×", x=x, y=PLOT_TOP - 6, fill=FAINT, text_anchor="middle")

    def bar(line: Comparison, y: float) -> None:
        add(svg, "text", line.work, x=MARGIN, y=y)
        add(svg, "text", line.against, x=PEER_COLUMN, y=y, fill=FAINT)
        add(svg, "text", ratio(line.ratio), x=WIDTH - MARGIN, y=y, text_anchor="end")
        if not math.isnan(line.ratio):
            left, right = sorted([across(1), across(line.ratio)])
            colour = AHEAD if line.ratio >= 1 else BEHIND
            add(svg, "rect", x=left, y=y - 11.5, width=right - left, height=14, fill=colour)

    y = PLOT_TOP - LINE / 2
    for heading, group in groups:
        y += 1.5 * LINE
        add(svg, "text", heading, x=MARGIN, y=y, font_weight="bold")
        for line in group:
            y += LINE
            bar(line, y)
    indent(svg)
    return tostring(svg, encoding="unicode") + "\n"
