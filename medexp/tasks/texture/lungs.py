"""Selection of the regions that are lung, in one axial slice or across the slices of a volume.

Only measurements are kept from each slice, so memory use is independent of the size of the volume. No rule depends on
the direction of the slice axis.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from medexp.tasks.texture.regions import AIRWAY_RADIUS_MM, Box, Region, RegionMap

_MIN_LUNG_AREA_MM2 = 100
_SAME_DENSITY_HU, _MIN_CONTINUITY = 25, 0.7
_MIN_CONTACT_FRACTION, _MIN_OVERLAP = 0.3, 0.6
_MIN_AIRWAY_LENGTH_IN_RADII = 3
_MAX_BOWEL_FRACTION, _MAX_STOMACH_FRACTION = 0.1, 0.4
_AIR_HU, _DARK_HU = -980, -900
_TYPICAL_SLICE_SPACING_MM = 2.5

Key = tuple[int, int]
"""A slice index and the label of a region in that slice."""


class Selection(NamedTuple):
    """The labels of a `RegionMap` that are lung, and those that are gas. Small regions may be in neither."""

    lung_labels: list[int]
    gas_labels: list[int]

    def create_masks(self, region_map: RegionMap) -> tuple[np.ndarray, np.ndarray]:
        """Return the lung mask, and the mask of the pixels that no window may count: gas and the surrounding air."""
        lungs, gas = (np.zeros(region_map.labels.shape, bool) for _ in range(2))
        for mask, labels in ((lungs, self.lung_labels), (gas, self.gas_labels)):
            for label in labels:
                mask |= region_map.labels == label
        return lungs, gas | (region_map.anatomy.outside & ~lungs)


class _Overlap(NamedTuple):
    """The intersection of a region with `other`, in an adjacent slice."""

    other: Key
    area_mm2: float
    is_same_gas: bool
    """The region is gas, and `other` is as dark there, so no diaphragm lies between them."""


class LungSelector:
    """Collects consecutive slices with `add_slice`, and then decides all of them with `select_lungs`."""

    def __init__(self, slice_spacing_mm: float | None = None) -> None:
        self._slice_spacing_mm = slice_spacing_mm or _TYPICAL_SLICE_SPACING_MM
        self._regions: dict[Key, Region] = {}
        self._overlaps: dict[Key, list[_Overlap]] = defaultdict(list)
        self._previous: RegionMap | None = None
        self._slice_count = 0

    def add_slice(self, region_map: RegionMap) -> None:
        """Measure the regions of the next slice, and their overlaps with those of the previous one."""
        self._regions |= {(self._slice_count, region.label): region for region in region_map.measure_regions()}
        if self._previous:
            self._add_overlaps(self._previous, region_map)
        self._previous, self._slice_count = region_map, self._slice_count + 1

    def _add_overlaps(self, previous: RegionMap, current: RegionMap) -> None:
        shared = (previous.labels > 0) & (current.labels > 0)
        codes = previous.labels[shared].astype(np.int64) * current.label_count + current.labels[shared]
        values: list[np.ndarray] = []
        for code, pixel_count in zip(*np.unique(codes, return_counts=True), strict=True):
            previous_label, label = divmod(int(code), current.label_count)
            keys = (self._slice_count - 1, previous_label), (self._slice_count, label)
            if not all(key in self._regions for key in keys):
                continue
            for side in (0, 1):
                region, is_same_gas = self._regions[keys[side]], False
                if region.is_gas and not self._regions[keys[1 - side]].is_gas:
                    values = values or [previous.smooth()[shared], current.smooth()[shared]]
                    own, other = (
                        values[s][codes == code] < region.median_hu + _SAME_DENSITY_HU for s in (side, 1 - side)
                    )
                    is_same_gas = bool((own & other).sum() > _MIN_CONTINUITY * own.sum())
                area_mm2 = float(pixel_count * current.pixel_mm**2)
                self._overlaps[keys[side]].append(_Overlap(keys[1 - side], area_mm2, is_same_gas))

    def select_lungs(self) -> list[Selection]:
        """Return the selection for each slice."""
        gas = {key for key, region in self._regions.items() if region.is_gas}
        gas -= {key for group in self._group_regions(gas) if self._is_bulla(group) for key in group}
        gas |= {key for key in self._regions if self._is_gas_cap(key, gas)}
        groups = list(self._group_regions(self._regions.keys() - gas, _MIN_CONTACT_FRACTION))
        largest_mm2 = max(map(self._sum_areas, groups), default=0)
        for group in groups if self._slice_count > 1 else ():
            if self._is_bowel(group, largest_mm2):
                gas.update(group)
        selections = [Selection([], []) for _ in range(self._slice_count)]
        for (index, label), region in self._regions.items():
            if (index, label) in gas:
                selections[index].gas_labels.append(label)
            elif region.area_mm2 >= _MIN_LUNG_AREA_MM2:
                selections[index].lung_labels.append(label)
        return selections

    def _sum_areas(self, keys: Iterable[Key]) -> float:
        return sum(self._regions[key].area_mm2 for key in keys)

    def _group_regions(self, keys: Collection[Key], min_fraction: float = 0) -> Iterator[list[Key]]:
        """Yield the 3D components of the regions `keys`. A connection needs `min_fraction` of the smaller region."""
        remaining = set(keys)
        while remaining:
            group = [remaining.pop()]
            for key in group:
                neighbours = remaining.intersection(
                    other
                    for other, area_mm2, _ in self._overlaps[key]
                    if area_mm2 >= min_fraction * min(self._regions[k].area_mm2 for k in (key, other))
                )
                remaining -= neighbours
                group.extend(neighbours)
            yield group

    def _is_bulla(self, group: list[Key]) -> bool:
        """Return whether a 3D component of gas belongs to a lung. An airway also opens into one, but is a tube."""
        regions, indices = [self._regions[key] for key in group], [index for index, _ in group]
        radius_mm = max(region.radius_mm for region in regions)
        is_narrow = radius_mm <= AIRWAY_RADIUS_MM
        length_mm = (max(indices) - min(indices)) * self._slice_spacing_mm
        if is_narrow and length_mm > _MIN_AIRWAY_LENGTH_IN_RADII * radius_mm:
            return False
        if sum(region.area_mm2 for region in regions if region.resembles_bulla) > self._sum_areas(group) / 2:
            return True
        if is_narrow and (min(indices) == 0 or max(indices) == self._slice_count - 1):
            return False  # an airway whose length the volume does not cover
        contact_mm2 = sum(
            overlap.area_mm2
            for key in group
            for overlap in self._overlaps[key]
            if overlap.is_same_gas or (self._has_same_outline(key, overlap) and self._is_lung_section(overlap.other))
        )
        return contact_mm2 >= _MIN_CONTACT_FRACTION * max(region.area_mm2 for region in regions)

    def _is_bowel(self, group: list[Key], largest_mm2: float) -> bool:
        """Return whether a 3D component is gas that scatter or bowel content has raised to the values of lung.

        It is much smaller than the largest component, whose regions' areas sum to `largest_mm2`, and lacks parenchyma.
        """
        regions, area_mm2 = [self._regions[key] for key in group], self._sum_areas(group)
        parenchyma_mm2 = sum(r.area_mm2 for r in regions if r.is_parenchyma and r.median_hu > _AIR_HU)
        dark_mm2 = sum(
            r.area_mm2 for r in regions if not (r.is_parenchyma or r.resembles_bulla) and r.median_hu < _DARK_HU
        )
        max_fraction = _MAX_STOMACH_FRACTION if dark_mm2 > 0.8 * area_mm2 else _MAX_BOWEL_FRACTION
        return area_mm2 < max_fraction * largest_mm2 and parenchyma_mm2 < area_mm2 / 2

    def _has_same_outline(self, key: Key, overlap: _Overlap) -> bool:
        """Return whether `overlap` is most of both regions. The stomach lies below only a part of a lung."""
        return overlap.area_mm2 >= _MIN_OVERLAP * max(self._regions[k].area_mm2 for k in (key, overlap.other))

    def _is_lung_section(self, key: Key) -> bool:
        """Return whether a region has vessels, or has the outline and the density of one in an adjacent slice."""
        region = self._regions[key]
        return region.is_parenchyma or (
            not region.is_gas
            and any(
                self._has_same_outline(key, overlap)
                and abs(self._regions[overlap.other].median_hu - region.median_hu) < _SAME_DENSITY_HU
                for overlap in self._overlaps[key]
            )
        )

    def _is_gas_cap(self, key: Key, gas: set[Key]) -> bool:
        """Return whether a region is the end of a collection of `gas`, raised to lung values by partial volume."""
        region = self._regions[key]
        covered_mm2 = sum(overlap.area_mm2 for overlap in self._overlaps[key] if overlap.other in gas)
        return not region.is_gas and covered_mm2 >= _MIN_OVERLAP * region.area_mm2 and not self._is_lung_section(key)


def select_slice_lungs(region_map: RegionMap) -> Selection:
    """Return the selection for a slice that has no adjacent slices."""
    selector = LungSelector()
    selector.add_slice(region_map)
    return selector.select_lungs()[0]


def find_excluded_pixels(region_map: RegionMap, box: Box) -> np.ndarray:
    """Return the mask of the pixels that no window may count. It is valid only in `box`, which saves measurements."""
    if region_map.is_plain_lung(box):
        return region_map.anatomy.outside
    labels = region_map.list_labels(box)
    has_gas = any(region_map.measure_region(label).is_gas for label in labels)
    return (select_slice_lungs(region_map) if has_gas else Selection(labels, [])).create_masks(region_map)[1]
