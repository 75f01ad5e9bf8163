"""A clamp in place saves a mask where PyTorch saves a copy, and is the same otherwise."""

import pytest
import torch
from comparing import converted_copy
from torch import nn
from torch.utils.checkpoint import checkpoint

from oxidnn.torch import fallbacks

LAYOUTS = [torch.contiguous_format, torch.channels_last]


def source(dtype=torch.float32, layout=torch.contiguous_format):
    """Many of its values are at the bounds."""
    values = (torch.randn(2, 5, 7, 9) * 8).round() / 2
    return values.to(dtype).contiguous(memory_format=layout).requires_grad_()


def on_both(program, layer=None):
    layer = layer or nn.ReLU6(inplace=True)
    got, wanted = (program(own) for own in (converted_copy(layer), layer))
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, check_stride=True, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("gradient_layout", LAYOUTS)
@pytest.mark.parametrize("layer", [nn.ReLU6(True), nn.Hardtanh(-1, 2.499, True)])
def test_values_and_strides(dtype, layout, gradient_layout, layer):
    x, slopes = source(dtype, layout), source(dtype, gradient_layout).detach()
    slopes[0, 0] = torch.inf

    def program(clamp):
        input, seen = x * 1, []
        input.register_hook(seen.append)
        assert clamp(input) is input
        result = input.clone()
        torch.autograd.grad(input.add_(1), x, slopes)
        return result, seen[0]

    on_both(program, layer)


def test_it_saves_a_byte_for_each_value():
    x = source()
    result = converted_copy(nn.ReLU6(inplace=True))(x.clone())
    assert [own.nbytes for own in result.grad_fn.saved_tensors] == [x.numel()]


@pytest.mark.parametrize("shape", [(6, 8, 1, 1), (6, 1, 3, 3), (1, 4, 3, 3), (2,) * 17, ()])
def test_unit_axes_and_any_rank(shape):
    x = (torch.randn(shape) * 8).requires_grad_()

    def program(clamp):
        input = x.clone(memory_format=LAYOUTS[len(shape) == 4])
        seen, slopes = [], input.detach().clone()
        input.register_hook(seen.append)
        torch.autograd.grad(clamp(input), x, slopes)
        return seen[0], input._version

    on_both(program)


@pytest.mark.filterwarnings("ignore:Using a non-full backward hook")
def test_hooks_see_what_they_would_in_pytorch():
    x = source()

    def program(clamp):
        seen = []
        handle = clamp.register_backward_hook(lambda _, *gradients: seen.append(gradients))
        clamp(x.clone()).backward(x)
        handle.remove()
        with torch.autograd.graph.saved_tensors_hooks(seen.append, lambda own: own):
            clamp(x.clone())
        return seen

    on_both(program)


def test_a_subclass_needs_no_settings():
    class Bare(nn.ReLU6):
        def __init__(self):
            nn.Module.__init__(self)

        def forward(self, input):
            return input.clamp(0, 6)

    x = source()
    on_both(lambda clamp: clamp(x), Bare())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_second_derivative_gives_the_input_zeros(layout):
    x, scale = source(layout=layout), torch.tensor(3.0, requires_grad=True)

    def program(clamp):
        (slopes,) = torch.autograd.grad((clamp(x.clone()) * scale).sum(), x, create_graph=True)
        return torch.autograd.grad(slopes.square().sum(), [x, scale])

    on_both(program)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpoints(is_reentrant):
    x = source()

    def program(clamp):
        x.grad = None
        checkpoint(
            lambda own: clamp(own * 2).square(), x, use_reentrant=is_reentrant
        ).sum().backward()
        return x.grad

    on_both(program)


def test_a_leaf_is_refused_before_it_is_written():
    x = source()
    before = x.detach().clone()
    with pytest.raises(RuntimeError, match="leaf Variable"):
        converted_copy(nn.ReLU6(inplace=True))(x)
    assert torch.equal(x, before)


def test_it_never_counts_as_a_fallback():
    clamp = converted_copy(nn.ReLU6(inplace=True))
    clamp(source().detach())
    assert fallbacks(clamp) == {}
