"""Single layers beside PyTorch's: outputs, gradients, buffers and errors."""

import copy
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from comparing import Function, assert_matches, assert_same, converted_copy, error, passes
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from oxidnn.torch import fallbacks

LINE, IMAGE, VOLUME = (3, 4, 11), (3, 4, 11, 9), (2, 4, 5, 6, 7)
LAYERS = [
    (partial(nn.Conv1d, 4, 6, 3, stride=2, padding=2, dilation=2), LINE),
    (partial(nn.Conv2d, 4, 6, 1), IMAGE),
    (partial(nn.Conv2d, 4, 6, (3, 2), stride=(2, 1), padding=(1, 0), groups=2), IMAGE),
    (partial(nn.Conv2d, 4, 4, 3, padding=1, groups=4, bias=False), IMAGE),
    (partial(nn.Conv2d, 64, 64, 3, padding=1), (4, 64, 16, 16)),
    (partial(nn.Conv2d, 4, 6, (4, 3), padding="same", dilation=(1, 2)), IMAGE),
    (partial(nn.Conv2d, 4, 6, 3, padding="valid"), IMAGE[1:]),
    (partial(nn.Conv2d, 4, 6, 3, padding=1, padding_mode="reflect"), IMAGE),
    (partial(nn.Conv2d, 4, 6, 3, padding=1, padding_mode="circular"), IMAGE),
    (partial(nn.Conv1d, 4, 6, 3, padding=1, padding_mode="replicate"), LINE[1:]),
    (partial(nn.Conv3d, 4, 6, 3, padding=1), VOLUME),
    (partial(nn.ConvTranspose1d, 4, 6, 3, stride=2), LINE),
    (partial(nn.ConvTranspose2d, 4, 6, 3, 2, padding=1, output_padding=1, groups=2), IMAGE),
    (partial(nn.ConvTranspose2d, 4, 6, 2, dilation=2, output_padding=1), IMAGE[1:]),
    (partial(nn.ConvTranspose3d, 4, 6, 2, stride=2, bias=False), VOLUME),
    (partial(nn.Linear, 9, 5), (9,)),
    (partial(nn.Linear, 70, 50), (16, 70)),
    (partial(nn.Linear, 9, 5, bias=False), IMAGE),
    (partial(nn.BatchNorm1d, 4), (5, 4)),
    (partial(nn.BatchNorm1d, 4, momentum=None), LINE),
    (partial(nn.BatchNorm2d, 4, eps=0.1, momentum=0.3), IMAGE),
    (partial(nn.BatchNorm2d, 4, affine=False), IMAGE),
    (partial(nn.BatchNorm2d, 4, track_running_stats=False), IMAGE),
    (partial(nn.BatchNorm3d, 4), VOLUME),
    (partial(nn.MaxPool1d, 2), LINE),
    (partial(nn.MaxPool2d, 3, 2, 1), IMAGE),
    (partial(nn.MaxPool2d, 2, dilation=2, ceil_mode=True), IMAGE[1:]),
    (partial(nn.MaxPool3d, 2), VOLUME),
    (partial(nn.AvgPool1d, 3, padding=1), LINE),
    (partial(nn.AvgPool2d, 3, 2, 1, ceil_mode=True, count_include_pad=False), IMAGE),
    (partial(nn.AvgPool3d, 2, ceil_mode=True), VOLUME),
    (partial(nn.AdaptiveAvgPool1d, 4), LINE),
    (partial(nn.AdaptiveAvgPool2d, 1), IMAGE),
    (partial(nn.AdaptiveAvgPool2d, (None, 4)), IMAGE[1:]),
    (partial(nn.AdaptiveAvgPool3d, (2, 7, 3)), VOLUME),
    (partial(nn.AdaptiveMaxPool1d, 1), LINE),
    (partial(nn.AdaptiveMaxPool2d, (3, 4)), IMAGE),
    (partial(nn.AdaptiveMaxPool3d, 2), VOLUME),
]
LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "contiguous": lambda x: x,
    "channels last": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1) if x.dim() > 1 else x,
    "with gaps": lambda x: torch.stack([x, x], -1)[..., 1],
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("make, shape", LAYERS)
def test_layer(make: Callable[[], nn.Module], shape: tuple[int, ...], layout: str) -> None:
    layer = make()
    is_taken = (
        layout == "contiguous"
        or "Pool" not in type(layer).__name__
        or ("2d" in type(layer).__name__ and len(shape) == 4)
    )
    if not is_taken:
        input = LAYOUTS[layout](torch.randn(shape))
        assert_same(passes(converted_copy(layer), input), passes(layer, input))
        return
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    for training in [True, True, False]:
        input = LAYOUTS[layout](torch.randn(shape) * 2 + 1)
        layer.zero_grad()
        ours = assert_matches(layer.train(training), input)
    for mode in [torch.no_grad, torch.inference_mode]:
        with mode():
            assert_same({"output": ours(input)}, {"output": layer(input)})
        assert fallbacks(ours) == {}


