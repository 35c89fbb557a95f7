"""Compute a table's estimates and paired tests from the run directories alone."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import pandas as pd

from medexp.agreement import get_case_values, get_value_range
from medexp.errors import UserError, suggestion
from medexp.runs.folder import RunFolder
from medexp.runs.provenance import Provenance
from medexp.studies.plan import CellPlan, TablePlan
from medexp.studies.statistics import (
    MeanEstimate,
    apply_holm_correction,
    apply_nadeau_bengio_correction,
    compute_paired_differences,
    count_pooled_folds,
    estimate_bounded_mean,
    estimate_over_folds,
    estimate_over_subjects,
)
from medexp.studies.versions import RecipeVersion

_UNIT_IN_METRIC_NAME = re.compile(r"_(px|mm|ml|mpa|deg|percent)(_|$)")


def join_precisions(precisions: Iterable[str | None]) -> str:
    """Return the distinct `precisions` joined by `+`, as in `bf16+fp32`. Runs that train no network have `None`."""
    return "+".join(sorted({part for precision in precisions if precision for part in precision.split("+")}))


class RecipeRecords:
    """The contents of a recipe's finished runs. Each file is read once, however many cells use it."""

    def __init__(self, version: RecipeVersion) -> None:
        self.version = version
        self.runs = [run for _, run in version.finished_runs]
        self.folds_and_seeds = [(planned_run.fold, planned_run.seed) for planned_run, _ in version.finished_runs]

    @cached_property
    def metrics(self) -> list[dict[str, float]]:
        return [run.metrics() for run in self.runs]

    @cached_property
    def provenances(self) -> list[Provenance]:
        return [run.provenance() for run in self.runs]

    @cached_property
    def precision(self) -> str:
        return join_precisions(provenance.precision for provenance in self.provenances)

    @cached_property
    def notes(self) -> list[str]:
        """The runs' unredacted notes, which may name cases."""
        return list(dict.fromkeys(note for provenance in self.provenances for note in provenance.notes))

    @cached_property
    def histories(self) -> list[pd.DataFrame]:
        return [run.history() for run in self.runs]

    @cached_property
    def cases(self) -> pd.DataFrame:
        return pd.concat([run.cases() for run in self.runs], keys=self.folds_and_seeds, names=["_fold", "_seed", None])

    def get_case_scores(self, key: str) -> pd.DataFrame | None:
        """Return a row per run and case for the metric `key`, or `None` if it is not the mean of per-case values."""
        split, _, name = key.partition("/")
        cases = self.cases[self.cases["split"] == split]
        # Pseudo-values are computed separately for each run.
        groups = [cases] if name in cases else [run_cases for _, run_cases in cases.groupby(level=[0, 1])]
        values_per_group = [get_case_values(group, name) for group in groups]
        if not values_per_group or any(values is None for values in values_per_group):
            return None
        scores = cases[["case", "subject"]].assign(value=pd.concat(values_per_group))
        run_means = scores["value"].groupby(level=[0, 1]).mean().to_dict()
        for fold_and_seed, metrics in zip(self.folds_and_seeds, self.metrics, strict=True):
            if not math.isclose(run_means.get(fold_and_seed, math.nan), metrics[key], rel_tol=1e-5, abs_tol=1e-12):
                return None
        return scores.droplevel(2).rename_axis(["fold", "seed"]).reset_index()


@dataclass
class BaselineComparison:
    """A paired test against the baseline's cell, on the folds and seeds that both have."""

    difference: MeanEstimate
    p_value: float
    p_holm: float = math.nan


