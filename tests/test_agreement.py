"""Confidence intervals and paired tests for correlations, SDs and pooled folds."""

import numpy as np
import pandas as pd
import pytest

from medexp.agreement import compute_pseudo_values, get_value_range
from medexp.models.gaussian_bayes import GaussianBayes
from medexp.studies.statistics import (
    apply_nadeau_bengio_correction,
    compute_paired_differences,
    estimate_bounded_mean,
    estimate_over_subjects,
)

TRIAL_COUNT = 400


def simulate_scores(rng, true, noise_sd, metric_name, seed_count=3):
    """Return the pseudo-values of `seed_count` runs of one recipe, whose errors are correlated."""
    shared_errors, runs = rng.normal(size=len(true)), []
    for seed in range(seed_count):
        errors = noise_sd * (0.8 * shared_errors + 0.6 * rng.normal(size=len(true)))
        values = compute_pseudo_values(pd.DataFrame({"true_ef": true, "predicted_ef": true + errors}), metric_name)
        indices = np.arange(len(true))
        runs.append(np.column_stack(np.broadcast_arrays(0, seed, indices, indices, values)))
    return pd.DataFrame(np.concatenate(runs), columns=["fold", "seed", "case", "subject", "value"])


def estimate_difference(scores, baseline):
    return estimate_over_subjects(compute_paired_differences(scores, baseline))


@pytest.mark.parametrize(
    ("metric_name", "noise_sd", "true_value"), [("ef_correlation", 0.25, 1.0625**-0.5), ("ef_sd", 0.5, 0.5)]
)
def test_pseudo_values_give_nominal_coverage_and_false_positive_rate(metric_name, noise_sd, true_value):
    rng, is_covered, is_significant = np.random.default_rng(0), [], []
    for _ in range(TRIAL_COUNT):
        true = rng.normal(size=30)
        first, second = (simulate_scores(rng, true, noise_sd, metric_name) for _ in range(2))
        low, high = estimate_bounded_mean(first, get_value_range(metric_name)).compute_interval()
        assert 0 < low < high < 1
        is_covered.append(low < true_value < high)
        is_significant.append(estimate_difference(first, second).compute_p_value() < 0.05)
    assert np.mean(is_covered) >= 0.93
    assert np.mean(is_significant) <= 0.07


def test_paired_test_detects_higher_correlation():
    rng = np.random.default_rng(0)
    true = rng.normal(size=50)
    improved, baseline = (simulate_scores(rng, true, noise_sd, "ef_correlation") for noise_sd in (0.2, 0.8))
    difference = estimate_difference(improved, baseline)
    assert difference.mean > 0.1
    assert difference.compute_p_value() < 0.05


@pytest.mark.parametrize(
    ("predicted", "expected"),
    [([0.3] * 4, None), ([1, 2, 3, 4], 1), ([0, 0, 0, 1], 0.6**0.5), ([1, np.nan, np.nan, 3], None)],
)
def test_degenerate_correlation_is_exact_or_none(predicted, expected):
    values = compute_pseudo_values(pd.DataFrame({"true_x": [1, 2, 3, 4], "predicted_x": predicted}), "x_correlation")
    assert (values if values is None else values.mean(skipna=False)) == pytest.approx(expected)


def test_pooled_folds_give_nominal_coverage_and_false_positive_rate():
    """60 subjects with three ROIs each, and two equally informative feature sets."""
    rng, subjects = np.random.default_rng(0), np.repeat(np.arange(60), 3)
    labels, folds, estimates, is_significant = subjects % 4, subjects // 4 % 5, [], []

    def simulate_cross_validation():
        noise = rng.normal(size=(60, 6))[subjects] + rng.normal(size=(180, 6))
        features = 1.5 * np.eye(4, 6)[labels] + 0.7 * noise
        is_correct = np.empty(180)
        for is_test in (folds == fold for fold in range(5)):
            classifier = GaussianBayes().fit(features[~is_test], labels[~is_test])
            is_correct[is_test] = classifier.predict(features[is_test]) == labels[is_test]
        return pd.DataFrame({"fold": 0, "seed": 0, "case": range(180), "subject": subjects, "value": is_correct})

    for _ in range(TRIAL_COUNT):
        first, second = simulate_cross_validation(), simulate_cross_validation()
        estimates.append(apply_nadeau_bengio_correction(estimate_bounded_mean(first), 5))
        difference = apply_nadeau_bengio_correction(estimate_difference(first, second), 5)
        is_significant.append(difference.compute_p_value() < 0.05)
    true_mean = np.mean([estimate.mean for estimate in estimates])
    intervals = [estimate.compute_interval() for estimate in estimates]
    assert np.mean([low < true_mean < high for low, high in intervals]) >= 0.94
    assert np.mean(is_significant) <= 0.06
