"""Compare finished runs with the first of them: config differences, a paired test per metric, and its caveats."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from string import ascii_uppercase

import numpy as np
import pandas as pd

from medexp.agreement import get_case_values
from medexp.config.differences import differences
from medexp.config.targets import locate
from medexp.errors import UserError, some, suggestion
from medexp.runs.builtin_targets import BUILTIN_TARGETS
from medexp.runs.folder import RunFolder
from medexp.studies.redaction import select_public_notes
from medexp.studies.results import join_precisions
from medexp.studies.statistics import (
    MeanEstimate,
    apply_holm_correction,
    apply_nadeau_bengio_correction,
    count_pooled_folds,
    estimate_over_subjects,
    impute_missing_scores,
)


@dataclass(frozen=True)
class MetricComparison:
    metric: str
    case_count: int
    """The number of cases that have a value in at least one run."""
    means: list[float]
    differences: list[MeanEstimate]
    """For each run after the first, its difference from the first."""
    p_holm: list[float | None]


@dataclass(frozen=True)
class PairedTest:
    split: str
    """`test`, or `scored` if the common cases include validation cases of some run."""
    case_count: int
    subject_count: int
    rows: list[MetricComparison]


@dataclass(frozen=True)
class ComparisonReport:
    runs: dict[str, RunFolder]
    """By label: A is the baseline, followed by B, C and so on."""
    config_differences: dict[str, list[str]]
    """Each run's value, for each key that differs. Keys in parentheses are provenance, such as `(code)`."""
    paired_test: PairedTest | None
    """None if the runs scored no common case."""

    def require_paired_test(self) -> PairedTest:
        if self.paired_test is None:
            raise UserError(
                "The runs scored no case in common, with the same image and labels, so there is no paired test."
            )
        return self.paired_test

    def get_caveats(self) -> list[str]:
        """Return the limits of the paired test, as sentences."""
        caveats = [
            "This compares the trained models, not their recipes: two seeds of one recipe can differ too. "
            "A study accounts for that variance."
        ]
        if self.require_paired_test().split != "test":
            caveats.append("Some of the cases were used to select a run's best epoch, which favours that run.")
        precisions = {label: run.provenance().precision for label, run in self.runs.items()}
        if "+" in join_precisions(precisions.values()):
            listing = ", ".join(f"{label} in {precision}" for label, precision in precisions.items() if precision)
            caveats.append(f"The differences include the effect of precision: {listing}.")
        return caveats


@dataclass(frozen=True)
class ComparisonResult:
    """A `ComparisonReport` as DataFrames."""

    metrics: pd.DataFrame
    """One row for each metric and each run after the first, with its paired difference from the first."""
    config_differences: pd.DataFrame
    """One row for each key that differs, and one column for each run."""
    notes: list[str]
    """The caveats of the test, and the notes on the runs' data."""


def compare_runs(runs: Sequence[RunFolder], metric_names: Sequence[str] = ()) -> ComparisonReport:
    """Compare `runs` with the first of them. If `metric_names` is empty, the task's headline metrics are used."""
    if not 2 <= len(set(runs)) == len(runs) <= len(ascii_uppercase):
        raise UserError(f"Specify 2 to {len(ascii_uppercase)} different runs. The first is the baseline.")
    paired_test = run_paired_test(runs, metric_names)
    runs_by_label = dict(zip(ascii_uppercase, runs, strict=False))
    return ComparisonReport(runs_by_label, _find_config_differences(runs), paired_test)


def convert_to_data_frames(report: ComparisonReport) -> ComparisonResult:
    """Return the numbers of `report`, unrounded. Raises `UserError` if it has no paired test."""
    paired_test, run_names = report.require_paired_test(), [run.name for run in report.runs.values()]
    labels, rows = list(report.runs), []
    for row in paired_test.rows:
        for index, (difference, p_holm) in enumerate(zip(row.differences, row.p_holm, strict=True), 1):
            ci_low, ci_high = difference.compute_interval() or (None, None)
            rows.append(
                {
                    "metric": row.metric,
                    "label": labels[index],
                    "run": run_names[index],
                    "baseline_mean": row.means[0],
                    "mean": row.means[index],
                    "difference": difference.mean,
                    "difference_ci_low": ci_low,
                    "difference_ci_high": ci_high,
                    "p_holm": p_holm,
                    "cases": row.case_count,
                    "split": paired_test.split,
                }
            )
    config_differences = pd.DataFrame.from_dict(report.config_differences, orient="index", columns=run_names)
    data_notes = [
        f"{run.name}: {note}" for run in report.runs.values() for note in select_public_notes(run.provenance().notes)
    ]
    return ComparisonResult(pd.DataFrame(rows), config_differences, [*report.get_caveats(), *data_notes])


