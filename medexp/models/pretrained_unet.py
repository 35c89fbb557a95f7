"""A UNet with a pretrained timm encoder and a feature pyramid decoder."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, validate_call
from torch import nn
from torch.nn import functional

from medexp.models.backbones import Pretrained
from medexp.models.feature_pyramid import PyramidDecoder, PyramidEncoder
from medexp.models.layers import create_conv3x3, create_conv_block, pad_to_multiple


class PretrainedUNet(nn.Module):
    """The decoder ends at stride 2, and a sub-pixel convolution (`cells`) restores the full resolution.

    Args:
        classes: The number of classes, including the background.
        backbone: The name of a timm model.
        pretrained: Whether to load the backbone's published weights, or a file of weights.
        widths: The decoder's channel counts at strides 2, 4, 8 and so on.
        detail: The channel count of a full-resolution branch, or 0 for none. It preserves the edges of thin
            structures, which the backbone's first strided convolution loses.
        channels: The channel count of the input.
    """

    @validate_call
    def __init__(
        self,
        classes: int,
        backbone: str,
        pretrained: Pretrained,
        widths: Annotated[list[PositiveInt], Field(min_length=2, max_length=5)],
        detail: NonNegativeInt,
        channels: int = 1,
    ) -> None:
        super().__init__()
        strides = [2 ** (level + 1) for level in range(len(widths))]
        self.encoder = PyramidEncoder(backbone, pretrained, strides, channels)
        self.decoder = PyramidDecoder(self.encoder.widths, widths)
        self.cells = nn.Conv2d(widths[0], 4 * (detail or classes), 1)
        self.detail: nn.Module | None = None
        self.head: nn.Module = nn.Identity()
        if detail:
            self.detail = nn.Sequential(create_conv3x3(channels, detail), nn.BatchNorm2d(detail))
            self.head = nn.Sequential(create_conv_block(detail, detail), nn.Conv2d(detail, classes, 1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Map `images` (batch, channels, height, width) to logits (batch, classes, height, width)."""
        return self.decode(images, self.encode(images))

    def encode(self, images: torch.Tensor) -> list[torch.Tensor]:
        """Return the encoder's feature maps, the finest first, after padding `images` to halve exactly."""
        return list(self.encoder(pad_to_multiple(images, 2 ** len(self.encoder.widths))))

    def decode(self, images: torch.Tensor, feature_maps: list[torch.Tensor]) -> torch.Tensor:
        """Return the logits of `images` from their `feature_maps`."""
        height, width = images.shape[-2:]
        features = functional.pixel_shuffle(self.cells(self.decoder(feature_maps)), 2)[..., :height, :width]
        if self.detail is not None:
            features = functional.relu(features + self.detail(images), inplace=True)
        return self.head(features).to(images.dtype).contiguous()
