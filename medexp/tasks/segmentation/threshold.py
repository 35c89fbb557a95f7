"""The baseline that looks at brightness alone: for each class, the range of grey values with the best IoU."""

import numpy as np

Range = tuple[int, int]
"""The lowest and highest grey value."""


def histogram(grey: np.ndarray, labels: np.ndarray, n_labels: int) -> np.ndarray:
    """(n_labels, 256): how many voxels of each label have each grey value."""
    both = (truth.astype(np.intp) * 256 + pixels for pixels, truth in zip(grey, labels, strict=True))
    return np.asarray(sum(np.bincount(codes.ravel(), minlength=256 * n_labels) for codes in both)).reshape(-1, 256)


def best_ranges(counts: np.ndarray) -> list[Range]:
    """For each class of a histogram. Every range is tried."""
    below = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
    everything = below.sum(axis=0)
    chosen = np.maximum(0, everything[1:] - everything[:-1, None])
    ranges = []
    for own in below[1:]:
        hits = np.maximum(0, own[1:] - own[:-1, None])
        low, high = np.unravel_index((hits / np.maximum(1, chosen + own[-1] - hits)).argmax(), hits.shape)
        ranges.append((int(low), int(high)))
    return ranges


def overlaps(counts: np.ndarray, ranges: list[Range]) -> np.ndarray:
    """(3, classes): the true, predicted and shared voxels of each class."""
    inside = [counts[:, low : high + 1] for low, high in ranges]
    return np.array([(counts[n].sum(), part.sum(), part[n].sum()) for n, part in enumerate(inside, 1)]).T
