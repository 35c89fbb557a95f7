"""Means of per-case scores, where NaN marks a case that has no score."""

import numpy as np
import pandas as pd


def compute_nanmean(values: np.ndarray) -> float:
    """Return the mean of the `values` that are not NaN. Unlike `np.nanmean`, does not warn if all are NaN."""
    return np.nan if np.isnan(values).all() else float(np.nanmean(values))


def compute_mean_scores(rows: pd.DataFrame) -> dict[str, float]:
    """Return the mean of each numeric column of `rows`, except ground truth, predictions and all-NaN columns."""
    scores = rows.select_dtypes("number").filter(regex=r"^(?!true_|predicted_|stated_)")
    return {name: float(value) for name, value in scores.mean().dropna().items()}
