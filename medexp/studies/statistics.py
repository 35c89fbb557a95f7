"""Confidence intervals and paired tests that include the variance between subjects and between training runs.

Runs that score the same subjects correspond to the readers of a multi-reader study, so the variance of their mean is
Obuchowski and Rockette's s²/R + C. s² is the variance between the R runs, and C is the covariance of two runs due to
their shared subjects, estimated by a bootstrap over subjects. More runs reduce the first term but not the second.
If each run has its own subjects, as in validation, C is zero and the result is the t interval over folds.

Seeds of one fold share their training cases, so with several folds they are averaged, and R is the fold count.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import ndtri, stdtrit

from medexp.agreement import ValueRange

ALPHA = 0.05
_RESAMPLE_COUNT = 2000
_MIN_P_VALUE = 1e-12


@dataclass(frozen=True)
class MeanEstimate:
    mean: float
    variance_components: tuple[tuple[float, float], ...] = ()
    """The terms of the mean's variance, as (variance, degrees of freedom). The term for subjects, if any, is last."""
    value_range: ValueRange = "any"
    max_trial_count: int | None = None
    """For scores that are 0 or 1: an upper bound on the number of independent Bernoulli trials."""

    def compute_interval(self) -> tuple[float, float] | None:
        """Return the 95% confidence interval, which is asymmetric near a limit of `value_range`.

        Like Wilson's interval, it contains each μ whose own margin reaches `mean`, where the squared margin is
        k·μ(1 − μ) for fractions and k·μ for other positive scores. Correlations use Fisher's z transform.
        """
        mean, margin = self.mean, self.compute_margin() or 0.0
        if self.value_range == "any" or not (margin or self.max_trial_count):
            return (mean - margin, mean + margin) if margin else None
        if self.value_range == "correlation":
            low, high = np.tanh(np.arctanh(mean) + np.array([-margin, margin]) / (1 - mean**2))
            return float(low), float(high)
        is_fraction = self.value_range == "fraction"
        complement = 1 - mean if is_fraction else 1
        k = margin**2 / (mean * complement) if margin else 0.0
        if self.max_trial_count:  # a sample with few failures underestimates the variance
            k = max(k, ndtri(ALPHA / 2) ** 2 / self.max_trial_count)
        center, half_width = mean + k / 2, np.sqrt(k * mean * complement + k**2 / 4)
        low, high = float(center - half_width), float(center + half_width)
        if is_fraction:
            low, high = low / (1 + k), min(1.0, high / (1 + k))
        return max(0.0, low), high

    def compute_margin(self, alpha: float = ALPHA) -> float | None:
        """Return the half-width of the symmetric interval at level `alpha`, or `None` if the variance is zero.

        Each component has its own t quantile (Banerjee's interval). A single quantile at Satterthwaite's degrees of
        freedom has too little coverage with two or three folds.
        """
        components = self.variance_components
        squared_margin = sum(variance * stdtrit(dof, alpha / 2) ** 2 for variance, dof in components)
        total_variance = sum(variance for variance, _ in components)
        return float(np.sqrt(squared_margin)) if total_variance > (1e-12 * self.mean) ** 2 else None

    def compute_p_value(self) -> float | None:
        """Return the two-sided p-value against a mean of zero: the alpha at which the margin equals |mean|."""
        if self.mean == 0:
            return 1.0
        if self.compute_margin() is None:
            return None

        def compute_excess_margin(log_alpha: float) -> float:
            return (self.compute_margin(np.exp(log_alpha)) or 0) - abs(self.mean)

        if compute_excess_margin(0) >= 0:
            return 1.0
        if compute_excess_margin(np.log(_MIN_P_VALUE)) <= 0:
            return _MIN_P_VALUE
        return float(np.exp(brentq(compute_excess_margin, np.log(_MIN_P_VALUE), 0)))


def estimate_over_folds(values: Sequence[float], folds: Sequence[int]) -> MeanEstimate:
    """Return Student's t estimate from each run's entry in `values` and `folds`. Shared subjects count as fixed."""
    unit_means = _build_averaging_matrix(np.asarray(folds)) @ np.asarray(values)
    return MeanEstimate(float(unit_means.mean()), _compute_run_components(unit_means))


def estimate_over_subjects(scores: pd.DataFrame) -> MeanEstimate:
    """Estimate the mean of `scores`: one row per run and case, with columns `fold`, `seed`, `subject` and `value`."""
    runs, run_indices = np.unique(scores[["fold", "seed"]].to_numpy(), axis=0, return_inverse=True)
    subject_indices, subjects = pd.factorize(scores["subject"], sort=True)
    sums, counts = np.zeros((2, len(runs), len(subjects)))
    np.add.at(sums, (run_indices, subject_indices), scores["value"].to_numpy(float))
    np.add.at(counts, (run_indices, subject_indices), 1)
    averaging_matrix, run_means = _build_averaging_matrix(runs[:, 0]), sums.sum(axis=1) / counts.sum(axis=1)
    unit_means = averaging_matrix @ run_means
    if len(subjects) < 2:
        return MeanEstimate(float(unit_means.mean()))

    # A subject's leverage is its fraction of the run's cases. It shrinks the residual, which is rescaled as in HC2.
    leverages = counts / counts.sum(axis=1, keepdims=True)
    residuals = (sums - run_means[:, None] * counts) / np.sqrt(np.where(leverages < 1, 1 - leverages, 1))
    resample_counts = _draw_resample_counts(len(subjects))
    deviations = averaging_matrix @ (residuals @ resample_counts / np.maximum(counts @ resample_counts, 1))
    covariance = np.atleast_2d(np.cov(deviations))
    has_subject = averaging_matrix @ counts > 0
    pair_mask = ~np.eye(len(unit_means), dtype=bool) if len(unit_means) > 1 else np.ones((1, 1), bool)
    subject_variance = max(0.0, float((covariance * (has_subject @ has_subject.T))[pair_mask].mean()))
    # Unequal case counts reduce the effective number of subjects.
    weights = (averaging_matrix @ leverages).mean(axis=0) ** 2
    dof = max(1.0, float(weights.sum() ** 2 / (weights**2).sum()) - 1)
    return MeanEstimate(float(unit_means.mean()), (*_compute_run_components(unit_means), (subject_variance, dof)))


