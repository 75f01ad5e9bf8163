"""Runs damaged copies of silero-vad and of a quantised encoder, with 4 GB and 10 s for each.

Each must end in a result or in one of the package's documented exceptions.
"""

import argparse
import os
import resource
import signal
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from deployed import MINILM, silero_vad
from huggingface_hub import hf_hub_download

import oxidnn

MEMORY, SECONDS = 4 << 30, 10
ENDINGS = {0: "result", 3: "error"}
Feed = dict[str, np.ndarray]


def weights(graph: onnx.GraphProto) -> list[bytes]:
    attributes = [own for node in graph.node for own in node.attribute]
    tensors = [*graph.initializer, *(own.t for own in attributes)]
    inner = [part for own in attributes if own.HasField("g") for part in weights(own.g)]
    return [own.raw_data for own in tensors if len(own.raw_data) > 256] + inner


def structure(file: bytes) -> np.ndarray:
    """The positions outside the weights. Damage within those only changes values."""
    is_structure = np.ones(len(file), bool)
    for part in weights(onnx.load_from_string(file).graph):
        start = file.index(part)
        is_structure[start : start + len(part)] = False
    return np.flatnonzero(is_structure)


def damage(file: bytes, positions: np.ndarray, seed: int) -> bytes:
    random, copy = np.random.default_rng(seed), bytearray(file)
    if seed % 20 == 0:
        return file[: random.choice(positions)]
    for at in random.choice(positions, random.choice([1, 1, 1, 2, 4])):
        changes = [copy[at] ^ 1 << random.integers(8), random.integers(256), 0, 0x7F, 0xFF]
        copy[at] = random.choice(changes)
    return bytes(copy)


def ending(file: bytes, feed: Feed) -> str:
    if (child := os.fork()) == 0:
        code = 1
        try:
            # What this process has mapped for its imports is not the model's.
            mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (mapped + MEMORY, mapped + MEMORY))
            signal.alarm(SECONDS)
            oxidnn.Model(file).run(feed)
            code = 0
        except (ValueError, NotImplementedError, MemoryError):
            code = 3
        finally:
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return ENDINGS.get(code, f"exit status {code}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=1000, help="of each model")
    copies, ids = parser.parse_args().copies, np.arange(1000, 1016)[None]
    sound = {"input": np.ones((1, 576), np.float32), "state": np.zeros((2, 1, 128), np.float32)}
    tokens = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    quantised = Path(hf_hub_download(MINILM, "onnx/model_quantized.onnx"))
    failed = False
    for path, feed in [(silero_vad(), sound | {"sr": np.array(16000)}), (quantised, tokens)]:
        file, counts = path.read_bytes(), Counter[str]()
        assert ending(file, feed) == "result"
        positions = structure(file)
        for seed in range(copies):
            counts[own := ending(damage(file, positions, seed), feed)] += 1
            if own not in ENDINGS.values():
                print(f"FAILED {path.name} with the seed {seed}: {own}", flush=True)
                failed = True
        print(path.name, dict(counts), flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
