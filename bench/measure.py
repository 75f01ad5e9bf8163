"""The parts of the benchmark. Each yields its rows as they are measured."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

import numpy as np

from bench import ROOT
from bench.networks import LAYERS, NETWORKS, PEER_MODULES, PYTHON_SUBJECT, SUBJECT
from bench.peers import input_files
from bench.processes import Command, Failure, Worker, run, running
from bench.results import OURS, Row, Sample

# The relative error that is allowed in a model's output, or between two probes.
TOLERANCE = 1e-4
PEER_TOLERANCE = 1e-3
TRAINING_BATCH = 16
TRAINING_LAYOUTS = {"PyTorch, NCHW": "contiguous_format", "PyTorch, NHWC": "channels_last"}
FROM_RUST = "oxidnn from Rust"
BATCHES = (1, 4, 16, 32)
BUSY = "2 threads, 1 of 2 cores busy"

Turn = Callable[[], Sample]
TYPED_FILES = ("resnet50_infer", "mobilenet_v2_infer", "other_primitives")
# Steps, batch and inputs, and then the hidden size.
LSTMS = ("100x1x256:256", "50x16x128:128", "35x20x650:650", "50x64x512:512")


@dataclass
class Settings:
    oxidnn: Path
    peers: Path
    scratch: Path
    rounds: int
    seconds: float
    files: list[Path]
    networks: list[str]
    libdnnl: Path | None

    @property
    def network_time(self) -> str:
        return f"--seconds={10 * self.seconds}"

    @property
    def output(self) -> Path:
        """Where each side leaves a model's first output."""
        return self.scratch / "output_0.npy"

    def model(self, name: str) -> Path:
        """A network's folder, which is filled on first use."""
        folder = self.peers / "models" / name
        if not (folder / "expected.npy").exists():
            run([sys.executable, "-m", "bench.export", folder])
        return folder


def alternate(rounds: int, turns: dict[str, Turn]) -> dict[str, Sample]:
    """Lets each side take a turn in every round, and keeps its best time and its worst memory."""
    samples: dict[str, list[Sample]] = {side: [] for side in turns}
    failures = {}
    for _ in range(rounds):
        for side, turn in turns.items():
            try:
                if side not in failures:
                    samples[side].append(turn())
            except Failure as failure:
                failures[side] = Sample(failure=str(failure))

    def best(taken: list[Sample]) -> Sample:
        return replace(
            min(taken, key=lambda sample: sample.ms),
            peak_mb=max(sample.peak_mb for sample in taken),
        )

    return {side: failures.get(side) or best(samples[side]) for side in turns}


def answer(worker: Worker, line: str) -> Sample:
    report = worker.ask(line)
    names = [field.name for field in fields(Sample) if report.get(field.name) is not None]
    return Sample(**{name: report[name] for name in names})


def peer(module: str, *options: str, environment: Command = ()) -> Worker:
    # OpenVINO sends usage statistics unless it believes that it runs in CI.
    return Worker(
        "env", "CI=true", *environment, sys.executable, "-m", "bench.peers", module, *options
    )


def problem_lines(file: Path) -> Iterator[str]:
    lines = (line.partition("#")[0].split() for line in file.read_text().splitlines())
    return map(" ".join, filter(None, lines))


def problems(settings: Settings) -> Iterator[Row]:
    rows = ((file.stem, line) for file in settings.files for line in problem_lines(file))
    return beside_onednn(settings, rows)


def typed_rows(settings: Settings) -> Iterator[tuple[str, str]]:
    """The products of some files, with each narrow type that oneDNN has on this CPU."""
    has_bf16 = "avx512_bf16" in run([settings.oxidnn, "info"]).output
    return (
        (f"{name}:{factors}", line.replace(" ", f":{factors} ", 1))
        for factors in (["int8", "bf16"] if has_bf16 else ["int8"])
        for name in TYPED_FILES
        for line in problem_lines(ROOT / "bench" / "problems" / f"{name}.txt")
        if line.startswith("matmul " if name == "other_primitives" else "conv ")
    )


def types(settings: Settings) -> Iterator[Row]:
    return beside_onednn(settings, typed_rows(settings))


def interface(settings: Settings) -> Iterator[Row]:
    """The same program on both libraries."""
    passes = ["infer", "train", "bwd_d"]
    recurrent = [(":LSTM", f"lstm {own} any {sizes} 1") for sizes in LSTMS for own in passes]
    ours = replace(settings, libdnnl=settings.libdnnl or settings.oxidnn.parent)
    return beside_onednn(ours, [*typed_rows(settings), *recurrent])


