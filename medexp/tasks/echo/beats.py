"""Finding the heartbeats in a curve of the cavity's area."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage

_LEAST_SWING = 0.4
"""Of the curve's range. The pause in diastole, and noise, turn back by less."""
_MARGIN = 2
"""A turn within so many frames of the clip's end may be just where the clip was cut."""
_MIN_REVERSAL = 0.15
"""Of the curve's range. A reversal of this size confirms a turn at exactly `_MARGIN` frames from the clip's end."""
_DIASTOLIC_BAND, _MIN_DIASTOLIC_FRACTION = 0.25, 0.22
"""In a whole cycle the area stays in the top quarter of its range for a quarter of the frames or more."""
_MIN_CYCLE_FRAME_COUNT = 16
"""About half a second at 30 frames a second."""


class Beat(NamedTuple):
    ed: int
    es: int
    systoles: int
    """The number of whole systoles, or 1 if the clip otherwise reaches both ED and ES. With 0,
    `ed` and `es` are only the ends of the clip's largest change of area."""


def extremes(areas: np.ndarray) -> list[int]:
    """The frames of the largest and smallest areas, in turn. One stray frame makes none."""
    steady = ndimage.median_filter(areas, 3, mode="nearest")
    least, found, rising, high, low = _LEAST_SWING * np.ptp(steady), list[int](), None, 0, 0
    for frame, area in enumerate(steady):
        high, low = frame if area > steady[high] else high, frame if area < steady[low] else low
        if rising is not False and area < steady[high] - least:
            found, rising, low = [*found, high], False, frame
        elif rising is not True and area > steady[low] + least:
            found, rising, high = [*found, low], True, frame
    if rising is None:
        return []
    found.append(high if rising else low)
    # The median flattens a peak, so each is looked for again beside where it was found.
    signs = [1 if (len(found) - index) % 2 == rising else -1 for index in range(len(found))]
    starts = [max(frame - 1, 0) for frame in found]
    return [
        start + int((sign * areas[start : frame + 2]).argmax())
        for start, frame, sign in zip(starts, found, signs, strict=True)
    ]


def stretches(areas: np.ndarray) -> list[tuple[int, int]]:
    """ED and ES of each swing in which the heart only fills, and then of each in which it only empties.

    What lies before the first and after the last is less than a swing.
    """
    swings = list(pairwise(extremes(areas)))
    return [(b, a) for a, b in swings if areas[a] < areas[b]] + [(a, b) for a, b in swings if areas[a] > areas[b]]


def usual_beat(areas: np.ndarray) -> Beat | None:
    """Return the whole systole with the median change of area, so that one early or missed beat does not decide.

    A clip without one still reaches ED and ES if it holds a whole diastole, or one cycle from ED to ED.
    """
    turns = extremes(areas)
    swings = list(pairwise(turns))
    whole = [(a, b) for a, b in swings if _is_turning_point(areas, a) and _is_turning_point(areas, b)]
    if systoles := [(a, b) for a, b in whole if areas[a] > areas[b]]:
        ed, es = sorted(systoles, key=lambda beat: areas[beat[1]] / areas[beat[0]])[len(systoles) // 2]
        return Beat(ed, es, len(systoles))
    if not swings:
        return None
    widest = max(whole or swings, key=lambda swing: np.ptp(areas[list(swing)]))
    es, ed = sorted(widest, key=lambda frame: areas[frame])
    return Beat(ed, es, int(bool(whole) or _is_single_cycle(areas, turns)))


def _is_turning_point(areas: np.ndarray, frame: int) -> bool:
    """Whether the extremum at `frame` is one of the heart's, and not merely where the clip was cut."""
    return all(
        len(side) > _MARGIN or (len(side) == _MARGIN and abs(side - areas[frame]).max() > _MIN_REVERSAL * np.ptp(areas))
        for side in (areas[:frame], areas[frame + 1 :])
    )


def _is_single_cycle(areas: np.ndarray, turns: list[int]) -> bool:
    """Whether `areas` run from ED to the next ED, as in an ECG-triggered loop, and not from mid-systole."""
    if len(areas) < _MIN_CYCLE_FRAME_COUNT or len(turns) != 3 or not _is_turning_point(areas, turns[1]):
        return False
    is_diastolic = areas >= areas.max() - _DIASTOLIC_BAND * np.ptp(areas)
    return bool(is_diastolic[turns[::2]].all() and is_diastolic.mean() >= _MIN_DIASTOLIC_FRACTION)
