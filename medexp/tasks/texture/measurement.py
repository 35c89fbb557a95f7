"""Measurement of labelled ROIs: from manifest entries and their image files to features and digests."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from medexp.console import map_with_bar
from medexp.data.probes import array_digest
from medexp.data.signatures import compute_signature
from medexp.errors import UserError, caught
from medexp.tasks.texture.axial import UNKNOWN_PLANE_MESSAGE
from medexp.tasks.texture.body import is_body_truncated
from medexp.tasks.texture.config import Features
from medexp.tasks.texture.entries import Entry, Survey, cut_window, open_source
from medexp.tasks.texture.features import find_regions
from medexp.tasks.texture.lungs import find_excluded_pixels
from medexp.tasks.texture.regions import RegionMap
from medexp.tasks.texture.resampling import ResampledSlice, choose_spacing

_AIR_MEDIAN_HU, _AIR_UPPER_HU = -990, -960
_AIR_KERNEL_PX = 5


class _Slice(NamedTuple):
    """What the ROIs of one slice share."""

    hu: np.ndarray
    digest: str
    signature: str
    region_map: RegionMap | None
    """None for an ROI that is a whole image."""


def measure_rois(
    entries: Sequence[Entry], size: int, config: Features, training_range_mm: Sequence[float] = ()
) -> dict[Entry, Survey | UserError]:
    """Return each entry's survey or error. `size` is the window's side for the entries that have none of their own.

    Pixels are resampled into `training_range_mm`, if that is given.
    """
    by_source = defaultdict(list)
    for entry in entries:
        by_source[entry.path, entry.extras.spacing_mm, bool(entry.centre)].append(entry)

    def measure_source(entries: list[Entry]) -> dict[Entry, Survey | UserError]:
        source = caught(partial(_Source, config=config, size=size, training_range_mm=training_range_mm), entries[0])
        if isinstance(source, UserError):
            return dict.fromkeys(entries, source)
        return {entry: caught(source.measure_roi, entry) for entry in sorted(entries, key=_get_frame)}

    parts = map_with_bar("Reading ROIs", measure_source, [*by_source.values()])
    return {entry: survey for part in parts for entry, survey in part.items()}


def _get_frame(entry: Entry) -> int:
    return entry.extras.frame or 0


class _Source:
    """The image file of `entry`, for all entries that read it in the same way. It caches the most recent slice."""

    def __init__(self, entry: Entry, config: Features, size: int, training_range_mm: Sequence[float]) -> None:
        self._volume, self._config, self._size = open_source(entry), config, size
        self._target_mm = choose_spacing(self._volume.spacing_mm, training_range_mm)
        self._slices: dict[int, _Slice] = {}
        self._filtered: tuple[np.ndarray, ResampledSlice] | None = None

    def measure_roi(self, entry: Entry) -> Survey:
        volume, size = self._volume, entry.get_size(self._volume.scan.geometry, self._size)
        index, y, x = entry.locate_centre(volume)
        if index not in self._slices:
            self._slices, self._filtered = {index: self._read_slice(index, bool(entry.centre))}, None
        hu, digest, signature, region_map = self._slices[index]
        if region_map:
            scale = np.divide(self._target_mm, volume.spacing_mm).max() if self._target_mm and volume.spacing_mm else 1
            reach = int(size * scale) // 2 + 2
            box = np.s_[max(y - reach, 0) : y + reach + 1, max(x - reach, 0) : x + reach + 1]
            excluded = find_excluded_pixels(region_map, box)
        else:
            excluded = np.zeros(hu.shape, bool)
        if self._filtered is None or not np.array_equal(excluded, self._filtered[0]):
            self._filtered = excluded, ResampledSlice(hu, excluded, self._config, volume.spacing_mm, self._target_mm)
        features, lung = self._filtered[1].compute_features(np.array([y]), np.array([x]), size)
        # Digests identify stored runs, so they are those of the stored pixels wherever the frames are axial.
        if volume.is_stored_axially and entry.centre:
            pixels = cut_window(volume.restore_frame(hu), *entry.centre, size)
        else:
            pixels = cut_window(hu, x, y, size)
        return Survey(
            digest=array_digest(pixels),
            source=digest,
            signature=signature,
            size=size,
            lung=lung[0],
            features=tuple(features[0]),
            patient=volume.scan.patient,
            spacing_mm=volume.spacing_mm,
            measured_spacing_mm=self._target_mm,
            is_spacing_corrected=volume.is_spacing_corrected,
            slice_shape=hu.shape if entry.centre else None,
            is_air=not entry.centre and _is_pure_air(hu, self._config),
        )

    def _read_slice(self, index: int, is_whole_slice: bool) -> _Slice:
        volume = self._volume
        hu = volume.read_slice(index)
        region_map = find_regions(hu, self._config, volume.spacing_mm) if is_whole_slice else None
        if region_map and volume.shape[0] > 1 and not volume.is_oriented and is_body_truncated(region_map.anatomy):
            raise UserError(UNKNOWN_PLANE_MESSAGE)
        digest = array_digest(volume.restore_frame(hu) if volume.is_stored_axially else hu)
        return _Slice(hu, digest, compute_signature(hu), region_map)


def _is_pure_air(hu: np.ndarray, config: Features) -> bool:
    """Return whether the pixels of the ROI `hu` that are not tissue have neither parenchyma nor vessels."""
    smoothed = cv2.blur(hu, (_AIR_KERNEL_PX,) * 2)
    is_dark = (smoothed <= config.mask_hu[1]).view(np.uint8)
    interior = cv2.erode(is_dark, np.ones((2 * _AIR_KERNEL_PX - 1,) * 2, np.uint8)).view(bool)
    if not interior.any():
        return False
    return bool(np.median(hu[interior]) < _AIR_MEDIAN_HU and np.percentile(smoothed[interior], 99) < _AIR_UPPER_HU)
