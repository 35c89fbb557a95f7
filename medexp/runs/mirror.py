"""Copying a run folder into MLflow. Safe to repeat: one MLflow run a medexp run, and each value once."""

import logging
import math
import os
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException

from medexp.config.differences import flatten
from medexp.errors import UserError
from medexp.files import digest, locked, replacing
from medexp.runs.folder import RunFolder
from medexp.runs.parent import Parent, Summary
from medexp.runs.provenance import Provenance
from medexp.runs.redaction import select_public_parameters
from medexp.runs.store import Store
from medexp.runs.tables import write_table

# By default one call to a server that is down blocks for four minutes. The follower does its own retrying.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
# MLflow's own messages contain the tracking URI with its password. Its exceptions are reported through `Store.reason`.
os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
logging.getLogger("mlflow").setLevel(logging.CRITICAL)

_STATUS = {"finished": "FINISHED", "running": "RUNNING", "failed": "FAILED", "interrupted": "KILLED"}
_RUN_TAG, _EPOCHS_TAG, _FILES_TAG = "medexp.run", "medexp.epochs_logged", "medexp.files_logged"
_PARENT_TAG, _SUMMARY_TAG, _FIRST_TAG = "mlflow.parentRunId", "medexp.summary_logged", "medexp.first_epoch"
_WITHHELD_TAG = "medexp.withheld_parameters"
_MAX_EXPERIMENTS = 100


