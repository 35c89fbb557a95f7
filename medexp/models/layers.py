"""Layers that several segmentation networks share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import nn
from torch.nn import functional

Depth = Annotated[int, Field(strict=True, ge=2, le=7)]
"""The number of resolution levels of a UNet."""


def create_conv3x3(in_channels: int, out_channels: int) -> nn.Conv2d:
    """Return a 3×3 convolution with a bias and zero padding, initialized for a ReLU (He et al. 2015)."""
    conv = nn.Conv2d(in_channels, out_channels, 3, padding=1)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    assert conv.bias is not None
    nn.init.zeros_(conv.bias)
    return conv


def create_conv_block(*channel_counts: int) -> nn.Sequential:
    """Return a 3×3 convolution, batch norm and ReLU from each of `channel_counts` to the next."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(channel_counts):
        layers += [create_conv3x3(in_channels, out_channels), nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def pad_to_multiple(images: torch.Tensor, multiple: int) -> torch.Tensor:
    """Repeat the last row and column of 4D `images` until `multiple` divides their height and width."""
    height, width = images.shape[-2:]
    return functional.pad(images, (0, -width % multiple, 0, -height % multiple), mode="replicate")


class UNetEncoder(nn.ModuleList):
    """Two convolutions with batch norm and ReLU at each level, and 2×2 max pooling between levels."""

    def __init__(self, in_channels: int, widths: Sequence[int]) -> None:
        super().__init__(
            create_conv_block(previous, width, width) for previous, width in pairwise([in_channels, *widths])
        )

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        """Return the feature map of each level, the finest first, after padding `images` to halve exactly."""
        feature_maps = [self[0](pad_to_multiple(images, 2 ** (len(self) - 1)))]
        for level in range(1, len(self)):
            feature_maps.append(self[level](functional.max_pool2d(feature_maps[-1], 2)))
        return feature_maps


class SegmentationHeads(nn.ModuleList):
    """A 1×1 convolution to `classes` logits for each supervised node of a decoder.

    `node_widths` are the channel counts of those nodes. The first node predicts, and has the full resolution. The
    others get a head only with `deep_supervision`.
    """

    def __init__(self, node_widths: Sequence[int], classes: int, deep_supervision: bool) -> None:
        super().__init__(
            nn.Conv2d(width, classes, 1) for width in (node_widths if deep_supervision else node_widths[:1])
        )

    def forward(self, nodes: Sequence[torch.Tensor], images: torch.Tensor) -> list[torch.Tensor]:
        """Return logits with the size and dtype of `images`: of every head in training, else of the first."""
        padded_size, (height, width) = nodes[0].shape[-2:], images.shape[-2:]
        outputs = []
        for index in range(len(self) if self.training else 1):
            # With so few channels, channels-last kernels do not vectorize.
            logits = self[index](nodes[index]).to(images.dtype).contiguous()
            if logits.shape[-2:] != padded_size:
                logits = functional.interpolate(logits, padded_size, mode="bilinear")
            outputs.append(logits[..., :height, :width])
        return outputs
