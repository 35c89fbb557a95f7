"""UNet (Ronneberger et al. 2015), with padded convolutions and batch norm."""

import torch
from pydantic import PositiveInt, validate_call
from torch import nn

from medexp.models.layers import Depth, SegmentationHeads, UNetEncoder, create_conv_block


class UNet(nn.Module):
    """Level i has `width`·2^i channels. With `deep_supervision`, every decoder level has a head."""

    @validate_call
    def __init__(
        self, classes: int, depth: Depth = 5, width: PositiveInt = 32, deep_supervision: bool = False, channels: int = 1
    ) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(depth)]
        self.encoder = UNetEncoder(channels, widths)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * count, count, 2, stride=2) for count in widths[:-1])
        self.nodes = nn.ModuleList(create_conv_block(2 * count, count, count) for count in widths[:-1])
        self.heads = SegmentationHeads(widths[:-1], classes, deep_supervision)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        """Map `images` (batch, channels, height, width) to logits (batch, classes, height, width) for each head."""
        *skips, features = self.encoder(images)
        decoded: list[torch.Tensor] = []
        for level in reversed(range(len(skips))):
            features = self.nodes[level](torch.cat([skips[level], self.ups[level](features)], dim=1))
            decoded.insert(0, features)
        return self.heads(decoded, images)
