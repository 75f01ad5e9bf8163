"""The back end of `torch.compile`, and what `fallbacks` says under any."""

import copy
from importlib import metadata

import pytest
import torch
import torch.nn.functional as F
import torchvision
from comparing import Function, assert_same, compiled, passes
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from oxidnn.torch import convert, fallbacks
from oxidnn.torch._compile import oxidnn

IMAGE = (2, 8, 6, 6)


def residual_block():
    shortcut = nn.Sequential(nn.Conv2d(8, 16, 1, 2), nn.BatchNorm2d(16))
    block = torchvision.models.resnet.BasicBlock
    return nn.Sequential(block(8, 8), block(8, 16, 2, shortcut))


def shared_norm():
    def both(x, first, second, norm):
        left, right = first(x), second(x)
        return F.relu(norm(left) + norm(right))

    return Function(both, nn.Conv2d(8, 4, 1), nn.Conv2d(8, 4, 3, padding=1), nn.BatchNorm2d(4))


def scaled_without_history(x, layer):
    y = layer(x)
    with torch.no_grad():
        y.mul_(0.5)
    return y + x


def keeping_convolutions():
    return create_selective_checkpoint_contexts([torch.ops.aten.convolution.default])


MODELS = {
    "written without history": lambda: Function(scaled_without_history, nn.Linear(6, 6)),
    "written after relu6": lambda: Function(
        lambda x, own: F.relu6(own(x)).flatten().mul_(2), nn.Linear(6, 6)
    ),
    "residual": residual_block,
    "inverted residual": lambda: torchvision.models.mobilenetv2.InvertedResidual(8, 8, 1, 2),
    "squeeze and excite": lambda: nn.Sequential(
        nn.Conv2d(8, 8, 1), torchvision.ops.SqueezeExcitation(8, 2)
    ),
    "convnext": lambda: torchvision.models.convnext.CNBlock(8, 0.5, 0),
    "transformer": lambda: Function(
        lambda x, layer: layer(x.flatten(2)),
        nn.TransformerEncoderLayer(36, 2, 16, 0.0, batch_first=True),
    ),
    "shared norm": shared_norm,
    "checkpointed": lambda: Function(
        lambda x, part: checkpoint(part, x, use_reentrant=False),
        nn.Sequential(nn.Conv2d(8, 4, 3), nn.GELU(), nn.Conv2d(4, 4, 1)),
    ),
    "checkpointed dropout": lambda: Function(
        lambda x, part: checkpoint(part, x, use_reentrant=False),
        nn.Sequential(nn.Conv2d(8, 4, 3), nn.Dropout(0.5), nn.Conv2d(4, 4, 1)),
    ),
    "checkpointed selectively": lambda: Function(
        lambda x, part: checkpoint(part, x, use_reentrant=False, context_fn=keeping_convolutions),
        nn.Sequential(nn.Conv2d(8, 4, 3), nn.Dropout(0.5), nn.Conv2d(4, 4, 1)),
    ),
    "unknown operator": lambda: Function(
        lambda x, a, b: b(a(x).cumsum(2).view(2, 2, -1, 6)), nn.Conv2d(8, 4, 1), nn.Conv2d(2, 3, 1)
    ),
    "restrided in place": lambda: Function(
        lambda x, conv: conv(x).transpose_(1, 2).sin(), nn.Conv2d(8, 4, 1)
    ),
}


def without_zero_gradients(tensors):
    """A bias before a batch norm has one that is only rounding."""
    return {name: own for name, own in tensors.items() if own.float().norm() > 0.05}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_results_and_gradients(name, training):
    model, input = MODELS[name]().train(training), torch.randn(IMAGE)
    ours = copy.deepcopy(model)
    ours.forward = compiled(ours.forward)
    got, wanted = (without_zero_gradients(passes(own, input)) for own in (ours, model))
    assert_same(got, wanted)
    assert got["output"].stride() == wanted["output"].stride()
    with torch.no_grad():
        with torch.random.fork_rng(devices=[]):
            output = ours(input)
        assert_same({"output": output}, {"output": model(input)})


def test_a_stretch_runs_none_of_pytorchs_kernels():
    model, input = residual_block(), torch.randn(IMAGE)
    ours = compiled(model)
    ours(input)
    with torch.profiler.profile() as profile:
        ours(input).sum().backward()
    names = " ".join(event.name for event in profile.events())
    assert not any(word in names for word in ("convolution", "batch_norm", "relu", "threshold"))
    assert fallbacks(model) == {}


