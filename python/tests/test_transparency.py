"""Random programs of views, writes in place and layers, with and without oxidnn."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from comparing import compiled
from torch import nn

from oxidnn.torch import convert, fallbacks


def random_layer(choose, x):
    """One that takes `x`, or `None`."""
    axes, channels, last = x.dim() - 2, x.shape[min(1, x.dim() - 1)], x.shape[-1]
    options = [lambda: nn.Linear(last, 4), lambda: nn.LayerNorm(last), lambda: nn.RMSNorm(last)]
    if 1 <= axes <= 3:

        def spatial(name):
            return getattr(nn, f"{name}{axes}d")

        options += [
            lambda: spatial("Conv")(channels, choose.choice([1, 4]), 3, padding=1),
            lambda: spatial("Conv")(channels, 4, 1, stride=choose.choice([1, 2])),
            lambda: spatial("Conv")(channels, channels, 3, padding=1, groups=channels),
            lambda: spatial("ConvTranspose")(channels, 2, 2),
            lambda: spatial("BatchNorm")(channels, eps=0.1).train(choose.random() < 0.7),
            lambda: nn.GroupNorm(1, channels, eps=0.1),
            lambda: spatial("MaxPool")(3, 2, 1),
            lambda: spatial("AvgPool")(1, 2),
            lambda: spatial("AdaptiveAvgPool")(choose.choice([1, 2])),
            lambda: spatial("AdaptiveMaxPool")(choose.choice([1, 2])),
        ]
    layer = choose.choice(options)()
    if isinstance(layer, nn.LayerNorm | nn.RMSNorm):
        layer.eps = 0.1
    is_last = axes == 2 and choose.random() < 0.2
    return layer.to(memory_format=torch.channels_last) if is_last else layer


OPERATIONS = [
    lambda x: x.movedim(1, -1),
    lambda x: x.movedim(-1, 1),
    lambda x: x.transpose(-1, -2),
    lambda x: x[:, :2],
    lambda x: x[..., ::2],
    lambda x: x.flatten(2),
    lambda x: x.view(x.shape[0], -1),
    lambda x: x.reshape(x.shape[0], 1, -1),
    lambda x: x.unsqueeze(2),
    lambda x: x.contiguous(),
    lambda x: x.contiguous(memory_format=torch.channels_last),
    lambda x: x.as_strided((2, 2), (1, 2)),
    lambda x: x.mul_(2),
    lambda x: x.relu_(),
    lambda x: F.relu(x, inplace=True),
    lambda x: x[0].add_(1).unsqueeze(0),
    lambda x: F.dropout(x, 0.3),
    lambda x: F.gelu(x),
    lambda x: x * x.sigmoid(),
    lambda x: x + x.mean(-1, keepdim=True),
    lambda x: torch.cat([x, x], 1),
]


class Program(nn.Module):
    """Each step reads an earlier tensor. Only steps that PyTorch runs are kept."""

    def __init__(self, seed):
        super().__init__()
        choose, self.steps, self.layers = random.Random(seed), [], nn.ModuleList()
        shape = [
            choose.choice([1, 2, 3]),
            *choose.choices([1, 3, 4, 5], k=choose.choice([2, 3, 3, 3, 4])),
        ]
        self.input = torch.randn(shape)
        if choose.random() < 0.4:
            self.input = self.input.movedim(1, -1).contiguous().movedim(-1, 1)
        self.shown = None
        while len(self.steps) < 8:
            tensors = self(self.input)
            at = len(tensors) - 1 if choose.random() < 0.7 else choose.randrange(len(tensors))
            step = (
                random_layer(choose, tensors[at])
                if choose.random() < 0.5
                else choose.choice(OPERATIONS)
            )
            self.layers.append(step if isinstance(step, nn.Module) else nn.Identity())
            self.steps.append((at, None if isinstance(step, nn.Module) else step))
            try:
                observe(copy.deepcopy(self), self)
            except (RuntimeError, ValueError, IndexError):
                del self.steps[-1], self.layers[-1]

    def forward(self, input):
        tensors = [input * 1]
        for (at, operation), layer in zip(self.steps, self.layers):  # noqa: B905
            tensors.append((operation or layer)(tensors[at]))
        return tensors if self.shown is None else [tensors[at] for at in self.shown]


def observe(model, program):
    """The results and the gradients."""
    torch.manual_seed(1)
    input = program.input.clone().requires_grad_()
    results = model(input)
    loss = sum((own * torch.rand(own.shape)).sum() for own in results)
    sources = [input, *model.parameters()]
    gradients = torch.autograd.grad(loss, sources, allow_unused=True)
    return results, [own for own in gradients if own is not None]


def sharing(tensors):
    places = [own.untyped_storage().data_ptr() for own in tensors]
    return [
        (places.index(at), own.storage_offset()) for at, own in zip(places, tensors, strict=True)
    ]


def strides(tensors):
    """Those of axes of one element place nothing."""
    return [
        [step for size, step in zip(own.shape, own.stride(), strict=True) if size > 1]
        for own in tensors
    ]


def assert_plain_and_close(got, wanted):
    assert all(type(own) is torch.Tensor and own.untyped_storage().resizable() for own in got)
    torch.testing.assert_close(got, wanted, rtol=2e-3, atol=2e-3)


def test_a_converted_program_has_the_same_values_strides_and_aliases():
    taken = 0
    for seed in range(300):
        program = Program(seed)
        ours = convert(copy.deepcopy(program))
        (got, got_gradients), (wanted, gradients) = (
            observe(ours, program),
            observe(program, program),
        )
        assert [own.stride() for own in got] == [own.stride() for own in wanted], seed
        assert sharing(got) == sharing(wanted), seed
        assert strides(got_gradients) == strides(gradients), seed
        assert_plain_and_close(got + got_gradients, wanted + gradients)
        assert_plain_and_close([*ours.buffers()], [*program.buffers()])
        taken += sum(not isinstance(own, nn.Identity) for own in ours.layers) - len(fallbacks(ours))
    assert taken > 900


@pytest.mark.parametrize("seed", range(40))
def test_a_compiled_program_has_the_same_values_strides_and_aliases(seed):
    program = Program(seed)
    program.shown = [random.Random(seed).randrange(8), 8]
    ours = copy.deepcopy(program)
    (got, got_gradients), (wanted, gradients) = (
        observe(compiled(ours), program),
        observe(program, program),
    )
    assert sharing(got) == sharing(wanted)
    # With an axis of one element, the strides that PyTorch's compiler expects may not be its kernels'.
    assert strides(got) == strides(wanted) or 1 in program.input.shape[1:]
    assert_plain_and_close(got + got_gradients, wanted + gradients)
    assert_plain_and_close([*ours.buffers()], [*program.buffers()])


def test_a_large_result_has_nothing_but_zeros_after_it():
    layer = convert(nn.Conv2d(8, 32, 3, padding=1))
    result = layer(torch.ones(2, 8, 64, 64))
    stored = torch.empty(0).set_(result.untyped_storage())
    assert stored[result.numel() :].tolist() == [0] * 32
    assert (result._version, result._is_view()) == (0, False)
