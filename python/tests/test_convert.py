"""What users do with a model, done to a converted one."""

import copy
import gc
import io
import pickle
import weakref
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from comparing import Function, assert_matches, assert_same, converted_copy, error, passes
from torch import Tensor, nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.utils.checkpoint import checkpoint

import oxidnn.torch
from oxidnn.torch import convert, fallbacks, revert

IMAGE = (2, 4, 6, 6)


def block() -> nn.Sequential:
    conv = nn.Conv2d(4, 4, 3, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(3, 1, 1))


def is_on_oxidnn(model: nn.Module) -> bool:
    with torch.profiler.profile() as profile:
        model(torch.randn(IMAGE)).sum().backward()
    return not any("convolution" in event.name for event in profile.events())


def test_nothing_is_replaced() -> None:
    model = block()
    modules, state = list(model.modules()), model.state_dict(keep_vars=True)
    assert not is_on_oxidnn(model)
    assert convert(convert(model)) is model and is_on_oxidnn(model)
    assert list(model.modules()) == modules and type(model[0]) is nn.Conv2d
    assert list(model.state_dict()) == list(state)
    assert all(tensor is state[name] for name, tensor in model.state_dict(keep_vars=True).items())
    assert not is_on_oxidnn(revert(model))
    assert b"oxidnn" not in pickle.dumps(model)


def saved_and_loaded(value: Any) -> Any:
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=isinstance(value, Tensor))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copy_is_converted_and_has_its_own_weights(duplicate: Callable[[Any], Any]) -> None:
    model = convert(block())
    second = duplicate(model)
    assert is_on_oxidnn(second)
    assert model[0].weight.grad is None and second[0].weight.grad is not None


def test_a_returned_feature_map_is_the_one_that_was_used() -> None:
    def with_features(x: Tensor, layers: nn.Module) -> tuple[Tensor, Tensor]:
        features = layers(x)
        return features.square().sum(), features

    score, features = convert(Function(with_features, block()))(torch.randn(IMAGE))
    assert type(features) is Tensor and features.is_contiguous()
    assert error(torch.autograd.grad(score, features)[0], 2 * features) < 1e-6


def test_a_gradient_without_memory() -> None:
    model, input = Function(lambda x, conv: conv(x).sgn(), nn.Conv2d(4, 4, 1)), torch.randn(IMAGE)
    assert_same(passes(converted_copy(model), input), passes(model, input))


def test_a_model_is_freed_at_once() -> None:
    model = convert(block())
    model(torch.randn(IMAGE)).sum().backward()
    layer = weakref.ref(model[0])
    gc.disable()
    del model
    freed = layer() is None
    gc.enable()
    assert freed


class Standardised(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return F.conv2d(F.pad(input, (1, 0)), self.weight - self.weight.mean(), self.bias) * 2


def tied() -> nn.Module:
    first, second = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second, first)


def added_in_place(x: Tensor, first: nn.Module, second: nn.Module) -> Tensor:
    identity = first(x)
    out = second(identity)
    out += identity
    return out.relu_()


def written_after_reading(x: Tensor, pool: nn.Module, frozen: nn.Module) -> Tensor:
    x = x * 2
    x += pool(x)
    x += frozen(x)
    return x


def written_through_a_view(x: Tensor, conv: nn.Module) -> Tensor:
    out = conv(x)
    out.view(2, -1)[:, :5] *= 3
    return out


def written_through_a_reshape(x: Tensor) -> Tensor:
    x.flatten(1)[:, :5] *= 3
    return x


def written_after_contiguous(x: Tensor) -> Tensor:
    pixels = x.permute(0, 2, 3, 1).contiguous()
    pixels += 1
    return x * pixels.permute(0, 3, 1, 2)


def dropped_and_then_moved(x: Tensor) -> Tensor:
    torch.manual_seed(0)
    dropped = checkpoint(lambda x: F.dropout(x).sin(), x, use_reentrant=False)
    return dropped.flatten(1) + x.view(2, -1)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor) -> Tensor:
        return (input.view(-1) * 2).view_as(input)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return (gradient.view(-1) * 2).view_as(gradient)


