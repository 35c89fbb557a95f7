"""Whether the pixels of a clip show a moving heart.

The predicted areas cannot tell: a clip network learns that the cavity shrinks, and predicts so for a frozen image too.
"""

from collections.abc import Sequence

import cv2
import numpy as np

_GRID_PX = 64
_MIN_REGION_PIXELS = 64
_OUTLIER_FRACTION = 0.2
"""Of the region's pixels. Those that change most are ignored, as an ECG trace or a clock may cover them."""
_MIN_DISSIMILARITY = 0.003
"""The minimum over 602 real views of CAMUS is 0.0035; JPEG compression of one frame gives up to 0.001."""
_MIN_FITTED_DISSIMILARITY = 0.0015
"""The same after fitting a zoom or a grey map, which also removes a part of real motion."""
_MIN_LAG, _MIN_LAG_RATIO = 3, 1.15
"""Motion accumulates over `_MIN_LAG` or more frames, and noise does not: its ratio is 1."""


def has_wall_motion(frames: np.ndarray, ends: Sequence[int], ventricle: np.ndarray) -> bool:
    """Whether `frames` deform between the frame indices `ends`, within the boolean mask `ventricle`.

    Noise, compression artifacts, overlays, a change of the grey map and a shift or zoom of the whole image
    do not count.
    """
    size = (_GRID_PX, _GRID_PX)
    region = cv2.resize(ventricle.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST) > 0
    if np.count_nonzero(region) < _MIN_REGION_PIXELS:
        region[:] = True
    smooth = np.stack([_smooth_frame(frame) for frame in frames])
    first, second = smooth[list(ends)]
    # Contraction is nearly a zoom of the ventricle, so a zoom must fit the whole image.
    for candidate, threshold in (
        (second, _MIN_DISSIMILARITY),
        (_register_frame(second, first, region, cv2.MOTION_EUCLIDEAN), _MIN_DISSIMILARITY),
        (_register_frame(second, first, np.ones(size, bool), cv2.MOTION_AFFINE), _MIN_FITTED_DISSIMILARITY),
        (_smooth_frame(_match_histogram(frames[ends[1]], frames[ends[0]])), _MIN_FITTED_DISSIMILARITY),
    ):
        if _measure_dissimilarity(first[region], candidate[region]) < threshold:
            return False
    if len(frames) < 2 * _MIN_LAG:
        return True
    pixels, lags = smooth[:, region], (1, _MIN_LAG, max(2 * abs(ends[0] - ends[1]) // 3, 1))
    adjacent_change, *distant_changes = (np.abs(pixels[lag:] - pixels[:-lag]).mean() for lag in lags)
    return bool(max(distant_changes) > _MIN_LAG_RATIO * adjacent_change)


def _smooth_frame(frame: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(cv2.resize(frame, (_GRID_PX, _GRID_PX), interpolation=cv2.INTER_AREA), (0, 0), 1)


def _match_histogram(frame: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return `frame` under the monotonic grey map that gives it the histogram of `reference`."""
    _, inverse, counts = np.unique(frame, return_inverse=True, return_counts=True)
    levels = np.add.reduceat(np.sort(reference, axis=None), counts.cumsum() - counts, dtype=np.float64) / counts
    return np.asarray(levels[inverse].reshape(frame.shape), reference.dtype)


def _measure_dissimilarity(first: np.ndarray, second: np.ndarray) -> float:
    """Return 1 minus the correlation of two pixel vectors, without `_OUTLIER_FRACTION`. It is 0 if one is constant."""
    deviations = np.abs(first - second - np.median(first - second))
    inliers = deviations <= np.quantile(deviations, 1 - _OUTLIER_FRACTION)
    if not (np.ptp(first[inliers]) and np.ptp(second[inliers])):
        return 0.0
    return float(1 - np.corrcoef(first[inliers], second[inliers])[0, 1])


def _register_frame(moving: np.ndarray, fixed: np.ndarray, region: np.ndarray, motion_type: int) -> np.ndarray:
    """Return `moving`, warped by OpenCV's `motion_type` to match `fixed` in `region`, or unchanged on failure."""
    criteria, initial = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-6), np.eye(2, 3, dtype=np.float32)
    x, y, width, height = cv2.boundingRect(region.astype(np.uint8))
    initial[:, 2] = np.add(cv2.phaseCorrelate(fixed.copy(), moving.copy())[0], (x, y))
    template, everywhere = fixed[y : y + height, x : x + width].copy(), np.ones(moving.shape, np.uint8)
    try:
        _, estimate = cv2.findTransformECC(template, moving, initial, motion_type, criteria, everywhere, 1)
    except cv2.error:
        return moving
    matrix = np.array(estimate, np.float64)
    matrix[:, 2] -= matrix[:, :2] @ (x, y)
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(moving, matrix, moving.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
