"""The connected air-filled regions of one axial CT slice, and the measurements that distinguish lung from gas."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from medexp.tasks.texture.body import Anatomy, label_components

AIRWAY_RADIUS_MM = 15
"""The upper bound for the trachea, the main bronchi and the oesophagus."""
_TYPICAL_PIXEL_MM = 0.5**0.5
_MIN_AREA_MM2 = 30
_PARTIAL_VOLUME_MM = 2.5
"""The width of a region's margin, in which the wall raises the values."""
_SMOOTHING_MM = 1.0
_GAS_MEDIAN_HU, _GAS_UPPER_HU = -945, -935
"""Upper bounds for the median and the 80th percentile of gas. Scatter raises it above the air outside the patient."""
_PLAIN_LUNG_HU, _FOAM_HU, _AERATED_HU = -915, -820, -750
_MIN_VESSEL_CONTRAST_HU, _MIN_VESSEL_COUNT, _MAX_AREA_PER_VESSEL_MM2 = 60, 3, 1000
_THICK_WALL_PX, _MAX_THIN_WALL_FRACTION = 9, 0.4
_BULLA_WALL_MM, _MIN_BULLA_CONTACT_FRACTION = 3, 0.4
_MIN_HEMITHORAX_AREA_MM2, _HEMITHORAX_FRACTION, _MIN_LUNG_WIDTH_FRACTION = 4000, 0.55, 0.2
_MIN_TABLE_WIDTH_MM, _MAX_TABLE_ASPECT = 180, 0.35

Box = tuple[slice, slice]


class Region(NamedTuple):
    label: int
    area_mm2: float
    radius_mm: float
    """The radius of the largest inscribed circle, with vessels counted as part of the region."""
    median_hu: float
    is_gas: bool
    """It has no parenchyma: it is a bulla, an airway, gastrointestinal gas, or air or foam outside the patient."""
    is_parenchyma: bool
    """It is aerated and has vessels. A region may be neither gas nor parenchyma."""
    resembles_bulla: bool = False
    """It is gas that a thin wall separates from lung, or that fills one side of the chest."""


