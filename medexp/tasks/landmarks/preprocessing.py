"""The paper's preprocessing (its section 2.2), for training and prediction alike."""

import numpy as np
from PIL import Image, ImageFilter

from medexp.data.resizing import resized
from medexp.data.scan import Pixels
from medexp.tasks.landmarks.config import Preprocessing


def preprocess(pixels: Pixels, config: Preprocessing) -> np.ndarray:
    """An 8-bit square, which the whole image is stretched to."""
    small = resize(pixels, config.size)
    # 16 bits until the histogram is flat: a bright marker would leave few of 256 levels to the anatomy.
    levels = np.rint((small - small.min()) * (65535 / max(np.ptp(small), 1e-30))).astype(np.uint16)
    image = equalise(levels) if config.equalise else np.rint(levels / 257).astype(np.uint8)
    return np.asarray(Image.fromarray(image).filter(ImageFilter.EDGE_ENHANCE)) if config.edge_enhance else image


def resize(pixels: np.ndarray, size: int) -> np.ndarray:
    """Antialiased, with the image's edges kept as its edges, so that `geometry.rescaled` follows it exactly."""
    return resized(pixels, size, size)


def equalise(levels: np.ndarray) -> np.ndarray:
    """Histogram equalisation of whole numbers of any depth, to 8 bits."""
    below = np.cumsum(np.bincount(levels.ravel()))
    darkest = below[levels.min()]
    return np.asarray(np.rint((below[levels] - darkest) * (255 / max(levels.size - darkest, 1))), dtype=np.uint8)
