"""A program must give the same results with and without `oxidnn.torch.convert`.

Each test is such a program. It is given `convert`, or a function that does nothing.
"""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import oxidnn.torch


def transparent(program):
    def test():
        torch.manual_seed(0)
        expected = program(lambda model: model)
        torch.manual_seed(0)
        actual = program(oxidnn.torch.convert)
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)

    return test


class ConvThen(nn.Module):
    def __init__(self, then=lambda y: y):
        super().__init__()
        self.conv, self.then = nn.Conv2d(3, 8, 3, padding=1), then

    def forward(self, x):
        return self.then(self.conv(x))


def images():
    return torch.randn(2, 3, 6, 6)


def after_conv(convert, then, mode=torch.no_grad):
    with mode():
        return convert(ConvThen(then))(images())


def saved_and_loaded(tensors):
    safetensors = pytest.importorskip("safetensors.torch")
    return safetensors.load(safetensors.save(tensors))


# Writes that are lost, or that reach too far.


@transparent
def test_write_through_a_slice_in_inference_mode(convert):
    def then(y):
        F.dropout(y[:, :4], 1.0, inplace=True)
        return y

    return after_conv(convert, then, torch.inference_mode)


@transparent
def test_write_through_a_view_in_inference_mode(convert):
    def then(y):
        y[0].view(-1).zero_()
        return y

    return after_conv(convert, then, torch.inference_mode)


@transparent
def test_write_through_contiguous(convert):
    def then(y):
        y.contiguous().zero_()
        return y

    return after_conv(convert, then)


@transparent
def test_write_through_a_view_of_data(convert):
    def then(y):
        y.data.view(-1).zero_()
        return y

    return after_conv(convert, then)


@transparent
def test_a_slice_still_shares_memory_after_flatten(convert):
    def then(y):
        half = y[:, :4]
        y.flatten(1)
        y.relu_()
        return half

    return after_conv(convert, then, torch.enable_grad)


@transparent
def test_write_to_a_reshaped_permutation_stays_in_the_copy(convert):
    def then(y):
        y.permute(0, 2, 3, 1).reshape(-1, 8).zero_()
        return y

    return after_conv(convert, then)


# Values that differ.


@transparent
def test_resize_in_place(convert):
    return after_conv(convert, lambda y: y.resize_(2, 288))


@transparent
def test_as_strided_in_place(convert):
    return after_conv(convert, lambda y: y.as_strided_((4, 4), (4, 1)))


@transparent
def test_as_strided_copy(convert):
    return after_conv(convert, lambda y: torch.as_strided_copy(y, (4, 4), (4, 1)))


@transparent
def test_as_strided_of_a_slice(convert):
    return after_conv(convert, lambda y: y[1].as_strided((4, 4), (4, 1)))


@transparent
def test_padded_transformer_encoder_after_a_convolution(convert):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv1d(4, 16, 3, padding=1)
            layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 2)

        def forward(self, x, padding):
            return self.encoder(self.conv(x).transpose(1, 2), src_key_padding_mask=padding).mean(1)

    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        return convert(Encoder().eval())(torch.randn(2, 4, 5), padding)


@transparent
def test_seeded_dropout_of_patch_tokens(convert):
    return after_conv(convert, lambda y: F.dropout(y.flatten(2).transpose(1, 2), 0.5))


@transparent
def test_seeded_noise(convert):
    return after_conv(convert, lambda y: y + torch.empty_like(y).normal_())


@transparent
def test_a_hook_sees_the_gradient_of_the_input(convert):
    model, seen = convert(ConvThen()), []
    model.conv.register_forward_hook(lambda _, inputs, output: seen.append(inputs[0]))
    model(images().requires_grad_()).sum().backward()
    return seen[0].grad


# One pixel must not affect outputs whose windows it is not in (Winograd's algorithm).


def pixels_spoilt_by(convert, value):
    x = torch.randn(2, 64, 28, 28)
    x[0, 0, 8, 8] = value
    return convert(nn.Conv2d(64, 64, 3, padding=1))(x).isfinite().logical_not().any(1).sum()