class RegionMap:
    """The regions of the slice `hu`, as the label image `labels`. They are measured only on request."""

    def __init__(self, hu: np.ndarray, anatomy: Anatomy, spacing_mm: tuple[float, float] | None) -> None:
        self.hu, self.anatomy = hu, anatomy
        self.pixel_mm = float(np.sqrt(np.prod(spacing_mm))) if spacing_mm else _TYPICAL_PIXEL_MM
        self._air = anatomy.inside | anatomy.ambiguous

    @cached_property
    def labels(self) -> np.ndarray:
        return label_components(self._air)

    @cached_property
    def _areas_mm2(self) -> np.ndarray:
        return np.bincount(self.labels[self._air], minlength=1) * self.pixel_mm**2

    @property
    def label_count(self) -> int:
        return len(self._areas_mm2)

    def is_plain_lung(self, box: Box) -> bool:
        """Return whether `box` contains a single region that is too dense for gas. This labels only `box`."""
        air = np.ascontiguousarray(self._air[box])
        if self.anatomy.ambiguous[box].any() or label_components(air).max() != 1:
            return False
        return bool(np.count_nonzero(self.hu[box][air] > _PLAIN_LUNG_HU) > np.count_nonzero(air) / 2)

    def list_labels(self, box: Box = np.s_[:, :]) -> list[int]:
        """Return the labels of the regions that intersect `box` and are large enough to be measured."""
        is_present = np.bincount(self.labels[box].ravel(), minlength=self.label_count) > 0
        return [int(label) for label in np.flatnonzero(is_present & (self._areas_mm2 >= _MIN_AREA_MM2))]

    def smooth(self, box: Box = np.s_[:, :]) -> np.ndarray:
        """Return the Gaussian-filtered values in `box`."""
        return np.asarray(cv2.GaussianBlur(self.hu[box], (0, 0), _SMOOTHING_MM / self.pixel_mm))

    def measure_regions(self) -> list[Region]:
        """Return the measurements of all regions."""
        regions = [self.measure_region(label) for label in self.list_labels()]
        return list(self._mark_bullae(regions)) if any(region.is_gas for region in regions) else regions

    def measure_region(self, label: int) -> Region:
        """Return the measurements of one region. `resembles_bulla` depends on the others, and is not set."""
        box, mask = self._crop(label, _THICK_WALL_PX)
        contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        filled = mask.astype(np.uint8)
        # Vessels are filled in. The diaphragm inside a lung base, or the patient inside a ring of air, is not.
        holes = [c for c in contours if cv2.contourArea(c) * self.pixel_mm**2 < np.pi * (AIRWAY_RADIUS_MM / 2) ** 2]
        for hole in holes:
            cv2.drawContours(filled, [hole], 0, [1], cv2.FILLED)
        depth_mm = cv2.distanceTransform(np.pad(filled, 1), cv2.DIST_L2, 3)[1:-1, 1:-1] * self.pixel_mm
        radius_mm = float(depth_mm.max())
        core, smoothed = depth_mm >= min(_PARTIAL_VOLUME_MM + self.pixel_mm, 0.7 * radius_mm), self.smooth(box)
        values = smoothed[core]
        low_hu, median_hu, high_hu = np.percentile(values[:: 1 + values.size // 2000], [16, 50, 80])
        is_bright = smoothed > median_hu + max(_MIN_VESSEL_CONTRAST_HU, 4 * (median_hu - low_hu))
        required_count = max(_MIN_VESSEL_COUNT, values.size * self.pixel_mm**2 / _MAX_AREA_PER_VESSEL_MM2)
        has_vessels = bool(_count_interior_blobs(is_bright, core) >= required_count)

        is_air = median_hu < _GAS_MEDIAN_HU and (high_hu < _GAS_UPPER_HU or self.anatomy.ambiguous[box][mask].any())
        is_gas = not has_vessels and (is_air or (median_hu < _FOAM_HU and self._is_table(box, filled.view(bool))))
        is_parenchyma = has_vessels and median_hu < _AERATED_HU
        area_mm2 = float(self._areas_mm2[label])
        return Region(label, area_mm2, radius_mm, float(median_hu), bool(is_gas), bool(is_parenchyma))

    def _crop(self, label: int, margin_px: int) -> tuple[Box, np.ndarray]:
        """Return the bounding box of a region, extended by `margin_px`, and the region's mask in that box."""
        mask = self.labels == label
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        box = np.s_[max(y - margin_px, 0) : y + height + margin_px, max(x - margin_px, 0) : x + width + margin_px]
        return box, np.ascontiguousarray(mask[box])

    def _is_table(self, box: Box, mask: np.ndarray) -> bool:
        """Return whether `mask` is wider and flatter than a lung, or has a wall that is thinner than a chest wall."""
        _, _, width, height = cv2.boundingRect(mask.view(np.uint8))
        if width * self.pixel_mm >= _MIN_TABLE_WIDTH_MM and height <= _MAX_TABLE_ASPECT * width:
            return True
        tissue = ~self._air[box] & ~self.anatomy.outside[box]
        kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_THICK_WALL_PX,) * 2)
        is_thick = cv2.morphologyEx(tissue.view(np.uint8), cv2.MORPH_OPEN, kernel).view(bool)
        mask = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, kernel).view(bool)  # vessels are not wall
        wall = _dilate(mask, 1) & ~mask
        edge_length = sum(np.count_nonzero(line) for line in (mask[0], mask[-1], mask[:, 0], mask[:, -1]))
        thin_length = np.count_nonzero(wall & ~_dilate(is_thick, 1))
        return bool(thin_length > _MAX_THIN_WALL_FRACTION * (np.count_nonzero(wall) + edge_length))

    def _mark_bullae(self, regions: list[Region]) -> Iterator[Region]:
        """Yield `regions`, with `resembles_bulla` set for the gas regions."""
        lung_labels = [region.label for region in regions if not region.is_gas]
        _, _, body_width, body_height = cv2.boundingRect((~self.anatomy.outside).view(np.uint8))
        wall_px = max(1, round(_BULLA_WALL_MM / self.pixel_mm))
        for region in regions:
            if not region.is_gas:
                yield region
                continue
            box, mask = self._crop(region.label, wall_px + 1)
            outline = mask & _dilate(~mask, 1)
            contact = _dilate(np.isin(self.labels[box], lung_labels), wall_px) & outline
            _, _, width, height = cv2.boundingRect(mask.view(np.uint8))
            fills_hemithorax = (
                region.area_mm2 >= _MIN_HEMITHORAX_AREA_MM2
                and height >= _HEMITHORAX_FRACTION * body_height
                and _MIN_LUNG_WIDTH_FRACTION * body_width <= width <= _HEMITHORAX_FRACTION * body_width
            )
            adjoins_lung = contact.sum() > _MIN_BULLA_CONTACT_FRACTION * outline.sum()
            yield region._replace(resembles_bulla=bool(fills_hemithorax or adjoins_lung))


def _count_interior_blobs(is_bright: np.ndarray, core: np.ndarray) -> int:
    """Count the components of `is_bright` that lie within `core`. Folds of a gut wall reach beyond it."""
    count, blobs = cv2.connectedComponents((is_bright | ~core).view(np.uint8))
    return int(count - 1 - np.count_nonzero(np.bincount(blobs[~core])))


def _dilate(mask: np.ndarray, radius_px: int) -> np.ndarray:
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius_px + 1,) * 2)
    return np.asarray(cv2.dilate(mask.view(np.uint8), kernel).view(bool))
