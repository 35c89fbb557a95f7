"""Volumes of the left ventricle by Simpson's method: 20 discs along the axis from mid-base to the apex."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

from medexp.tasks.echo.structures import ATRIUM, CAVITY, MYOCARDIUM

DISCS = 20
_WIDEST_BASE = 0.4
"""Of the cavity's outline. A longer opening in the wall is a fault of the mask."""


class Profile(NamedTuple):
    """One view of the cavity in one phase. Points are (row, column), in pixels."""

    length: float
    diameters: np.ndarray
    """At the middle of each disc, from the base."""
    base: np.ndarray
    apex: np.ndarray


def profile(labels: np.ndarray, spacing: tuple[float, float]) -> Profile:
    """Lengths are in the unit of `spacing`, which is along x and y. Without a cavity they are 0."""
    labels, scale = np.pad(labels, 1), np.array(spacing[::-1])
    cavity = labels == CAVITY
    if not cavity.any():
        return Profile(0.0, np.zeros(DISCS), np.zeros(2), np.zeros(2))
    outline = max(find_contours(cavity, 0.5), key=len)[:-1]
    ends = _base_of(outline, labels)
    outline, base = outline * scale, ends.mean(axis=0) * scale
    apex = _apex_of(outline, base)
    length = float(np.linalg.norm(apex - base))
    across, step = np.array([apex[1] - base[1], base[0] - apex[0]]) / length, scale.min() / 2
    offsets = np.arange(-(reach := np.linalg.norm(outline - base, axis=1).max()), reach + step, step)
    centres = base + np.outer((np.arange(DISCS) + 0.5) / DISCS, apex - base)
    points = (centres[:, None] + offsets[:, None] * across) / scale
    inside = ndimage.map_coordinates(cavity.view(np.uint8), np.moveaxis(points, -1, 0), float, order=1)
    return Profile(length, inside.sum(axis=1) * step, base / scale - 1, apex / scale - 1)


def _base_of(outline: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The two ends of the mitral opening: the stretch of the outline that has no wall, towards the atrium."""
    outside = np.max([labels[tuple(side(outline).astype(int).T)] for side in (np.floor, np.ceil)], axis=0)
    for is_open in (outside != MYOCARDIUM, outside == ATRIUM):
        if is_open.any() and not is_open.all():
            order = np.roll(np.arange(len(outline)), -int(is_open.argmin()))
            stretches, count = ndimage.label(is_open[order])
            runs = [order[stretches == number] for number in range(1, count + 1)]
            best = max(runs, key=lambda run: (np.count_nonzero(outside[run] == ATRIUM), len(run)))
            if len(best) <= _WIDEST_BASE * len(outline) and (ATRIUM in outside[best] or ATRIUM not in labels):
                return np.asarray(outline[best[[0, -1]]])
    # A cavity that is walled in, or has no wall, opens towards the atrium, or else away from the probe.
    towards = (
        np.argwhere(labels == ATRIUM).mean(axis=0) - outline.mean(axis=0) if ATRIUM in labels else np.array([1, 0])
    )
    depth = outline @ towards
    return np.asarray(outline[depth >= depth.max() - 0.03 * np.ptp(depth)].mean(axis=0, keepdims=True))


def _apex_of(outline: np.ndarray, base: np.ndarray) -> np.ndarray:
    """The farthest point. Many are nearly as far, so the direction is their mean, and not one pixel's."""
    distances = np.linalg.norm(outline - base, axis=1)
    weights = np.maximum(distances - 0.98 * distances.max(), 0)
    direction = weights @ (outline - base)
    if np.linalg.norm(direction) < 0.9 * weights @ distances:  # a cavity so flat that its corners are the farthest
        return np.asarray(outline[distances.argmax()])
    direction /= np.linalg.norm(direction)
    return np.asarray(base + direction * ((outline - base) @ direction).max())


def volume_ml(first: Profile, second: Profile, length: float) -> float:
    """Of elliptic discs along an axis of this length. One view twice is single-plane."""
    return float(np.pi / 4 * (first.diameters @ second.diameters) * length / DISCS / 1000)


def measures(views: Mapping[str, Sequence[Profile]], in_mm: bool) -> dict[str, float]:
    """Return EDV and ESV in ml, and EF as a fraction, from each view's profiles at ED and ES.

    Biplane names have no prefix, and require two `views` and `in_mm`. `single_plane_` names use the four-chamber view
    if there is one. Each phase has its own axis length, that of the longer view. Names that start with `camus_` use
    the longest axis for both phases, as CAMUS's stated EF does; this ignores shortening, and so underestimates EF.
    """
    planes = {"": list(views.values())} if len(views) == 2 and in_mm else {}
    planes["single_plane_"] = [views[max(views)]] * 2
    values: dict[str, float] = {}
    for plane, view_pair in planes.items():
        phases = list(zip(*view_pair, strict=True))
        phase_lengths = [max(view.length for view in phase) for phase in phases]
        for prefix, lengths in ((plane, phase_lengths), (f"camus_{plane}", [max(phase_lengths)] * 2)):
            edv, esv = (volume_ml(a, b, length) for (a, b), length in zip(phases, lengths, strict=True))
            values |= {f"{prefix}edv_ml": edv, f"{prefix}esv_ml": esv} if in_mm else {}
            # A failed prediction stays in the scores: without a cavity at ED, EF is 0.
            values[f"{prefix}ef"] = max(1 - esv / edv, -1.0) if edv else 0.0
    return values