def test_output_size() -> None:
    assert_matches(nn.ConvTranspose2d(4, 2, 3, 2), torch.randn(IMAGE), output_size=[24, 19])


def test_max_pooling_keeps_nan_and_gives_a_tie_to_the_first() -> None:
    assert_matches(nn.MaxPool2d(3, 2, 1), torch.randn(IMAGE).relu().round())
    input = torch.full(IMAGE, -torch.inf)
    input[0, 0, 3, 3] = torch.nan
    for pool in [nn.MaxPool2d(3, 2, 1), nn.AdaptiveMaxPool2d(1)]:
        got, wanted = passes(converted_copy(pool), input), passes(pool, input)
        torch.testing.assert_close(got, wanted, equal_nan=True)


def random_call(choose: random.Random) -> tuple[nn.Module, Tensor]:
    """Often one that PyTorch refuses."""
    axes = choose.randint(1, 3)

    def sizes(least: int, most: int) -> list[int]:
        return [choose.randint(least - (choose.random() < 0.02), most) for _ in range(axes)]

    window: dict[str, Any] = {"stride": sizes(1, 3), "padding": sizes(0, choose.randint(0, 2))}
    dilated, kernel = window | {"dilation": sizes(1, choose.randint(1, 3))}, sizes(1, 4)
    weight = torch.randn(2, choose.choice([2, 2, 2, 1]), *kernel)
    rounding = {"kernel_size": kernel, "ceil_mode": choose.random() < 0.5}
    name, settings = choose.choice([
        ("conv", dilated | {"weight": weight}),
        ("conv_transpose", dilated | {"weight": weight, "output_padding": sizes(0, 1)}),
        ("max_pool", dilated | rounding),
        ("avg_pool", window | rounding | {"count_include_pad": choose.random() < 0.5}),
        ("adaptive_avg_pool", {"output_size": sizes(1, 4)}),
    ])  # fmt: skip
    layer = nn.AdaptiveAvgPool1d(1)
    layer.forward = partial(getattr(F, f"{name}{axes}d"), **settings)
    return layer, torch.randn(*choose.choice([[2], [2], [2], [], [1, 2]]), 2, *sizes(1, 7))


def test_random_settings_give_the_same_results_or_the_same_errors() -> None:
    choose, taken, refused = random.Random(0), 0, 0
    for _ in range(600):
        layer, input = random_call(choose)
        ours = converted_copy(layer)
        try:
            with torch.no_grad():
                wanted = layer(input)
        except (RuntimeError, ValueError) as refusal:
            with pytest.raises(type(refusal)) as raised, torch.no_grad():
                ours(input)
            assert str(raised.value) == str(refusal)
            refused += 1
        else:
            with torch.no_grad():
                torch.testing.assert_close(ours(input), wanted, rtol=1e-4, atol=1e-4)
            if not fallbacks(ours):
                assert_same(passes(ours, input), passes(layer, input))
                taken += 1
    assert taken > 200 and refused > 100


@pytest.mark.parametrize(
    "layer, shape",
    [
        (nn.Linear(3, 2), (2, 4)),
        (nn.BatchNorm1d(4), (1, 4)),
        (nn.BatchNorm2d(3), IMAGE),
        (nn.BatchNorm2d(3, affine=False), IMAGE),
        (nn.BatchNorm2d(4), LINE),
        (nn.AvgPool2d(2, divisor_override=0), IMAGE),
        (Function(lambda x, conv: conv(x).view(7, -1), nn.Conv2d(4, 2, 1)), IMAGE),
    ],
)
def test_errors_are_pytorchs(layer: nn.Module, shape: tuple[int, ...]) -> None:
    with pytest.raises((RuntimeError, ValueError)) as wanted:
        layer(torch.randn(shape))
    with pytest.raises(wanted.type) as got:
        converted_copy(layer)(torch.randn(shape))
    assert str(got.value) == str(wanted.value)


