"""Sweeps. Hydra's sweeper expands the overrides, and medexp's launcher plugin passes them to `run_batch`.

A grid sweep is a single batch. A search has one batch for every `hydra.sweeper.n_jobs` trials.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from medexp.config.composition import compose_launcher, run_hydra
from medexp.config.differences import flatten
from medexp.config.letters import revealed
from medexp.config.schema import Settings, validate
from medexp.console import log
from medexp.errors import DIVERGED, UserError, refuse_by_cause
from medexp.files import write_text
from medexp.launchers.callbacks import call_batch_callback, use_batch_callback
from medexp.launchers.jobs import Job
from medexp.launchers.launch import launch_jobs
from medexp.launchers.options import make_unsupported_launcher_error, parse_launcher_options
from medexp.launchers.planner import RunPlanner
from medexp.launchers.search import SearchObjective, get_search_objective
from medexp.launchers.status import JobStatus, get_job_statuses, make_unfinished_error
from medexp.runs.credentials import mask_uri
from medexp.runs.folder import RunFolder
from medexp.runs.store import Store
from medexp.runs.tables import read_table, write_table
from medexp.runs.tracker import Tracker
from medexp.task import Task, load_task

_HEADLINE_METRIC_COUNT = 2


@dataclass(frozen=True)
class TrialConfig:
    """One point of a sweep: its overrides, in Hydra's syntax, and the config that they resolve to."""

    overrides: Sequence[str]
    config: dict[str, Any]


@dataclass(frozen=True)
class TrialResult:
    overrides: Sequence[str]
    job: Job
    status: JobStatus
    metrics: dict[str, float]
    """Empty unless the run has finished. A search omits test metrics, so that they cannot influence the selection."""

    def to_summary_row(self) -> dict[str, object]:
        run = self.job.run
        return {
            "overrides": self.job.label,
            "run": run.name,
            "state": self.status.state,
            "budget": self.job.config["budget"],
            "data": run.provenance().data.name if self.metrics else None,
            **self.metrics,
        }


@dataclass(frozen=True)
class SweepBatch:
    directory: Path
    trials: list[TrialResult]
    objective: SearchObjective | None
    summary: pd.DataFrame
    """The content of `summary.csv`. In a search, it includes the earlier batches."""
    metric_formats: dict[str, str]
    """The format specification of each metric to print."""

    @property
    def runs(self) -> list[RunFolder]:
        """The distinct runs of `trials`."""
        return list(dict.fromkeys(trial.job.run for trial in self.trials))


@dataclass(frozen=True)
class SweepResult:
    directory: Path
    """The directory with `summary.csv` and Hydra's `multirun.yaml`."""
    runs: list[RunFolder]
    """The run of each row of `summary`."""
    summary: pd.DataFrame
    """One row per trial, with a column for each swept key and those of `summary.csv`. A search's best is first."""


def run_sweep(overrides: Sequence[str], config_dir: Path | None = None) -> SweepResult:
    """Run the sweep that `overrides` define, and collect all of its batches. Raises `Unfinished` if a run fails."""
    if launcher_overrides := [override for override in overrides if override.startswith("hydra/launcher=")]:
        parse_launcher_options(compose_launcher(launcher_overrides, config_dir))
    batches: list[SweepBatch] = []
    config_dir_arguments = [f"--config-dir={config_dir}"] if config_dir else []
    with use_batch_callback(batches.append):
        run_hydra(_reject_other_launcher, ["--multirun", *config_dir_arguments, *overrides])
    if not batches:
        raise UserError("The sweep has no trials.")
    trials = [trial for batch in batches for trial in batch.trials]
    common_overrides = set.intersection(*(set(trial.overrides) for trial in trials))
    summary = pd.DataFrame(_get_swept_values(trial, common_overrides) | trial.to_summary_row() for trial in trials)
    if objective := batches[0].objective:
        summary = objective.sort_trials(summary)
    runs = [trials[index].job.run for index in summary.index]
    return SweepResult(batches[0].directory, runs, summary.reset_index(drop=True))


def _reject_other_launcher(config: DictConfig) -> NoReturn:
    """The task function of `run_sweep`. Only launchers other than medexp's call it."""
    raise make_unsupported_launcher_error()


def _get_swept_values(trial: TrialResult, common_overrides: set[str]) -> dict[str, object]:
    """Return the value of each key that `trial` sets beyond `common_overrides`. A group's value is its option."""
    config, parser = flatten(trial.job.config), OverridesParser.create()
    overrides = parser.parse_overrides([override for override in trial.overrides if override not in common_overrides])
    values = revealed({override.key_or_group: override.value() for override in overrides})
    return {key: config.get(key, value) for key, value in values.items()}


