"""Errors of stress fields (cases, points), on the cartilage's own points."""

import numpy as np
import pandas as pd

from medexp.scores import compute_mean_scores


def errors(true: np.ndarray, predicted: np.ndarray, prefix: str = "") -> dict[str, np.ndarray]:
    """NMAE is a case's MAE over its true peak: its largest size, as some solvers count compression as negative."""
    mae, peaks = np.abs(predicted - true).mean(axis=1), [np.abs(fields).max(axis=1) for fields in (true, predicted)]
    found = {"mae_mpa": mae, "nmae": mae / peaks[0], "peak_error_mpa": np.abs(peaks[1] - peaks[0])}
    return {prefix + name: values for name, values in found.items()}


def summarise(rows: pd.DataFrame) -> dict[str, float]:
    """Means over cases. `_spread` is the SD over them, which is probably the paper's ±."""
    return compute_mean_scores(rows) | dict(rows[["mae_mpa", "nmae"]].std().dropna().add_suffix("_spread").to_dict())