class Attention(nn.Module):
    def __init__(self, is_checkpointed: bool = False, **settings: Any) -> None:
        super().__init__()
        self.settings, self.is_checkpointed, self.spread = (
            settings,
            is_checkpointed,
            nn.Linear(6, 64),
        )

    def mix(self, input: Tensor) -> Tensor:
        query, key, value = (
            self.spread(input).unflatten(-1, (8, 8)).transpose(1, 2).split([4, 2, 2], 1)
        )
        if not self.settings.get("enable_gqa"):
            query = query[:, :2].contiguous()
        return F.scaled_dot_product_attention(query, key, value, **self.settings)

    def forward(self, input: Tensor) -> Tensor:
        return (
            checkpoint(self.mix, input, use_reentrant=False)
            if self.is_checkpointed
            else self.mix(input)
        )


def recurrent(layer: nn.Module) -> nn.Module:
    def with_states(x: Tensor, layer: nn.Module) -> Tensor:
        torch.manual_seed(0)
        first, states = layer(x)
        second, states = layer(x, states)
        last = states[1] if isinstance(states, tuple) else states
        return first + second * last.sum()

    return Function(with_states, layer)


def self_attention(**settings: Any) -> nn.Module:
    padding = torch.arange(5) >= torch.tensor([[5], [3], [1]])
    layer = nn.MultiheadAttention(6, 2, batch_first=True, **settings)
    return Function(lambda x, own: own(x, x, x, padding, need_weights=False)[0], layer)


SEQUENCE_LAYERS: dict[str, Callable[[], nn.Module]] = {
    "layer norm": partial(nn.LayerNorm, 6),
    "layer norm of two axes": partial(nn.LayerNorm, (5, 6), bias=False),
    "rms norm": partial(nn.RMSNorm, 6),
    "group norm": partial(nn.GroupNorm, 1, 5),
    "attention": Attention,
    "causal grouped attention": partial(Attention, is_causal=True, enable_gqa=True, scale=0.7),
    "masked attention": lambda: Attention(attn_mask=torch.rand(5, 5) > 0.6),
    "biased attention": lambda: Attention(attn_mask=torch.randn(3, 1, 1, 5)),
    "attention with dropout": partial(Attention, dropout_p=0.3, is_causal=True),
    "masked attention with dropout": lambda: Attention(
        attn_mask=torch.rand(5, 5) > 0.6, dropout_p=0.3
    ),
    "multi-head attention": self_attention,
    "multi-head attention with dropout": partial(self_attention, dropout=0.3),
    "lstm": lambda: recurrent(nn.LSTM(6, 7)),
    "deep lstm": lambda: recurrent(
        nn.LSTM(6, 7, 2, batch_first=True, dropout=0.3, bidirectional=True)
    ),
    "gru": lambda: recurrent(nn.GRU(6, 7, bias=False, batch_first=True)),
    "deep gru": lambda: recurrent(nn.GRU(6, 7, 2, dropout=0.3, bidirectional=True)),
}


@pytest.mark.parametrize("name", SEQUENCE_LAYERS)
def test_sequence_layer(name: str) -> None:
    def second_derivative(model: nn.Module) -> dict[str, Tensor]:
        x = input.clone().requires_grad_()
        torch.manual_seed(0)
        (slopes,) = torch.autograd.grad(model(x).sin().sum(), x, create_graph=True)
        return {"second": torch.autograd.grad(slopes.square().sum(), x)[0]}

    layer, input = SEQUENCE_LAYERS[name](), torch.randn(3, 5, 6)
    ours = assert_matches(layer, input)
    assert ours(input).stride() == layer(input).stride()
    # PyTorch's fused attention has no second derivative.
    if "attention" not in name or "dropout" in name:
        assert_same(second_derivative(ours), second_derivative(layer))


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_a_long_sequence_is_taken_in_stretches(name: str) -> None:
    layer = recurrent({"lstm": nn.LSTM, "gru": nn.GRU}[name](6, 32, 2))
    assert_matches(Function(lambda x, own: own(x) / 100, layer), torch.randn(101, 120, 6))


