"""Whole networks, trained beside PyTorch. With `-s`, the tests print their errors."""

from collections.abc import Callable
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import torchvision
from comparing import converted_copy, error, passes
from torch import Tensor, nn

from oxidnn.torch import fallbacks

CLASSES = 10


def double_conv(before: int, after: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (before, after):
        conv = nn.Conv2d(channels, after, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class Level(nn.Module):
    """A U-Net from one level down."""

    def __init__(self, before: int, width: int, depth: int) -> None:
        super().__init__()
        below = Level(width, 2 * width, depth - 1) if depth > 1 else double_conv(width, 2 * width)
        self.down = double_conv(before, width)
        self.below = nn.Sequential(
            nn.MaxPool2d(2), below, nn.ConvTranspose2d(2 * width, width, 2, 2)
        )
        self.up = double_conv(2 * width, width)

    def forward(self, input: Tensor) -> Tensor:
        skip = self.down(input)
        return self.up(torch.cat([skip, self.below(skip)], 1))


def slow(name: str, **options: float) -> object:
    make = partial(torchvision.models.get_model, name, num_classes=CLASSES, **options)
    return pytest.param(make, (8, 3, 96, 96), id=name, marks=pytest.mark.slow)


NETWORKS = [
    pytest.param(
        lambda: nn.Sequential(Level(3, 8, 2), nn.Conv2d(8, CLASSES, 1)), (4, 3, 24, 24), id="unet"
    ),
    slow("resnet18"),
    slow("mobilenet_v2", dropout=0.0),
    slow("densenet121"),
]


def worst_gradient(ours: nn.Module, model: nn.Module) -> tuple[float, str]:
    """The largest relative error of any parameter's gradient, and that parameter's name."""
    wanted = {name: parameter.grad for name, parameter in model.named_parameters()}
    # Some are zero but for rounding, as that of a bias before a batch norm is.
    floor = 1e-5 * max(gradient.norm() for gradient in wanted.values())
    return max(
        (float((parameter.grad - wanted[name]).norm() / wanted[name].norm().clamp(min=floor)), name)
        for name, parameter in ours.named_parameters()
    )


@pytest.mark.parametrize("make, shape", NETWORKS)
def test_outputs_and_gradients(make: Callable[[], nn.Module], shape: tuple[int, ...]) -> None:
    model, images = make(), torch.randn(shape)
    ours = converted_copy(model)
    # In f32, PyTorch's own rounding would flip ReLUs too.
    exact = images.double()
    training = error(passes(ours, images)["output"], passes(model.double(), exact)["output"])
    gradients, worst = worst_gradient(ours, model)
    with torch.no_grad():
        inference = error(ours.eval()(images), model.eval()(exact))
    print(f"outputs {training:.1e} and in eval {inference:.1e}, gradient {worst} {gradients:.1e}")
    assert training < 1e-4 and inference < 1e-4 and gradients < 5e-2
    assert fallbacks(ours) == {}


@pytest.mark.parametrize("make, shape", NETWORKS)
def test_twenty_steps_track_the_loss(make: Callable[[], nn.Module], shape: tuple[int, ...]) -> None:
    def losses(model: nn.Module) -> Tensor:
        optimiser, values = torch.optim.SGD(model.parameters(), lr=rate, momentum=0.9), []
        for _ in range(20):
            optimiser.zero_grad()
            scores = model(images)
            labels = torch.arange(len(images)).view(-1, *[1] * (scores.dim() - 2))
            loss = F.cross_entropy(scores, labels.expand_as(scores[:, 0]))
            loss.backward()
            optimiser.step()
            values.append(loss.item())
        return torch.tensor(values)

    model, images = make(), torch.randn(shape)
    # At the usual rate MobileNetV2 is chaotic: PyTorch's own two layouts part by 5% of the loss.
    rate = 1e-5 if isinstance(model, torchvision.models.MobileNetV2) else 1e-3
    got, wanted = losses(converted_copy(model)), losses(model)
    gap = (got - wanted).abs().max() / wanted[0]
    print(f"loss {wanted[0]:.3f} to {wanted[-1]:.3f}, ours {got[-1]:.3f}, largest gap {gap:.1e}")
    assert wanted[-1] < 0.98 * wanted[0] and gap < 0.05 * (1 - wanted[-1] / wanted[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "convnext_atto",
        "efficientnet_b0",
        "ghostnet_050",
        "mobilevit_xxs",
        "nf_regnet_b0",
        "resnest14d",
        "test_vit",
        "tf_mixnet_s",
    ],
)
def test_models_of_timm(name: str) -> None:
    import timm

    model, images = timm.create_model(name).eval(), torch.randn(2, 3, 160, 160)
    ours = converted_copy(model)
    assert error(passes(ours, images)["output"], passes(model, images)["output"]) < 1e-4
    gradients, worst = worst_gradient(ours, model)
    assert gradients < 5e-2, worst
    assert fallbacks(ours) == {}


@pytest.mark.slow
def test_a_model_of_transformers() -> None:
    import transformers

    model = transformers.SegformerModel(transformers.SegformerConfig()).eval()
    ours, images = converted_copy(model), torch.randn(2, 3, 64, 64)
    got, wanted = ours(pixel_values=images), model(pixel_values=images)
    assert type(got) is type(wanted) and type(got.last_hidden_state) is Tensor
    assert error(got.last_hidden_state, wanted.last_hidden_state) < 1e-4
    assert fallbacks(ours) == {}