@dataclass
class CellResult:
    cell: CellPlan
    records: RecipeRecords
    estimate: MeanEstimate | None = None
    interval_method: Literal["subjects", "pooled", "folds", "seeds"] = "folds"
    pooled_fold_count: int = 0
    scores: pd.DataFrame | None = None
    comparison: BaselineComparison | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def version(self) -> RecipeVersion:
        return self.records.version

    @property
    def runs(self) -> list[RunFolder]:
        return self.records.runs

    @property
    def has_bootstrap_interval(self) -> bool:
        return self.interval_method in ("subjects", "pooled")

    @property
    def is_outlier_sensitive(self) -> bool:
        """Whether its interval is the jackknife's for a correlation or SD, whose coverage assumes light tails."""
        return self.has_bootstrap_interval and self.cell.metric.key.endswith(("_correlation", "_sd"))

    @property
    def is_class_conditional(self) -> bool:
        """Whether the metric is defined only for the cases inside, or outside, one class."""
        return self.cell.metric.key.partition("/")[2].startswith(("sensitivity_", "specificity_"))

    def count_scored(self, column: Literal["subject", "case"]) -> int | None:
        """Return the number of distinct values of `column` among the rows that have a score."""
        return None if self.scores is None else int(self.scores.dropna()[column].nunique())


def compute_table_results(table: TablePlan, records: dict[str, RecipeRecords]) -> list[CellResult]:
    """Return a result for each cell of `table`, with Holm-corrected tests. `records` is by recipe key."""
    results = [_compute_cell_result(cell, records[cell.recipe], table.optional) for cell in table.cells]
    baselines, pending_count = _index_baselines(table, results), 0
    for result in results:
        if result.cell.metric.key.startswith("train/"):
            continue  # training metrics are not tested: that would only reduce the power of the other tests
        baseline = baselines.get((result.cell.column, result.cell.heading))
        if baseline and baseline is not result and baseline.cell.metric.key == result.cell.metric.key:
            _compare_with_baseline(result, baseline)
            if result.comparison is None and not (result.version.is_complete and baseline.version.is_complete):
                pending_count += 1
    # Tests that wait for runs count in the family, so that a partial table is corrected like the complete one.
    comparisons = [result.comparison for result in results if result.comparison]
    p_values = [comparison.p_value for comparison in comparisons]
    adjusted_p_values = apply_holm_correction(p_values, len(p_values) + pending_count)
    for comparison, p_holm in zip(comparisons, adjusted_p_values, strict=True):
        comparison.p_holm = p_holm
    return results


def add_precision_notes(table: TablePlan, results: Sequence[CellResult]) -> None:
    """Add a note to each of `results` whose runs differ in precision from each other or from its baseline's."""
    baselines = _index_baselines(table, results)
    for result in results:
        precision = result.records.precision
        if "+" in precision:
            run_counts = Counter(join_precisions([provenance.precision]) for provenance in result.records.provenances)
            counts = ", ".join(f"{run_count} in {name}" for name, run_count in sorted(run_counts.items()) if name)
            result.notes.append(f"Pools runs of different precision: {counts}.")
        baseline = baselines.get((result.cell.column, result.cell.heading))
        baseline_precision = baseline.records.precision if baseline else ""
        if precision and baseline_precision and precision != baseline_precision:
            result.notes.append(f"Its precision is {precision}, and the baseline's is {baseline_precision}.")


def _index_baselines(table: TablePlan, results: Sequence[CellResult]) -> dict[tuple[str, str], CellResult]:
    """Return the `results` in the baseline row of `table`, by column and heading."""
    return {
        (result.cell.column, result.cell.heading): result for result in results if result.cell.row == table.baseline
    }


