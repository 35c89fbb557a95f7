"""Telling blended edges (antialiasing, interpolation, JPEG) from classes, and mapping them to the class colours.

A class fills a region, or at least forms a continuous line. A blended value is scattered along edges, between other
values. Colours are packed as in `medexp.masks.config`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np

from medexp.errors import UserError, some
from medexp.masks.config import COLOUR, value_text

_MIN_CONTRAST = 32
"""Between class colours whose blends can be resolved."""
_MIN_VOLUME_CONTRAST = 64
"""Lower values in a volume are label numbers."""
_COLOUR_TOLERANCE = 8
"""How far JPEG moves the colour of a flat region, in each channel."""
_MAX_THIN_CLASSES = 40
_MIN_INTERIOR_PIXELS, _MIN_INTERIOR_FRACTION = 4, 0.1
_MIN_LINE_CONTINUITY = 0.8
_MAX_STRAY_FRACTION = 0.005
"""A single value on fewer of the edge pixels is a stray label or a tiny class."""
_MAX_JPEG_OUTLIER_FRACTION, _MAX_UNEXPLAINED_FRACTION = 0.005, 0.1
_MAX_LINE_FRACTION, _MAX_PEAK_FRACTION = 0.4, 0.45
"""Of the blended pixels: those of one continuous colour, and those in one eighth of the range of blends."""
_MIN_HISTOGRAM_BINS = 8
_MIN_SPIKE_RATIO, _MIN_WALL_WIDTH_PX = 2, 1.15
"""A wall's colour is that many times as frequent as any blend, in edges of at least that width."""
_NEIGHBOUR_OFFSETS = [(row, column) for row in range(3) for column in range(3) if (row, column) != (1, 1)]


class Neighbourhood(NamedTuple):
    """Pixel counts of one mask value, by what its eight in-plane neighbours hold."""

    pixels: int
    interior: int
    """All neighbours have the same value."""
    continuous: int
    """At least two have, as in a line."""
    mixed: int
    """The neighbours have at least two other values."""


def may_be_blended(colours: Collection[int], is_picture: bool) -> bool:
    """Return whether a mask with these `colours` needs `measure_neighbourhoods`."""
    return max(colours) >= (_MIN_CONTRAST if is_picture else _MIN_VOLUME_CONTRAST) and not set(colours) <= {0, 255}


def measure_neighbourhoods(mask: np.ndarray, pixel_counts: Mapping[int, int]) -> dict[int, Neighbourhood]:
    """Return the `Neighbourhood` of each value of `mask` (slices, rows, columns), given its `pixel_counts`."""
    values = np.array(sorted(pixel_counts))
    edge_counts, kernel = np.zeros((3, len(values)), np.int64), np.ones((3, 3), np.uint8)
    for pixels in mask:
        pixels = np.ascontiguousarray(pixels, pixels.dtype if pixels.itemsize <= 2 else np.float64)
        rows, columns = np.nonzero(cv2.dilate(pixels, kernel) != cv2.erode(pixels, kernel))
        padded, centre = np.pad(pixels, 1, mode="edge"), pixels[rows, columns]
        neighbours = np.stack([padded[rows + row, columns + column] for row, column in _NEIGHBOUR_OFFSETS])
        is_same = neighbours == centre
        others = np.where(is_same, np.nan, neighbours)
        is_mixed = np.fmin.reduce(others) != np.fmax.reduce(others)
        indices = np.searchsorted(values, centre)
        for counts, selected in zip(edge_counts, (slice(None), is_same.sum(axis=0) < 2, is_mixed), strict=True):
            counts += np.bincount(indices[selected], minlength=len(values))
    return {
        value: Neighbourhood(pixel_counts[value], pixel_counts[value] - edge, pixel_counts[value] - isolated, mixed)
        for value, edge, isolated, mixed in zip(values.tolist(), *edge_counts.tolist(), strict=True)
    }


