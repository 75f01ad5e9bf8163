"""Times ResNet-50 on a GPU, beside eager PyTorch with TF32 off and on. `on_gpu` runs it."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable

import torch
import torchvision

BATCH = 64


def ours(*arguments: str) -> float:
    command = ["./oxidnn", "bench", *arguments, "--device=cuda", "--json"]
    return float(json.loads(subprocess.check_output(command))["median_ms"])


def median_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(60):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[10:])


def inference() -> float:
    """From the host's memory and back, as `bench model` does."""
    network = torchvision.models.resnet50(num_classes=10).eval().cuda()
    image = torch.randn(1, 3, 224, 224)
    with torch.inference_mode():
        return median_ms(lambda: network(image.cuda()).cpu())


def training() -> float:
    network = torchvision.models.resnet50().cuda()
    optimiser = torch.optim.SGD(network.parameters(), lr=0.001, momentum=0.9)
    images, labels = torch.randn(BATCH, 3, 224, 224).cuda(), torch.randint(1000, [BATCH]).cuda()

    def step() -> None:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(images), labels).backward()
        optimiser.step()

    return median_ms(step)


def main() -> None:
    rows = [
        ("Batch 1", ours("model", "resnet50", "--shape=1x3x224x224"), inference),
        (f"A step at batch {BATCH}", ours("train", "resnet50", f"--batch={BATCH}"), training),
    ]
    for title, own, peer in rows:
        for tf32 in [False, True]:
            torch.backends.cudnn.allow_tf32 = tf32
            theirs = peer()
            print(f"{title}, TF32 {tf32}: {theirs:.2f} / {own:.2f} ms, {theirs / own:.2f}")


if __name__ == "__main__":
    main()