def after_conv(function: Callable[[Tensor], Tensor]) -> Callable[[], nn.Module]:
    return lambda: Function(lambda x, conv: function(conv(x)), nn.Conv2d(4, 4, 1))


def checkpointed(reentrant: bool) -> nn.Module:
    def part(x: Tensor, layers: nn.Module) -> Tensor:
        return checkpoint(lambda x: F.avg_pool2d(layers(x), 2), x, use_reentrant=reentrant)

    return Function(lambda x, first, second: part(part(x, first), second), block(), block())


MODELS: dict[str, Callable[[], nn.Module]] = {
    "subclass": lambda: Standardised(4, 3, 2),
    "weight norm": lambda: parametrizations.weight_norm(nn.Conv2d(4, 3, 2)),
    "tied and shared": tied,
    "frozen": lambda: nn.Sequential(block().requires_grad_(False), block().eval()),
    "channels-last weights": lambda: block().to(memory_format=torch.channels_last),
    "added in place": lambda: Function(added_in_place, nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)),
    "written after reading": lambda: Function(
        written_after_reading, nn.AdaptiveAvgPool2d(1), nn.Linear(6, 6).requires_grad_(False)
    ),
    "written through a view": lambda: Function(written_through_a_view, nn.Conv2d(4, 4, 1)),
    "written through a reshape": after_conv(written_through_a_reshape),
    "written after contiguous": after_conv(written_after_contiguous),
    "dropped and then moved": after_conv(dropped_and_then_moved),
    "view": after_conv(lambda x: x.view(2, -1)),
    "view after relu and add": after_conv(lambda x: (F.relu(x) + x).view(x.size(0), -1)),
    "view after cat": after_conv(lambda x: torch.cat([x, x], 1).view(2, -1)),
    "view of a chunk": after_conv(lambda x: x.chunk(2, 1)[1].view(2, -1)),
    "view after permutes": after_conv(lambda x: x.movedim(1, 3).sin().movedim(3, 1).view(2, -1)),
    "view of a matrix": after_conv(lambda x: x[0].flatten(1).view(-1)),
    "view_as": after_conv(lambda x: x.view_as(torch.empty(8, 36))),
    "strides": after_conv(lambda x: x.as_strided((2, 3), (144, 1))),
    "group norm": after_conv(lambda x: F.group_norm(x, 2).view(2, -1) + x.view(2, -1)),
    "own function": after_conv(lambda x: Doubled.apply(x).view(2, -1) * 1),
    "functional pooling": after_conv(lambda x: F.max_pool2d(x, 2).view(2, -1)),
    "relu6, then written": after_conv(lambda x: nn.ReLU6(True)(x * 9).mul_(2).view(2, -1)),
    "relu6 at its bounds": after_conv(lambda x: nn.ReLU6(True)(x - x.data + (x.data * 9).round())),
    "relu6 of a view": after_conv(lambda x: nn.ReLU6(True)(x[:, :2]).sum() + x),
    "other bounds": after_conv(nn.Hardtanh(inplace=True)),
    "broadcast gradient": after_conv(lambda x: x.sum()),
    "checkpointed": lambda: checkpointed(False),
    "checkpointed, reentrant": lambda: checkpointed(True),
}


@pytest.mark.parametrize("name", MODELS)
def test_model(name: str) -> None:
    assert_matches(MODELS[name](), torch.randn(IMAGE))


def test_backward_from_an_activation_recomputes_a_checkpoint_alike() -> None:
    def from_inside(model: nn.Module) -> dict[str, Tensor]:
        return passes(Function(lambda x, inner: inner.forward(x), model), input)

    model, input = checkpointed(False), torch.randn(2, 4, 8, 8)
    assert_same(from_inside(converted_copy(model)), from_inside(model))


def test_lazy_layers_and_later_changes() -> None:
    model = convert(nn.Sequential(nn.LazyConv2d(4, 1), nn.LazyBatchNorm2d(), nn.LazyLinear(3)))
    assert is_on_oxidnn(model) and type(model[0]) is nn.Conv2d
    parametrizations.spectral_norm(model[0])
    assert is_on_oxidnn(model)
    parametrize.remove_parametrizations(model[0], "weight")
    prune.l1_unstructured(model[0], "weight", 0.5)
    assert is_on_oxidnn(model) and fallbacks(model) == {}


