"""The parts of the benchmark, in the order of the page."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from bench import comparisons, measure
from bench.networks import PEER_MODULES
from bench.results import Row


@dataclass
class Part:
    title: str
    method: str
    peers: tuple[str, ...]
    measure: Callable[[measure.Settings], Iterator[Row]]
    compare: Callable[[list[Row]], Iterator[comparisons.Comparison]]


PARTS = {
    "models": Part(
        "Whole networks",
        "Whole calls at batch 1, from plain input to plain output, against the fastest peer. The "
        "classifiers take 224 × 224 images.",
        tuple(PEER_MODULES),
        measure.models,
        comparisons.models,
    ),
    "training": Part(
        "Training",
        f"One step at batch {measure.TRAINING_BATCH}: forward, cross-entropy, backward and SGD "
        "with momentum, against PyTorch's faster layout. PyTorch's memory leaves out Python and "
        "its imports; ours is the whole process's.",
        ("PyTorch",),
        measure.training,
        comparisons.training,
    ),
    "python": Part(
        "From Python",
        "PyTorch's own step of the last table, after [`oxidnn.torch.convert`](python.md), with NCHW "
        "images and weights. Both sides' memory leaves out Python and its imports. The last line "
        "is inference at batch 1 from NumPy.",
        ("PyTorch",),
        measure.python,
        comparisons.python,
    ),
    "layers": Part(
        "Attention and recurrent layers",
        "The forward and the backward pass, with gradients for the data and the weights, against "
        "PyTorch's `scaled_dot_product_attention`, `LSTM` and `GRU`. The sizes are batch × heads × "
        "positions × depth, or steps × batch and the widths.",
        ("PyTorch",),
        measure.layers,
        comparisons.layers,
    ),
    "problems": Part(
        "Primitives",
        "The rows of `bench/problems/`. A network's line sums all its convolutions, at batch 1 for "
        "inference and 16 for training, and the next lines are geometric means. Converting data to "
        "the layouts that a library chose is not timed.",
        ("oneDNN",),
        measure.problems,
        comparisons.problems,
    ),
    "types": Part(
        "Primitives in int8 and bf16",
        "The sum of a network's convolutions at batch 1, or of four matrix products. `int8` is `u8` "
        "times `i8` to `i32`, and `bf16` gives `f32`.",
        ("oneDNN",),
        measure.types,
        comparisons.types,
    ),
    "interface": Part(
        "Through oneDNN's C interface",
        "One C++ program on oneDNN and on [our libdnnl](dnnl.md). Each line is a geometric mean: of "
        "the last table's rows, or of the three passes of four LSTM layers.",
        ("oneDNN",),
        measure.interface,
        comparisons.interface,
    ),
    "scaling": Part(
        "Threads and batches",
        "oxidnn against itself, in time per image. Batches run on all cores.",
        (),
        measure.scaling,
        comparisons.scaling,
    ),
    "startup": Part(
        "From file to first result",
        "A new process, with the file in the page cache. ONNX Runtime's figures leave out Python "
        "and its imports; ours are those of the whole `oxidnn run`.",
        ("ONNX Runtime",),
        measure.startup,
        comparisons.startup,
    ),
}
