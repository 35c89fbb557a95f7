"""The Python interface, for notebooks and scripts. `docs/python.md` has an example.

`overrides` are `KEY=VALUE` strings, as on the command line. Invalid input raises `UserError`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd

from medexp.config.composition import allow_own_code, compose, settings
from medexp.config.differences import flatten
from medexp.errors import Damaged, Unfinished, UserError, some
from medexp.launchers.sweep import SweepResult, run_sweep
from medexp.runs import evaluation, prediction
from medexp.runs.credentials import mask_arguments
from medexp.runs.delivery import TABLE
from medexp.runs.folder import RunFolder, all_runs, find_run
from medexp.runs.opening import Ensemble, open_ensemble
from medexp.runs.planning import plan_run
from medexp.runs.runner import ensure_run
from medexp.runs.store import Store
from medexp.runs.tables import read_table
from medexp.runs.tracker import Tracker
from medexp.studies.comparison import ComparisonResult, compare_runs, convert_to_data_frames
from medexp.studies.planning import OpenedStudies, open_studies
from medexp.studies.publishing import compute_tables, select_plans_with_results
from medexp.studies.reproduce import StalePolicy, plan_reproduction, run_reproduction, validate_reproduction
from medexp.task import load_task

__all__ = [
    "ComparisonResult",
    "RunFolder",
    "StudyResult",
    "SweepResult",
    "Unfinished",
    "UserError",
    "compare",
    "evaluate",
    "open_run",
    "predict",
    "reproduce",
    "runs",
    "sweep",
    "tables",
    "train",
]

AnyPath = str | PathLike[str]
RunReference = RunFolder | AnyPath
"""A run, its directory, or a unique part of its name."""
RunReferences = RunReference | Sequence[RunReference]
"""A run, or several that form an ensemble."""


@dataclass(frozen=True)
class StudyResult:
    directory: Path
    """The directory for the study's tables and report."""
    runs: list[RunFolder]
    """The runs of the selected cells. After a dry run or a detached launch, some may be unfinished."""
    tables: dict[str, pd.DataFrame]
    """The selected tables, as `tables` returns them. Empty after a dry run, or while detached runs are training."""


def train(*overrides: str, config_dir: AnyPath | None = None) -> RunFolder:
    """Train the run that `overrides` define, unless it is finished, like `medexp train`."""
    plan = plan_run(load_task(compose(_prepare_overrides(overrides), _to_path(config_dir))))
    with Tracker(Store(plan.task.config)) as tracker:
        ensure_run(plan, tracker)
    return plan.run


def sweep(*overrides: str, config_dir: AnyPath | None = None) -> SweepResult:
    """Train the grid or the search that `overrides` define, like `medexp train -m`.

    If a run fails, the others are still trained, and then `Unfinished` is raised.
    """
    return run_sweep(_prepare_overrides(overrides), _to_path(config_dir))


def reproduce(
    study: AnyPath,
    *overrides: str,
    only: str | Sequence[str] = (),
    dry_run: bool = False,
    detach: bool = False,
    keep_stale: bool = False,
    retrain_stale: bool = False,
    config_dir: AnyPath | None = None,
) -> StudyResult:
    """Train the missing runs of `study` and write its tables, like `medexp reproduce`.

    `only` names tables, rows or columns. If a run fails, the tables are still written, and `Unfinished` is raised.
    """
    if keep_stale and retrain_stale:
        raise UserError("keep_stale and retrain_stale cannot both be true.")
    stale_policy: StalePolicy = "keep" if keep_stale else "retrain" if retrain_stale else "reject"
    opened = _open_single_study(study, overrides, config_dir, to_train=True)
    plan = plan_reproduction(opened, [only] if isinstance(only, str) else only, stale_policy, detach)
    (planned_study,), data_frames = plan.studies, {}
    if dry_run:
        validate_reproduction(plan)
    else:
        result = run_reproduction(plan)
        result.raise_if_failed()
        if not result.is_detached:
            data_frames = compute_tables(planned_study.plan, opened.output_dir, plan.get_table_names(planned_study))
    return StudyResult(planned_study.plan.get_directory(opened.output_dir), list(dict.fromkeys(plan.runs)), data_frames)


def tables(study: AnyPath, *overrides: str, config_dir: AnyPath | None = None) -> dict[str, pd.DataFrame]:
    """Return the rows of each CSV file of `study`, by table name, from the finished runs. Nothing is trained."""
    opened = _open_single_study(study, overrides, config_dir, to_train=False)
    (plan,) = select_plans_with_results(opened)
    return compute_tables(plan, opened.output_dir)


