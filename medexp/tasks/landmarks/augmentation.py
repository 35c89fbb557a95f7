"""Drawing augmented copies with albumentations pipelines, and proving that labels follow the image."""

import random
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import albumentations as A
import numpy as np

from medexp.config.targets import build
from medexp.errors import UserError
from medexp.tasks.landmarks.config import NEEDS_PAIRS, Pipeline
from medexp.tasks.landmarks.geometry import cross, rescaled
from medexp.tasks.landmarks.preprocessing import resize
from medexp.tasks.landmarks.transforms import GaussianNoise

TOLERANCE_PX = 0.1
_DRAWS = 300
_MARKERS = 40
_PROBE_PX = 0.25
# Not all that albumentations calls image-only: Downscale, ZoomBlur and MotionBlur shift anatomy by pixels.
_GREY_VALUES_ONLY = {
    *(GaussianNoise, A.GaussNoise, A.AdditiveNoise, A.MultiplicativeNoise, A.ShotNoise, A.SaltAndPepper),
    *(A.RandomBrightnessContrast, A.RandomGamma, A.RandomToneCurve, A.ColorJitter, A.InvertImg, A.Solarize),
    *(A.CLAHE, A.Equalize, A.AutoContrast, A.Posterize, A.ImageCompression, A.Illumination),
    *(A.PlasmaBrightnessContrast, A.PlasmaShadow),
    *(A.CoarseDropout, A.Erasing, A.GridDropout, A.PixelDropout, A.XYMasking),
}


@dataclass(frozen=True)
class _Copy:
    image: np.ndarray
    points: np.ndarray
    axes: np.ndarray
    """Where one pixel's step along x (first row) and along y went, beside the first point."""

    @property
    def mirrored(self) -> bool:
        return cross(*self.axes) < 0


