"""Scores of one case, as pure functions of its points in the original image."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from medexp.data.scan import Geometry
from medexp.tasks.landmarks.anatomy import Anatomy, on_square_grid
from medexp.tasks.landmarks.config import Scoring

if TYPE_CHECKING:
    import pandas as pd

Value = float | str | None

_IN_MM = re.compile(r"(mean_shape_)?(error_mm.*|detection_rate_.*mm)")
_BASELINE = re.compile(r"oks|error_px|error_mm|detection_rate_.*|.*_error_deg|.*_accuracy")


def oks(truth: np.ndarray, predicted: np.ndarray, size: tuple[int, int], k: float, frame_px: float) -> float:
    """Equation 1 of Kim et al., with the image stretched to `frame_px` square and s² as that frame's area."""
    squared = np.sum(((predicted - truth) * frame_px / np.array(size)) ** 2, axis=1)
    return float(np.exp(-squared[_visible(truth)] / (2 * frame_px**2 * k**2)).mean())


def distances(truth: np.ndarray, predicted: np.ndarray, pixel: tuple[float, float]) -> np.ndarray:
    """For each point, in the unit that a pixel's width and height are given in."""
    return np.linalg.norm((predicted - truth) * pixel, axis=1)


def describe(names: Sequence[str], points: np.ndarray, geometry: Geometry, anatomy: Anatomy) -> dict[str, Value]:
    """Coordinates, angles and grades, under the column names of `predictions.csv`."""
    angles = anatomy.angles(on_square_grid(names, points, geometry.aspect))
    return {
        **{f"{name}_{axis}": float(points[i, j]) for i, name in enumerate(names) for j, axis in enumerate("xy")},
        **{f"{name}_deg": angle for name, angle in angles.items()},
        **anatomy.grades(angles),
    }


def compare(
    names: Sequence[str],
    truth: np.ndarray,
    predicted: np.ndarray,
    geometry: Geometry,
    anatomy: Anatomy,
    config: Scoring,
) -> dict[str, float]:
    """Every metric of one case, over its visible points. NaN marks one that the case cannot have."""
    visible = _visible(truth)
    scores = {"oks": oks(truth, predicted, geometry.size, config.oks_k, config.oks_frame_px)}
    for unit, pixel, radii in (
        ("px", (1.0, geometry.aspect), config.detection_px),
        ("mm", geometry.spacing_mm, config.detection_mm),
    ):
        if pixel is not None:
            errors = distances(truth, predicted, pixel)
            scores[f"error_{unit}"] = float(errors[visible].mean())
            scores |= {f"error_{unit}_{name}": float(error) for name, error in zip(names, errors, strict=True)}
            scores |= {f"detection_rate_{r:g}{unit}": float((errors[visible] <= r).mean()) for r in radii}

    true_angles, angles = (anatomy.angles(on_square_grid(names, p, geometry.aspect)) for p in (truth, predicted))
    for name, true_angle in true_angles.items():
        scores[f"{name}_error_deg"] = error = abs(angles[name] - true_angle)
        scores[f"{name}_error_percent"] = 100 * error / true_angle if true_angle > 0 else np.nan
    grades = anatomy.grades(angles)
    for name, true_grade in anatomy.grades(true_angles).items():
        scores[f"{name}_accuracy"] = np.nan if true_grade is None else float(grades[name] == true_grade)
    return scores


def as_baseline(scores: dict[str, float]) -> dict[str, float]:
    """The main scores of the mean shape: what a model that ignored the image would get."""
    return {f"mean_shape_{name}": value for name, value in scores.items() if _BASELINE.fullmatch(name)}


def summarise(rows: "pd.DataFrame") -> dict[str, float]:
    """Means over cases. Millimetres need a spacing for all of them, or they would describe other cases."""
    from medexp.scores import compute_mean_scores

    lacks_mm = "error_mm" in rows and rows["error_mm"].isna().any()
    return {name: mean for name, mean in compute_mean_scores(rows).items() if not (lacks_mm and _IN_MM.fullmatch(name))}


def _visible(points: np.ndarray) -> np.ndarray:
    return ~np.isnan(points[:, 0])
