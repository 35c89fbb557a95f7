"""The status of runs, from their directories, the locks of local launches and the SLURM queue."""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Literal, Self

from pydantic import BaseModel

from medexp.config.schema import Settings
from medexp.errors import Unfinished, UserError, reading_back, some
from medexp.files import is_locked, write_text
from medexp.launchers.jobs import LaunchDirectory
from medexp.runs import disk
from medexp.runs.folder import RunFolder, run_folders

JobState = Literal["finished", "running", "queued", "interrupted", "failed", "missing"]
STATE_ORDER = ("finished", "running", "queued", "interrupted", "failed", "missing", "stale")
"""The order in which states are printed. Only a study reports a run as `stale`."""
_MAX_LINES_BY_STATE = {"running": 40, "queued": 5, "interrupted": 40, "failed": 40}


class JobRecord(BaseModel):
    """A run's `job.json`, which names the launch that last queued the run. The field names are fixed."""

    launch: str
    label: str
    array: str | None = None
    """The SLURM job name. Unlike `job_id`, it is saved before `sbatch` runs, so a killed command loses no job."""
    index: int = 0
    """The index in the SLURM array."""
    job_id: str | None = None

    @classmethod
    def load_from(cls, run: RunFolder) -> Self | None:
        with reading_back(run.job_file):
            return cls.model_validate_json(run.job_file.read_bytes()) if run.job_file.exists() else None

    def save_to(self, run: RunFolder) -> None:
        write_text(run.job_file, self.model_dump_json(indent=2))


@dataclass(frozen=True)
class JobStatus:
    state: JobState
    detail: str = ""
    """The progress of an active run, or the reason why a run stopped."""
    is_completing: bool = False
    """SLURM's state is COMPLETING, after which the job either leaves the queue or is requeued."""

    @property
    def is_active(self) -> bool:
        return self.state in ("running", "queued")

    @property
    def is_finished(self) -> bool:
        return self.state == "finished"


def get_job_statuses(runs: Iterable[RunFolder]) -> dict[RunFolder, JobStatus]:
    """Return the status of each of `runs`, with at most one call of `squeue`."""
    statuses = dict.fromkeys(runs, JobStatus("finished"))
    records = {run: JobRecord.load_from(run) for run in statuses if not run.finished}
    # Read the queue before the run directories: a job that ends in between has then written its result.
    slurm_queue = _read_slurm_queue({record.array for record in records.values() if record and record.array})
    is_launch_running = cache(lambda launch: launch.lock_file.exists() and is_locked(launch.lock_file))
    for run, record in records.items():
        queue_status = None
        if record and record.array:
            queue_status = slurm_queue.get((record.array, record.index))
        elif record and is_launch_running(LaunchDirectory.from_name(record.launch, run.output_dir)):
            queue_status = JobStatus("queued")
        statuses[run] = _get_job_status(run, record, queue_status)
    return statuses


def _get_job_status(run: RunFolder, record: JobRecord | None, queue_status: JobStatus | None) -> JobStatus:
    """Combine the files of `run` with `queue_status`, which is None if no launcher has the run in its queue."""
    with suppress(FileNotFoundError):
        next(run.path.iterdir(), None)  # listing refreshes the NFS cache, which can hide files from other nodes
    state = run.state()
    if state == "finished":
        return JobStatus(state)
    if state == "failed":
        return JobStatus(state, run.failure())
    progress = f"after epoch {epoch_count}" if (epoch_count := len(run.history())) else ""
    if queue_status:
        detail = _join_details(progress, queue_status.detail)
        return JobStatus("running" if state == "running" else queue_status.state, detail, queue_status.is_completing)
    if state != "running" and record and record.job_id:
        return JobStatus("interrupted", _join_details(progress, _read_exit_reason(run, record)))
    return JobStatus(state, progress)