def test_stretches_under_autocast_are_as_exact_as_pytorch() -> None:
    def derivatives(model: nn.Module, is_cast: bool, twice: bool) -> Tensor:
        x = input.clone().requires_grad_()
        with torch.autocast("cpu", enabled=is_cast):
            loss = model(x)[0][-1].float().sin().sum()
        (slopes,) = torch.autograd.grad(loss, x, create_graph=twice)
        return torch.autograd.grad(slopes.square().sum(), x)[0] if twice else slopes

    layer, input = nn.LSTM(6, 32), torch.randn(101, 120, 6)
    # A forget gate near 1 carries rounding errors far.
    layer.bias_hh_l0.data[32:64] = 3
    ours = converted_copy(layer)
    for twice in (False, True):
        exact = derivatives(layer, False, twice)
        # PyTorch's own LSTM takes autocast only on some CPUs. There its first derivative is off by 0.04.
        assert error(derivatives(ours, True, twice), exact) < 0.04


def test_a_frozen_gru_lets_its_input_be_overwritten() -> None:
    def add_in_place(x: Tensor, own: nn.Module) -> Tensor:
        result = x * 1
        result += own(result)[0]
        return result

    layer = nn.GRU(6, 6).requires_grad_(False)
    assert_matches(Function(add_in_place, layer), torch.randn(5, 3, 6))


def test_attention_with_dropout_lets_its_tensors_be_overwritten() -> None:
    class Overwriting(nn.Module):
        def forward(self, x: Tensor) -> Tensor:
            factors = [(x * scale).transpose(1, 2) for scale in (1, 2, 3)]
            mask = torch.zeros(5, 5)
            result = F.scaled_dot_product_attention(*factors, mask, 0.4)
            for own in (*factors, mask):
                own.add_(1)
            return result.mul_(torch.rand(result.shape))

    assert_matches(Overwriting(), torch.randn(3, 5, 2, 6))


def test_attention_with_dropout_gives_gradients_pytorchs_strides() -> None:
    class Mixing(nn.Module):
        def forward(self, *factors: Tensor) -> Tensor:
            return F.scaled_dot_product_attention(*factors, dropout_p=0.4)

    factors = [torch.randn(3, 5, 2, 6).transpose(1, 2).requires_grad_() for _ in range(3)]
    models = converted_copy(Mixing()), Mixing()
    ours, theirs = (torch.autograd.grad(own(*factors).sum(), factors) for own in models)
    assert fallbacks(models[0]) == {}
    assert [own.stride() for own in ours] == [own.stride() for own in theirs]


@pytest.mark.parametrize("settings", [{"scale": 1e39}, {"dropout_p": torch.tensor(0.3)}])
def test_attention_that_is_left_to_pytorch_draws_its_numbers_once(settings: dict[str, Any]) -> None:
    def next_number(model: nn.Module) -> float:
        torch.manual_seed(0)
        model(input)
        return torch.rand(1).item()

    layer, input = Attention(**{"dropout_p": 0.3} | settings), torch.randn(3, 5, 6)
    ours = converted_copy(layer)
    assert next_number(ours) == next_number(layer)
    assert list(fallbacks(ours)) == [""]


def test_attention_within_a_checkpoint_is_left_to_pytorch() -> None:
    layer, input = Attention(is_checkpointed=True), torch.randn(3, 5, 6)
    ours = converted_copy(layer)
    assert_same(passes(ours, input), passes(layer, input))
    assert fallbacks(ours) == {"": "a part of it is checkpointed"}


@pytest.mark.parametrize(
    "name", ["network", "attention", "attention with dropout", "layer norm", "multi-head attention"]
)
def test_autocast_gives_pytorchs_types_and_is_as_exact(name: str) -> None:
    def under_autocast(model: nn.Module) -> dict[str, Tensor]:
        return passes(Function(torch.autocast("cpu")(lambda x, own: own(x)), model), input)

    network = (
        nn.Conv1d(5, 16, 3, bias=False),
        nn.BatchNorm1d(16),
        nn.AvgPool1d(2),
        nn.Linear(2, 8),
        nn.LayerNorm(8),
    )
    layer = nn.Sequential(*network) if name == "network" else SEQUENCE_LAYERS[name]()
    input, ours, theirs = torch.randn(3, 5, 6), converted_copy(layer), copy.deepcopy(layer)
    got, wanted = under_autocast(ours), under_autocast(theirs)
    exact = passes(Function(lambda x, own: own(x), layer), input)
    assert fallbacks(ours) == {}
    for key, tensor in wanted.items():
        assert (got[key].dtype, got[key].stride()) == (tensor.dtype, tensor.stride()), key
        assert error(got[key], exact[key]) <= max(3 * error(tensor, exact[key]), 1e-2), key
