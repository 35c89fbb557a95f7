"""UNet++ (Zhou et al. 2018).

H is two 3×3 convolutions with batch norm and ReLU, U is a 2×2 transposed convolution, and brackets concatenate
channels. Equation 1 of the paper is:

    X(i, 0) = H(maxpool(X(i − 1, 0), 2))
    X(i, j) = H([ X(i, k) for k < j,  U(X(i + 1, j − 1)) ])
"""

import torch
from pydantic import PositiveInt, validate_call
from torch import nn

from medexp.models.layers import Depth, SegmentationHeads, UNetEncoder, create_conv_block


class UNetPlusPlus(nn.Module):
    """Row i has `width`·2^i channels. X(0, depth − 1) predicts, and `deep_supervision` adds the other X(0, j > 0)."""

    @validate_call
    def __init__(
        self, classes: int, depth: Depth = 5, width: PositiveInt = 32, deep_supervision: bool = False, channels: int = 1
    ) -> None:
        super().__init__()
        widths = [width * 2**i for i in range(depth)]
        self.encoder = UNetEncoder(channels, widths)
        self.decoder_indices = [(i, j) for j in range(1, depth) for i in range(depth - j)]
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(widths[i + 1], widths[i], 2, stride=2) for i, _ in self.decoder_indices
        )
        self.nodes = nn.ModuleList(
            create_conv_block((j + 1) * widths[i], widths[i], widths[i]) for i, j in self.decoder_indices
        )
        self.heads = SegmentationHeads([width] * (depth - 1), classes, deep_supervision)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        """Map `images` (batch, channels, height, width) to logits (batch, classes, height, width) for each head."""
        x = {(i, 0): features for i, features in enumerate(self.encoder(images))}
        for (i, j), upsample, node in zip(self.decoder_indices, self.ups, self.nodes, strict=True):
            x[i, j] = node(torch.cat([*(x[i, k] for k in range(j)), upsample(x[i + 1, j - 1])], dim=1))
        return self.heads([x[0, j] for j in range(len(self.encoder) - 1, 0, -1)], images)