def beside_onednn(settings: Settings, rows: Iterable[tuple[str, str]]) -> Iterator[Row]:
    """Each row is the name of its file, and its line."""
    seconds = f"--seconds={settings.seconds}"
    driver: Command = [settings.peers / "onednn_driver", seconds]
    command: Command = [settings.oxidnn, "bench", "problems", "-", "--json", seconds]
    if settings.libdnnl:
        # The loader would quietly take oneDNN's.
        if not (settings.libdnnl / "libdnnl.so.3").is_file():
            raise Failure(f"there is no libdnnl.so.3 in {settings.libdnnl}")
        environment = ["OMP_PROC_BIND=true", f"LD_LIBRARY_PATH={settings.libdnnl}"]
        command = ["env", *environment, *driver, "--auto"]
    # Unpinned, OpenMP threads may wake on one core and spin at each other for milliseconds.
    with Worker("env", "OMP_PROC_BIND=true", *driver) as theirs, Worker(*command) as ours:
        for file, line in rows:
            turns: dict[str, Turn] = {
                "oneDNN": partial(answer, theirs, line),
                OURS: partial(answer, ours, line),
            }
            yield with_probes_compared(Row(line, alternate(settings.rounds, turns), file))


def with_probes_compared(row: Row) -> Row:
    if not (row.ours.failure or row.theirs.failure):
        error = abs(row.ours.probe - row.theirs.probe)
        wrong = Sample(failure=f"the probe is {row.ours.probe}, and oneDNN's {row.theirs.probe}")
        row.samples[OURS] = replace(row.ours, error=error) if error <= TOLERANCE else wrong
    return row


def output_error(settings: Settings, folder: Path, tolerance: float) -> float:
    """Takes the output that was left last, and checks it."""
    got, expected = np.load(settings.output), np.load(folder / "expected.npy")
    settings.output.unlink()
    if got.shape != expected.shape:
        raise Failure(f"the output's shape is {got.shape}, not {expected.shape}")
    error = float(np.linalg.norm(got - expected) / np.linalg.norm(expected))
    if not error <= tolerance:
        raise Failure(f"the output has a relative error of {error:.1e}")
    return error


def run_model(settings: Settings, folder: Path) -> Sample:
    """The whole process, from its start until it has written a checked output."""
    arguments: Command = [folder / "model.onnx", "--input", *input_files(folder)]
    finished = run([settings.oxidnn, "run", *arguments, "--output-dir", settings.scratch])
    return Sample(finished.ms, finished.peak_mb, error=output_error(settings, folder, TOLERANCE))


def time_model(settings: Settings, folder: Path, *options: str | Path, via: Command = ()) -> float:
    """The median of whole calls, in milliseconds. `via` is a command that starts ours."""
    command: Command = [settings.oxidnn, "bench", "model", folder / "model.onnx", "--json"]
    report = json.loads(run([*via, *command, settings.network_time, *options]).output)
    return float(report["median_ms"])


def inference(settings: Settings, name: str, workers: dict[str, Worker]) -> Row:
    folder, errors = settings.model(name), {}

    def theirs(side: str) -> Sample:
        ms = answer(workers[side], str(folder)).ms
        if side not in errors:
            errors[side] = output_error(settings, folder, PEER_TOLERANCE)
        return Sample(ms, error=errors[side])

    def ours() -> Sample:
        if OURS not in errors:
            errors[OURS] = run_model(settings, folder).error
        ms = time_model(settings, folder, "--input", *input_files(folder))
        return Sample(ms, error=errors[OURS])

    turns: dict[str, Turn] = {side: partial(theirs, side) for side in NETWORKS[name].peers}
    return Row(name, alternate(settings.rounds, turns | {OURS: ours}))


def models(settings: Settings) -> Iterator[Row]:
    options = (settings.network_time, f"--output={settings.output}")
    with ExitStack() as stack:
        workers = {
            side: stack.enter_context(peer(module, *options))
            for side, module in PEER_MODULES.items()
        }
        for name in settings.networks:
            if NETWORKS[name].peers:
                yield inference(settings, name, workers)


def trained(settings: Settings) -> list[str]:
    return [name for name in settings.networks if NETWORKS[name].is_trained]


def beside_pytorch(settings: Settings, name: str, ours: Turn) -> Row:
    """A step is long enough to be its own average, so a turn may be just one."""
    turns: dict[str, Turn] = {}
    # Each network and layout has a new process, whose peak memory is its own.
    with ExitStack() as stack:
        for side, layout in TRAINING_LAYOUTS.items():
            worker = peer("pytorch_training", "--calls=1", settings.network_time)
            subject = f"{name} {TRAINING_BATCH} {layout}"
            turns[side] = partial(answer, stack.enter_context(worker), subject)
        return Row(name, alternate(settings.rounds, turns | {OURS: ours}))