def run_batch(
    trial_configs: Sequence[TrialConfig], launcher_config: Mapping[str, Any], hydra_config: DictConfig
) -> list[float | None]:
    """Train the unfinished runs of `trial_configs`, write `summary.csv`, and return each trial's objective value.

    Raises `Unfinished` if a run fails, except for a search trial that diverges.
    """
    options, directory = parse_launcher_options(launcher_config), Path(hydra_config.sweep.dir).resolve()
    first_config = trial_configs[0].config
    _mask_stored_uri(directory / "multirun.yaml", first_config.get("tracking", {}).get("uri"))
    search_settings = validate(Settings, {key: first_config.get(key) for key in ("minimize", "maximize")})
    objective = get_search_objective(search_settings, hydra_config.sweeper)
    if objective and options.detach:
        raise UserError("A search cannot be detached, because each trial depends on the results of earlier trials.")
    labels = _make_labels(trial_configs, hydra_config, is_search=objective is not None)
    jobs, tasks = _plan_jobs(trial_configs, labels, objective)
    _warn_about_duplicate_runs(jobs)

    with Tracker(Store(tasks[0].config)) as tracker:
        launch_jobs(jobs, len({job.run for job in jobs}), options, tracker)
        statuses = get_job_statuses(job.run for job in jobs)
        for job in jobs:
            if job.run.finished:
                tracker.follow(job.run)
        trials = [
            TrialResult(trial_config.overrides, job, statuses[job.run], _load_metrics(job.run, objective))
            for trial_config, job in zip(trial_configs, jobs, strict=True)
        ]
        summary = _write_summary(directory / "summary.csv", trials, append=objective is not None)
        metric_formats = _get_metric_formats(tasks, trials, objective)
        call_batch_callback(SweepBatch(directory, trials, objective, summary, metric_formats))
        for job in jobs:
            if (status := statuses[job.run]).state in ("failed", "interrupted"):
                log.warning(f"{job.label} ({job.run.name}): {status.detail or status.state}")

    unfinished = [status for status in statuses.values() if not status.is_finished]
    if options.detach and any(status.is_active for status in unfinished):
        log.info("`medexp status` shows their progress. Run the same command later to summarise them.")
    elif any(not (objective and status.detail.startswith(DIVERGED)) for status in unfinished):
        raise make_unfinished_error(statuses)
    return [objective.get_value(job.run) if objective else None for job in jobs]


def _mask_stored_uri(path: Path, uri: str | None) -> None:
    """Mask a tracking `uri` from the user's config files in the copy of the config that Hydra has written to `path`."""
    if uri and path.exists() and uri in (text := path.read_text(encoding="utf-8")):
        write_text(path, text.replace(uri, mask_uri(uri)))


def _make_labels(trial_configs: Sequence[TrialConfig], hydra_config: DictConfig, is_search: bool) -> list[str]:
    """Label each of `trial_configs` with the overrides that distinguish it from the others."""
    common_overrides = set.intersection(*(set(trial.overrides) for trial in trial_configs))
    if is_search:  # the few trials of a batch may sample the same value of a searched key
        parser = OverridesParser.create()
        command_overrides = parser.parse_overrides(list(hydra_config.overrides.task))
        fixed_keys = {override.key_or_group for override in command_overrides if not override.is_sweep_override()}
        common_overrides = {text for text in common_overrides if parser.parse_override(text).key_or_group in fixed_keys}
    return [
        " ".join(revealed(override) for override in trial.overrides if override not in common_overrides) or "the run"
        for trial in trial_configs
    ]


def _plan_jobs(
    trial_configs: Sequence[TrialConfig], labels: Sequence[str], objective: SearchObjective | None
) -> tuple[list[Job], list[Task[Any, Any]]]:
    """Return the job and the task of each of `trial_configs`. Raises one `UserError` for all invalid configs."""
    planner, required_metrics = RunPlanner(), [objective.metric] if objective else []
    jobs, tasks, labels_by_error = [], [], defaultdict(list)
    for trial_config, label in zip(trial_configs, labels, strict=True):
        try:
            task = load_task(trial_config.config)
            run = planner.get_run(task.config, planner.get_source(task))
        except UserError as error:
            labels_by_error[str(error)].append(label)
        else:
            jobs.append(Job(run, label, task.config.recorded(), required_metrics))
            tasks.append(task)
    refuse_by_cause(labels_by_error)
    if len({(task.config.output_dir, task.config.tracking) for task in tasks}) > 1:
        raise UserError("output_dir and tracking must be the same for all runs of a sweep.")
    return jobs, tasks


def _warn_about_duplicate_runs(jobs: Sequence[Job]) -> None:
    labels_by_run = defaultdict(list)
    for job in jobs:
        labels_by_run[job.run].append(job.label)
    for labels in labels_by_run.values():
        if len(labels) > 1:
            log.warning(f"These have the same config, so they are one run: {'; '.join(labels)}.")


def _load_metrics(run: RunFolder, objective: SearchObjective | None) -> dict[str, float]:
    metrics = run.metrics() if run.finished else {}
    return {key: value for key, value in metrics.items() if not (objective and key.startswith("test/"))}


def _write_summary(path: Path, trials: Sequence[TrialResult], append: bool) -> pd.DataFrame:
    """Write a row for each of `trials` to `path`, after its existing rows if `append` is set. Returns all rows."""
    earlier_rows = [read_table(path)] if append and path.exists() else []
    summary = pd.concat([*earlier_rows, pd.DataFrame(trial.to_summary_row() for trial in trials)])
    write_table(path, summary)
    return summary


def _get_metric_formats(
    tasks: Sequence[Task[Any, Any]], trials: Sequence[TrialResult], objective: SearchObjective | None
) -> dict[str, str]:
    """Return format specifications for the metric of `objective` and the first headline metrics of `tasks`."""
    formats = {objective.metric: ".4g"} if objective else {}
    for task, trial in zip(tasks, trials, strict=True):
        for pattern, format_spec in list(task.headline.items())[:_HEADLINE_METRIC_COUNT]:
            for split_name in ("val", "test"):
                formats |= {key: format_spec for key in trial.metrics if fnmatchcase(key, f"{split_name}/{pattern}")}
    return formats
