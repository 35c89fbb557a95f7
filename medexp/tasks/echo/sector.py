"""The ultrasound sector of a clip: where it lies in the frame, and at which side its vertex is.

Networks see every clip with the vertex, and so the transducer and the ventricle's apex, at the top.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import cv2
import numpy as np

from medexp.data.placement import Turn
from medexp.data.scan import Geometry

Side = Literal["top", "bottom", "left", "right"]

TURN_TO_TOP: dict[Side, Turn] = {
    "top": Turn(),
    "bottom": Turn(flipped=(1,)),
    "left": Turn((0, 2, 1)),
    "right": Turn((0, 2, 1), (1,)),
}
"""The flip or transposition of (frames, rows, columns) that moves each side to the top. Sideways images are transposed
and not rotated, because they typically come from a library that stores (x, y) in place of (rows, columns)."""

_GRID_PX = 96
_BACKGROUND_TOLERANCE = 0.006
"""As a fraction of the intensity range."""
_MIN_AREA_FRACTION = 0.1
_MIN_SYMMETRY_IOU = 0.85
_MAX_VERTEX_WIDTH, _MIN_ARC_WIDTH = 0.34, 0.42
"""Fractions of the sector's full width, at 1/12 of its depth from either end."""


class Sector(NamedTuple):
    vertex_side: Side
    box: tuple[slice, slice]
    """The bounding box, as rows and columns."""
    box_fraction: float
    """The area of `box` over that of the frame."""


def detect_sector(frames: np.ndarray) -> Sector | None:
    """Return the sector of `frames` (frames, rows, columns), or None if they show none, as after tight cropping."""
    step = max(min(frames.shape[1:]) // _GRID_PX, 1)
    for foreground in _generate_foregrounds(frames[:: max(len(frames) // 4, 1), ::step, ::step]):
        if (hull := _find_largest_hull(foreground)) is None:
            continue
        start, end = hull.min(axis=0), hull.max(axis=0)
        polygon = np.rint((hull - start) / (end - start) * (_GRID_PX - 1)).astype(np.int32)
        shape = cv2.fillPoly(np.zeros((_GRID_PX, _GRID_PX), np.uint8), [polygon], (1,))
        for side, turn in TURN_TO_TOP.items():
            if _has_vertex_at_top(turn.apply(shape[None])[0]):
                x, y, width, height = cv2.boundingRect(_restore_tips(foreground, hull))
                rows, columns = slice(y * step, (y + height) * step), slice(x * step, (x + width) * step)
                return Sector(side, (rows, columns), frames[0, rows, columns].size / frames[0].size)
    return None


def get_vertex_side(sector: Sector | None) -> Side:
    """Return the side of the sector's vertex. An image without a sector is taken as apex-up."""
    return sector.vertex_side if sector else "top"


def turn_geometry(geometry: Geometry, turn: Turn) -> Geometry:
    """Return the geometry of frames after `turn`, one of `TURN_TO_TOP`."""
    if turn.order == Turn().order:
        return geometry
    return replace(
        geometry,
        width=geometry.height,
        height=geometry.width,
        spacing_mm=geometry.spacing_mm and geometry.spacing_mm[::-1],
        stated_aspect=1 / geometry.stated_aspect,
    )


def _generate_foregrounds(frames: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the pixels that vary in time, which include dark parts of the sector, then those unlike the border."""
    yield np.ptp(frames, axis=0) > 0
    image = frames.mean(axis=0)
    background = np.median(np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]))
    yield np.abs(image - background) > _BACKGROUND_TOLERANCE * np.ptp(image)


def _find_largest_hull(foreground: np.ndarray) -> np.ndarray | None:
    """Return the (x, y) vertices of the largest region's convex hull. Opening removes annotations and ECG traces."""
    opened = cv2.morphologyEx(foreground.astype(np.uint8), cv2.MORPH_OPEN, _create_kernel(foreground))
    contours = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if not contours:
        return None
    hull = cv2.convexHull(max(contours, key=cv2.contourArea))
    return hull.reshape(-1, 2) if cv2.contourArea(hull) > _MIN_AREA_FRACTION * foreground.size else None


def _restore_tips(foreground: np.ndarray, hull: np.ndarray) -> np.ndarray:
    """Return the `foreground` in and next to `hull`, which includes the vertex and corners that opening removed."""
    region = cv2.fillPoly(np.zeros(foreground.shape, np.uint8), [hull], (1,))
    return np.asarray(cv2.dilate(region, _create_kernel(foreground), iterations=2) * foreground)


def _create_kernel(foreground: np.ndarray) -> np.ndarray:
    return np.ones((2 * (min(foreground.shape) // 64) + 1,) * 2, np.uint8)


def _has_vertex_at_top(shape: np.ndarray) -> bool:
    """Whether a convex `shape` that fills its array is symmetric, pointed at the top and blunt at the bottom."""
    depth = len(shape) // 12
    if shape[depth].mean() >= _MAX_VERTEX_WIDTH or shape[-1 - depth].mean() <= _MIN_ARC_WIDTH:
        return False
    return bool((shape & shape[:, ::-1]).sum() > _MIN_SYMMETRY_IOU * (shape | shape[:, ::-1]).sum())
