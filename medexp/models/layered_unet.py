"""The Layered UNet: a UNet3+ of every depth, nested as in UNet++.

Node X(i, j) is in row i, which has 1/2^i of the resolution, and in column j. H is a 3×3 convolution and ReLU. f is a
3×3 convolution, batch norm and ReLU, once or twice. Brackets concatenate channels. Equation 2 of the paper is:

    X(i, 0) = H(H(maxpool(X(i − 1, 0), 2)))
    X(i, j) = f([ H(maxpool(X(k, 0), 2^(i − k)))                   for k < i,
                  H([ H(X(i, k)) for k < j ]),
                  H(upsample(X(i + k + 1, j − k − 1), 2^(k + 1)))  for k < j ])

The paper prints k < i in the middle line, but its worked example of X(1, 3) uses k < j.
"""

from itertools import pairwise
from typing import Literal

import torch
from pydantic import PositiveInt, validate_call
from torch import nn
from torch.nn.functional import interpolate, max_pool2d, relu

from medexp.models.layers import Depth, SegmentationHeads, create_conv3x3, create_conv_block, pad_to_multiple

NodeIndex = tuple[int, int]
"""The row i and the column j."""


def count_channels(i: int, j: int, width: int) -> int:
    """Return the channel count of X(i, j). A decoder node concatenates i + 1 + j branches of `width` channels."""
    return width * 2**i if j == 0 else width * (i + j + 1)


def create_encoder_node(in_channels: int, out_channels: int) -> nn.Sequential:
    """Return the H(H(·)) of X(i, 0)."""
    return nn.Sequential(
        create_conv3x3(in_channels, out_channels),
        nn.ReLU(inplace=True),
        create_conv3x3(out_channels, out_channels),
        nn.ReLU(inplace=True),
    )


class DecoderNode(nn.Module):
    """X(i, j) for j > 0. Every H has `width` output channels, and f has `conv_count` convolutions."""

    def __init__(self, i: int, j: int, width: int, conv_count: int) -> None:
        super().__init__()
        self.i, self.j = i, j
        self.above = nn.ModuleList(create_conv3x3(count_channels(k, 0, width), width) for k in range(i))
        self.beside = nn.ModuleList(create_conv3x3(count_channels(i, k, width), width) for k in range(j))
        self.row = create_conv3x3(j * width, width)
        self.below = nn.ModuleList(create_conv3x3(count_channels(i + k + 1, j - k - 1, width), width) for k in range(j))
        self.f = create_conv_block(*[count_channels(i, j, width)] * (conv_count + 1))

    def forward(self, x: dict[NodeIndex, torch.Tensor]) -> torch.Tensor:
        """Compute equation 2 from the earlier nodes `x`, each (batch, channels, height / 2^row, width / 2^row)."""
        i, j = self.i, self.j
        above = [relu(self.above[k](max_pool2d(x[k, 0], 2 ** (i - k)))) for k in range(i)]
        row = relu(self.row(torch.cat([relu(self.beside[k](x[i, k])) for k in range(j)], dim=1)))
        below = [
            relu(self.below[k](interpolate(x[i + k + 1, j - k - 1], scale_factor=2 ** (k + 1), mode="bilinear")))
            for k in range(j)
        ]
        return self.f(torch.cat([*above, row, *below], dim=1))


class LayeredUNet(nn.Module):
    """The nodes X(i, j) with i + j < `depth`. X(0, depth − 1) predicts.

    Args:
        classes: The number of classes, including the background.
        depth: The number of rows.
        width: The channel count of X(0, 0) and of every branch.
        convs: The number of convolutions in f.
        deep_supervision: Whether all 2·(depth − 1) nodes of the top row and the last diagonal have a head.
        channels: The channel count of the input.
    """

    @validate_call
    def __init__(
        self,
        classes: int,
        depth: Depth = 5,
        width: PositiveInt = 32,
        convs: Literal[1, 2] = 2,
        deep_supervision: bool = True,
        channels: int = 1,
    ) -> None:
        super().__init__()
        self.depth = depth
        encoder_widths = [count_channels(i, 0, width) for i in range(depth)]
        self.encoder = nn.ModuleList(create_encoder_node(*pair) for pair in pairwise([channels, *encoder_widths]))

        # Diagonal by diagonal, so that every node comes after its inputs.
        self.decoder_indices = [(diagonal - j, j) for diagonal in range(1, depth) for j in range(1, diagonal + 1)]
        self.nodes = nn.ModuleDict({f"{i}_{j}": DecoderNode(i, j, width, convs) for i, j in self.decoder_indices})

        top_row = [(0, j) for j in range(depth - 1, 0, -1)]
        last_diagonal = [(i, depth - 1 - i) for i in range(1, depth)]
        self.supervised_indices = top_row + last_diagonal
        supervised_widths = [count_channels(i, j, width) for i, j in self.supervised_indices]
        self.heads = SegmentationHeads(supervised_widths, classes, deep_supervision)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        """Map `images` (batch, channels, height, width) to logits (batch, classes, height, width) for each head."""
        encoded = [self.encoder[0](pad_to_multiple(images, 2 ** (self.depth - 1)))]
        for i in range(1, self.depth):
            encoded.append(self.encoder[i](max_pool2d(encoded[i - 1], 2)))
        x = self.decode(*encoded)
        return self.heads([x[index] for index in self.supervised_indices], images)

    def decode(self, *encoded: torch.Tensor) -> dict[NodeIndex, torch.Tensor]:
        """Return every X(i, j), given the `encoded` X(i, 0) in the order of i."""
        x = {(i, 0): features for i, features in enumerate(encoded)}
        for i, j in self.decoder_indices:
            x[i, j] = self.nodes[f"{i}_{j}"](x)
        return x
