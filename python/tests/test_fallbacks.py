"""What oxidnn does not take runs in PyTorch, and is reported."""

import io
from collections.abc import Callable

import onnx
import pytest
import torch
from comparing import assert_same, converted_copy, passes
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from oxidnn.torch import convert, fallbacks, revert

IMAGE = (2, 4, 6, 6)
LAYERS = ["0", "1", "4", "5", "6", "8"]


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(4, 4, 3, padding=1, bias=False),
        nn.BatchNorm2d(4, track_running_stats=False),
        nn.ReLU6(inplace=True),
        nn.Tanh(),
        nn.MaxPool2d(2),
        nn.AvgPool2d(2, 1),
        nn.ConvTranspose2d(4, 4, 1),
        nn.Flatten(),
        nn.Linear(16, 3),
    )


def gradient_penalty(model: nn.Module, input: Tensor) -> dict[str, Tensor]:
    input = input.detach().requires_grad_()
    (slopes,) = torch.autograd.grad(model(input).square().sum(), input, create_graph=True)
    slopes.square().sum().backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def forward_mode(model: nn.Module, input: Tensor) -> dict[str, Tensor]:
    with forward_ad.dual_level():
        return {"tangent": forward_ad.unpack_dual(model(forward_ad.make_dual(input, input)))[1]}


def counted(model: nn.Module, input: Tensor) -> dict[str, Tensor]:
    with FlopCounterMode(display=False) as counter:
        model(input)
    return {"flops": torch.tensor(counter.get_total_flops())}


def traced(model: nn.Module, input: Tensor) -> dict[str, Tensor]:
    return {"output": torch.jit.trace(model, input * 2, check_trace=False)(input)}


Use = Callable[[nn.Module, Tensor], dict[str, Tensor]]
USES: dict[str, Use] = {
    "float64": lambda model, input: passes(model.double(), input.double()),
    "empty": lambda model, input: passes(model, input[:0]),
    "differentiated": gradient_penalty,
    "forward-mode": forward_mode,
    "torch.func": lambda model, input: {"slopes": torch.func.jacrev(model)(input)},
    "not a plain array": lambda model, input: {
        "slopes": torch.autograd.functional.jacobian(model, input, vectorize=True)
    },
    "intercepting": counted,
    "tracing": traced,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("reason", USES)
def test_every_layer_falls_back(reason: str) -> None:
    model, input = network(), torch.randn(IMAGE)
    ours = converted_copy(model)
    assert_same(USES[reason](ours, input), USES[reason](model, input))
    assert list(fallbacks(ours)) == LAYERS
    assert all(reason in given for given in fallbacks(ours).values())
    ours.float()(input)
    assert fallbacks(ours) == {}


def test_second_derivatives_of_a_layer_that_is_used_twice() -> None:
    def second(model: nn.Module) -> dict[str, Tensor]:
        (slopes,) = torch.autograd.grad(model(input).sum(), model[0].weight, create_graph=True)
        return {"first": slopes, "second": torch.autograd.grad(slopes.norm(), model[0].weight)[0]}

    conv, input = nn.Conv2d(4, 4, 1), torch.randn(IMAGE)
    model = nn.Sequential(conv, nn.BatchNorm2d(4).eval(), conv)
    assert_same(second(converted_copy(model)), second(model))


def test_another_device() -> None:
    model = convert(network()).to("meta")
    assert model(torch.empty(IMAGE, device="meta")).shape == (2, 3)
    assert fallbacks(model) == dict.fromkeys(LAYERS, "a tensor is on meta")


def test_only_the_layers_that_fell_back_are_reported() -> None:
    model = nn.Sequential(nn.Conv2d(4, 4, 1), nn.MaxPool2d(2, return_indices=True))
    ours, input = converted_copy(model), torch.randn(IMAGE)
    torch.testing.assert_close(ours(input), model(input))
    assert fallbacks(ours) == {"1": "it returns indices"}


def test_sparse_input() -> None:
    layer, input = nn.Linear(4, 3), torch.randn(5, 4).to_sparse()
    torch.testing.assert_close(converted_copy(layer)(input), layer(input))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_graphs_hold_pytorchs_own_operators() -> None:
    model, input = convert(network().eval()), torch.randn(IMAGE)
    wanted, file = {"output": model(input)}, io.BytesIO()
    torch.onnx.export(model, (input,), file, dynamo=False)
    assert "Conv" in [node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node]
    assert_same({"output": torch.compile(model, backend="eager", fullgraph=True)(input)}, wanted)
    assert_same({"output": torch.export.export(model, (input,)).module()(input)}, wanted)
    assert_same({"output": torch.fx.symbolic_trace(model)(input)}, wanted)
    assert_same({"output": torch.jit.script(revert(model))(input)}, wanted)
