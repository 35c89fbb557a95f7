"""Scores of one view and one patient, as pure functions of labels on the image's own grid.

Every heart has all three structures, so one that the truth lacks was not labelled, and gets no score. One that the
prediction lacks gets a Dice of 0, and the image's diagonal as its distances.
"""

import numpy as np
import pandas as pd

from medexp.agreement import compute_pseudo_values
from medexp.masks.distances import surface_distances
from medexp.scores import compute_mean_scores, compute_nanmean
from medexp.tasks.echo.structures import MYOCARDIUM, PHASES, STRUCTURES, structures


def dice(truth: np.ndarray, predicted: np.ndarray) -> float:
    total = np.count_nonzero(truth) + np.count_nonzero(predicted)
    return 2 * np.count_nonzero(truth & predicted) / total if truth.any() else np.nan


def distances(truth: np.ndarray, predicted: np.ndarray, spacing: tuple[float, float]) -> tuple[float, float]:
    """Hausdorff's, and the mean over both contours' pixels."""
    if not (truth.any() and predicted.any()):
        diagonal = float(np.hypot(*np.multiply(truth.shape[::-1], spacing)))
        return (diagonal, diagonal) if truth.any() else (np.nan, np.nan)
    rows, columns = (np.flatnonzero((truth | predicted).any(axis=axis)) for axis in (1, 0))
    box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    both = np.concatenate(surface_distances(truth[box], predicted[box], np.diag(spacing[::-1])))
    return float(both.max()), float(both.mean())


def compare_ends(truth: np.ndarray, predicted: np.ndarray, spacing: tuple[float, float], unit: str) -> dict[str, float]:
    """Each metric for each structure and phase, its mean over the phases, and the mean of those."""
    scores = np.empty((len(STRUCTURES), len(PHASES), 3))
    for index, masks in enumerate(zip(structures(truth).values(), structures(predicted).values(), strict=True)):
        scores[index] = [(dice(*pair), *distances(*pair, spacing)) for pair in zip(*masks, strict=True)]
    row = {}
    for metric, values in zip(("dice", f"hd_{unit}", f"mad_{unit}"), np.moveaxis(scores, -1, 0), strict=True):
        row[metric] = compute_nanmean(np.array([compute_nanmean(phases) for phases in values]))
        for structure, phases in zip(STRUCTURES, values, strict=True):
            row[f"{metric}_{structure}"] = compute_nanmean(phases)
            row |= {f"{metric}_{structure}_{p.lower()}": float(v) for p, v in zip(PHASES, phases, strict=True)}
    return row


def inconsistency(areas: np.ndarray, times: np.ndarray) -> float:
    """The mean distance of a frame's area, as a share of the largest, from its neighbours' mean.

    Where frames are unevenly spaced, that mean is weighted, so that a steady change is always 0.
    """
    scaled, later = areas / max(areas.max(), 1), (times[1:-1] - times[:-2]) / (times[2:] - times[:-2])
    return float(np.abs(scaled[1:-1] - (1 - later) * scaled[:-2] - later * scaled[2:]).mean())


def compare_middle(truth: np.ndarray | None, predicted: np.ndarray, times: np.ndarray) -> dict[str, float]:
    """The scores of a clip's different frames, of which `truth` may label all, some or none. They need three."""
    if len(times) < 3:
        return {}
    masks = structures(predicted)
    areas = np.count_nonzero(masks["endo"], axis=(1, 2))
    row = {"inconsistency": inconsistency(areas, times)}
    if truth is None:
        return row
    true_masks = structures(truth)
    true_areas = np.count_nonzero(true_masks["endo"], axis=(1, 2))
    if (labelled := 1 + np.flatnonzero(true_areas[1:-1])).size:
        true_masks["epi"] &= (truth == MYOCARDIUM).any(axis=(1, 2), keepdims=True)
        for name in STRUCTURES:
            row[f"middle_dice_{name}"] = compute_nanmean(
                np.array([dice(true_masks[name][n], masks[name][n]) for n in labelled])
            )
    if true_areas.all():
        row["reference_inconsistency"] = inconsistency(true_areas, times)
        # What a frozen mask, which is perfectly consistent, gets wrong.
        row["area_curve_error"] = float(np.abs(areas / max(areas.max(), 1) - true_areas / true_areas.max()).mean())
    return row


def tracking_error(true: np.ndarray, from_ed: np.ndarray, from_es: np.ndarray, spacing: tuple[float, float]) -> float:
    """The mean distance of points (frames, points, 2) that were followed from each end, in the other frames."""
    errors = np.concatenate([(from_ed - true)[1:], (from_es - true)[:-1]])
    return float(np.linalg.norm(errors * spacing, axis=-1).mean())


def compare_measures(true: dict[str, float], predicted: dict[str, float]) -> dict[str, float]:
    """The means of `_bias` and `_mae` over patients are those metrics."""
    row: dict[str, float] = {}
    for name, value in true.items():
        error = predicted[name] - value
        row |= {f"true_{name}": value, f"predicted_{name}": predicted[name]}
        row |= {f"{name}_bias": error, f"{name}_mae": abs(error)}
    return row


def summarise(rows: pd.DataFrame) -> dict[str, float]:
    """Means over the patients that have a value, and the correlation and the SD of the errors of each measure."""
    found = compute_mean_scores(rows)
    for measure in rows.filter(regex="^true_"):
        for name in (f"{measure.removeprefix('true_')}_{kind}" for kind in ("correlation", "sd")):
            if (values := compute_pseudo_values(rows, name)) is not None:
                found[name] = values.mean()
    return {name: float(value) for name, value in found.items()}