def run_paired_test(runs: Sequence[RunFolder], metric_names: Sequence[str]) -> PairedTest | None:
    """Test each of `runs` against the first on their common cases. Return `None` if there are no common cases."""
    all_cases = [_load_cases(run) for run in runs]
    split, tables = "test", _select_common_cases([cases[cases["split"] == "test"] for cases in all_cases])
    if not len(tables[0]):
        split, tables = "scored", _select_common_cases([cases[cases["split"] != "train"] for cases in all_cases])
    if not len(tables[0]):
        return None
    subjects = tables[0]["subject"]
    fold_count = min(filter(None, map(count_pooled_folds, tables)), default=0)
    values_by_metric, differences_by_metric = {}, {}
    for name in _select_metrics(runs, tables, metric_names):
        values = pd.concat([get_case_values(table, name) for table in tables], axis=1, ignore_index=True)
        values = values.dropna(how="all").apply(impute_missing_scores).dropna()
        if len(values):
            scores = pd.DataFrame({"fold": 0, "seed": 0, "subject": subjects[values.index]})
            estimates = [
                estimate_over_subjects(scores.assign(value=values[index] - values[0])) for index in range(1, len(runs))
            ]
            values_by_metric[name] = values
            differences_by_metric[name] = [apply_nadeau_bengio_correction(item, fold_count) for item in estimates]
    p_values = {
        (name, index): p_value
        for name, estimates in differences_by_metric.items()
        for index, estimate in enumerate(estimates)
        if (p_value := estimate.compute_p_value()) is not None
    }
    adjusted_p_values = dict(zip(p_values, apply_holm_correction(list(p_values.values())), strict=True))
    rows = [
        MetricComparison(
            metric=name,
            case_count=len(values),
            means=list(values.mean()),
            differences=differences_by_metric[name],
            p_holm=[adjusted_p_values.get((name, index)) for index in range(len(runs) - 1)],
        )
        for name, values in values_by_metric.items()
    ]
    return PairedTest(split, len(subjects), subjects.nunique(), rows)


def _find_config_differences(runs: Sequence[RunFolder]) -> dict[str, list[str]]:
    configs = []
    for run in runs:
        provenance = run.provenance()
        provenance_fields = {
            "(data)": provenance.data.fingerprint,
            "(code)": provenance.code_digest,
            "(precision)": provenance.precision,
            "(library)": provenance.libraries,
        }
        configs.append(run.config() | provenance_fields)
    return differences(configs)


def _load_cases(run: RunFolder) -> pd.DataFrame:
    """Return the cases of `run`, indexed by name and image digest, because two data sets may use the same names."""
    return run.cases().merge(run.read_split()[["case", "digest"]]).set_index(["case", "digest"])


def _select_common_cases(tables: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Restrict `tables` to the cases that all of them have, with the same ground truth."""
    index = tables[0].index
    for table in tables[1:]:
        index = index.intersection(table.index)
    truths = [table.loc[index].select_dtypes("number").filter(regex="^true_") for table in tables]
    reference = truths[0]
    if any(set(truth) != set(reference) for truth in truths):
        return [table.iloc[:0] for table in tables]
    has_same_truth = np.all(
        [np.isclose(truth[reference.columns], reference, equal_nan=True).all(axis=1) for truth in truths], axis=0
    )
    if all("true_class" in table for table in tables):
        true_classes = [table.loc[index, "true_class"] for table in tables]
        has_same_truth &= np.all([classes == true_classes[0] for classes in true_classes], axis=0)
    return [table.loc[index[has_same_truth]] for table in tables]


def _select_metrics(
    runs: Sequence[RunFolder], tables: Sequence[pd.DataFrame], metric_names: Sequence[str]
) -> list[str]:
    """Return `metric_names`, or else the task's headline metrics, among those with per-case values in all `tables`."""
    names_per_run = [[key.partition("/")[2] for key in run.metrics()] for run in runs]
    available_names = [
        name
        for name in dict.fromkeys(names_per_run[0])
        if all(name in names for names in names_per_run)
        and all(get_case_values(table, name) is not None for table in tables)
    ]
    for name in metric_names:
        if name.rpartition("/")[2] not in available_names:
            hint = suggestion(name, available_names) or f" Available: {some(available_names, 40)}."
            raise UserError(f"Not every run has per-case values of {name}.{hint}")
    target = str(runs[0].config()["task"].get("_target_"))
    if metric_names:
        patterns = [name.rpartition("/")[2] for name in metric_names]
    elif target in BUILTIN_TARGETS["task"]:  # an untrusted run may name any code, so only built-in tasks are imported
        patterns = getattr(locate(target), "headline", ["*"])
    else:
        patterns = ["*"]
    return list(dict.fromkeys(name for pattern in patterns for name in available_names if fnmatchcase(name, pattern)))