@transparent
def test_nan_stays_in_its_window(convert):
    return pixels_spoilt_by(convert, torch.nan)


@transparent
def test_infinity_stays_in_its_window(convert):
    return pixels_spoilt_by(convert, torch.inf)


@transparent
def test_a_window_of_zeros_gives_zero(convert):
    """Partial convolutions find their holes like this."""
    conv, mask = nn.Conv2d(64, 64, 3, padding=1, bias=False), torch.ones(2, 64, 28, 28)
    nn.init.ones_(conv.weight)
    mask[:, :, 5:15, 5:15] = 0
    return (convert(conv)(mask) == 0).sum()


# Errors that only the converted model raises.


@transparent
def test_second_order_gradients_as_a_vector(convert):
    """As for Hessian-vector products, MAML and TRPO."""
    model = convert(ConvThen(nn.Conv2d(8, 8, 3)))
    loss = model(images()).square().sum()
    gradients = torch.autograd.grad(loss, list(model.parameters()), create_graph=True)
    return nn.utils.parameters_to_vector(gradients)


@transparent
def test_view_in_a_gradient_hook(convert):
    """As in Grad-CAM."""
    seen = []

    def watch(y):
        y.register_hook(lambda gradient: seen.append(gradient.view(2, -1)))
        return y

    convert(nn.Sequential(ConvThen(watch), nn.Conv2d(8, 8, 3)))(images()).sum().backward()
    return seen


@transparent
def test_view_in_a_custom_backward(convert):
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, y):
            return y.clone()

        @staticmethod
        def backward(ctx, gradient):
            return -gradient.view(2, -1).view_as(gradient)

    model = convert(nn.Sequential(ConvThen(Reverse.apply), nn.Conv2d(8, 8, 3)))
    model(images()).sum().backward()
    return model[0].conv.weight.grad


@transparent
def test_view_after_a_numpy_function(convert):
    class Tanh(torch.autograd.Function):
        @staticmethod
        def forward(ctx, y):
            return torch.from_numpy(np.tanh(y.detach().numpy()))

    return after_conv(convert, lambda y: Tanh.apply(y).view(2, -1))


@transparent
def test_view_after_vmap(convert):
    return after_conv(convert, lambda y: torch.vmap(torch.sin)(y).view(2, -1))


@transparent
def test_output_inside_a_dataclass(convert):
    @dataclass
    class Output:
        features: torch.Tensor

    return torch.from_numpy(after_conv(convert, Output).features.numpy()).view(2, -1)


@transparent
def test_output_of_calling_forward_directly(convert):
    """timm's `forward_features` is another call that skips the model's hooks."""
    return saved_and_loaded({"features": convert(ConvThen()).forward(images()).detach()})


@transparent
def test_output_for_a_cropped_input(convert):
    return saved_and_loaded({"features": convert(ConvThen())(images()[:, :, 1:, 1:]).detach()})


@transparent
def test_output_of_a_channels_last_model(convert):
    model = convert(ConvThen().to(memory_format=torch.channels_last))
    return model(images()).permute(0, 2, 3, 1).view(-1, 8)


@transparent
def test_saving_a_buffer_that_was_computed_from_an_activation(convert):
    model = convert(ConvThen())
    model.register_buffer("state", torch.zeros(2, 8, 6, 6))
    model.then = lambda y: setattr(model, "state", y.detach())
    model(images())
    return saved_and_loaded(model.state_dict())


@transparent
def test_growing_an_output(convert):
    with torch.no_grad():
        return convert(nn.Linear(4, 4))(torch.randn(2, 4)).resize_(4, 4)[:2]


@transparent
def test_freeing_the_storage_of_a_gradient(convert):
    model = convert(nn.Linear(4, 4))
    model(torch.randn(2, 4)).sum().backward()
    return model.weight.grad.untyped_storage().resize_(0).size()
