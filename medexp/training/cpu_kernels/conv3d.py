"""3×3×3 convolution of clips (batch, channels, frames, height, width) on a CPU, by 2D convolutions.

In full precision it uses Winograd's F(5, 3) along time: five output frames are linear combinations of seven 2D
convolutions instead of fifteen. Each convolves a combination of input frames with a combination of kernel planes.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from medexp.training.cpu_kernels import winograd
from medexp.training.cpu_kernels.conditions import (
    can_run_custom_kernel,
    is_dense_convolution,
    is_full_precision,
    requires_plain_backward,
)
from medexp.training.cpu_kernels.conv2d import Gradients, convolve

_TILE_FRAMES = 5
_MAX_FRAMES = 32
"""The transforms are dense matrices over all frames, so their cost is quadratic in the frame count."""
_MIN_TRAINING_CHANNELS, _MIN_INFERENCE_CHANNELS = 8, 32
_MAX_PRODUCT_RATIO = 0.6
_CHUNK_COLUMNS = 60_000


def forward_conv3d(conv: nn.Conv3d, clips: torch.Tensor) -> torch.Tensor | None:
    """The fast path of `nn.Conv3d.forward`."""
    if not (
        can_run_custom_kernel(clips)
        and is_dense_convolution(conv)
        and (conv.kernel_size, conv.stride, conv.padding) == ((3, 3, 3), (1, 1, 1), (1, 1, 1))
        and clips.ndim == 5
        and clips.shape[1] == conv.in_channels
    ):
        return None
    is_bf16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    if is_full_precision(clips) and _is_winograd_faster(clips):
        output = _convolve_by_winograd(clips, conv.weight)
    elif is_bf16 and torch.is_grad_enabled():
        output = _PlanewiseConv3d.apply(clips.bfloat16(), conv.weight)
    else:
        return None
    return output if conv.bias is None else output + conv.bias.to(output.dtype).view(-1, 1, 1, 1)


def _is_winograd_faster(clips: torch.Tensor) -> bool:
    """Return whether the saved products outweigh the transforms of `clips` and of the weight."""
    _, channel_count, frame_count, _, _ = clips.shape
    min_channels = _MIN_TRAINING_CHANNELS if torch.is_grad_enabled() else _MIN_INFERENCE_CHANNELS
    product_count = (_TILE_FRAMES + 2) * -(-frame_count // _TILE_FRAMES)
    return (
        min_channels <= channel_count <= clips.numel() // channel_count
        and frame_count <= _MAX_FRAMES
        and product_count <= _MAX_PRODUCT_RATIO * 3 * frame_count
    )


def _convolve_by_winograd(clips: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Return `conv3d(clips, weight, padding=1)`, in the channels-last layout."""
    batch_size, in_channels, frame_count, height, width = clips.shape
    input_transform, weight_transform, output_transform = _compute_temporal_transforms(frame_count, clips.dtype)
    frames = clips.movedim(1, -1).reshape(batch_size, frame_count, -1)
    inputs = _FrameTransform.apply(input_transform, len(weight_transform), frames)
    kernels = torch.einsum("kt,oithw->kohwi", weight_transform, weight).contiguous().unbind()
    products = []
    for images, kernel in zip(inputs, kernels, strict=True):
        product = convolve(images.view(-1, height, width, in_channels).movedim(-1, 1), kernel.movedim(-1, 1))
        products.append(product.movedim(1, -1).reshape(*images.shape[:2], -1))
    (output,) = _FrameTransform.apply(output_transform, 1, *products)
    return output.view(batch_size, frame_count, height, width, -1).movedim(-1, 1)


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _compute_temporal_transforms(frame_count: int, dtype: torch.dtype) -> tuple[torch.Tensor, ...]:
    """Return the transforms of the input (7·tiles, frames), the kernel (7, 3) and the products (frames, 7·tiles)."""
    tile_input_transform, weight_transform, tile_output_transform = winograd.compute_transforms(_TILE_FRAMES)
    product_count, tile_count = len(weight_transform), -(-frame_count // _TILE_FRAMES)
    input_transform = np.zeros((product_count, tile_count, tile_count * _TILE_FRAMES + 2))
    output_transform = np.zeros((tile_count * _TILE_FRAMES, product_count, tile_count))
    for tile, start in enumerate(range(0, frame_count, _TILE_FRAMES)):
        input_transform[:, tile, start : start + product_count] = tile_input_transform
        output_transform[start : start + _TILE_FRAMES, :, tile] = tile_output_transform
    matrices = (
        input_transform[..., 1 : frame_count + 1].reshape(-1, frame_count),
        weight_transform,
        output_transform[:frame_count].reshape(frame_count, -1),
    )
    return tuple(torch.tensor(matrix, dtype=dtype) for matrix in matrices)


class _FrameTransform(torch.autograd.Function):
    """`(matrix @ cat(inputs, 1)).chunk(output_count, 1)` for a constant `matrix` and inputs (batch, rows, columns)."""

    @staticmethod
    def forward(ctx: Any, matrix: torch.Tensor, output_count: int, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.matrix, ctx.input_count = matrix, len(inputs)
        return _multiply_in_chunks(matrix, output_count, inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Gradients:
        if requires_plain_backward(gradients[0]):
            return None, None, *(ctx.matrix.T @ torch.cat(gradients, 1)).chunk(ctx.input_count, 1)
        return None, None, *_multiply_in_chunks(ctx.matrix.T, ctx.input_count, gradients)


def _multiply_in_chunks(
    matrix: torch.Tensor, output_count: int, inputs: Sequence[torch.Tensor]
) -> tuple[torch.Tensor, ...]:
    """Compute `_FrameTransform` on a few columns at a time, so that concatenating and splitting stay in the cache."""
    batch_size, _, column_count = inputs[0].shape
    outputs = tuple(
        matrix.new_empty(batch_size, len(matrix) // output_count, column_count) for _ in range(output_count)
    )
    step = min(column_count, max(1024, _CHUNK_COLUMNS // batch_size))
    product_buffer, input_buffer = (matrix.new_empty(batch_size, row_count, step) for row_count in matrix.shape)
    matrices = matrix.expand(batch_size, -1, -1)
    for start in range(0, column_count, step):
        sources = [tensor[..., start : start + step] for tensor in inputs]
        targets = [tensor[..., start : start + step] for tensor in outputs]
        size = sources[0].shape[2]
        source = torch.cat(sources, 1, out=input_buffer[..., :size]) if len(sources) > 1 else sources[0]
        if output_count == 1:
            torch.bmm(matrices, source, out=targets[0])
        else:
            product = torch.bmm(matrices, source, out=product_buffer[..., :size])
            for target, rows in zip(targets, product.chunk(output_count, 1), strict=True):
                target.copy_(rows)
    return outputs


class _PlanewiseConv3d(torch.autograd.Function):
    """In bf16, with a 2D weight gradient for each kernel plane. oneDNN's 3D one hangs or crashes on Intel's AMX."""

    @staticmethod
    def forward(ctx: Any, clips: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(clips, weight)
        return functional.conv3d(clips, weight.bfloat16(), padding=1)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Gradients:
        clips, weight = ctx.saved_tensors
        if not requires_plain_backward(gradient):
            gradient = gradient.contiguous(memory_format=torch.channels_last_3d)
        frame_count, planes = clips.shape[2], []
        for offset in (-1, 0, 1):
            plane = torch.zeros_like(weight[:, :, 0], dtype=torch.float32)
            start, stop = max(0, offset), frame_count + min(0, offset)
            for frames, frame_gradients in zip(clips.transpose(1, 2), gradient.transpose(1, 2), strict=True):
                if start < stop:
                    shifted_gradients = frame_gradients[start - offset : stop - offset]
                    plane = plane + conv2d_weight(frames[start:stop], plane.shape, shifted_gradients, padding=1)
            planes.append(plane)
        weight_gradient = torch.stack(planes, dim=2)
        if not ctx.needs_input_grad[0]:
            return None, weight_gradient
        transposed_weight = weight.bfloat16().flip(2, 3, 4).transpose(0, 1)
        return functional.conv3d(gradient, transposed_weight, padding=1), weight_gradient
