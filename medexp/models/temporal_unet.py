"""A pretrained 2D UNet with temporal context, for clips from end-diastole (ED) to end-systole (ES)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from medexp.models.pretrained_unet import PretrainedUNet


class TemporalUNet(nn.Module):
    """`PretrainedUNet`, whose arguments it takes, with three kinds of temporal context.

    - A second input channel is the mean of the two nearest frames, which averages the speckle noise.
    - The mean of the ED and ES features is added to every frame's coarser levels, as a wall may be visible in only one.
    - The logits of the frames between ED and ES are smoothed with the kernel (1, 2, 1) / 4.

    All three are symmetric in time, so a heart that does not move gets an EF of 0. Training segments only ED and ES.
    """

    takes_clips = learns_from_ends = True

    def __init__(self, classes: int, **unet_arguments: Any) -> None:
        super().__init__()
        self.unet = PretrainedUNet(classes, channels=2, **unet_arguments)
        self.context = nn.ModuleList(nn.Conv2d(width, width, 1, bias=False) for width in self.unet.encoder.widths[1:])
        for weight in self.context.parameters():
            nn.init.zeros_(weight)

    def forward(self, clips: torch.Tensor, only_ends: bool = False) -> tuple[torch.Tensor, None]:
        """Map `clips` (batch, frames, height, width) to logits (batch, frames, classes, height, width), and no flows.

        With `only_ends`, the logits are those of the first and the last frame.
        """
        last_index = clips.shape[1] - 1
        indices = [0, last_index] if only_ends else list(range(last_index + 1))
        frame_count = len(indices)
        neighbor_pairs = [_find_nearest_frames(index, last_index) for index in indices]
        before, after = (_select_frames(clips, neighbors) for neighbors in zip(*neighbor_pairs, strict=True))
        images = torch.stack([_select_frames(clips, indices), (before + after) / 2], dim=2).flatten(0, 1)

        feature_maps = self.unet.encode(images)
        for level, context in enumerate(self.context, 1):
            features = feature_maps[level]
            ed_es_mean = (features[::frame_count] + features[frame_count - 1 :: frame_count]) / 2
            features = features.unflatten(0, (-1, frame_count)) + context(ed_es_mean)[:, None]
            feature_maps[level] = features.flatten(0, 1)

        logits = self.unet.decode(images, feature_maps).unflatten(0, (-1, frame_count))
        if frame_count > 3:
            smoothed = (logits[:, :-2] + 2 * logits[:, 1:-1] + logits[:, 2:]) / 4
            logits = torch.cat([logits[:, :1], smoothed, logits[:, -1:]], dim=1)
        return logits, None


def _find_nearest_frames(index: int, last_index: int) -> tuple[int, int]:
    """Return the two frames nearest to `index`. In a clip of three frames or fewer, a frame is its own neighbor."""
    if last_index <= 2:
        return index, index
    return index - 1 if index > 0 else 2, index + 1 if index < last_index else index - 2


def _select_frames(clips: torch.Tensor, indices: Sequence[int]) -> torch.Tensor:
    """Return `clips[:, indices]` without copying `indices` to the device, which would synchronize a GPU."""
    return torch.stack([clips[:, index] for index in indices], dim=1)
