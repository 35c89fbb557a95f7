"""Scores of one case, as pure functions of its labels (slices, rows, columns) on the image's own grid.

One rule holds for a volume, an image and a slice. A class that is in neither the truth nor the prediction has no
score (NaN). One that is in only one of them has an overlap of 0, and the image's diagonal as its distances: leaving
those out would reward a model for predicting nothing.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from medexp.masks.distances import surface_distances
from medexp.scores import compute_nanmean


def overlap(true: np.ndarray, predicted: np.ndarray, shared: np.ndarray) -> dict[str, np.ndarray]:
    """From numbers of voxels."""
    with np.errstate(invalid="ignore"):
        return {"dice": 2 * shared / (true + predicted), "iou": shared / (true + predicted - shared)}


def hd95_and_assd(truth: np.ndarray, predicted: np.ndarray, steps: np.ndarray) -> tuple[float, float]:
    """The larger of the two directions' 95th percentiles, and the mean over both surfaces' voxels together."""
    ways = surface_distances(truth, predicted, steps)
    return float(max(np.percentile(way, 95) for way in ways)), float(np.concatenate(ways).mean())


def compare(
    truth: np.ndarray, predicted: np.ndarray, names: Sequence[str], steps: np.ndarray, unit: str
) -> dict[str, float]:
    """Each metric for each class, and its mean over the classes that have it. One slice is scored in its plane."""
    if len(truth) == 1:
        truth, predicted, steps = truth[0], predicted[0], steps[1:]
    counts, distances = np.zeros((3, len(names))), np.full((2, len(names)), np.nan)
    boxes = zip(*(ndimage.find_objects(labels, len(names)) for labels in (truth, predicted)), strict=True)
    for index, found in enumerate(boxes):
        if parts := [box for box in found if box]:
            box = tuple(
                slice(min(s.start for s in axis), max(s.stop for s in axis)) for axis in zip(*parts, strict=True)
            )
            true, guess = truth[box] == index + 1, predicted[box] == index + 1
            counts[:, index] = [np.count_nonzero(mask) for mask in (true, guess, true & guess)]
            diagonal = np.linalg.norm(truth.shape * np.linalg.norm(steps, axis=1))
            distances[:, index] = hd95_and_assd(true, guess, steps) if all(found) else diagonal
    one_sided = np.where(counts.any(axis=0), (counts[:2] == 0).any(axis=0), np.nan)
    scores = overlap(*counts) | {f"hd95_{unit}": distances[0], f"assd_{unit}": distances[1]}
    row = by_class(scores, names) | {"one_sided": compute_nanmean(one_sided)}
    for side, numbers in zip(("true", "predicted"), counts, strict=False):
        row |= {f"{side}_voxels_{name}": int(number) for name, number in zip(names, numbers, strict=True)}
    return row


def by_class(scores: dict[str, np.ndarray], names: Sequence[str]) -> dict[str, float]:
    each = {f"{key}_{n}": float(v) for key, values in scores.items() for n, v in zip(names, values, strict=True)}
    return {key: compute_nanmean(values) for key, values in scores.items()} | each


def as_baseline(counts: np.ndarray, names: Sequence[str]) -> dict[str, float]:
    """The overlaps of the best threshold, from its true, predicted and shared voxels."""
    return {f"threshold_{key}": value for key, value in by_class(overlap(*counts), names).items()}


def over_slices(slices: Sequence[dict[str, float]]) -> dict[str, float]:
    """A volume's means over those of its slices that have a score."""
    keys = (key for key in slices[0] if not key.startswith(("true_", "predicted_")))
    return {f"slice_{key}": compute_nanmean(np.array([row[key] for row in slices])) for key in keys}