def _read_exit_reason(run: RunFolder, record: JobRecord) -> str:
    """Return why the SLURM job in `record` ended without a result, such as a cancellation or the memory limit."""
    log_path = LaunchDirectory.from_name(record.launch, run.output_dir).path / f"{record.job_id}_0_log.out"
    if not log_path.exists():
        return f"job {record.job_id} left the queue before it started"
    last_attempt = log_path.read_text(errors="replace").rpartition("Starting with JobEnvironment")[2]
    match = re.search(r"slurmstepd.*?error: (.*)", last_attempt) or re.search(r"srun: error: (.*)", last_attempt)
    reason = f": {match[1]}".replace("*** ", "").rstrip("* ") if match else ""
    return f"job {record.job_id} ended{reason}; see {log_path}"


def _join_details(*details: str) -> str:
    return ", ".join(filter(None, details))


def _read_slurm_queue(array_names: Collection[str]) -> dict[tuple[str, int], JobStatus]:
    """Return the status of the queued and running jobs of `array_names`, by array name and index.

    This calls `squeue`, because submitit's job states require `sacct`, which not every cluster has.
    """
    if not array_names or not shutil.which("squeue"):
        return {}
    name_filter = f"--name={','.join(array_names)}"
    statuses = {}
    for line in run_slurm_command("squeue", "--all", "--array", "-h", "-o", "%j|%K|%i|%T|%r", name_filter).splitlines():
        array_name, index, job_id, slurm_state, reason = line.split("|", 4)
        statuses[array_name, int(index) if index.isdigit() else 0] = JobStatus(
            state="running" if slurm_state == "RUNNING" else "queued",
            detail=f"job {job_id} {slurm_state.lower()}" + ("" if reason == "None" else f" ({reason})"),
            is_completing=slurm_state == "COMPLETING",
        )
    return statuses


def require_slurm() -> None:
    if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise UserError(
            "hydra/launcher=slurm needs sbatch, srun and squeue. Run the command on a cluster's login node."
        )


def run_slurm_command(*command: str) -> str:
    """Return the stdout of `command`. Raises `UserError` if it fails, so that a failure is not read as an empty queue.

    The user's `SQUEUE_*` and `SINFO_*` variables are removed, because they can filter jobs out of the output.
    """
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("SQUEUE_", "SINFO_"))}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        raise UserError(f"The SLURM command {command[0]} failed: {result.stderr.strip()}")
    return result.stdout


def count_states(statuses: Mapping[RunFolder, JobStatus]) -> Counter[str]:
    return Counter(status.state for status in statuses.values())


def format_state_counts(counts: Counter[str]) -> str:
    """Format `counts` like `4 finished, 1 failed`."""
    return ", ".join(f"{counts[state]} {state}" for state in STATE_ORDER if counts[state])


def describe_unfinished_runs(labels: Mapping[RunFolder, str], statuses: Mapping[RunFolder, JobStatus]) -> Iterator[str]:
    """Yield a line for each run in `labels` that is running, queued, interrupted or failed."""
    for state, max_lines in _MAX_LINES_BY_STATE.items():
        runs = [run for run in labels if statuses[run].state == state]
        for run in runs[:max_lines]:
            detail = statuses[run].detail
            yield f"{state}: {labels[run]} ({run.name})" + (f": {detail}" if detail else "")
        if len(runs) > max_lines:
            yield f"{state}: {len(runs) - max_lines} more"


def make_unfinished_error(statuses: Mapping[RunFolder, JobStatus]) -> Unfinished:
    return Unfinished(
        f"{format_state_counts(count_states(statuses))}. A failed run's error.txt has the traceback. "
        "Run the same command to retry."
    )


def clear_cache_if_idle(settings: Settings) -> int:
    """Delete the cache and the temporary files in `settings.output_dir`, and return the number of bytes freed.

    Raises `UserError` if a run is queued or running.
    """
    statuses = get_job_statuses(run_folders(settings.output_dir))
    if active_names := [run.name for run, status in statuses.items() if status.is_active]:
        raise UserError(f"These runs are running or queued, and need the cache: {some(active_names, 3)}.")
    directories = [settings.cache_dir, settings.output_dir / "runs"]
    size_before = disk.size_of(directories)
    disk.clear(settings)
    return size_before - disk.size_of(directories)
