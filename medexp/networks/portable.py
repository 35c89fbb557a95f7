"""What the tasks' exported networks share."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import ndimage
from torch import nn

RESIZING = (
    "to `size` × `size`, whatever its shape, with Pillow's `Image.resize` and `BILINEAR`, which smooths what it shrinks"
)
ENLARGING = "bilinearly to the image's own size, with its edges kept as its edges (torch's `align_corners=False`)."
READING = (
    "Read the image as grey values in which brighter is more: apply DICOM's modality LUT, invert MONOCHROME1, "
    "and take the luminance of colours."
)


class Around(nn.Module):
    """A model with the steps on either side of it, as one module that gives a tuple."""

    def __init__(self, model: nn.Module, steps: Callable[..., tuple[torch.Tensor, ...]]) -> None:
        super().__init__()
        self.model, self._steps = model, steps
        self.eval()

    def forward(self, first: torch.Tensor, second: torch.Tensor | None = None) -> tuple[torch.Tensor, ...]:
        return self._steps(self.model, first, *([] if second is None else [second]))


def blobs(*shape: int) -> np.ndarray:
    """Three inputs of this shape, with grey values from 0 to 255 and structure to respond to."""
    noise = np.random.default_rng(0).standard_normal((3, *shape))
    smooth = ndimage.gaussian_filter(noise, shape[-1] / 40, axes=(-2, -1))
    return np.asarray(np.rint((smooth - smooth.min()) * (255 / np.ptp(smooth))))
