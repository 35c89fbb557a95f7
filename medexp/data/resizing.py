"""Resizing an image, with its edges kept as its edges."""

from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

_LARGE, _ROUNDING = 1_000_000, 1e-5


def resized(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Pillow's bilinear filter, which smooths what it shrinks.

    Pillow goes along the rows first, a pixel at a time. For a large image, adding up whole rows is much faster.
    """
    if pixels.dtype == np.float32 and pixels.size > _LARGE and len(pixels) > height:
        middles = pixels[((np.arange(height) + 0.5) * len(pixels) / height).astype(int)]
        pixels = _row_weights(len(pixels), height) @ pixels
        # A flat region must stay flat: equalising would turn the sums' rounding into stripes.
        np.copyto(pixels, middles, where=np.abs(pixels - middles) <= _ROUNDING * np.abs(middles))
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))


@lru_cache(maxsize=64)
def _row_weights(rows: int, fewer: int) -> Any:
    """Sparse (fewer, rows): a triangle around each new row's centre, which reaches to its neighbours'."""
    from scipy.sparse import csr_array

    scale = rows / fewer
    centres = (np.arange(fewer)[:, None] + 0.5) * scale - 0.5
    near = np.floor(centres - scale).astype(int) + np.arange(int(2 * scale) + 3)
    weights = np.maximum(0, 1 - np.abs(near - centres) / scale) * ((near >= 0) & (near < rows))
    used = weights > 0
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return csr_array((weights[used], (used.nonzero()[0], near[used])), shape=(fewer, rows))
