"""Runs PP-OCRv4's recogniser on lines of 2,000 different widths, in random order, on Linux.

Peak resident memory must stay within 1.2 times that of the widest line alone. At every width, the
first call may take 1.1 times a repeated one, plus 0.5 ms. Any one call may be interrupted, so a
width that misses gets further rounds, each in a new process, and its best times count. This needs the
changing_widths example, built beside the command.
"""

import argparse
import math
import os
import random
import statistics
import subprocess
import sys
from pathlib import Path

MEMORY_LIMIT = 1.2
TIME_FACTOR, TIME_SLACK_MS = 1.1, 0.5
WIDTHS = range(16, 2016)


def run(example: Path, model: str, widths: list[int]) -> tuple[float, list[list[float]]]:
    """Gives the peak MiB, and for each width itself, its first time and its repeated one."""
    with subprocess.Popen([example, model, *map(str, widths)], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        rows = [[float(field) for field in line.split()] for line in list(process.stdout)[1:]]
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{example} failed")
    return usage.ru_maxrss / 1024, rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("oxidnn", type=Path, help="the command")
    parser.add_argument("--every", type=int, default=1, help="take only every so many widths")
    parser.add_argument("--rounds", type=int, default=20, help="the most for one width")
    arguments = parser.parse_args()
    example = arguments.oxidnn.resolve().parent / "examples/changing_widths"
    # A child's peak starts from its parent's memory, so this process imports nothing large.
    find = "from bench.export import ocr_model; print(ocr_model('ocr_rec'))"
    model = subprocess.check_output([sys.executable, "-c", find], text=True).strip()
    widths = list(WIDTHS[:: -arguments.every])
    alone, _ = run(example, model, widths[:1])
    together, times, slow = 0.0, {width: (math.inf, math.inf) for width in widths}, widths[:]
    for seed in range(arguments.rounds):
        # A few widths alone would find each other's layers prepared.
        generator = random.Random(seed)
        order = list({*slow, *generator.sample(widths[-400:], min(len(widths), 200))})
        generator.shuffle(order)
        # The very first call also packs the weights, so it has a width of its own.
        peak, rows = run(example, model, [WIDTHS.start - 1, *order])
        together = max(together, peak)
        for width, first, repeated in rows[1:]:
            best_first, best_repeated = times[int(width)]
            times[int(width)] = min(first, best_first), min(repeated, best_repeated)
        excess = {width: own[0] - TIME_FACTOR * own[1] for width, own in times.items()}
        slow = [width for width in widths if excess[width] > TIME_SLACK_MS]
        print(f"round {seed + 1} leaves {len(slow)} widths", flush=True)
        if not slow:
            break

    extra = statistics.median(first - repeated for first, repeated in times.values())
    worst = max(excess, key=excess.__getitem__)
    print(f"memory: {together:.1f} MiB, {together / alone:.2f} times the widest's {alone:.1f} MiB")
    print(f"a first call takes {extra:.2f} ms more than a repeated one, in the median")
    print(
        f"nearest to its limit is width {worst}: {times[worst][0]:.2f} ms, then {times[worst][1]:.2f}"
    )
    print(f"{len(slow)} of {len(widths)} widths are too slow", *sorted(slow))
    return 0 if together / alone <= MEMORY_LIMIT and not slow else 1


if __name__ == "__main__":
    sys.exit(main())
