"""Scores of classified ROIs. A split's are those of its pooled predictions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from medexp.agreement import compute_pseudo_values

_OF_THE_MATRIX = ("kappa", "mean_sensitivity")


def compare(true: Sequence[str], predicted: Sequence[str], classes: Sequence[str]) -> pd.DataFrame:
    """A row an ROI, with a sensitivity for its own class and a specificity for the others: means give those."""
    truth, guess = np.asarray(true), np.asarray(predicted)
    columns = {"true_class": truth, "predicted_class": guess, "accuracy": (truth == guess).astype(float)}
    for name in classes:
        columns[f"sensitivity_{name}"] = np.where(truth == name, guess == name, np.nan)
        columns[f"specificity_{name}"] = np.where(truth != name, guess != name, np.nan)
    return pd.DataFrame(columns)


def confusion(rows: pd.DataFrame) -> pd.DataFrame:
    """True classes down, and predicted ones across."""
    classes = sorted({*rows["true_class"], *rows["predicted_class"]})
    return pd.crosstab(rows["true_class"], rows["predicted_class"]).reindex(classes, columns=classes, fill_value=0)


def summarise(rows: pd.DataFrame) -> dict[str, float]:
    """`over_folds_` is the paper's way: the mean of the scores of the folds that have one."""
    found = _pooled(rows)
    if "fold" in rows and rows["fold"].nunique() > 1:
        by_fold = pd.DataFrame(_pooled(part) for _, part in rows.groupby("fold"))
        found |= {f"over_folds_{name}": float(value) for name, value in by_fold.mean().items()}
    return found | {"majority_accuracy": float(rows["true_class"].value_counts(normalize=True).max())}


def _pooled(rows: pd.DataFrame) -> dict[str, float]:
    found = rows.filter(regex="^(accuracy$|disagreement$|sensitivity_|specificity_)").mean().dropna().to_dict()
    found |= {
        name: values.mean() for name in _OF_THE_MATRIX if (values := compute_pseudo_values(rows, name)) is not None
    }
    return {name: float(value) for name, value in found.items()}