def test_changing_sizes():
    model = residual_block().eval()
    ours = compiled(model)
    for side in (6, 9, 12):
        input = torch.randn(side // 3, 8, side, side)
        assert_same({"output": ours(input)}, {"output": model(input)})


def test_second_derivatives():
    def penalty(model, run):
        input = images.clone().requires_grad_()
        (slopes,) = torch.autograd.grad(run(input).square().sum(), input, create_graph=True)
        return {"slopes": torch.autograd.grad(slopes.square().sum(), model[0].conv1.weight)[0]}

    model, images = residual_block(), torch.randn(IMAGE)
    assert_same(penalty(model, compiled(model)), penalty(model, model))


@pytest.mark.parametrize("is_converted", [False, True])
def test_fallbacks_are_reported(is_converted):
    model = nn.Sequential(nn.Conv2d(8, 8, 1), nn.AvgPool2d(2, divisor_override=3))
    compiled(convert(model) if is_converted else model)(torch.randn(IMAGE))
    assert fallbacks(model) == {"1": "it has a divisor of its own"}


def test_another_back_end_is_reported_on_each_call():
    model, input = convert(nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU())), torch.randn(IMAGE)
    other = torch.compile(model, backend="aot_eager", fullgraph=True)
    for _ in range(3):
        other(input)
        assert fallbacks(model) == {"0": "it was compiled by another back end"}
        model(input)
        assert fallbacks(model) == {}


@pytest.mark.slow
def test_the_installed_package_registers_the_back_end():
    assert "oxidnn" in metadata.entry_points(group="torch_dynamo_backends").names
    model, input = residual_block(), torch.randn(IMAGE)
    assert_same({"output": torch.compile(model, backend="oxidnn")(input)}, {"output": model(input)})


def test_a_recurrent_layer_breaks_the_graph_and_needs_convert():
    def network(x, lstm, head):
        return head(lstm(x)[0])

    model, input = Function(network, nn.LSTM(6, 4), nn.Linear(4, 2)), torch.randn(5, 3, 6)
    wanted = passes(copy.deepcopy(model), input)
    torch.compile(model, backend=oxidnn)(input)
    assert list(fallbacks(model)) == ["layers.0"]
    torch.compiler.reset()
    model.forward = torch.compile(convert(model).forward, backend=oxidnn)
    assert_same(passes(model, input), wanted)
    assert fallbacks(model) == {} and torch._C._len_torch_function_stack() == 0


def test_the_first_reason_of_a_call_stands():
    def attend(x, weight):
        return F.linear(F.scaled_dot_product_attention(x, x, x, dropout_p=1.0), weight.weight)

    model = nn.Sequential(Function(attend, nn.Linear(6, 6)))
    compiled(model)(torch.randn(IMAGE))
    assert "dropout" in fallbacks(model)["0"]


def test_the_result_of_gelu_is_computed_again_and_not_saved():
    def derivatives(run):
        x = input.clone().requires_grad_()
        (slopes,) = torch.autograd.grad(run(x).sin().sum(), x, create_graph=True)
        second = torch.autograd.grad(slopes.square().sum(), [x, model[2].weight])
        return dict(zip(["input", "weight"], second, strict=True))

    model, input = nn.Sequential(nn.Linear(6, 50), nn.GELU(), nn.Linear(50, 6)), torch.randn(3, 6)
    run, wide = compiled(model), set()
    assert_same(derivatives(run), derivatives(model))

    def note(tensor):
        wide.update([tensor.data_ptr()] * (tensor.shape == (3, 50)))
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        run(input)
    assert len(wide) == 1


def test_attention_with_dropout_draws_pytorchs_numbers_within_a_stretch():
    def attend(x, layer):
        heads = layer(x)
        return layer(F.scaled_dot_product_attention(heads, x, heads * heads, dropout_p=0.3))

    model, input = Function(attend, nn.Linear(6, 6)), torch.randn(IMAGE)
    wanted = passes(copy.deepcopy(model), input)
    model.forward = compiled(model.forward)
    assert_same(passes(model, input), wanted)
    assert fallbacks(model) == {}


@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_multi_head_attention_runs_on_oxidnn(dropout):
    layer, input = nn.TransformerEncoderLayer(6, 2, 8, dropout), torch.randn(5, 3, 6)
    run = compiled(layer)
    run(input)
    with torch.profiler.profile() as profile:
        run(input).sum().backward()
    assert not any("flash" in event.name or "mm" in event.name for event in profile.events())
