"""UNet3+ (Huang et al. 2020), without its classification-guided module.

E(i) and D(i) are the encoder's and the decoder's nodes at level i, and the deepest level has D = E. C and H are each a
3×3 convolution, batch norm and ReLU, and brackets concatenate channels. Equation 1 of the paper is:

    D(i) = H([ C(maxpool(E(k), 2^(i − k)))   for k < i,
               C(E(i)),
               C(upsample(D(k), 2^(k − i)))  for k > i ])
"""

import torch
from pydantic import PositiveInt, validate_call
from torch import nn
from torch.nn.functional import interpolate, max_pool2d

from medexp.models.layers import Depth, SegmentationHeads, UNetEncoder, create_conv_block


class UNet3Plus(nn.Module):
    """E(i) has `width`·2^i channels, and every C has `width`. With `deep_supervision`, every D(i) has a head."""

    @validate_call
    def __init__(
        self, classes: int, depth: Depth = 5, width: PositiveInt = 32, deep_supervision: bool = False, channels: int = 1
    ) -> None:
        super().__init__()
        encoder_widths = [width * 2**i for i in range(depth)]
        decoder_widths = [depth * width] * (depth - 1) + encoder_widths[-1:]
        self.encoder = UNetEncoder(channels, encoder_widths)
        self.branches = nn.ModuleDict(
            {
                f"{i}_from_{k}": create_conv_block(encoder_widths[k] if k <= i else decoder_widths[k], width)
                for i in range(depth - 1)
                for k in range(depth)
            }
        )
        self.nodes = nn.ModuleList(create_conv_block(depth * width, depth * width) for _ in range(depth - 1))
        self.heads = SegmentationHeads(decoder_widths, classes, deep_supervision)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        """Map `images` (batch, channels, height, width) to logits (batch, classes, height, width) for each head."""
        encoded = self.encoder(images)
        depth = len(encoded)
        decoded = {depth - 1: encoded[-1]}
        for i in reversed(range(depth - 1)):
            branches = [self.compute_branch(encoded[k] if k <= i else decoded[k], i, k) for k in range(depth)]
            decoded[i] = self.nodes[i](torch.cat(branches, dim=1))
        return self.heads([decoded[i] for i in range(depth)], images)

    def compute_branch(self, features: torch.Tensor, i: int, k: int) -> torch.Tensor:
        """Resample the `features` of level `k` to level `i`, and apply that branch's C."""
        if k < i:
            features = max_pool2d(features, 2 ** (i - k))
        elif k > i:
            features = interpolate(features, scale_factor=2 ** (k - i), mode="bilinear")
        return self.branches[f"{i}_from_{k}"](features)
