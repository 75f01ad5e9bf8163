"""Times oxidnn and its peers in alternating rounds, and writes the results into docs/."""

import argparse
import importlib.metadata
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import ROOT, report, results
from bench.formats import figure, ratio
from bench.measure import Settings
from bench.networks import NETWORKS
from bench.parts import PARTS, Part
from bench.processes import Failure, run
from bench.results import OURS, Results, Row

PACKAGES = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "PyTorch": "torch"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    option = parser.add_argument
    option("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    option("--rounds", type=int, default=4, metavar="N", help="turns for each side (default: 4)")
    turn = "a turn's length for a problem; a network has ten times as long (default: 0.05)"
    option("--seconds", type=float, default=0.05, metavar="S", help=turn)
    option("--oxidnn", type=Path, metavar="FILE", help="a built command (default: build one)")
    option = parser.add_argument_group("options that print results and write none").add_argument
    option("--no-docs", action="store_true", help="only print")
    option("--files", nargs="+", type=Path, metavar="FILE", help="only these problem files")
    option("--networks", nargs="+", choices=NETWORKS, metavar="NAME", help="any of %(choices)s")
    option("--libdnnl", type=Path, metavar="DIR", help="time problems on its libdnnl.so.3 as ours")
    arguments = parser.parse_args()

    if unknown := [name for name in arguments.parts if name not in PARTS]:
        parser.error(f"unknown part {unknown[0]}; expected {', '.join(PARTS)}")
    if arguments.rounds < 1 or not 0 <= arguments.seconds < math.inf:
        parser.error("--rounds should be at least 1, and --seconds at least 0")
    for file in filter(None, [*(arguments.files or []), arguments.oxidnn]):
        if not file.is_file():
            parser.error(f"there is no file {file}")

    narrowed = ["problems"] if arguments.files or arguments.libdnnl else []
    narrowed += ["models", "training"] if arguments.networks else []
    arguments.parts = arguments.parts or narrowed or list(PARTS)
    arguments.no_docs |= bool(narrowed)
    return arguments


def build() -> Path:
    command = "cargo build --locked --release -p oxidnn-cli -p oxidnn-dnnl"
    command += " --message-format json-render-diagnostics"
    cargo = subprocess.run(command.split(), cwd=ROOT, stdout=subprocess.PIPE, check=False)
    if cargo.returncode != 0:
        raise Failure("oxidnn does not build")
    messages = map(json.loads, cargo.stdout.splitlines())
    return Path(next(message["executable"] for message in messages if message.get("executable")))


def conditions(settings: Settings, part: Part) -> tuple[str, str]:
    """The instruction set, and a sentence on the machine, the versions and the rounds."""

    def version(peer: str) -> str:
        if peer == "oneDNN":
            return run([settings.peers / "onednn_driver", "--version"]).output.strip()
        return importlib.metadata.version(PACKAGES.get(peer, peer))

    info = dict(line.split(": ", 1) for line in run([settings.oxidnn, "info"]).output.splitlines())
    full_name = info["instruction set"].split()[0]
    versions = [f"{OURS} {info['version']}", *(f"{peer} {version(peer)}" for peer in part.peers)]
    machine = f"{info['cpu']}, {full_name}, {info['threads']} threads"
    rounds = f"best of {settings.rounds} turns of {settings.seconds} s"
    return full_name.partition("_")[0], f"{machine}; {', '.join(versions)}; {rounds}."


def show(row: Row) -> Row:
    times = "  ".join(f"{side} {figure(sample.ms):>7}" for side, sample in row.samples.items())
    outcome = (
        f"  ratio {ratio(row.ratio)}  {row.ours.implementation}" if OURS in row.samples else ""
    )
    print(f"{row.name:{60 if row.file else 14}}  {times}{outcome}".rstrip(), flush=True)
    return row


def main(scratch: Path) -> int:
    arguments = parse_arguments()
    settings = Settings(
        oxidnn=(arguments.oxidnn or build()).resolve(),
        peers=Path(os.environ["OXIDNN_PEERS"]),
        scratch=scratch,
        rounds=arguments.rounds,
        seconds=arguments.seconds,
        files=arguments.files or sorted((ROOT / "bench" / "problems").glob("*.txt")),
        networks=list(dict.fromkeys(arguments.networks or NETWORKS)),
        libdnnl=arguments.libdnnl,
    )
    failures = []
    for name in dict.fromkeys(arguments.parts):
        part = PARTS[name]
        isa, setting = conditions(settings, part)
        print(f"{part.title}, in ms. {setting}", flush=True)
        rows = [show(row) for row in part.measure(settings)]
        print(f"\n{report.summary({isa: list(part.compare(rows))})}\n", flush=True)
        for row in rows:
            failed = [(side, sample) for side, sample in row.samples.items() if sample.failure]
            failures += [
                f"{side} failed on {row.name}: {sample.failure}" for side, sample in failed
            ]
        if not arguments.no_docs:
            results.save(name, isa, Results(setting, rows))
            report.write(results.load(), isa)
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    # Unwinding ends the suspended workers and the busy process.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory() as folder:
            sys.exit(main(Path(folder)))
    except Failure as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
