"""From Hounsfield units to the features of windows: the median filter, the mask, grey levels and gradients."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np

from medexp.machine import cores
from medexp.tasks.texture import histograms, windows
from medexp.tasks.texture.body import anatomy_of
from medexp.tasks.texture.config import Features
from medexp.tasks.texture.regions import RegionMap
from medexp.tasks.texture.windows import Planes, runs_of

_WINDOWS_A_TASK = 4096


class Filtered:
    """A slice, or an ROI that came already cut. Edges are reflected for filtering.

    In a slice, the air around the patient is masked too: it has the values of severe emphysema.
    """

    def __init__(self, hu: np.ndarray, config: Features, is_slice: bool = True) -> None:
        self._config, (low, high) = config, config.mask_hu
        self.hu = cv2.medianBlur(hu.astype(np.float32), config.median) if config.median > 1 else hu.astype(np.float32)
        self.mask = (self.hu >= low) & (self.hu <= high)
        self.anatomy = anatomy_of(self.hu) if is_slice else None
        if self.anatomy:
            self.mask &= ~self.anatomy.outside

    def _planes(self, box: tuple[slice, slice]) -> Planes:
        (low, high), count = self._config.mask_hu, self._config.levels
        hu, mask = self.hu[box].astype(float), self.mask[box]
        levels = np.where(mask, np.minimum((hu - low) * count // (high - low), count - 1), -1).astype(np.int16)
        dx, dy = (cv2.Sobel(hu, -1, *order, scale=1 / 8, borderType=cv2.BORDER_REFLECT) for order in ((1, 0), (0, 1)))
        # Like a pair or a run, a gradient stops at masked pixels, or it would measure vessels and the chest wall.
        gradients = np.where(cv2.erode(mask.view(np.uint8), np.ones((3, 3))), np.sqrt(dx**2 + dy**2), -1)
        values, levels, gradients = (np.ascontiguousarray(p.T) for p in (hu - (low + high) / 2, levels, gradients))
        return Planes(values, levels, gradients, runs_of(levels))

    def _slider(self, box: tuple[slice, slice], size: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        if self._config.kind == "statistics":
            return partial(windows.slide, self._planes(box), size=size, n_levels=self._config.levels)
        low, high = self._config.mask_hu
        bins = histograms.bins_of(np.clip((self.hu[box].astype(float) - low) / (high - low), 0, 1), self.mask[box])
        return partial(histograms.slide, bins, size=size, n_features=len(self._config.names))

    def features(self, ys: np.ndarray, xs: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """(windows, features) around these pixels, and the share of each window that is in the mask."""
        if not len(ys):
            return np.empty((0, len(self._config.names))), np.empty(0)
        are_statistics = self._config.kind == "statistics"
        reach = size // 2 + (1 if are_statistics else histograms.REACH)
        top, left = (max(int(places.min()) - reach, 0) for places in (ys, xs))
        slide = self._slider(np.s_[top : ys.max() + reach + 1, left : xs.max() + reach + 1], size)
        cuts = range(_WINDOWS_A_TASK, len(ys), _WINDOWS_A_TASK)
        parts = np.split(ys.astype(np.int64) - top, cuts), np.split(xs.astype(np.int64) - left, cuts)
        with ThreadPoolExecutor(min(cores(), len(cuts) + 1)) as pool:
            found = np.concatenate([*pool.map(slide, *parts)])
        if are_statistics:
            found[:, 0] += sum(self._config.mask_hu) / 2
        return found[:, :-1], found[:, -1] / size**2


def find_regions(hu: np.ndarray, config: Features, spacing_mm: tuple[float, float] | None) -> RegionMap:
    """Return the air-filled regions of the axial slice `hu`, after the median filter of `config`."""
    image = Filtered(hu, config)
    assert image.anatomy
    return RegionMap(image.hu, image.anatomy, spacing_mm)
