"""From a stack to what a network sees: windowed to 8 bits, and stretched to a square."""

import numpy as np

from medexp.errors import UserError
from medexp.masks.resizing import squared
from medexp.tasks.segmentation.config import Preprocessing

PERCENTILES = (0.5, 99.9)
_SAMPLE = 1_000_000
_LEAST_GREY_LEVELS = 20


def window_of(voxels: np.ndarray, given: tuple[float, float] | None) -> tuple[float, float]:
    """The `given` window, or nearly the stack's whole range, less the lowest value, which scanners pad with."""
    step = int(np.ceil(np.sqrt(voxels.size / _SAMPLE)))
    sample = voxels[:, ::step, ::step]
    inside = sample[sample > sample.min()]
    low, high = map(float, np.percentile(inside, PERCENTILES)) if inside.size else (0.0, 0.0)
    if low == high:
        low, high = float(voxels.min()), float(voxels.max())
    if given and 255 * (min(high, given[1]) - max(low, given[0])) < _LEAST_GREY_LEVELS * (given[1] - given[0]):
        raise UserError(
            f"its values, {low:g} to {high:g}, are nearly one grey in dataset.window=[{given[0]:g},{given[1]:g}]"
        )
    return given or (low, high)


def to_grey(voxels: np.ndarray, given: tuple[float, float] | None) -> np.ndarray:
    low, high = window_of(voxels, given)
    grey = np.empty(voxels.shape, np.uint8)
    for index, pixels in enumerate(voxels):
        grey[index] = np.rint(np.clip((pixels - low) * (255 / (high - low)), 0, 255))
    return grey


def to_input(grey: np.ndarray, part: slice, config: Preprocessing, in_volume: bool = True) -> np.ndarray:
    """(slices, channels, size, size): a part of a stack, each slice between its neighbours.

    The stack's ends repeat. So does every slice that is not `in_volume`, as an image on its own does.
    """
    offsets = np.arange(-config.neighbours, config.neighbours + 1) * in_volume
    wanted = np.clip(np.arange(len(grey))[part, None] + offsets, 0, len(grey) - 1)
    return np.asarray(squared(grey[wanted.min() : wanted.max() + 1], config.size)[wanted - wanted.min()])
