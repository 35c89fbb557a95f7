"""A job is an unfinished run with its resolved config. A launch directory stores the jobs of one command."""

import secrets
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import yaml

from medexp.config.schema import Settings
from medexp.errors import UserError, some, suggestion
from medexp.files import digest, read_json, write_json
from medexp.runs.folder import RunFolder
from medexp.runs.planning import Plan, plan_run
from medexp.runs.runner import ensure_run
from medexp.runs.store import Store
from medexp.runs.tracker import Tracker
from medexp.task import load_task


@dataclass(frozen=True)
class Job:
    run: RunFolder
    label: str
    config: dict[str, Any]
    """The resolved config, as in the run's `config.yaml`."""
    required_metrics: Sequence[str] = ()
    """The metric keys that a table or a search will read from the finished run."""

    @property
    def recipe_key(self) -> str:
        """A hash that is equal for jobs that differ only in `fold` and `seed`."""
        return digest(self.config | {"fold": 0, "seed": 0})

    @property
    def device_count(self) -> int:
        return int(self.config.get("trainer", {}).get("devices", 1))

    @property
    def accelerator(self) -> str:
        return str(self.config.get("trainer", {}).get("accelerator", "cpu"))

    def to_cpu(self) -> Self:
        """Return this job with `trainer.accelerator=cpu`, to validate it on a login node."""
        if "trainer" not in self.config:
            return self
        return replace(self, config=self.config | {"trainer": self.config["trainer"] | {"accelerator": "cpu"}})

    def build_plan(self) -> Plan:
        """Read the data and split it. Raises `UserError` if the code or the data no longer match the run's name."""
        plan = plan_run(load_task(self.config | {"output_dir": self.run.output_dir}))
        if plan.run != self.run:
            changed_input = "code" if plan.run.stem == self.run.stem else "data"
            raise UserError(f"The {changed_input} changed after this run was launched. Run the command again.")
        return plan


def validate_job(job: Job) -> None:
    """Raise an error if `job` would fail before its first training step, or would lack a required metric."""
    plan = job.build_plan()
    plan.task.verify(plan.dataset)
    training_keys = {key for key in job.required_metrics if key.startswith("train/")}
    training_cases = plan.split.select(plan.dataset.cases, "train")
    if training_keys and (training_names := plan.task.list_training_metrics(training_cases)) is not None:
        available_keys = [f"train/{name}" for name in training_names]
        if unknown_keys := training_keys.difference(available_keys):
            raise make_unknown_metric_error(min(unknown_keys), available_keys)
    for split_name in ("val", "test"):
        required_keys = [key for key in job.required_metrics if key.startswith(f"{split_name}/")]
        if not required_keys:
            continue
        cases = plan.split.select(plan.dataset.cases, split_name)
        if not cases:
            if plan.task.config.split.is_pooled and split_name == "val":
                remedy = "Set split.test_fraction=0.2 to use the folds for validation."
            else:
                remedy = "Set split.given=false to draw a random split."
            raise UserError(f"{required_keys[0]} needs {split_name} cases, but the split has none. {remedy}")
        if (metric_names := plan.task.metric_names(cases)) is None:
            continue
        available_keys = [f"{split_name}/{name}" for name in metric_names]
        if unknown_keys := set(required_keys) - {*available_keys, f"{split_name}/cases", f"{split_name}/subjects"}:
            raise make_unknown_metric_error(min(unknown_keys), available_keys)


def make_unknown_metric_error(key: str, available_keys: Collection[str]) -> UserError:
    return UserError(
        f"There is no metric {key} on this data.{suggestion(key, available_keys)} "
        f"Available metrics: {some(available_keys, 40)}."
    )


def train_job(job: Job, settings: Settings | None = None) -> None:
    """Train a validated `job`, and write any error to its `error.txt`.

    If `settings` is None, this process does not write to MLflow, and the launching process mirrors the run.
    """
    try:
        with Tracker(Store(settings or Settings.model_validate({"tracking": {"enabled": False}}))) as tracker:
            ensure_run(job.build_plan(), tracker, verified=True)
    except Exception as error:
        job.run.record_failure(error)
        raise


@dataclass(frozen=True)
class LaunchDirectory:
    """A directory in `outputs/launches`, with the `jobs.json` and the logs of one command."""

    path: Path

    @classmethod
    def from_name(cls, name: str, output_dir: Path) -> Self:
        return cls(output_dir / "launches" / name)

    @classmethod
    def from_jobs(cls, jobs: Sequence[Job]) -> Self:
        """Create a new directory and save `jobs` in it, so that later edits of config files do not affect them."""
        name = f"{datetime.now():%Y-%m-%d_%H-%M-%S}-{secrets.token_hex(3)}"
        directory = cls.from_name(name, jobs[0].run.output_dir)
        # Configs are YAML strings: JSON has no infinity or integer keys, and a SLURM job parses only its own config.
        entries = [
            {"run": job.run.name, "label": job.label, "config": yaml.safe_dump(job.config, sort_keys=False)}
            for job in jobs
        ]
        write_json(directory.jobs_file, {"import_path": list(map(str, sys.path)), "jobs": entries})
        return directory

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def jobs_file(self) -> Path:
        return self.path / "jobs.json"

    @property
    def lock_file(self) -> Path:
        """Locked while a process on this machine trains the jobs."""
        return self.path / ".lock"

    def load_jobs(self, indices: slice = slice(None)) -> list[Job]:
        """Load the jobs at `indices`, and extend `sys.path` with that of the launching command."""
        content = read_json(self.jobs_file)
        sys.path += [directory for directory in content["import_path"] if directory not in sys.path]
        runs_directory = self.path.parents[1] / "runs"
        return [
            Job(RunFolder(runs_directory / entry["run"]), entry["label"], yaml.safe_load(entry["config"]))
            for entry in content["jobs"][indices]
        ]