class Augmenter:
    """One pipeline. `mirror_order` reorders the points of a mirrored copy; none means that is unknown."""

    def __init__(self, name: str, pipeline: Pipeline, mirror_order: Sequence[int] | None) -> None:
        self._key = f"augmentation.pipelines.{name}"
        self._pipeline, self._mirror_order = pipeline, mirror_order
        self._compose = self._build(lambda transform: transform)

    def draw(self, image: np.ndarray, points: np.ndarray, seed: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """A copy of a square 8-bit image that still shows every visible point."""
        visible = ~np.isnan(points[:, 0])
        for attempt in range(_DRAWS):
            if copy := self._apply(self._compose, image, points[visible], [*seed, attempt]):
                moved = points.copy()
                moved[visible] = copy.points
                return copy.image, moved[self._reordering()] if copy.mirrored else moved
        raise UserError(f"{self._key} lost or doubled a point in {_DRAWS} draws out of {_DRAWS}. Make it milder.")

    def verify(self, size: int) -> None:
        """Refuse a pipeline whose labels do not follow its images."""
        grey, centre = np.full((size, size), 128, np.uint8), np.full((1, 2), size / 2)
        for seed in range(_MARKERS):  # as it will run: forced on, two flips would hide each other
            copy, again = (self._apply(self._compose, grey, centre, [seed]) for _ in range(2))
            if copy and not (again and np.array_equal(copy.image, again.image) and (copy.points == again.points).all()):
                raise UserError(
                    f"{self._key} does not repeat itself when given the same seed. Its transforms must draw from "
                    "self.random_generator or self.py_random."
                )
            if copy and copy.mirrored:
                self._reordering()
        worst = self.marker_error_px(size)
        if worst > TOLERANCE_PX:
            where = f"{worst:.2f} px from its label" if np.isfinite(worst) else "nowhere near its label"
            raise UserError(
                f"{self._key} moves images and labels differently: a marker drawn at a point ends up {where}, "
                f"and the limit is {TOLERANCE_PX} px. docs/landmarks.md lists the transforms that are exact."
            )

    def marker_error_px(self, size: int) -> float:
        """The furthest that a marker is found from its label, with every transform forced to act."""
        geometry, rng = self._build(_for_markers), np.random.default_rng(0)
        blank = np.full((size, size), 20, np.uint8)
        errors: list[float] = []
        for seed in range(_DRAWS):
            point = rng.uniform(0.2, 0.8, (1, 2)) * size
            plain = self._apply(geometry, blank, point, [seed])
            if plain is None:
                continue
            if plain.mirrored:
                self._reordering()
            errors += self._marker_error(geometry, blank, point, plain, seed)
            if len(errors) == _MARKERS:
                break
        if not errors:
            raise UserError(f"{self._key} loses or doubles nearly every point. Make it milder, with a constant border.")
        return max(errors)

    def _marker_error(
        self, geometry: A.Compose, blank: np.ndarray, point: np.ndarray, plain: _Copy, seed: int
    ) -> list[float]:
        """Nothing where the marker would touch an edge, which would shift its centre."""
        shrink, stretch = np.sort(np.linalg.svd(plain.axes, compute_uv=False))
        # Labels that snap to whole pixels give no usable scale; the marker will then show them up.
        sigma = 2.5 / np.clip(shrink, 0.25, 1)
        reach, size = 2 * sigma * np.clip(stretch, 0.5, 4) + 1, len(blank)
        if np.abs(plain.points[0] - (size - 1) / 2).max() + reach > size / 2:
            return []
        grid = np.stack(np.meshgrid(np.arange(size), np.arange(size)), axis=-1)
        marker = blank + np.rint(220 * np.exp(-np.sum((grid - point) ** 2, axis=-1) / (2 * sigma**2)))
        marked = self._apply(geometry, marker.astype(np.uint8), point, [seed])
        if marked is None:
            return [np.inf]
        near = np.linalg.norm(grid - plain.points, axis=-1) < 1.5 * reach
        contrast = np.abs(marked.image[near].astype(float) - plain.image[near])
        if contrast.max() < 10:
            return [np.inf]
        # A warp skews a marker's centroid in proportion to its variance. Squaring halves the variance, so
        # the two centroids extrapolate to that of a marker without width.
        wide, narrow = (np.average(grid[near], axis=0, weights=contrast**power) for power in (2, 4))
        return [float(np.linalg.norm(2 * narrow - wide - plain.points[0]))]

    def _build(self, adapt: Callable[[Any], Any]) -> A.Compose:
        try:
            with warnings.catch_warnings():
                # Where albumentations warns about an argument, it goes on with a default instead.
                warnings.filterwarnings("error", category=UserWarning)
                warnings.filterwarnings("ignore", ".* is a special case of")
                transforms = build(self._pipeline.transforms, adapt)
            with warnings.catch_warnings(action="ignore"):
                return A.Compose(transforms, keypoint_params=A.KeypointParams("xy", remove_invisible=True))
        except (UserError, UserWarning, TypeError, AttributeError) as error:
            raise UserError(f"{self._key}: {error}") from None

    def _apply(self, compose: A.Compose, image: np.ndarray, points: np.ndarray, seed: list[int]) -> _Copy | None:
        """One draw, resized back if the pipeline crops or pads; none if it lost or doubled a point."""
        size = len(image)
        points = np.clip(points, 0, size - 1)  # albumentations drops a point in the outer half of an edge pixel
        steps = np.diag(np.where(points[0] < size / 2, _PROBE_PX, -_PROBE_PX))
        # Not set_random_seed: that gives every transform the same stream, so that they all act or none does.
        rng = np.random.default_rng(seed)
        compose.set_random_state(rng, random.Random(int(rng.integers(2**63))))
        try:
            result = compose(image=image, keypoints=np.vstack([points, points[0] + steps]).astype(np.float32))
        except Exception as error:  # transforms are the user's, and may raise anything
            raise UserError(f"{self._key} fails on a grey {size}×{size} image: {error}") from None
        output, moved = result["image"], np.asarray(result["keypoints"], dtype=float)
        if not (isinstance(output, np.ndarray) and output.dtype == np.uint8 and output.ndim == 2):
            raise UserError(f"{self._key} must return an 8-bit grey image; normalising is done later.")
        if len(moved) != len(points) + 2:
            return None
        if output.shape != image.shape:
            output, moved = resize(output, size), rescaled(moved, output.shape[::-1], (size, size))
        return _Copy(output, moved[:-2], (moved[-2:] - moved[0]) / np.diag(steps)[:, None])

    def _reordering(self) -> list[int]:
        if self._mirror_order is None:
            raise UserError(f"{self._key} {NEEDS_PAIRS}")
        return list(self._mirror_order)


def _for_markers(transform: Any) -> Any:
    """Force a transform on, or leave it out if it cannot move anything but could hide the marker."""
    if not isinstance(transform, A.BasicTransform | A.BaseCompose):
        return transform
    if type(transform) in _GREY_VALUES_ONLY:
        return A.NoOp(p=1)
    transform.p = 1
    return transform