def _compute_cell_result(cell: CellPlan, records: RecipeRecords, is_optional: bool) -> CellResult:
    result, key = CellResult(cell, records), cell.metric.key
    if not records.runs:
        return result
    if metrics_without_key := [metrics for metrics in records.metrics if key not in metrics]:
        prefix = "Its runs have" if len(metrics_without_key) == len(records.runs) else "Some of its runs have"
        if is_optional:
            result.notes.append(f"{prefix} no such metric on this data.")
        else:
            result.notes.append(f"{prefix} no metric {key}.{suggestion(key, metrics_without_key[0])}")
        return result
    try:
        result.scores = scores = records.get_case_scores(key)
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"A cases.csv of {records.version.recipe.label} cannot be read: {error}") from None
    is_redrawn = records.version.recipe.resplit  # folds of different splits cannot be grouped by their index
    split = key.partition("/")[0]
    if scores is not None:
        result.pooled_fold_count = count_pooled_folds(records.cases[records.cases["split"] == split])
    if scores is not None and (cell.metric.interval == "subjects" or is_redrawn):
        _set_bootstrap_estimate(result, scores)
    else:
        folds = [fold for fold, _ in records.folds_and_seeds]
        result.estimate = estimate_over_folds([metrics[key] for metrics in records.metrics], folds)
        result.interval_method = "seeds" if len(set(folds)) == 1 < len(folds) else "folds"
        if scores is None and split != "train":
            limitation = "an interval that leaves out the noise between shared subjects"
            if is_redrawn:
                result.estimate, limitation = MeanEstimate(result.estimate.mean), "no interval"
            result.notes.append(f"Not a mean over cases, so it has no test, and {limitation}.")
    if scores is not None and not result.is_class_conditional:
        unscored_count, case_count = scores.loc[scores["value"].isna(), "case"].nunique(), scores["case"].nunique()
        if unscored_count:
            result.notes.append(f"Left out where they have no value: {unscored_count} of {case_count} cases.")
    return result


def _set_bootstrap_estimate(result: CellResult, scores: pd.DataFrame) -> None:
    name = result.cell.metric.key.partition("/")[2]
    value_range = None if name in result.records.cases else get_value_range(name)
    if not value_range and _UNIT_IN_METRIC_NAME.search(name) and scores["value"].min() >= 0:
        value_range = "positive"  # errors that are all below 1 mm must not be treated as fractions
    estimate = estimate_bounded_mean(scores.dropna(), value_range)
    result.estimate = apply_nadeau_bengio_correction(estimate, result.pooled_fold_count)
    result.interval_method = "pooled" if result.pooled_fold_count else "subjects"
    if len(result.runs) == 1 and not result.pooled_fold_count:
        result.notes.append("One run, so the interval leaves out the noise between runs.")


def _compare_with_baseline(result: CellResult, baseline: CellResult) -> None:
    """Set the `comparison` of `result` with `baseline`, or add a note on why there is none."""
    if result.scores is None or baseline.scores is None:
        return
    if result.records is baseline.records:
        result.notes.append("The same runs as the baseline.")
        return
    pairs = compute_paired_differences(result.scores, baseline.scores)
    common_runs = set(zip(pairs["fold"], pairs["seed"], strict=True))
    has_same_cases = all(
        sum(run in common_runs for run in zip(scores["fold"], scores["seed"], strict=True)) == len(pairs)
        for scores in (result.scores, baseline.scores)
    )
    if result.version.recipe.data.fingerprint != baseline.version.recipe.data.fingerprint or not has_same_cases:
        result.notes.append("No paired test: its cases or labels are not the baseline's.")
    elif (result.version.is_stale or baseline.version.is_stale) and result.runs[0].code != baseline.runs[0].code:
        result.notes.append("No paired test: it would count the change of code since the stale runs too.")
    elif len(common_runs) < (1 if result.pooled_fold_count and baseline.pooled_fold_count else 2):
        result.notes.append("No paired test: the noise between runs needs two runs that the baseline has too.")
    else:
        fold_count = min(filter(None, [result.pooled_fold_count, baseline.pooled_fold_count]), default=0)
        if len(scored_pairs := pairs.dropna()):
            difference = apply_nadeau_bengio_correction(estimate_over_subjects(scored_pairs), fold_count)
            if (p_value := difference.compute_p_value()) is not None:
                result.comparison = BaselineComparison(difference, p_value)
                return
        result.notes.append("No paired test: the differences have no spread to test against.")
