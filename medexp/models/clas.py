"""CLAS (Wei et al. 2020): a 3D UNet that never pools time, with heads for segmentation and bidirectional motion.

The layers follow the authors' code. Feature maps are (batch, channels, frames, height, width). The losses, which are
equations 1 to 6 of the paper, are in `medexp.tasks.echo.losses`.
"""

from itertools import pairwise

import torch
from pydantic import PositiveInt, validate_call
from torch import nn
from torch.nn import functional

# At the paper's width of 32, the encoder has 32, 64, 128, 256, 256, 256 channels and the decoder 128, 64, 32, 32, 32.
_ENCODER_WIDTH_FACTORS = (1, 2, 4, 8, 8, 8)
_DECODER_WIDTH_FACTORS = (4, 2, 1, 1, 1)


class ConvBlock3d(nn.Module):
    """Two 3×3×3 convolutions, each with batch norm and ReLU. They have no bias, which batch norm would cancel."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv3d(count, out_channels, 3, padding=1, bias=False) for count in (in_channels, out_channels)
        )
        self.norms = nn.ModuleList(nn.BatchNorm3d(out_channels) for _ in self.convs)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            features = functional.relu(norm(conv(features)), inplace=True)
        return features


def upsample_frames(features: torch.Tensor) -> torch.Tensor:
    """Double the height and width of each frame of `features` by bilinear interpolation."""
    frames = features.transpose(1, 2).flatten(0, 1)
    upsampled = functional.interpolate(frames, scale_factor=2, mode="bilinear", align_corners=True)
    return upsampled.to(features.dtype).unflatten(0, (-1, features.shape[2])).transpose(1, 2)


class CLAS(nn.Module):
    """`classes` includes the background, and `width` is the channel count of the first level."""

    takes_clips = True

    @validate_call
    def __init__(self, classes: int, width: PositiveInt = 32) -> None:
        super().__init__()
        encoder_widths = [width * factor for factor in _ENCODER_WIDTH_FACTORS]
        self.encoder = nn.ModuleList(ConvBlock3d(*pair) for pair in pairwise([1, *encoder_widths]))

        self.decoder = nn.ModuleList()
        *skip_widths, previous_width = encoder_widths
        for factor in _DECODER_WIDTH_FACTORS:
            self.decoder.append(ConvBlock3d(previous_width + skip_widths.pop(), width * factor))
            previous_width = width * factor

        # A linear layer over the channels is a 1×1×1 convolution.
        self.segmentation = nn.Linear(width, classes)
        # The motion head starts near zero motion. `offset` is its bias, which is added in fp32 under autocast.
        self.motion = nn.Conv3d(width, 4, 3, padding=1, bias=False)
        self.motion.register_parameter("offset", nn.Parameter(torch.zeros(4, 1, 1)))
        nn.init.normal_(self.motion.weight, std=1e-5)

    def forward(self, clips: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Segment `clips` (batch, frames, height, width), and estimate the motion between adjacent frames.

        Returns:
            Logits (batch, frames, classes, height, width).
            Flows (batch, frames − 1, 4, height, width): x and y of the forward field, then of the backward field, in
            grid units, where the image spans −1 to 1.
        """
        height, width = clips.shape[-2:]
        multiple = 2 ** len(self.decoder)
        padded = functional.pad(clips, (0, -width % multiple, 0, -height % multiple), mode="replicate")

        skips = [self.encoder[0](padded.unsqueeze(1))]
        for block in self.encoder[1:]:
            skips.append(block(functional.max_pool3d(skips[-1], (1, 2, 2))))
        features = skips.pop()
        for block in self.decoder:
            features = block(torch.cat([upsample_frames(features), skips.pop()], dim=1))

        logits = self.segmentation(features.movedim(1, -1)).movedim(-1, 2).to(clips.dtype)
        flows = self.motion(features).transpose(1, 2).to(clips.dtype) + self.motion.get_parameter("offset")
        return logits[..., :height, :width].contiguous(), flows[..., :height, :width].contiguous()[:, :-1]
