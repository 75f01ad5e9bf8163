"""Threads, forks and distributed training."""

import multiprocessing
import os
import runpy
import socket
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.distributed as dist
from comparing import error
from torch import nn

from oxidnn import ops
from oxidnn.torch import _support, convert, fallbacks

EXAMPLE = Path(__file__).parents[1] / "examples" / "distributed.py"


def python(*arguments: str | Path, **environment: str) -> None:
    subprocess.run([sys.executable, *arguments], env=os.environ | environment, check=True)


def test_the_package_does_not_import_pytorch() -> None:
    python("-c", "import sys, oxidnn; assert 'torch' not in sys.modules")


WORKERS_CPUS = """
import os
os.sched_setaffinity(0, {cpus})
import torch
matrix = torch.ones(256, 256)
matrix @ matrix
assert len(os.sched_getaffinity(0)) == 1, "OpenMP has not pinned this thread"

import oxidnn
before = set(os.listdir("/proc/self/task"))
{call}
workers = set(os.listdir("/proc/self/task")) - before
assert [os.sched_getaffinity(int(worker)) for worker in workers] == [{cpus}] * {workers}
assert len(os.sched_getaffinity(0)) == 1
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity masks")
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("threads", [None, 2])
def test_workers_get_the_process_s_cpus_when_openmp_pins_the_caller(
    count: int, threads: int | None, tmp_path: Path
) -> None:
    cpus, path = set(sorted(os.sched_getaffinity(0))[:count]), str(tmp_path / "square.onnx")
    text = """<ir_version: 8, opset_import: ["" : 17]>
        square (float[256, 256] x) => (float[256, 256] y) { y = MatMul (x, x) }"""
    onnx.save(onnx.parser.parse_model(text), path)
    call = f"model = oxidnn.Model({path!r}, threads={threads}); model.run(dict(x=matrix))"
    script = WORKERS_CPUS.format(cpus=cpus, call=call, workers=(threads or len(cpus)) - 1)
    python("-c", script, OMP_PROC_BIND="spread", OMP_PLACES="threads", OXIDNN_NUM_THREADS="")


def test_other_threads_run_during_a_call() -> None:
    matrix, started, progress = np.ones((512, 512), np.float32), threading.Event(), []

    def observe() -> None:
        started.wait()
        progress.append(True)

    thread, interval = threading.Thread(target=observe), sys.getswitchinterval()
    thread.start()
    # The observer now runs only when this thread gives up the GIL.
    sys.setswitchinterval(1000)
    try:
        started.set()
        assert any(ops.matmul(matrix, matrix).size and progress for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_any_threads_give_the_same_bits() -> None:
    layer, input = convert(nn.Conv2d(16, 16, 3)), torch.randn(4, 16, 32, 32)
    wanted, threads = layer(input), torch.get_num_threads()
    with ThreadPoolExecutor(3) as pool:
        assert all(torch.equal(output, wanted) for output in pool.map(layer, [input] * 6))
    for count in [1, 3, threads]:
        torch.set_num_threads(count)
        assert torch.equal(layer(input), wanted)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_during_calls_computes() -> None:
    layer, matrix = convert(nn.Linear(256, 256)).requires_grad_(False), torch.ones(256, 256)
    wanted, done = layer(matrix).numpy(), threading.Event()

    def compute() -> None:
        assert (ops.matmul(matrix, matrix) == 256).all() and (layer(matrix).numpy() == wanted).all()

    def keep_computing() -> None:
        while not done.is_set():
            ops.matmul(matrix, matrix)

    thread = threading.Thread(target=keep_computing)
    thread.start()
    children = [multiprocessing.get_context("fork").Process(target=compute) for _ in range(4)]
    for child in children:
        child.start()
    done.set()
    thread.join()
    for child in children:
        child.join(120)
        child.kill()
    assert [child.exitcode for child in children] == [0] * 4


@pytest.mark.filterwarnings("ignore:.*fork")
def test_data_loader_workers_send_results_back() -> None:
    layer, images = convert(nn.Conv2d(3, 8, 3)).requires_grad_(False), torch.randn(4, 3, 32, 32)
    wanted = layer(images)
    loader = torch.utils.data.DataLoader(
        images, None, num_workers=2, collate_fn=layer, multiprocessing_context="fork"
    )
    assert error(torch.stack(list(loader)), wanted) < 1e-6


def test_two_processes_keep_the_same_weights_as_each_other_and_as_pytorch(tmp_path: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    python(*torchrun, __file__, tmp_path, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    (ours, theirs), (second, _) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    for name, weight in ours.items():
        assert torch.equal(weight, second[name]) and error(weight, theirs[name]) < 1e-4, name


def train_both(folder: Path) -> None:
    """One rank's part: the example, converted and then plain, from weights that differ by rank."""
    warnings.filterwarnings("error", "Grad strides")
    _support.LEAST_VALUES = 0
    example, weights = runpy.run_path(str(EXAMPLE)), []
    dist.init_process_group("gloo")
    for prepare in [convert, lambda model: model]:
        torch.manual_seed(dist.get_rank())
        model = prepare(example["network"]())
        example["train"](model)
        assert fallbacks(model) == {}
        weights.append({name: weight.detach() for name, weight in model.named_parameters()})
    torch.save(weights, folder / f"{dist.get_rank()}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    train_both(Path(sys.argv[1]))
