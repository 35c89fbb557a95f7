"""Histograms of a window's pixels, at three scales.

*Patterns* are joint histograms of a pixel's local binary pattern and its value (Sørensen et al., IEEE TMI 29(2), 2010).
*Scales* are histograms of the smoothed image, in which holes stand out from noise, and of its ratio to its
surroundings, which changes little with the depth of a breath. A feature is the root of a bin's share, so that the
distance between two windows is Hellinger's.
"""

import cv2
import numpy as np
from numba import njit

from medexp.tasks.texture.config import BINS, PATTERNS, RADII, SIGMAS

REACH = 8 * max(SIGMAS) + 1
"""A pixel's bins depend on nothing further away."""
_ROUNDING = 1e-9
# Values are shares of the mask's range. In the lung's, the finest bins are 25 and 15 HU wide, below −900 and −860 HU.
_PATTERN_EDGES = np.array([24, 49, 74, 99, 124, 154, 194, 254]) / 624 - _ROUNDING
_SCALE_EDGES = np.array([29, 44, 59, 74, 89, 104, 119, 134, 149, 164, 184, 214, 254, 324, 424]) / 624 - _ROUNDING
_RATIO_EDGES = np.exp([-0.5, -0.3, -0.17, -0.08, -0.03, 0.03, 0.08, 0.17, 0.3, 0.5])


def bins_of(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """(columns, rows, histograms): the feature that each pixel counts for in each, or −1 where it is masked.

    `values` are from 0 to 1 across the mask's range.
    """
    bins = []
    for radius in RADII:
        # Eight points on a wider circle would miss what lies between them.
        image = _smoothed(values, 0.375 * radius) if radius > 2 else values
        bins.append(patterns_of(image, radius) * (BINS["pattern"] // PATTERNS) + np.digitize(image, _PATTERN_EDGES))
    smooth = {sigma: _smoothed(values, sigma) for sigma in {*SIGMAS, *(2 * sigma for sigma in SIGMAS)}}
    bins += [np.digitize(smooth[sigma], _SCALE_EDGES) for sigma in SIGMAS]
    bins += [np.digitize((smooth[sigma] + 0.01) / (smooth[2 * sigma] + 0.01), _RATIO_EDGES) for sigma in SIGMAS]
    sizes = np.repeat(list(BINS.values()), [len(RADII), len(SIGMAS), len(SIGMAS)])
    features = np.stack(bins, axis=-1) + (sizes.cumsum() - sizes)
    return np.ascontiguousarray(np.where(mask[..., None], features, -1).swapaxes(0, 1), np.int16)


def patterns_of(image: np.ndarray, radius: int) -> np.ndarray:
    """How many of 8 points on a circle are no darker than its centre, or 9 if they are not one arc (Ojala 2002)."""
    brighter = []
    for angle in np.arange(8) * np.pi / 4:
        offsets = np.arange(-radius, radius + 1)
        across, down = (np.maximum(1 - np.abs(offsets - radius * f(angle)), 0) for f in (np.cos, np.sin))
        brighter.append(cv2.sepFilter2D(image, -1, across, down, borderType=cv2.BORDER_REFLECT) >= image - _ROUNDING)
    changes = np.count_nonzero(brighter != np.roll(brighter, 1, axis=0), axis=0)
    return np.where(changes <= 2, np.sum(brighter, axis=0), PATTERNS - 1)


def _smoothed(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)


@njit(cache=True, nogil=True)
def slide(bins: np.ndarray, ys: np.ndarray, xs: np.ndarray, size: int, n_features: int) -> np.ndarray:
    """(windows, features + 1), ending with the number of unmasked pixels. Windows lie as in `windows.slide`."""
    width, height, histograms = bins.shape
    counts, found = np.zeros(n_features + 1, np.int32), np.empty((len(ys), n_features + 1), np.float32)
    row, left, right = -1, 0, 0
    for index in range(len(ys)):
        y, x = ys[index] - size // 2, xs[index] - size // 2
        start, stop = max(x, 0), min(x + size, width)
        if ys[index] != row or not 0 <= start - left < size // 2 or start >= right or stop < right:
            counts[:] = 0
            row, left, right = ys[index], start, start
        while left < start or right < stop:
            sign = -1 if left < start else 1
            column = bins[left if sign < 0 else right]
            for pixel in range(max(y, 0), min(y + size, height)):
                if column[pixel, 0] >= 0:
                    counts[n_features] += sign
                    for histogram in range(histograms):
                        counts[column[pixel, histogram]] += sign
            left, right = (left + 1, right) if sign < 0 else (left, right + 1)
        share = np.float32(1 / max(counts[n_features], 1))
        for feature in range(n_features):
            found[index, feature] = np.sqrt(np.float32(counts[feature]) * share)
        found[index, n_features] = counts[n_features]
    return found
