"""Masks of named segments, which each file numbers independently and which may overlap."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medexp.errors import UserError, some
from medexp.masks.alignment import Box

_SLICER_FIELD = re.compile(r"Segment(\d+)_(Name|LabelValue|Layer):=(.*)")


@dataclass(frozen=True)
class Mask:
    """A label map, with the meaning that its file gives each value."""

    values: np.ndarray
    """(slices, rows, columns)."""
    names: dict[int, str] = field(default_factory=dict)
    """The segment name of each value. Empty for a plain label map."""
    overlaps: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """Each value that marks an intersection, with the values of the segments that intersect there."""
    has_slice_positions: bool = True
    """Whether the file says which image frame each slice belongs to."""


class SegmentMerger:
    """Merges binary segments into one label map. Each intersection of segments gets a value of its own."""

    def __init__(self, shape: tuple[int, ...], names: dict[int, str]) -> None:
        self._values, self._names = np.zeros(shape, np.uint16), names
        self._value_by_members: dict[tuple[int, ...], int] = {(value,): value for value in names}
        self._members_by_value: dict[int, tuple[int, ...]] = {value: (value,) for value in names}

    def add_segment(self, value: int, box: Box, region: np.ndarray) -> None:
        """Add the voxels of segment `value`, where the boolean `region` has the shape of `box`."""
        view = self._values[box]
        if not view[region].any():
            view[region] = value
            return
        previous, inverse = np.unique(view[region], return_inverse=True)
        view[region] = np.array([self._get_union_value(old, value) for old in previous.tolist()])[inverse]

    def get_mask(self, frame: int | None = None) -> Mask:
        """Return the merged label map, or only its slice `frame`."""
        values = self._values if frame is None else self._values[frame : frame + 1]
        overlaps = {value: members for value, members in self._members_by_value.items() if len(members) > 1}
        return Mask(values.astype(np.min_scalar_type(int(values.max()))), self._names, overlaps)

    def _get_union_value(self, previous: int, value: int) -> int:
        members = tuple(sorted({*self._members_by_value.get(previous, ()), value}))
        if members not in self._value_by_members:
            self._value_by_members[members] = union_value = max(self._members_by_value) + 1
            self._members_by_value[union_value] = members
        return self._value_by_members[members]


class SlicerSegment(NamedTuple):
    name: str
    layer: int
    label_value: int | None
    """`None` before Slicer 4.11, where each segment is the non-zero voxels of its own layer."""


def read_slicer_segments(path: Path) -> list[SlicerSegment]:
    """Return the segments that 3D Slicer lists in the NRRD header of `path`. Other files have none."""
    if path.suffix.lower() not in (".nrrd", ".nhdr"):
        return []
    fields: dict[int, dict[str, str]] = {}
    with path.open("rb") as file:
        for line in takewhile(bytes.strip, file):
            if match := _SLICER_FIELD.match(line.decode(errors="replace")):
                fields.setdefault(int(match[1]), {})[match[2]] = match[3].strip()
    return [
        SlicerSegment(
            entry.get("Name", ""),
            int(entry.get("Layer", 0 if "LabelValue" in entry else index)),
            int(entry["LabelValue"]) if "LabelValue" in entry else None,
        )
        for index, entry in sorted(fields.items())
    ]


def merge_slicer_layers(layers: np.ndarray, segments: Sequence[SlicerSegment]) -> Mask:
    """Return one label map for `layers` (slices, rows, columns, layers).

    A segment keeps its `label_value` unless a segment in another layer has already taken it.
    """
    names: dict[int, str] = {}
    for segment in segments:
        free_values = (value for value in count(segment.label_value or 1) if value not in names)
        names[next(free_values)] = segment.name
    if layers.shape[3] == 1 and list(names) == [segment.label_value for segment in segments]:
        mask = Mask(layers[..., 0], names)
        is_declared = bool(np.isin(layers, [0, *names]).all())
    else:
        merger, voxel_count = SegmentMerger(layers.shape[:3], names), 0
        for value, segment in zip(names, segments, strict=True):
            if segment.layer < layers.shape[3]:
                layer = layers[..., segment.layer]
                region = layer > 0 if segment.label_value is None else layer == segment.label_value
                merger.add_segment(value, np.s_[:, :, :], region)
                voxel_count += int(np.count_nonzero(region))
        mask, is_declared = merger.get_mask(), voxel_count == np.count_nonzero(layers)
    if not is_declared:
        raise UserError(
            f"its mask has voxels that belong to none of the segments in its header ({some(names.values())}); "
            "save it again from 3D Slicer, or as a label map without the Segment fields"
        )
    return mask