class BlendAnalysis:
    """The colours of a data set's masks, divided into those that fill a region somewhere and the thin rest."""

    def __init__(self, masks: Iterable[Mapping[int, Neighbourhood]]) -> None:
        by_colour, solid = defaultdict(list), set()
        for neighbourhoods in masks:
            for colour, counts in neighbourhoods.items():
                by_colour[colour].append(counts)
                if counts.interior >= max(_MIN_INTERIOR_PIXELS, _MIN_INTERIOR_FRACTION * counts.pixels):
                    solid.add(colour)
        self._totals = {colour: Neighbourhood(*map(sum, zip(*rows, strict=True))) for colour, rows in by_colour.items()}
        self.solid_colours = sorted(solid, key=lambda colour: (-self._totals[colour].interior, colour))
        self.thin_colours = sorted(by_colour.keys() - solid)
        self._scattered_count = self._count_scattered_colours()

    @property
    def is_blended(self) -> bool:
        """Whether the thin colours come from blending. Three or more nested one-pixel rings count as a ramp."""
        thin = [self._totals[colour] for colour in self.thin_colours]
        if not self.solid_colours:
            return len(thin) > _MAX_THIN_CLASSES
        edge_count = sum(counts.pixels - counts.interior for counts in self._totals.values())
        if len(thin) == 1 and thin[0].pixels < _MAX_STRAY_FRACTION * edge_count:
            return False
        if len(thin) >= 3 and all(counts.mixed >= 0.95 * counts.pixels for counts in thin) and self._has_contrast():
            return True
        # Numbered labels have no contrast, and some may be tiny. Blends then have to be most of all values.
        return 2 * self._scattered_count >= max(1, len(thin) if self._has_contrast() else len(self._totals))

    def includes_thin_colour(self, colours: Collection[int]) -> bool:
        """Return whether `colours` has a thin one, other than the original of a solid colour that JPEG has moved."""
        thin = _unpack_rgb([colour for colour in self.thin_colours if colour in colours])
        moved = _unpack_rgb([colour for colour in self.solid_colours if colour not in colours])
        return bool((_compute_distances(thin, moved) > _COLOUR_TOLERANCE).all(axis=1).any())

    def check_listed_colours(self, colours: Collection[int]) -> None:
        """Reject `colours` that name a thin class by one value, which would omit all of its blended pixels."""
        highest_unlisted = max((colour for colour in self.thin_colours if colour not in colours), default=0)
        single = [c for c in colours if c < highest_unlisted and c - 1 not in colours and c + 1 not in colours]
        if self.includes_thin_colour(single):
            raise self._make_error()

    def map_to_class_colours(self, expected_colours: Collection[int]) -> dict[int, int]:
        """Return the class colour that makes up most of each colour, or reject the masks if that is ambiguous.

        A class colour that JPEG has moved is restored to black, white or one of `expected_colours`.
        """
        classes = self._find_class_colours([0, *expected_colours, 255])
        colours = list(self._totals)
        if len(classes) < 2 or len(self.thin_colours) < 2 or 2 * self._scattered_count < len(self.thin_colours):
            raise self._make_error()
        class_rgb, rgb = _unpack_rgb(classes), _unpack_rgb(colours)
        contrast = _compute_min_contrast(class_rgb)
        if contrast < _MIN_CONTRAST:
            raise self._make_error()
        pixels, _, continuous, _ = np.array([self._totals[colour] for colour in colours]).T
        distances = _compute_distances(rgb, class_rgb) / contrast
        nearest, distance = distances.argmin(axis=1), distances.min(axis=1)
        is_far, is_intermediate = distance > 1 / 3, distance > 1 / 8
        is_line = is_intermediate & (continuous >= _MIN_LINE_CONTINUITY * pixels)
        if _has_collinear_colours(class_rgb):
            # A blend of two classes can equal a third, so only JPEG's small errors can be undone.
            indices = nearest
            is_ambiguous = pixels[is_far].sum() > _MAX_JPEG_OUTLIER_FRACTION * pixels[distance > 0].sum()
        else:
            # A class that is too thin to fill a region shows as a colour that is no blend, or as a frequent one.
            indices, fractions, residuals = _unmix_colours(rgb, class_rgb)
            is_ambiguous = (
                pixels[residuals > contrast / 2].sum() > _MAX_UNEXPLAINED_FRACTION * pixels[is_intermediate].sum()
                or pixels[is_line].max(initial=0) > _MAX_LINE_FRACTION * pixels[distance > 0].sum()
                or _has_histogram_peak(fractions[is_intermediate], pixels[is_intermediate])
                or self._has_wall(pixels[is_intermediate])
            )
        is_soft = pixels[is_far].sum() > pixels[~is_far & (nearest > 0)].sum()  # as a probability map is
        if is_ambiguous or is_soft:
            raise self._make_error()
        return {colour: classes[index] for colour, index in zip(colours, indices.tolist(), strict=True)}

    def _has_wall(self, blend_pixel_counts: np.ndarray) -> bool:
        """Return whether the edges are wide and one blend dominates. Blurring spreads them over several colours."""
        solid = [self._totals[colour] for colour in self.solid_colours]
        edge_length = sum(counts.pixels - counts.interior for counts in solid) / 2
        second, first = np.sort([0, 0, *blend_pixel_counts])[-2:]
        return bool(first > _MIN_SPIKE_RATIO * second and blend_pixel_counts.sum() > _MIN_WALL_WIDTH_PX * edge_length)

    def _count_scattered_colours(self) -> int:
        """Return how many thin colours form no line, and lie between other colours or differ from one by rounding."""
        if not self.thin_colours:
            return 0
        pixels, _, continuous, mixed = np.array([self._totals[colour] for colour in self.thin_colours]).T
        bright = _unpack_rgb([colour for colour in self.solid_colours if colour >= _MIN_CONTRAST])
        is_rounded = (_compute_distances(_unpack_rgb(self.thin_colours), bright) <= 1).any(axis=1)
        return int(
            np.count_nonzero(((2 * mixed >= pixels) | is_rounded) & (continuous < _MIN_LINE_CONTINUITY * pixels))
        )

    def _has_contrast(self) -> bool:
        return _compute_min_contrast(_unpack_rgb(self.solid_colours)) >= _MIN_CONTRAST

    def _find_class_colours(self, preferred: Sequence[int]) -> list[int]:
        """Return the solid colours, most frequent first, with nearly equal ones merged."""
        classes: list[int] = []
        for colour in self.solid_colours:
            candidates = [*classes, *preferred, colour]
            is_near = _compute_distances(_unpack_rgb([colour]), _unpack_rgb(candidates))[0] <= _COLOUR_TOLERANCE
            if (nearest := candidates[is_near.argmax()]) not in classes:
                classes.append(nearest)
        return classes

    def _make_error(self) -> UserError:
        return UserError(
            f"The masks have smoothed edges, JPEG artefacts or probabilities: the values "
            f"{some(map(value_text, self.thin_colours))} fill no region, and their class is ambiguous. Export them as "
            "PNG or NIfTI without antialiasing, resized with nearest-neighbour interpolation, or give each class "
            "its values, as in 'dataset.classes={organ:128-255}'."
        )


