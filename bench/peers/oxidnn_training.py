"""PyTorch's step, on a converted model."""

import oxidnn.torch
from bench.peers import Call, pytorch_training


def load(subject: str) -> Call:
    return pytorch_training.load(subject, oxidnn.torch.convert)
