"""Checks small networks of many kinds, as PyTorch's two exporters write them, against ONNX Runtime.

Each has random weights and open axes, and runs at a size other than the one it was exported at. It
must match to a relative error of 1e-4, as a planned graph that runs no layer on a reference kernel.
What the exporters spell out, such as attention, must run as one operator.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from networks import agrees
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from torchvision.models import ShuffleNetV2, SwinTransformer, segmentation

from bench.export import adopt

VOCABULARY = 99
LAYERS: dict[str, Any] = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}
torch.manual_seed(0)
# The inputs of the export, and those of the run.
IMAGES = [[torch.randn(2, 3, 64, 64)], [torch.randn(3, 3, 96, 64)]]
BATCHES = [[torch.randn(2, 3, 40, 40)], [torch.randn(3, 3, 40, 40)]]
SERIES = [[torch.randn(2, 9, 32)], [torch.randn(3, 13, 32)]]
TEXTS = [
    [torch.randint(3, VOCABULARY, (texts, length)), torch.ones(texts, length).tril(5).long()]
    for texts, length in [(2, 9), (3, 13)]
]


def running(network: nn.Module, forward: Callable[..., Any]) -> nn.Module:
    whole = nn.Module()
    whole.add_module("network", network)
    whole.forward = forward
    return whole.eval()


def followed_by(network: nn.Module, last_step: Callable[[Any], Any]) -> nn.Module:
    return running(network, lambda *inputs: last_step(network(*inputs)))


def first_output(outputs: Any) -> Any:
    return next(iter(outputs.values())) if isinstance(outputs, dict) else outputs


def best_cells(grid: Tensor) -> Tensor:
    """Picks as a detector without non-maximum suppression does."""
    cells = grid.flatten(2).transpose(1, 2).sigmoid()
    best = cells.amax(-1).topk(5)[1]
    return cells.gather(1, best.unsqueeze(-1).repeat(1, 1, grid.shape[1]))


def transformer(kind: str, **settings: Any) -> nn.Module:
    return transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, **LAYERS, **settings)
    )


def decoder(kind: str, attention: str, **settings: Any) -> nn.Module:
    settings |= {"vocab_size": VOCABULARY, "use_cache": False, "attn_implementation": attention}
    network = transformer(kind, **settings)

    def run(tokens: Tensor, mask: Tensor) -> Any:
        # The library's own masks cannot be traced.
        seen = (
            mask[:, None, None].bool() & mask.new_ones(mask.shape[1], mask.shape[1]).tril().bool()
        )
        return network(tokens, attention_mask=torch.where(seen, 0, torch.finfo().min))

    return running(network, run)


def attending(attend: Callable[..., Tensor]) -> nn.Module:
    projection = nn.Linear(32, 96)
    return followed_by(
        projection, lambda x: attend(*x.unflatten(2, (3, 2, 16)).permute(2, 0, 3, 1, 4).unbind())
    )


def causal_by_hand(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    scores = query @ key.transpose(-2, -1) / 4
    hidden = torch.ones(query.size(2), query.size(2)).tril() == 0
    return scores.masked_fill(hidden, -torch.inf).softmax(-1) @ value


def recurrent(kind: type[nn.Module]) -> nn.Module:
    layers = kind(32, 20, 2, batch_first=True, bidirectional=True)
    return followed_by(layers, lambda outputs: outputs[0])


def restyler() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 8, 5, 2, 2, padding_mode="reflect"),
        nn.InstanceNorm2d(8, affine=True),
        nn.PReLU(8),
        nn.ConvTranspose2d(8, 12, 3, 2, 1, 1),
        nn.GroupNorm(4, 12),
        nn.PixelShuffle(2),
        nn.Upsample(scale_factor=1.5, mode="bicubic"),
    )


# Each network with its inputs and its opsets. Those from 18 on are written by the newer exporter.
NETWORKS: dict[str, tuple[Callable[[], nn.Module], list[list[Tensor]], list[int]]] = {
    "shufflenet": (lambda: ShuffleNetV2([2] * 3, [8, 16, 32, 64, 64]), IMAGES, [9]),
    "efficientnet": (lambda: timm.create_model("test_efficientnet", pad_type="same"), IMAGES, [11]),
    "convnext": (lambda: timm.create_model("test_convnext"), IMAGES, [11, 17]),
    "swin": (lambda: SwinTransformer([4, 4], 16, [2, 2], [2, 2], [4, 4]), BATCHES, [17]),
    "dinov2": (lambda: transformer("dinov2", patch_size=8, image_size=32), IMAGES, [17, 20]),
    "lraspp": (lambda: segmentation.lraspp_mobilenet_v3_large(weights_backbone=None), IMAGES, [11]),
    "detector": (lambda: followed_by(nn.Conv2d(3, 6, 8, 8), best_cells), IMAGES, [13]),
    "restyler": (restyler, IMAGES, [11, 21]),
    "bert": (lambda: transformer("bert", vocab_size=VOCABULARY), TEXTS, [14, 18]),
    "mpnet": (lambda: transformer("mpnet", vocab_size=VOCABULARY), TEXTS, [14]),
    "xlm-roberta": (lambda: transformer("xlm-roberta", vocab_size=VOCABULARY), TEXTS, [17]),
    "llama": (lambda: decoder("llama", "sdpa", num_key_value_heads=1), TEXTS, [14, 18]),
    "qwen2": (lambda: decoder("qwen2", "eager", num_key_value_heads=1), TEXTS, [14, 18]),
    "gemma2": (lambda: decoder("gemma2", "eager", num_key_value_heads=1), TEXTS, [14, 18]),
    "gpt2": (lambda: decoder("gpt2", "eager"), TEXTS, [14, 18]),
    "encoder": (lambda: nn.TransformerEncoderLayer(32, 2, 48, batch_first=True), SERIES, [18]),
    "causal": (
        lambda: attending(partial(scaled_dot_product_attention, is_causal=True)),
        SERIES,
        [14, 18, 23],
    ),
    "by_hand": (lambda: attending(causal_by_hand), SERIES, [14, 18]),
    "rnn": (partial(recurrent, nn.RNN), SERIES, [14]),
    "gru": (partial(recurrent, nn.GRU), SERIES, [14]),
    "lstm": (partial(recurrent, nn.LSTM), SERIES, [14]),
}
ATTENDING = [
    "swin",
    "dinov2",
    "bert",
    "mpnet",
    "xlm-roberta",
    "gpt2",
    "encoder",
    "causal",
    "by_hand",
]
RECOGNISED = {
    **{name: ["attention"] for name in ATTENDING},
    **{
        name: ["attention", "rotary embedding", "rms norm"] for name in ("llama", "qwen2", "gemma2")
    },
    "restyler": ["group norm"],
}


def export(network: nn.Module, inputs: list[list[Tensor]], opset: int, path: Path) -> None:
    first, second = (own[0].shape for own in inputs)
    axes = {axis: f"axis{axis}" for axis in range(len(first)) if first[axis] != second[axis]}
    names = [f"input{number}" for number in range(len(inputs[0]))]
    settings: dict[str, Any] = (
        {"dynamo": False, "dynamic_axes": dict.fromkeys(names, axes)}
        if opset < 18
        else {"dynamic_shapes": ((axes,) * len(names),), "external_data": False, "verbose": False}
    )
    wrapped = followed_by(network, first_output)
    torch.onnx.export(
        wrapped, tuple(inputs[0]), path, input_names=names, opset_version=opset, **settings
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("oxidnn", type=Path, help="the command to check")
    oxidnn = parser.parse_args().oxidnn.resolve()
    results = []
    for name, (make, inputs, opsets) in NETWORKS.items():
        for opset in opsets:
            with tempfile.TemporaryDirectory() as root:
                model, folder = Path(root) / "model.onnx", Path(root) / f"{name}, opset {opset}"
                export(make(), inputs, opset, model)
                adopt(model, [tensor.numpy() for tensor in inputs[1]], folder)
                results.append(agrees(oxidnn, folder, RECOGNISED.get(name, ())))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
