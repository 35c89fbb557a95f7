"""2D convolution on a CPU by the fastest of three algorithms: oneDNN's, Winograd's, or a matrix product.

Winograd's algorithm gains most in the backward pass, where oneDNN reads a large feature map once for each pair of
channel blocks. oneDNN also vectorizes the weight gradient along rows, which are short in a network's last stages.
There, one matrix product with the unfolded input (im2col) is faster.
"""

from statistics import harmonic_mean
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from medexp.training.cpu_kernels import winograd
from medexp.training.cpu_kernels.conditions import (
    can_run_custom_kernel,
    is_dense_convolution,
    is_full_precision,
    requires_plain_backward,
)

Pair = tuple[int, ...]
Gradients = tuple[torch.Tensor | None, ...]

_WINOGRAD_MIN_CHANNELS, _WINOGRAD_MIN_PIXELS, _WINOGRAD_MIN_ELEMENTS = 32, 384, 2**16
_WINOGRAD_MIN_FORWARD_CHANNELS = 48
"""The harmonic mean of the input and output channels. Below it, the transforms cost more than they save."""
_IM2COL_MAX_PIXELS = {torch.bfloat16: 7 * 7, torch.float32: 14 * 14}
_IM2COL_MIN_OUT_CHANNELS = 128


def forward_conv2d(conv: nn.Conv2d, features: torch.Tensor) -> torch.Tensor | None:
    """The fast path of `nn.Conv2d.forward`."""
    if not is_dense_convolution(conv) or features.ndim != 4 or features.shape[1] != conv.in_channels:
        return None
    assert not isinstance(conv.padding, str)
    if features.shape[2:] == conv.kernel_size and conv.padding == (0, 0):
        # timm writes VGG's dense layers as convolutions, for which oneDNN would reorder 400 MB three times a step.
        inputs, weight = (tensor.permute(0, 2, 3, 1).flatten(1) for tensor in (features, conv.weight))
        return functional.linear(inputs, weight, conv.bias)[..., None, None]
    return convolve(features, conv.weight, conv.bias, conv.stride, conv.padding)


def convolve(
    features: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Pair = (1, 1),
    padding: Pair = (1, 1),
) -> torch.Tensor:
    """Return `conv2d(features, weight, bias, stride, padding)` for `features` (batch, channels, height, width)."""
    if can_run_custom_kernel(features):
        channel_count, pixel_count = min(weight.shape[:2]), features.shape[2] * features.shape[3]
        if (
            is_full_precision(features)
            and features.dtype == weight.dtype
            and (weight.shape[2:], stride, padding) == ((3, 3), (1, 1), (1, 1))
            and channel_count >= _WINOGRAD_MIN_CHANNELS
            and len(features) * pixel_count >= max(_WINOGRAD_MIN_PIXELS, _WINOGRAD_MIN_ELEMENTS / channel_count)
        ):
            return _WinogradConv2d.apply(features, weight, bias)
        if (
            torch.is_grad_enabled()
            and (features.dtype == torch.bfloat16) == torch.is_autocast_enabled("cpu")
            and bias is None
            and len(weight) >= _IM2COL_MIN_OUT_CHANNELS
            and pixel_count / (stride[0] * stride[1]) <= _IM2COL_MAX_PIXELS.get(features.dtype, 0)
        ):
            return _Im2colConv2d.apply(features, weight.to(features.dtype), stride, padding)
    return functional.conv2d(features, weight, bias, stride, padding)


def _compute_plain_gradients(
    gradient: torch.Tensor, features: torch.Tensor, weight: torch.Tensor, stride: Pair, padding: Pair, of_weight: bool
) -> Gradients:
    """Return torch's differentiable gradients with respect to `features` and, if `of_weight`, to `weight`."""
    gradients = torch.ops.aten.convolution_backward(
        gradient, features, weight, None, stride, padding, (1, 1), False, (0, 0), 1, (True, of_weight, False)
    )
    return tuple(gradients[:2])


class _WinogradConv2d(torch.autograd.Function):
    """A 3×3 convolution with stride 1 and padding 1."""

    @staticmethod
    def forward(ctx: Any, features: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        ctx.save_for_backward(features, weight)
        if harmonic_mean(weight.shape[:2]) < _WINOGRAD_MIN_FORWARD_CHANNELS:
            return functional.conv2d(features, weight, bias, padding=1)
        output = winograd.convolve(features, winograd.transform_weight(weight))[0]
        return output if bias is None else output.add_(bias.view(-1, 1, 1))

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Gradients:
        features, weight = ctx.saved_tensors
        bias_gradient = gradient.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
        if requires_plain_backward(gradient):
            return *_compute_plain_gradients(gradient, features, weight, (1, 1), (1, 1), True), bias_gradient
        return *winograd.convolve(gradient, winograd.transform_weight(weight, transposed=True), features), bias_gradient


class _Im2colConv2d(torch.autograd.Function):
    """A convolution without a bias, whose weight gradient is one matrix product."""

    @staticmethod
    def forward(ctx: Any, features: torch.Tensor, weight: torch.Tensor, stride: Pair, padding: Pair) -> torch.Tensor:
        ctx.save_for_backward(features, weight)
        ctx.stride, ctx.padding = stride, padding
        return functional.conv2d(features, weight, None, stride, padding)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Gradients:
        features, weight = ctx.saved_tensors
        is_plain = requires_plain_backward(gradient)
        input_gradient, weight_gradient = _compute_plain_gradients(
            gradient, features, weight, ctx.stride, ctx.padding, of_weight=is_plain
        )
        if not is_plain:
            out_channels, in_channels, height, width = weight.shape
            row_padding, column_padding = ctx.padding
            padding = (0, 0, column_padding, column_padding, row_padding, row_padding)
            padded = functional.pad(features.permute(0, 2, 3, 1), padding)
            windows = padded.unfold(1, height, ctx.stride[0]).unfold(2, width, ctx.stride[1])
            patches = windows.permute(0, 1, 2, 4, 5, 3).reshape(-1, height * width * in_channels)
            product = gradient.permute(0, 2, 3, 1).reshape(-1, out_channels).T @ patches
            weight_gradient = product.view(out_channels, height, width, in_channels).permute(0, 3, 1, 2)
        return input_gradient, weight_gradient, None, None
