"""Making a planned run exist: once, however many processes ask and however often it is killed."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from medexp.console import log, logging_to
from medexp.data.cases import Dataset
from medexp.data.input_guard import InputsChangedError, guard_inputs
from medexp.data.splits import Assignment
from medexp.errors import UserError, some
from medexp.files import digest, locked, remove_drafts, write_text
from medexp.runs.figures import draw_curves
from medexp.runs.overlap import write_signatures
from medexp.runs.planning import Plan, plan_run, read_data
from medexp.runs.provenance import Provenance, git_commit, host_hardware, library_versions
from medexp.runs.tables import write_table
from medexp.runs.tracker import Tracker
from medexp.runs.user_code import copy_user_code
from medexp.task import Task


def ensure_run(plan: Plan, tracker: Tracker, verified: bool = False) -> bool:
    """Train the run unless it is finished. Return whether this call did the work."""
    run = plan.run
    if not run.finished:
        tracker.start()
        if not verified:
            plan.task.verify(plan.dataset)
        run.path.mkdir(parents=True, exist_ok=True)
        with locked(run.lock_file, f"Another process is training {run.name}; waiting for it"):
            if not run.finished:
                _train(plan, tracker)
                return True
    run.verify_files()
    tracker.follow(run)
    return False


def _train(plan: Plan, tracker: Tracker) -> None:
    """Attempt the run. If input files were touched but the data is the same again, resume it and score it anew."""
    try:
        _attempt(plan, tracker)
    except InputsChangedError:
        if not plan.dataset.input_stamps or (current := plan_run(plan.task)).run != plan.run:
            raise
        _attempt(current, tracker)


def _attempt(plan: Plan, tracker: Tracker) -> None:
    run = plan.run
    remove_drafts(run.path)
    run.forget_failure()
    run.mirrored_file.unlink(missing_ok=True)
    with logging_to(run.log_file):
        try:
            _record_start(plan)
            tracker.follow(run)
            _fit_and_score(plan)
        except Exception as error:
            run.record_failure(error)
            raise


def _record_start(plan: Plan) -> None:
    run, config, now = plan.run, plan.task.config, datetime.now(UTC)
    if run.provenance_file.exists():
        provenance = run.provenance()
        provenance.resumed.append(now)
    else:
        provenance = Provenance(
            experiment=config.name,
            identity=plan.identity,
            code_digest=plan.code,
            budget=config.budget,
            fold=None if config.split.is_pooled else config.fold,
            seed=config.seed,
            data=plan.data,
            notes=plan.dataset.notes + plan.split.notes,
            started=now,
            git_commit=git_commit(),
            libraries=library_versions(),
            hardware=host_hardware(),
        )
    write_text(run.config_file, yaml.safe_dump(config.recorded(), sort_keys=False, allow_unicode=True))
    split = pd.DataFrame(map(asdict, plan.split.assignments.values())).astype({"fold": "Int64"})
    write_table(run.split_file, split)
    copy_user_code(run, config)
    write_signatures(run, plan.dataset.cases)
    run.write_provenance(provenance)

    counts = split["split"].value_counts()
    log.info(f"Run {run.name}: {provenance.caption()}")
    log.info(", ".join(f"{counts[role]} {role}" for role in ("train", "val", "test") if role in counts) + " cases")
    for twin in run.stale_twins():
        log.info(f"{twin.name} has this config and data but was made by other code. It is kept, not reused.")


def _fit_and_score(plan: Plan) -> None:
    run = plan.run
    with guard_inputs(plan.dataset.input_stamps):
        fitted = plan.task.fit(plan.dataset, plan.split, run)
        caption = run.provenance().caption()
        metrics = record_scores(plan.task, plan.dataset, fitted.cases, plan.split.assignments, run.path, caption)
    if not plan.dataset.input_stamps:
        _verify_cases(plan)
    if broken := [name for name, value in (metrics | fitted.metrics).items() if not math.isfinite(value)]:
        raise UserError(f"These scores are not finite: {some(broken)}.")
    if run.history_file.exists():
        draw_curves(run.history(), run.curves_file, caption)
    run.finish(metrics | fitted.metrics)
    run.checkpoint_file.unlink(missing_ok=True)


def _verify_cases(plan: Plan) -> None:
    """Raise `InputsChangedError` if one of the plan's cases has changed, for a task that registers no files."""
    current = {case.name: digest([case.digest, case.labels()]) for case in read_data(plan.task)[0].cases}
    cases = plan.dataset.cases
    if changed := [case.name for case in cases if current.get(case.name) != digest([case.digest, case.labels()])]:
        raise InputsChangedError.from_names(changed)


def record_scores(
    task: Task[Any, Any],
    dataset: Dataset[Any],
    rows: pd.DataFrame,
    assignments: Mapping[str, Assignment],
    folder: Path,
    caption: str,
) -> dict[str, float]:
    """Write `cases.csv` and the figures of the most held-out split. Return each split's metrics."""
    rows = rows.copy()
    rows.insert(1, "subject", [assignments[name].subject for name in rows["case"]])
    rows.insert(2, "split", [assignments[name].split for name in rows["case"]])
    write_table(folder / "cases.csv", rows)
    metrics: dict[str, float] = {}
    for role, part in rows.groupby("split"):
        counts = {"cases": len(part), "subjects": part["subject"].nunique()}
        metrics |= {f"{role}/{name}": value for name, value in (task.summarise(part) | counts).items()}
    shown = "test" if "test/cases" in metrics else "val"
    (folder / "figures").mkdir(exist_ok=True)
    task.draw_results(dataset.cases, rows[rows["split"] == shown], folder / "figures", f"{caption} | {shown} cases")
    return metrics