def _unpack_rgb(colours: Sequence[int]) -> np.ndarray:
    packed = np.array(colours, np.int64).reshape(-1, 1)
    return np.where(packed >= COLOUR, packed >> np.array([16, 8, 0]) & 255, packed).astype(float)


def _compute_distances(rgb: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the largest channel difference of each of `rgb` (rows) from each of `references` (columns)."""
    return np.asarray(np.abs(rgb[:, None] - references).max(axis=2))


def _compute_min_contrast(rgb: np.ndarray) -> float:
    return float(_compute_distances(rgb, rgb)[np.triu_indices(len(rgb), 1)].min(initial=np.inf))


def _project_on_blend(rgb: np.ndarray, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each colour's fraction of `end` in the nearest blend of `start` and `end`, and its distance from it."""
    direction = end - start
    fractions = np.clip((rgb - start) @ direction / (direction @ direction), 0, 1)
    return fractions, np.linalg.norm(rgb - start - fractions[:, None] * direction, axis=1)


def _has_collinear_colours(rgb: np.ndarray) -> bool:
    """Return whether one of the colours `rgb` is a blend of two others."""
    return any(
        np.count_nonzero(_project_on_blend(rgb, start, end)[1] <= _COLOUR_TOLERANCE) > 2
        for start, end in combinations(rgb, 2)
    )


def _has_histogram_peak(fractions: np.ndarray, pixel_counts: np.ndarray) -> bool:
    """Return whether blend `fractions` cluster. Those of an edge are evenly spread, unless they take few values."""
    histogram, _ = np.histogram(fractions, 32, (0, 1), weights=pixel_counts)
    peak = np.convolve(histogram[8:24], np.ones(4)).max()  # ringing accumulates near both ends
    return bool(np.count_nonzero(histogram) >= _MIN_HISTOGRAM_BINS and peak > _MAX_PEAK_FRACTION * histogram.sum())


def _unmix_colours(rgb: np.ndarray, class_rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit each colour as a blend of two `class_rgb`.

    Return the index of the larger component, the fraction of the second component, and the residual.
    """
    indices, fractions, residuals = np.zeros(len(rgb), int), np.zeros(len(rgb)), np.full(len(rgb), np.inf)
    for first, second in combinations(range(len(class_rgb)), 2):
        fraction, residual = _project_on_blend(rgb, class_rgb[first], class_rgb[second])
        is_better = residual < residuals
        indices[is_better] = np.where(fraction[is_better] >= 0.5, second, first)
        fractions[is_better], residuals[is_better] = fraction[is_better], residual[is_better]
    return indices, fractions, residuals