def test_weights_are_never_stale() -> None:
    for layer in [nn.Conv2d(4, 4, 1, bias=False), nn.Linear(6, 6, bias=False)]:
        input = torch.randn(IMAGE)
        with torch.no_grad():
            before = convert(layer)(input)
            layer.weight.data *= 2
            layer.weight.detach().numpy()[:] *= 2
            assert torch.equal(layer(input), 4 * before)


def test_a_changed_input_is_noticed_by_backward() -> None:
    input = torch.randn(IMAGE)
    output = convert(nn.Conv2d(4, 4, 1))(input)
    input += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_hooks() -> None:
    def observed(model: nn.Sequential) -> dict[str, Tensor]:
        seen: dict[str, Tensor] = {}
        model[0].register_forward_pre_hook(lambda _, inputs: inputs[0] + 1)
        model[0].register_forward_hook(lambda _, inputs, output: seen.update(features=output))
        model[0].register_full_backward_hook(lambda _, into, out: seen.update(gradient=out[0]))
        return passes(model, input) | seen | {"kept": seen["features"].view(2, -1)}

    model, input = block(), torch.randn(IMAGE)
    assert_same(observed(converted_copy(model)), observed(model))


def test_a_pickle_of_the_last_release_runs_on_oxidnn() -> None:
    model = block()
    # It names these two hooks, and has the second on the whole model alone.
    model[0].register_forward_pre_hook(oxidnn.torch._enter_layer)
    model.register_forward_hook(oxidnn.torch._leave_model)
    loaded = saved_and_loaded(model)
    assert is_on_oxidnn(loaded) and torch._C._len_torch_function_stack() == 0
    assert b"oxidnn" not in pickle.dumps(revert(loaded))


@pytest.mark.parametrize("ending", [ValueError, KeyboardInterrupt])
def test_a_call_that_is_cut_short_leaves_other_code_alone(ending: type[BaseException]) -> None:
    def fail(*_: Any) -> None:
        raise ending

    model = convert(block())
    hook = model[0].register_forward_pre_hook(fail)
    with pytest.raises(ending):
        model(torch.randn(IMAGE))
    assert not is_on_oxidnn(block())
    hook.remove()
    assert is_on_oxidnn(model) and torch._C._len_torch_function_stack() == 0


def test_a_small_call_stays_in_pytorch(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.undo()
    layer = convert(nn.Linear(256, 256))
    for rows in (4, 2, 4096, 4):
        layer(torch.randn(rows, 256))
        assert fallbacks(layer) == ({} if rows > 4 else {"": "it is too small to gain"})


def test_a_compiled_part_of_a_model() -> None:
    model, input = nn.Sequential(block(), block(), nn.Flatten()), torch.randn(IMAGE)
    ours = converted_copy(model)
    ours[1].compile(backend="aot_eager")
    assert_same(passes(ours, input), passes(model, input))


def test_what_pytorch_has_copied_may_be_written() -> None:
    def residual(x: Tensor, rnn: nn.Module, linear: nn.Module, norm: nn.Module) -> Tensor:
        y = x[0] * 1
        y += rnn(y)[0]
        y += linear(y.mT).mT
        y += norm(y.mT).mT
        return y

    layers = nn.LSTM(6, 6, batch_first=True), nn.Linear(6, 6), nn.GroupNorm(2, 6)
    assert_matches(Function(residual, *layers), torch.randn(IMAGE))

    layer = convert(nn.Linear(6, 6))
    with torch.autocast("cpu"):
        output = layer(torch.randn(4, 6, requires_grad=True))
    layer.weight.detach().zero_()
    output.sum().backward()


def test_a_checkpoint_that_is_run_again_elsewhere_raises() -> None:
    layer = convert(nn.Linear(6, 6))
    output = checkpoint(layer, torch.randn(6, 6, requires_grad=True), use_reentrant=False)
    revert(layer)
    with pytest.raises(torch.utils.checkpoint.CheckpointError):
        output.sum().backward()