def estimate_bounded_mean(scores: pd.DataFrame, value_range: ValueRange | None = None) -> MeanEstimate:
    """Like `estimate_over_subjects`, with a `value_range` that is inferred if `None`. `scores` also needs `case`."""
    values, estimate = scores["value"], estimate_over_subjects(scores)
    if value_range:  # pseudo-values can lie outside their metric's range, so it cannot be inferred from them
        is_in_range = abs(estimate.mean) < 1 or value_range == "positive"
        return replace(estimate, value_range=value_range if is_in_range else "any")
    if values.min() < 0 or scores["subject"].nunique() < 2:
        return estimate
    trial_count = None
    if values.isin([0, 1]).all():
        trial_count = scores["case" if estimate.compute_margin() else "subject"].nunique()
    return replace(estimate, value_range="fraction" if values.max() <= 1 else "positive", max_trial_count=trial_count)


def apply_nadeau_bengio_correction(estimate: MeanEstimate, fold_count: int) -> MeanEstimate:
    """Inflate the subject variance of an `estimate` from scores pooled over `fold_count` folds (0 if not pooled).

    Each subject is in the other folds' training sets, so the scores are not independent, as the bootstrap assumes.
    """
    if fold_count < 2 or not estimate.variance_components:
        return estimate
    *run_components, (variance, dof) = estimate.variance_components
    corrected_variance = variance * (1 + fold_count / (fold_count - 1))
    return replace(estimate, variance_components=(*run_components, (corrected_variance, dof)))


def count_pooled_folds(cases: pd.DataFrame) -> int:
    """Return the number of folds that `cases`, of one run and split, were pooled over, or 0 if they are not pooled."""
    fold_count = int(cases["fold"].nunique()) if "fold" in cases else 0
    return fold_count if fold_count > 1 else 0


def compute_paired_differences(scores: pd.DataFrame, baseline: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `scores` whose `fold`, `seed` and `case` are in `baseline`, with the difference as `value`."""
    keys = ["fold", "seed", "case"]
    pairs = scores.merge(baseline[[*keys, "value"]], on=keys, suffixes=("", "_baseline"))
    values = pairs[["value", "value_baseline"]]
    if values.isna().any(axis=None):
        values = values.dropna(how="all").groupby([pairs["fold"], pairs["seed"]]).transform(impute_missing_scores)
    return pairs.assign(value=values["value"] - values["value_baseline"])


def impute_missing_scores(values: pd.Series) -> pd.Series:
    """Return `values` without NaN, with the same mean and, to first order, the same standard error.

    Which cases have a score can depend on the model: an empty image has one only after a false positive. Pairing only
    the cases that both models scored would ignore those errors, and could reverse the sign of a difference.
    """
    if not values.hasnans:
        return values
    return (values - values.mean()).fillna(0) / values.notna().mean() + values.mean()


def apply_holm_correction(p_values: Sequence[float], family_size: int | None = None) -> list[float]:
    """Return `p_values` adjusted by Holm's step-down method. `family_size` may include tests that are still pending."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values, float)[order] * ((family_size or len(order)) - np.arange(len(order)))
    return [float(p) for p in np.minimum(1, np.maximum.accumulate(scaled))[np.argsort(order)]]


def _build_averaging_matrix(folds: np.ndarray) -> np.ndarray:
    """Return the (units, runs) matrix that averages runs by `folds`. With one fold, each run is its own unit."""
    unique_folds = np.unique(folds)
    membership = unique_folds[:, None] == folds if len(unique_folds) > 1 else np.eye(len(folds), dtype=bool)
    return np.asarray(membership / membership.sum(axis=1, keepdims=True))


def _compute_run_components(unit_means: np.ndarray) -> tuple[tuple[float, float], ...]:
    """Return the component s²/R of the R `unit_means`, or no component if R is 1."""
    unit_count = len(unit_means)
    return ((float(unit_means.var(ddof=1)) / unit_count, unit_count - 1),) if unit_count > 1 else ()


@lru_cache(maxsize=4)
def _draw_resample_counts(subject_count: int) -> np.ndarray:
    """Return the (subjects, resamples) bootstrap counts. The seed is fixed, so that tables are reproducible."""
    probabilities = np.full(subject_count, 1 / subject_count)
    return np.random.default_rng(0).multinomial(subject_count, probabilities, _RESAMPLE_COUNT).T.astype(float)