class Mirror:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.skipped_names: set[str] = set()
        """The runs and studies that were not mirrored because a user deleted them in MLflow."""
        # Processes that create one store at the same time break it.
        self._lock = store.database.with_suffix(".lock") if store.database else store.folder / "remote.lock"
        with locked(self._lock):
            if store.database and not store.database.exists():
                with replacing(store.database) as draft:
                    MlflowClient(store.format_sqlite_uri(draft)).search_experiments()
            if store.database and not store.tracking.uri:
                self._follow_move(store.database)
            self.client = MlflowClient(store.uri)

    def update(self, run: RunFolder) -> bool:
        """Log what the store lacks of `run`, and return whether there was anything.

        Raises `Damaged`, before anything is logged, if a file of the finished run was altered.
        """
        with locked(self._lock):
            state, provenance, config, history = run.state(), run.provenance(), run.config(), run.history()
            final_metrics, cases = (run.metrics(), run.cases()) if state == "finished" else ({}, None)
            first_epoch = _digest_first_epoch(history)
            mlflow_run = self._get_or_create_run(run, provenance, first_epoch)
            if mlflow_run is None:
                self.skipped_names.add(run.name)
                if state == "finished":
                    self.store.mark_whole(run)
                return False
            tags, run_id = mlflow_run.data.tags, mlflow_run.info.run_id
            logged_epochs = int(tags.get(_EPOCHS_TAG, -1))
            new_tags = {_EPOCHS_TAG: str(len(history)), _FIRST_TAG: first_epoch}
            metrics = list(_curves(history, max(logged_epochs, 0), provenance))

            parameters = flatten(config)
            if not self.store.gets_cases:
                parameters, withheld_keys = select_public_parameters(config)
                new_tags[_WITHHELD_TAG] = " ".join(withheld_keys)[:5000]
            # MLflow rejects a second value for a parameter.
            new_parameters = [
                Param(_allowed(key), str(value)[:6000])
                for key, value in parameters.items()
                if _allowed(key) not in mlflow_run.data.params
            ]

            file_scope = "all" if self.store.gets_cases else "summary"
            lacks_results = state == "finished" and (
                tags.get(_FILES_TAG) not in (file_scope, "all") or not _has_metrics(mlflow_run, final_metrics)
            )
            if lacks_results:
                metrics += _format_final_metrics(run, final_metrics, history, mlflow_run)
                new_tags |= {_FILES_TAG: file_scope, "precision": provenance.precision or ""}
            if metrics or new_parameters:
                self.client.log_batch(run_id, metrics, new_parameters)
                if lacks_results:
                    self._log_files(run, run_id, final_metrics, cases)
                # Last, so that an interrupted update is repeated.
                self.client.log_batch(run_id, tags=[RunTag(*tag) for tag in new_tags.items()])
            if status_changed := mlflow_run.info.status != _STATUS[state]:
                if state == "running":
                    self.client.update_run(run_id, _STATUS[state])
                else:
                    self.client.set_terminated(run_id, _STATUS[state], _last_change_ms(run))
            if state == "finished":
                self.store.mark_whole(run)
            return bool(metrics or new_parameters or status_changed)

    def update_parent(self, parent: Parent, on_progress: Callable[[], None] = lambda: None) -> None:
        """Log a study's tables to its parent run, and nest the study's runs under it."""
        summary = parent.summary()
        with locked(self._lock):
            matches = self._search_runs(summary.experiment, _RUN_TAG, summary.key)
            if matches and not any(map(_is_active, matches)):
                self.skipped_names.add(parent.name)
                self.store.mark_whole(parent)
                return
            mlflow_run = next(filter(_is_active, matches), None) or self._create_run(
                summary.experiment, summary.name, summary.tags | {_RUN_TAG: summary.key}, time.time()
            )
            self._log_summary(parent, summary, mlflow_run)
        run_id, children = mlflow_run.info.run_id, {run: run.provenance() for run in parent.children()}
        nested_keys = {
            child.data.tags.get(_RUN_TAG)
            for experiment_name in {provenance.experiment for provenance in children.values()}
            for child in filter(_is_active, self._search_runs(experiment_name, _PARENT_TAG, run_id))
        }
        for run, provenance in children.items():
            if _key(provenance) not in nested_keys:
                if not self.store.has_whole(run):
                    self.update(run)
                with locked(self._lock):
                    if child := self._get_or_create_run(run, provenance, _digest_first_epoch(run.history())):
                        self.client.set_tag(child.info.run_id, _PARENT_TAG, run_id)
                on_progress()
        self.store.mark_whole(parent)

    def _log_summary(self, parent: Parent, summary: Summary, mlflow_run: Run) -> None:
        run_id, version = mlflow_run.info.run_id, digest([summary.model_dump(), self.store.gets_cases])
        if mlflow_run.data.tags.get(_SUMMARY_TAG) == version:
            return
        cell_metrics = summary.metrics if self.store.gets_cases else summary.get_public_metrics()
        # MLflow cannot delete a metric, so that of a removed cell becomes NaN.
        values = dict.fromkeys(mlflow_run.data.metrics, math.nan)
        name_counts = Counter(map(_allowed, cell_metrics))
        for key, value in cell_metrics.items():
            values[_allowed(key if name_counts[_allowed(key)] == 1 else f"{digest(key)[:6]} {key}")] = value
        metrics = [Metric(key, value, _ms(time.time()), 0) for key, value in values.items()]
        self.client.log_batch(run_id, metrics, tags=[RunTag(*tag) for tag in summary.tags.items()])
        for name in summary.files if self.store.gets_cases else ():
            if (parent.path / name).exists():
                self.client.log_artifact(run_id, str(parent.path / name))
        self.client.set_terminated(run_id)
        self.client.set_tag(run_id, _SUMMARY_TAG, version)

    def _iterate_experiments(self, name: str) -> Iterator[tuple[str, Experiment | None]]:
        """Yield `name`, `name (2)` and so on with their experiments, up to the first unused name, which has `None`.

        An experiment that the user may not read is skipped.
        """
        for index in range(1, _MAX_EXPERIMENTS + 1):
            numbered_name = name if index == 1 else f"{name} ({index})"
            with _suppress_permission_denied():
                experiment = self.client.get_experiment_by_name(numbered_name)
                yield numbered_name, experiment
                if experiment is None:
                    return

    def _search_runs(self, experiment_name: str, tag: str, value: str) -> list[Run]:
        """Return the MLflow runs, deleted ones included, whose `tag` equals `value`."""
        ids = [experiment.experiment_id for _, experiment in self._iterate_experiments(experiment_name) if experiment]
        return list(self.client.search_runs(ids, f"tags.`{tag}` = '{value}'", ViewType.ALL, 50000)) if ids else []

    def _create_run(self, experiment_name: str, run_name: str, tags: dict[str, str], start_time: float) -> Run:
        """Create a run in the first of the numbered experiments that is active and writable.

        A deleted experiment is never restored, because that restores every deleted run in it.
        """
        for name, experiment in self._iterate_experiments(experiment_name):
            if experiment and experiment.lifecycle_stage != "active":
                continue
            with _suppress_permission_denied():
                location = None if self.store.served else (self.store.artifacts / name).as_uri()
                experiment_id = (
                    experiment.experiment_id if experiment else self.client.create_experiment(name, location)
                )
                return self.client.create_run(experiment_id, _ms(start_time), tags, run_name)
        raise UserError(
            f"The MLflow user may neither write to an experiment {experiment_name} nor create one. "
            "Ask the server's administrator for the EDIT permission, or set another tracking.uri."
        )

    def _get_or_create_run(self, run: RunFolder, provenance: Provenance, first_epoch: str) -> Run | None:
        """Return the MLflow run that mirrors `run`, or `None` if a user has deleted it.

        An MLflow run with another `first_epoch` digest mirrors an attempt that lost its checkpoint, and is replaced.
        """
        current_runs = []
        for mlflow_run in self._search_runs(provenance.experiment, _RUN_TAG, _key(provenance)):
            if not first_epoch or mlflow_run.data.tags.get(_FIRST_TAG) in (None, "", first_epoch):
                current_runs.append(mlflow_run)
            elif _is_active(mlflow_run):
                self.client.delete_run(mlflow_run.info.run_id)
        if current_runs:
            return next(filter(_is_active, current_runs), None)
        tags = {
            _RUN_TAG: _key(provenance),
            "budget": provenance.budget,
            "data": provenance.data.name if self.store.gets_cases or provenance.data.phantom else "own data",
            "data_fingerprint": provenance.data.fingerprint,
            "code_digest": provenance.code_digest,
            "mlflow.source.git.commit": provenance.git_commit or "",
        }
        return self._create_run(provenance.experiment, run.name, tags, provenance.started.timestamp())

    def _log_files(self, run: RunFolder, run_id: str, metrics: dict[str, float], cases: pd.DataFrame) -> None:
        """Upload the files of `run`. `metrics` and `cases` replace its own, which may have outdated metric names."""
        self.client.log_dict(run_id, metrics, run.metrics_file.name)
        files = [run.history_file]
        with TemporaryDirectory() as directory:
            if self.store.gets_cases:
                write_table(cases_file := Path(directory, run.cases_file.name), cases)
                files += [run.config_file, run.provenance_file, run.split_file, cases_file]
                files += run.figures_dir.glob("*.*")
            for file in filter(Path.exists, files):
                self.client.log_artifact(run_id, str(file), "figures" if file.parent == run.figures_dir else None)

    def _follow_move(self, database: Path) -> None:
        """MLflow stores absolute artifact locations, and lists nothing once the folder has moved."""
        here, marker = self.store.artifacts.as_uri() + "/", "/mlflow/artifacts/"
        with closing(sqlite3.connect(database, timeout=10)) as connection, connection:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                for (old,) in connection.execute(f"SELECT {column} FROM {table}").fetchall():
                    if marker in old and not old.startswith(here):
                        new = here + old.rpartition(marker)[2]
                        connection.execute(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", (new, old))


@contextmanager
def _suppress_permission_denied() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "PERMISSION_DENIED":
            raise


def _is_active(mlflow_run: Run) -> bool:
    return bool(mlflow_run.info.lifecycle_stage == "active")


def _has_metrics(mlflow_run: Run, metrics: dict[str, float]) -> bool:
    logged = mlflow_run.data.metrics
    return all(math.isclose(logged.get(_allowed(key), math.nan), value, rel_tol=1e-6) for key, value in metrics.items())


def _digest_first_epoch(history: pd.DataFrame) -> str:
    return digest(history.head(1).round(6).to_dict("list")) if len(history) else ""


def _format_final_metrics(
    run: RunFolder, metrics: dict[str, float], history: pd.DataFrame, mlflow_run: Run
) -> list[Metric]:
    """Put `metrics` one step past the curves, so that MLflow shows the kept epoch's values and not the last epoch's."""
    values, timestamp = {_allowed(key): value for key, value in metrics.items()}, _last_change_ms(run)
    if _FILES_TAG in mlflow_run.data.tags and not _has_metrics(mlflow_run, metrics):
        # Metrics were renamed after they were logged. MLflow shows the latest value, and cannot delete an old name.
        names = mlflow_run.data.metrics.keys() - set(map(_allowed, history))
        values = {name: math.nan for name in names if name.startswith(("val/", "test/"))} | values
        timestamp = _ms(time.time())
    return [Metric(key, value, timestamp, len(history) + 1) for key, value in values.items()]


def _curves(history: pd.DataFrame, start: int, provenance: Provenance) -> Iterator[Metric]:
    """Times follow from the history, so that MLflow drops a row that is logged again after a kill."""
    elapsed = 0.0
    for index, row in enumerate(history.to_dict("records")):
        elapsed += row.get("seconds", 0)
        if index >= start:
            when, epoch = _ms(provenance.started.timestamp() + elapsed), int(row.pop("epoch"))
            yield from (Metric(_allowed(key), value, when, epoch) for key, value in row.items())


def _key(provenance: Provenance) -> str:
    """With the start: a run that is deleted and trained again may have other numbers."""
    return digest([provenance.identity, provenance.code_digest, provenance.started.timestamp()])


def _allowed(key: str) -> str:
    """MLflow refuses a whole batch for one key with a character that it does not take."""
    return re.sub(r"[^\w./ -]|\.\.|//|(?<=/)\.(?=/|$)|/$", "_", key)[:250]


def _last_change_ms(run: RunFolder) -> int:
    return _ms((run.metrics_file if run.finished else run.log_file).stat().st_mtime)


def _ms(seconds: float) -> int:
    return round(1000 * seconds)
