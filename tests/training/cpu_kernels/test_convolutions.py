"""Each kernel against torch's own convolution."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from medexp.training.cpu_kernels import apply_cpu_kernels, conv3d, winograd
from medexp.training.cpu_kernels.conv2d import convolve
from medexp.training.cpu_kernels.fusions import convolve_upsampled


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def add_gradients(output, inputs):
    """Return `output`, and its gradients with respect to `inputs` for a fixed random output gradient."""
    output_gradient = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    return [output, *torch.autograd.grad(output, inputs, output_gradient.to(output.dtype))]


def assert_relative_error_below(tolerance, actual_tensors, expected_tensors):
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        assert (actual - expected).abs().max() < tolerance * expected.abs().max()


@given(st.integers(1, 3), st.integers(1, 19), st.integers(1, 19), st.sampled_from([1, 3, 512]))
def test_winograd_is_exact_at_any_size(batch_size, height, width, tiles_per_chunk):
    features, gradient = (torch.randn(batch_size, count, height, width, dtype=torch.float64) for count in (35, 2))
    weight = torch.randn(2, 35, 3, 3, dtype=torch.float64, requires_grad=True)
    plain = functional.conv2d(features.requires_grad_(), weight, padding=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "_TILES_PER_CHUNK", tiles_per_chunk)
        output = winograd.convolve(features, winograd.transform_weight(weight))[0]
        gradients = winograd.convolve(gradient, winograd.transform_weight(weight, transposed=True), features)
    expected = plain, *torch.autograd.grad(plain, (features, weight), gradient)
    torch.testing.assert_close((output, *gradients), expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("out_channels", [32, 96])
def test_winograd_keeps_four_digits_in_fp32(out_channels):
    inputs = [torch.rand(2, 64, 50, 47), torch.randn(out_channels, 64, 3, 3), torch.randn(out_channels)]
    output = convolve(*(tensor.requires_grad_() for tensor in inputs))
    assert "Winograd" in type(output.grad_fn).__name__
    expected = functional.conv2d(*(tensor.double() for tensor in inputs), padding=1)
    assert_relative_error_below(1e-4, add_gradients(output, inputs), add_gradients(expected, inputs))
    output.relu_()  # networks do this, and autograd forbids it on a view that a custom function returns


def test_winograd_keeps_torch_thread_count():
    thread_count = torch.get_num_threads()
    convolve(torch.rand(2, 64, 32, 32), torch.rand(64, 64, 3, 3))
    assert torch.get_num_threads() == thread_count


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.03), (torch.float32, 1e-4)])
@pytest.mark.parametrize(("kernel", "stride", "padding"), [(3, 1, 1), (3, 2, 1), (1, 2, 0), ((3, 1), (1, 2), (1, 0))])
def test_im2col_gradient_matches_plain_gradient(kernel, stride, padding, dtype, tolerance):
    plain = nn.Conv2d(8, 128, kernel, stride, padding, bias=False).bfloat16().float()
    fast = apply_cpu_kernels(copy.deepcopy(plain)).to(memory_format=torch.channels_last)
    images, results = torch.randn(4, 8, 6, 7).bfloat16(), []
    for conv, inputs in ((plain, images.float()), (fast, images.to(dtype, copy=True))):
        with torch.autocast("cpu", enabled=inputs.dtype == torch.bfloat16):
            output = conv(inputs.requires_grad_())
        results.append([tensor.float() for tensor in add_gradients(output, [inputs, conv.weight])])
    assert "Im2col" in type(output.grad_fn).__name__
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


def test_kernel_that_covers_its_input_is_a_linear_layer():
    conv, features = nn.Conv2d(5, 6, (7, 4)).double(), torch.randn(2, 5, 7, 4, dtype=torch.float64)
    expected = add_gradients(conv(features), list(conv.parameters()))
    output = apply_cpu_kernels(conv)(features)
    assert "Convolution" not in type(output.grad_fn).__name__
    torch.testing.assert_close(add_gradients(output, list(conv.parameters())), expected)


@given(st.integers(1, 6), st.integers(1, 6), st.sampled_from([2, 4, 8, 16]))
def test_fused_upsampling_is_exact(height, width, scale):
    conv = nn.Conv2d(16, 3, 3, padding=1).double().to(memory_format=torch.channels_last)
    features = torch.randn(2, 16, height, width, dtype=torch.float64, requires_grad=True)
    expected = conv(functional.interpolate(features, scale_factor=scale, mode="bilinear"))
    output = convolve_upsampled(features, conv.weight, conv.bias, scale)
    assert "Convolution" not in type(output.grad_fn).__name__
    inputs = [features, *conv.parameters()]
    torch.testing.assert_close(add_gradients(output, inputs), add_gradients(expected, inputs), rtol=1e-11, atol=1e-11)


@given(st.integers(1, 3), st.integers(4, 13), st.integers(1, 30), st.booleans())
def test_temporal_winograd_is_exact(batch_size, frame_count, height, has_bias):
    conv = nn.Conv3d(5, 3, 3, padding=1, bias=has_bias).double()
    clips = torch.randn(batch_size, 5, frame_count, height, 20, dtype=torch.float64, requires_grad=True)
    inputs = [clips, *conv.parameters()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conv3d, "_CHUNK_COLUMNS", 1)
        patch.setattr(conv3d, "_is_winograd_faster", lambda _: True)
        actual = add_gradients(conv3d.forward_conv3d(conv, clips).relu_(), inputs)
    torch.testing.assert_close(actual, add_gradients(conv(clips).relu_(), inputs), rtol=1e-10, atol=1e-10)


def test_temporal_winograd_keeps_five_digits_in_fp32():
    conv, clips = nn.Conv3d(32, 32, 3, padding=1, bias=False), torch.rand(2, 32, 10, 16, 16)
    output = conv3d.forward_conv3d(conv, clips)
    assert_relative_error_below(1e-5, [output], [conv.double()(clips.double())])


@pytest.mark.parametrize("frame_count", [1, 2, 5])
def test_planewise_gradient_in_bf16_matches_3d_convolution(frame_count):
    conv, clips = nn.Conv3d(4, 6, 3, padding=1), torch.randn(2, 4, frame_count, 9, 7, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        output = conv3d.forward_conv3d(conv, clips)
    inputs = [clips, *conv.parameters()]
    assert_relative_error_below(0.02, add_gradients(output, inputs), add_gradients(conv(clips), inputs))
