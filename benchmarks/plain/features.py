"""The 13 features of one window, by SciPy and scikit-image. Tests and the benchmark hold the fast ones against this."""

import numpy as np
from scipy import ndimage
from skimage.feature import graycomatrix, graycoprops

_LEVELS = 32


def gradients_of(hu: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """NaN where any of the nine pixels is masked."""
    size = np.hypot(*(ndimage.sobel(hu.astype(float), axis) for axis in (0, 1))) / 8
    return np.where(ndimage.binary_erosion(mask, np.ones((3, 3)), border_value=1), size, np.nan)


def features(hu: np.ndarray, mask: np.ndarray, gradients: np.ndarray) -> list[float]:
    """Of a window that is cut from a filtered slice, its mask and its gradients."""
    values, edges = hu[mask].astype(float), gradients[~np.isnan(gradients)]
    levels = np.where(mask, np.minimum((hu.astype(float) + 1024) * _LEVELS // 624, _LEVELS - 1), _LEVELS).astype(
        np.uint8
    )
    matrices = graycomatrix(levels, [1], np.arange(4) * np.pi / 4, _LEVELS + 1, symmetric=True)[:-1, :-1]
    asm, contrast, correlation, idm, entropy = (
        graycoprops(matrices, name).mean() for name in ("ASM", "contrast", "correlation", "homogeneity", "entropy")
    )
    lengths = [_run_lengths(levels, step) for step in ((0, 1), (1, 1), (1, 0), (1, -1))]
    short, long = (float(np.mean([np.mean(one**power) for one in lengths])) for power in (-2.0, 2.0))
    scores = (values - values.mean()) / values.std()
    squares = scores * scores
    moments = values.mean(), values.std(), (squares * scores).mean(), (squares * squares).mean() - 3
    return [*moments, edges.mean(), edges.std(), short, long, asm, contrast, correlation, idm, entropy / np.log(2)]


def _run_lengths(levels: np.ndarray, step: tuple[int, int]) -> np.ndarray:
    """With masked pixels around it and its rows laid end to end, a direction is a stride."""
    flat = np.pad(levels, 1, constant_values=_LEVELS).ravel()
    stride = step[0] * (levels.shape[1] + 2) + step[1]
    lines = np.pad(flat, (0, -len(flat) % stride), constant_values=_LEVELS).reshape(-1, stride).T.ravel()
    starts = np.flatnonzero(np.diff(lines, prepend=255))
    return np.diff(starts, append=len(lines))[lines[starts] != _LEVELS]