def training(settings: Settings) -> Iterator[Row]:
    def ours(name: str) -> Sample:
        options = [f"--batch={TRAINING_BATCH}", "--steps=1", settings.network_time, "--json"]
        finished = run([settings.oxidnn, "bench", "train", name, *options])
        return Sample(json.loads(finished.output)["median_ms"], finished.peak_mb)

    for name in trained(settings):
        yield beside_pytorch(settings, name, partial(ours, name))


def layers(settings: Settings) -> Iterator[Row]:
    def ours(subject: str) -> Sample:
        options = [*subject.split(), settings.network_time, "--json"]
        report = json.loads(run([settings.oxidnn, "bench", "layer", *options]).output)
        return Sample(report["median_ms"])

    with peer("pytorch_layer", settings.network_time) as worker:
        for title, subject in LAYERS.items():
            turns: dict[str, Turn] = {
                "PyTorch": partial(answer, worker, subject),
                OURS: partial(ours, subject),
            }
            yield Row(title, alternate(settings.rounds, turns))


def python(settings: Settings) -> Iterator[Row]:
    package, folder = settings.scratch / "package", settings.model(PYTHON_SUBJECT)
    run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", package, ROOT])
    ours = partial(peer, environment=[f"PYTHONPATH={ROOT}{os.pathsep}{package}"])

    for name in trained(settings):
        with ours("oxidnn_training", "--calls=1", settings.network_time) as worker:
            subject = f"{name} {TRAINING_BATCH} contiguous_format"
            yield beside_pytorch(settings, name, partial(answer, worker, subject))

    def from_rust() -> Sample:
        return Sample(time_model(settings, folder, "--input", *input_files(folder)))

    def from_python() -> Sample:
        # Like the command, it is a new process on each turn.
        with ours("oxidnn", settings.network_time, f"--output={settings.output}") as worker:
            ms = answer(worker, str(folder)).ms
        return Sample(ms, error=output_error(settings, folder, TOLERANCE))

    # The difference is far below the machine's noise, so it takes more rounds.
    turns: dict[str, Turn] = {FROM_RUST: from_rust, OURS: from_python}
    yield Row(PYTHON_SUBJECT, alternate(3 * settings.rounds, turns))


def scaling(settings: Settings) -> Iterator[Row]:
    """oxidnn against itself, so the sides are numbers of threads and batch sizes."""
    folder, cores = settings.model(SUBJECT), sorted(os.sched_getaffinity(0))

    def on_threads(count: int, *via: str) -> Sample:
        environment = ["env", f"OXIDNN_NUM_THREADS={count}"]
        inputs: Command = ["--input", *input_files(folder)]
        return Sample(time_model(settings, folder, *inputs, via=[*environment, *via]))

    def beside_a_busy_process() -> Sample:
        with running(["taskset", "-c", str(cores[1]), "sh", "-c", "while :; do :; done"]):
            return on_threads(2, "taskset", "-c", f"{cores[0]},{cores[1]}")

    def per_image(batch: int) -> Sample:
        shape = "x".join(map(str, [batch, *np.load(folder / "input.npy").shape[1:]]))
        return Sample(time_model(settings, folder, "--calls=3", f"--shape={shape}") / batch)

    if len(cores) > 1:
        counts = sorted({2**power for power in range(1, len(cores).bit_length())} | {len(cores)})
        turns: dict[str, Turn] = {"1 thread": partial(on_threads, 1)}
        turns |= {f"{count} threads": partial(on_threads, count) for count in counts}
        yield Row("threads", alternate(settings.rounds, turns | {BUSY: beside_a_busy_process}))
    turns = {f"Batch {batch}": partial(per_image, batch) for batch in BATCHES}
    yield Row("batches", alternate(settings.rounds, turns))


def startup(settings: Settings) -> Iterator[Row]:
    folder = settings.model(SUBJECT)

    def theirs() -> Sample:
        with peer("onnxruntime", "--cold", f"--output={settings.output}") as worker:
            sample = answer(worker, str(folder))
        return replace(sample, error=output_error(settings, folder, PEER_TOLERANCE))

    turns: dict[str, Turn] = {"ONNX Runtime": theirs, OURS: partial(run_model, settings, folder)}
    yield Row(SUBJECT, alternate(settings.rounds, turns))
