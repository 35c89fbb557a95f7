"""Agreement metrics that are not means over cases, and their jackknife pseudo-values.

A metric `NAME_correlation` or `NAME_sd` is computed from the columns `true_NAME` and `predicted_NAME`; `kappa` and
`mean_sensitivity` from `true_class` and `predicted_class`. There is one pseudo-value per case. Their mean is the
metric and their variance gives its standard error, so confidence intervals and paired tests treat it like any mean.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

ValueRange = Literal["any", "positive", "fraction", "correlation"]
_MIN_CASE_COUNT = 3


def _compute_jackknife_correlations(true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    x, y = true - true.mean(), predicted - predicted.mean()
    sd_products = np.sqrt(_compute_jackknife_covariances(x, x) * _compute_jackknife_covariances(y, y))
    denominators = np.where(sd_products > 1e-12 * np.abs(true).max() ** 2, sd_products, np.nan)
    return np.clip(_compute_jackknife_covariances(x, y) / denominators, -1, 1)


def _compute_jackknife_error_sds(true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    errors = predicted - true
    centered_errors = errors - errors.mean()
    return np.sqrt(np.maximum(_compute_jackknife_covariances(centered_errors, centered_errors), 0))


def _compute_jackknife_covariances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the covariance of `x` and `y` over all cases, followed by each leave-one-out covariance."""
    n, sum_x, sum_y, sum_xy = (np.append(term.sum(), term.sum() - term) for term in (np.ones(len(x)), x, y, x * y))
    return np.asarray((sum_xy - sum_x * sum_y / n) / (n - 1))


def _compute_jackknife_confusion_metric(
    metric: Callable[[np.ndarray], float], true: np.ndarray, predicted: np.ndarray
) -> np.ndarray:
    """Return `metric` of the confusion matrix of all cases, followed by each leave-one-out value."""
    classes, class_indices = np.unique([true.astype(str), predicted.astype(str)], return_inverse=True)
    flat_indices = np.array([len(classes), 1]) @ class_indices.reshape(2, -1)
    counts = np.bincount(flat_indices, minlength=len(classes) ** 2)
    # Cases in the same matrix entry have the same leave-one-out value. Index -1 omits no case.
    values_by_omitted_index = {
        index: metric((counts - (np.arange(counts.size) == index)).reshape(len(classes), -1))
        for index in [-1, *set(flat_indices)]
    }
    return np.array([values_by_omitted_index[index] for index in [-1, *flat_indices]])


def _compute_cohen_kappa(confusion: np.ndarray) -> float:
    chance_agreement = confusion.sum(axis=0) @ confusion.sum(axis=1) / confusion.sum()
    return float((confusion.trace() - chance_agreement) / (confusion.sum() - chance_agreement))


def _compute_mean_sensitivity(confusion: np.ndarray) -> float:
    return float(np.nanmean(confusion.diagonal() / confusion.sum(axis=1)))


class _AgreementStatistic(NamedTuple):
    compute_jackknife: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """Returns the statistic of all cases, followed by each leave-one-out value."""
    value_range: ValueRange
    transform: Callable[[np.ndarray], np.ndarray]
    """Maps the statistic to a scale on which it is approximately normal."""
    inverse_derivative: Callable[[float], float]
    """The derivative of the inverse of `transform`, as a function of the untransformed statistic."""


_STATISTICS = {
    "correlation": _AgreementStatistic(_compute_jackknife_correlations, "correlation", np.arctanh, lambda r: 1 - r**2),
    "sd": _AgreementStatistic(_compute_jackknife_error_sds, "positive", np.log, lambda sd: sd),
    "kappa": _AgreementStatistic(
        partial(_compute_jackknife_confusion_metric, _compute_cohen_kappa),
        "correlation",
        np.arctanh,
        lambda r: 1 - r**2,
    ),
    "mean_sensitivity": _AgreementStatistic(
        partial(_compute_jackknife_confusion_metric, _compute_mean_sensitivity), "fraction", np.asarray, lambda _: 1
    ),
}


def _split_metric_name(name: str) -> tuple[str, str]:
    """Return the quantity and the statistic in `name`, such as `("ef", "sd")` for `ef_sd`."""
    return ("class", name) if name in _STATISTICS else name.rpartition("_")[::2]


def get_value_range(name: str) -> ValueRange | None:
    """Return the range of the metric `name`, or `None` if it is not an agreement metric."""
    statistic = _STATISTICS.get(_split_metric_name(name)[1])
    return statistic.value_range if statistic else None


def compute_pseudo_values(rows: pd.DataFrame, name: str) -> pd.Series | None:
    """Return the pseudo-values of the metric `name`, or `None` if it cannot be computed from `rows`.

    A case that lacks its true or its predicted value gets NaN.
    """
    quantity, statistic_name = _split_metric_name(name)
    columns = [f"true_{quantity}", f"predicted_{quantity}"]
    if statistic_name not in _STATISTICS or not set(columns) <= set(rows):
        return None
    statistic, is_complete = _STATISTICS[statistic_name], rows[columns].notna().all(axis=1).to_numpy()
    if is_complete.sum() < _MIN_CASE_COUNT:
        return None
    with np.errstate(all="ignore"):
        true, predicted = rows.loc[is_complete, columns].to_numpy(object if quantity == "class" else float).T
        values = statistic.compute_jackknife(true, predicted)
        full_sample_value = values[0]
        leave_one_out = statistic.inverse_derivative(full_sample_value) * statistic.transform(values[1:])
    if not np.isfinite(full_sample_value):
        return None
    if not np.isfinite(leave_one_out).all():  # the remaining cases agree perfectly, or are constant
        leave_one_out = np.nan_to_num(values[1:])
    pseudo_values = np.full(len(rows), np.nan)
    pseudo_values[is_complete] = full_sample_value + (len(leave_one_out) - 1) * (leave_one_out.mean() - leave_one_out)
    return pd.Series(pseudo_values, rows.index)


def get_case_values(rows: pd.DataFrame, name: str) -> pd.Series | None:
    """Return the numeric column `name` of `rows`, or else the pseudo-values of that metric, or else `None`."""
    if name in rows:
        return rows[name].astype(float) if pd.api.types.is_numeric_dtype(rows[name]) else None
    return compute_pseudo_values(rows, name)