def compare(*runs: RunReference, metric: str | Sequence[str] = (), output_dir: AnyPath = "outputs") -> ComparisonResult:
    """Compare `runs` with the first of them by a paired test on their common cases, like `medexp compare`.

    `metric` has one or more names, and defaults to the task's headline metrics. Run names are found in `output_dir`.
    """
    metric_names = [metric] if isinstance(metric, str) else metric
    return convert_to_data_frames(compare_runs([open_run(run, output_dir) for run in runs], metric_names))


def open_run(reference: RunReference, output_dir: AnyPath = "outputs") -> RunFolder:
    """Return a finished run. `reference` is its directory, or a part of its name that is unique in `output_dir`."""
    path_or_name = reference.path if isinstance(reference, RunFolder) else reference
    return find_run(str(path_or_name), Path(output_dir).expanduser().resolve())


def runs(output_dir: AnyPath = "outputs") -> pd.DataFrame:
    """Return the state, provenance, config keys and metrics of each started run in `output_dir`, indexed by name."""
    if not (directory := Path(output_dir).expanduser().resolve()).is_dir():
        raise UserError(f"There is no directory {directory}.")
    rows = {run.name: _describe_run(run) for run in all_runs(directory)}
    return pd.DataFrame(rows.values(), pd.Index(rows, name="run"))


def _describe_run(run: RunFolder) -> dict[str, object]:
    """Return the row of `run`. A damaged run has only its state, so that it neither hides others nor adds numbers."""
    try:
        provenance = run.provenance()
        return {
            "state": run.state(),
            "data": str(provenance.data),
            "data_fingerprint": provenance.data.fingerprint,
            "code_digest": provenance.code_digest,
            **flatten(run.config()),
            **(run.metrics() if run.finished else {}),
        }
    except Damaged:
        return {"state": "damaged"}


def predict(
    run: RunReferences,
    inputs: AnyPath | Sequence[AnyPath],
    out: AnyPath,
    *overrides: str,
    overwrite: bool = False,
    trust: bool = False,
    config_dir: AnyPath | None = None,
) -> pd.DataFrame:
    """Apply `run` to `inputs`, write the results to `out`, and return `predictions.csv`, like `medexp predict`.

    If some inputs fail, the others are still written, and then `Unfinished` is raised.
    """
    input_paths = [Path(path) for path in ([inputs] if isinstance(inputs, str | PathLike) else inputs)]
    if not input_paths:
        raise UserError("There are no inputs.")
    ensemble = _load_ensemble(run, overrides, trust, config_dir, reads_labels=False)
    output_directory = Path(out).expanduser().resolve()
    result = prediction.predict(ensemble, input_paths, output_directory, overwrite)
    if problems := result.problems:
        raise Unfinished(f"{len(problems)} failed: {some(problems, 5, '; ')}. Any others are in {result.directory}.")
    return read_table(output_directory / TABLE)


def evaluate(
    run: RunReferences,
    *overrides: str,
    only_test: bool = False,
    other_people: bool = False,
    trust: bool = False,
    config_dir: AnyPath | None = None,
) -> evaluation.Evaluation:
    """Score `run` on the labelled data that `overrides` name, like `medexp evaluate`.

    The result has the `metrics`, their `notes`, and the `folder` that contains `cases.csv`.
    """
    ensemble = _load_ensemble(run, overrides, trust, config_dir, reads_labels=True)
    return evaluation.evaluate(ensemble, only_test, other_people)


def _prepare_overrides(overrides: Sequence[str]) -> list[str]:
    """Reject `overrides` that Hydra would parse as flags, and mask the password of a `tracking.uri` among them."""
    for override in overrides:
        if not isinstance(override, str):
            raise UserError(f"Pass each override as a separate string argument; got a {type(override).__name__}.")
        if not re.match(r"~|[^-].*=", override):
            raise UserError(f"{override} is not KEY=VALUE. The command's flags are keyword arguments.")
    return mask_arguments(overrides)


def _open_single_study(
    study: AnyPath, overrides: Sequence[str], config_dir: AnyPath | None, to_train: bool
) -> OpenedStudies:
    opened = open_studies(str(study), _prepare_overrides(overrides), _to_path(config_dir), to_train)
    if len(opened.studies) != 1:
        raise UserError(f"study={study} matches {len(opened.studies)} studies. Name one study per call.")
    return opened


def _load_ensemble(
    run: RunReferences, overrides: Sequence[str], trust: bool, config_dir: AnyPath | None, reads_labels: bool
) -> Ensemble:
    overrides = _prepare_overrides(overrides)
    if config_dir:
        allow_own_code(Path(config_dir))
    output_dir = settings(override for override in overrides if override.startswith("output_dir=")).output_dir
    references = [run] if isinstance(run, RunFolder | str | PathLike) else run
    return open_ensemble([open_run(reference, output_dir) for reference in references], overrides, trust, reads_labels)


def _to_path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)
