"""Resampling of a slice to the pixel size of the training ROIs, because texture features are defined in pixels."""

from collections.abc import Sequence

import cv2
import numpy as np

from medexp.errors import UserError
from medexp.tasks.texture.config import Features
from medexp.tasks.texture.features import Filtered

_TOLERANCE = 1.1
_MAX_UPSAMPLING, _MAX_DOWNSAMPLING = 2, 4
"""Interpolation cannot restore the texture of coarser pixels. Finer pixels indicate a wrong unit."""
_CHEST_CT_PIXEL_MM = (0.4, 1.2)

Spacing = tuple[float, float]


def choose_spacing(spacing_mm: Spacing | None, training_range_mm: Sequence[float] = ()) -> Spacing | None:
    """Return the spacing at which to measure a slice whose own is `spacing_mm`.

    The result is square and within `training_range_mm` (minimum, maximum), which is empty during training and for a
    run whose ROIs had no spacing. It is `spacing_mm` itself if that is within the tolerance.
    """
    if spacing_mm is None:
        return None
    finest_mm, coarsest_mm = sorted(spacing_mm)
    low_mm, high_mm = training_range_mm or (finest_mm, finest_mm)
    if max(coarsest_mm / finest_mm, low_mm / finest_mm, coarsest_mm / high_mm) <= _TOLERANCE:
        return spacing_mm
    target_mm = min(max(finest_mm, low_mm), high_mm)
    pixels = f"its axial pixels are {format_spacing(spacing_mm)}"
    if coarsest_mm > _MAX_UPSAMPLING * finest_mm and coarsest_mm > _MAX_UPSAMPLING * target_mm:
        raise UserError(
            f"{pixels}, as in a thick sagittal or coronal reformat, so it has no axial texture; use the axial series"
        )
    if coarsest_mm > _MAX_UPSAMPLING * high_mm or finest_mm < low_mm / _MAX_DOWNSAMPLING:
        raise UserError(
            f"{pixels} and those of training {format_range(training_range_mm)}, which resampling cannot reconcile; "
            "train on ROIs of this pixel size, or set dataset.spacing_mm if the header is wrong"
        )
    return target_mm, target_mm


def check_spacing_is_typical(spacing_mm: Spacing) -> None:
    """Reject a `spacing_mm` that is unusual in chest CT. For a run whose ROIs had no spacing to compare it with."""
    if not _CHEST_CT_PIXEL_MM[0] <= min(spacing_mm) <= _CHEST_CT_PIXEL_MM[1]:
        raise UserError(
            f"its axial pixels are {format_spacing(spacing_mm)}, outside the {format_range(_CHEST_CT_PIXEL_MM)} of "
            "chest CT, and the run's ROIs had no spacing to resample to; train again with dataset.spacing_mm"
        )


def format_spacing(spacing_mm: Spacing) -> str:
    return "×".join(dict.fromkeys(f"{mm:.2g}" for mm in spacing_mm)) + " mm"


def format_range(range_mm: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{mm:.2g}" for mm in range_mm)) + " mm"


class ResampledSlice:
    """The image `hu`, resampled from `spacing_mm` to `target_mm` and filtered. `excluded` pixels are masked."""

    def __init__(
        self,
        hu: np.ndarray,
        excluded: np.ndarray,
        config: Features,
        spacing_mm: Spacing | None,
        target_mm: Spacing | None,
    ) -> None:
        self._shape = hu.shape
        if spacing_mm and target_mm and spacing_mm != target_mm:
            width, height = (max(1, round(n)) for n in np.divide(spacing_mm, target_mm) * hu.shape[::-1])
            # No antialiasing: a scanner also samples one kernel's output, with the same noise, at any pixel size.
            hu = cv2.resize(hu, (width, height), interpolation=cv2.INTER_CUBIC)
            excluded = cv2.resize(excluded.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST_EXACT) > 0
        self._image = Filtered(hu, config, is_slice=False)
        self._image.mask &= ~excluded

    def compute_features(self, ys: np.ndarray, xs: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `Filtered.features` for the windows at `ys` and `xs`, which are indices of the original image."""
        height, width = self._image.hu.shape
        if (height, width) == self._shape:
            return self._image.features(ys, xs, size)
        rows, columns = (2 * ys + 1) * height // (2 * self._shape[0]), (2 * xs + 1) * width // (2 * self._shape[1])
        indices, inverse = np.unique(rows * width + columns, return_inverse=True)
        features, lung_fractions = self._image.features(indices // width, indices % width, size)
        return features[inverse], lung_fractions[inverse]
