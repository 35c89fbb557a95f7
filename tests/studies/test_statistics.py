"""Coverage and false positive rates by simulation, and agreement with SciPy in simple designs."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from medexp.studies.statistics import (
    apply_holm_correction,
    compute_paired_differences,
    estimate_bounded_mean,
    estimate_over_folds,
    estimate_over_subjects,
)

TRIAL_COUNT = 500


class SimulatedCohort:
    """Subjects with one to four cases each. The true mean score of every recipe is zero."""

    def __init__(self, rng, subject_count, subject_sd):
        self.rng, self.subject_count = rng, subject_count
        self.case_subjects = np.repeat(np.arange(subject_count), rng.integers(1, 5, subject_count))
        self.case_difficulty = subject_sd * (self._draw_subject_noise() + 0.5 * self._draw_case_noise())

    def _draw_subject_noise(self):
        return self.rng.normal(size=self.subject_count)[self.case_subjects]

    def _draw_case_noise(self):
        return self.rng.normal(size=len(self.case_subjects))

    def simulate_scores(self, folds, run_sd, seeds=1, fold_sd=0.0, interaction_sd=0.0, validation=False):
        """Simulate one recipe. `interaction_sd` is the SD of a recipe-by-subject effect that all its runs share."""
        interaction = interaction_sd * self._draw_subject_noise()
        runs = []
        for fold, fold_effect in enumerate(fold_sd * self.rng.normal(size=folds)):
            scored_cases = self.case_subjects % folds == fold if validation else slice(None)
            for seed in range(seeds):
                residuals = 0.3 * (self._draw_subject_noise() + self._draw_case_noise())
                values = self.case_difficulty + interaction + fold_effect + run_sd * self.rng.normal() + residuals
                columns = np.broadcast_arrays(fold, seed, np.arange(len(values)), self.case_subjects, values)
                runs.append(np.column_stack(columns)[scored_cases])
        return pd.DataFrame(np.concatenate(runs), columns=["fold", "seed", "case", "subject", "value"])

    def simulate_null_differences(self, **design):
        """Return the paired differences of two recipes with the same true mean."""
        return compute_paired_differences(self.simulate_scores(**design), self.simulate_scores(**design))


def generate_cohorts(subject_count=40, subject_sd=1.0):
    rng = np.random.default_rng(0)
    return (SimulatedCohort(rng, subject_count, subject_sd) for _ in range(TRIAL_COUNT))


def compute_coverage_of_zero(estimates):
    return np.mean([abs(estimate.mean) <= estimate.compute_margin() for estimate in estimates])


@pytest.mark.parametrize(
    ("subject_count", "design"),
    [
        (40, {"folds": 10, "run_sd": 0.05}),
        (40, {"folds": 10, "run_sd": 1.0}),
        (13, {"folds": 10, "run_sd": 0.3}),
        (40, {"folds": 5, "run_sd": 0.3}),
        (40, {"folds": 1, "seeds": 5, "run_sd": 0.3}),
        (40, {"folds": 5, "seeds": 2, "run_sd": 0.1, "fold_sd": 1.0}),
        (60, {"folds": 10, "run_sd": 0.3, "validation": True}),
    ],
)
def test_intervals_have_nominal_coverage(subject_count, design):
    estimates = [estimate_over_subjects(cohort.simulate_scores(**design)) for cohort in generate_cohorts(subject_count)]
    assert 0.925 <= compute_coverage_of_zero(estimates) <= 0.98


@pytest.mark.parametrize("folds", [2, 3])
@pytest.mark.parametrize("run_sd", [0.3, 1.0])
def test_intervals_are_conservative_with_few_folds(folds, run_sd):
    estimates = [estimate_over_subjects(cohort.simulate_scores(folds, run_sd)) for cohort in generate_cohorts()]
    assert compute_coverage_of_zero(estimates) >= 0.93


@pytest.mark.parametrize(
    "design",
    [
        {"folds": 10, "run_sd": 0.3},
        {"folds": 10, "run_sd": 0.02, "interaction_sd": 0.5},
        {"folds": 3, "run_sd": 0.3},
        {"folds": 10, "run_sd": 0.1, "validation": True},
    ],
)
def test_paired_test_has_nominal_false_positive_rate(design):
    p_values = [
        estimate_over_subjects(cohort.simulate_null_differences(**design)).compute_p_value()
        for cohort in generate_cohorts()
    ]
    assert 0.02 <= np.mean(np.array(p_values) < 0.05) <= 0.075


SCORE_TRANSFORMS = {
    "accuracy of 0.9": lambda z: 1.0 * (z < stats.norm.ppf(0.9)),
    "accuracy of 0.97": lambda z: 1.0 * (z < stats.norm.ppf(0.97)),
    "near 1, like Dice": lambda z: 1 / (1 + np.exp(-2.5 - z)),
    "skewed, like an error": lambda z: np.exp(z / 2),
}


@pytest.mark.parametrize("distribution", SCORE_TRANSFORMS)
def test_bounded_intervals_keep_coverage_with_few_subjects(distribution):
    transform, total_sd = SCORE_TRANSFORMS[distribution], np.sqrt(1.25 + 0.1**2 + 2 * 0.3**2)
    true_mean = transform(stats.norm.ppf(np.arange(0.5, 10**4) / 10**4)).mean()
    samples = (cohort.simulate_scores(folds=10, run_sd=0.1) for cohort in generate_cohorts(13))
    intervals = [
        estimate_bounded_mean(scores.assign(value=transform(scores["value"] / total_sd))).compute_interval()
        for scores in samples
    ]
    assert np.mean([low <= true_mean <= high for low, high in intervals]) >= 0.92
    assert min(low for low, _ in intervals) >= 0


def test_independent_binary_scores_give_wilson_interval():
    scores = pd.DataFrame({"fold": 0, "seed": 0, "case": range(20), "subject": range(20), "value": 1.0})
    expected = stats.binomtest(20, 20).proportion_ci(method="wilson")
    assert estimate_bounded_mean(scores).compute_interval() == pytest.approx(expected)


def test_ignoring_either_variance_component_inflates_false_positives():
    """A control for the simulations above: t tests over only folds or only subjects fail on them."""
    fold_p_values, subject_p_values = [], []
    for cohort in list(generate_cohorts())[:100]:
        fold_means = cohort.simulate_scores(folds=10, run_sd=0.05).groupby("fold")["value"].mean()
        fold_p_values.append(estimate_over_folds(fold_means, range(10)).compute_p_value())
        pairs = cohort.simulate_null_differences(folds=10, run_sd=0.3)
        subject_p_values.append(stats.ttest_1samp(pairs.groupby("subject")["value"].mean(), 0).pvalue)
    assert min(np.mean(np.array(p_values) < 0.05) for p_values in (fold_p_values, subject_p_values)) > 0.4


def test_paired_test_detects_difference_smaller_than_margin():
    cohort = next(generate_cohorts())
    baseline, improved = (cohort.simulate_scores(folds=10, run_sd=0.02) for _ in range(2))
    improved["value"] += 0.15
    assert estimate_over_subjects(improved).compute_margin() > 0.3
    assert estimate_over_subjects(compute_paired_differences(improved, baseline)).compute_p_value() < 0.01


def test_duplicated_folds_do_not_narrow_interval():
    one_fold = next(generate_cohorts()).simulate_scores(folds=1, run_sd=0)
    ten_folds = pd.concat(one_fold.assign(fold=fold) for fold in range(10))
    expected_margin = estimate_over_subjects(one_fold).compute_margin()
    assert estimate_over_subjects(ten_folds).compute_margin() == pytest.approx(expected_margin)


def test_simple_designs_match_student_t():
    values = np.random.default_rng(1).normal(0.4, 1, 30)
    expected = stats.ttest_1samp(values, 0)
    expected_margin = np.ptp(expected.confidence_interval()) / 2
    estimate = estimate_over_folds(values, range(30))
    assert (estimate.compute_margin(), estimate.compute_p_value()) == pytest.approx((expected_margin, expected.pvalue))
    scores = pd.DataFrame({"fold": 0, "seed": 0, "subject": range(30), "value": values})
    bootstrap_margin = estimate_over_subjects(scores).compute_margin()
    assert bootstrap_margin == pytest.approx(expected_margin, rel=0.05)
    assert estimate_over_subjects(pd.concat([scores] * 3)).compute_margin() == pytest.approx(bootstrap_margin)
    assert estimate_over_subjects(scores.assign(fold=range(30))).compute_margin() == pytest.approx(expected_margin)


def test_margin_is_none_without_variance_estimate():
    scores = pd.DataFrame({"fold": [0, 0, 1, 1], "seed": 0, "subject": ["a", "b"] * 2, "value": 0.7})
    assert estimate_over_subjects(scores).compute_margin() is None
    assert estimate_over_subjects(scores).compute_p_value() is None
    assert estimate_over_subjects(scores.assign(subject="a", value=[1, 2, 3, 5])).compute_margin() is None
    assert estimate_over_folds([0.3], [0]).compute_margin() is None


def test_apply_holm_correction():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert apply_holm_correction([0.01, 0.2], family_size=6) == pytest.approx([0.06, 1])
    assert apply_holm_correction([]) == []


def test_paired_difference_includes_cases_scored_by_one_model_only():
    """One model is slightly better on the positive cases, and has a false positive on every negative case."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        [(fold, 0, index, index) for fold in range(3) for index in range(40)],
        columns=["fold", "seed", "case", "subject"],
    )
    with_false_positives = rows.assign(value=np.where(rows["case"] < 20, rng.normal(0.85, 0.01, len(rows)), 0))
    baseline = rows.assign(value=np.where(rows["case"] < 20, rng.normal(0.8, 0.01, len(rows)), np.nan))
    difference = estimate_over_subjects(compute_paired_differences(with_false_positives, baseline))
    assert difference.mean == pytest.approx(with_false_positives["value"].mean() - baseline["value"].mean())
    assert difference.compute_interval()[1] < 0
