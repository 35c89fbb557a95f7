"""The local launcher: divide this machine's cores and GPUs among workers, and train jobs on them."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from medexp.config.schema import Settings
from medexp.console import duration, log
from medexp.files import is_locked, locked
from medexp.launchers.jobs import Job, LaunchDirectory, train_job
from medexp.launchers.options import LocalOptions
from medexp.launchers.pool import WorkerPool
from medexp.machine import cores, memory_gb
from medexp.runs.store import Store
from medexp.runs.tracker import Tracker, passed_settings, passing

_MEMORY_GB_PER_WORKER = 5
_MIN_RUNS_PER_WORKER = 4


def resolve_worker_count(options: LocalOptions, jobs: Sequence[Job], run_count: int) -> LocalOptions:
    """Return `options` with a number in place of `workers=auto`.

    Short runs gain little from several threads, so on a CPU they get one worker per core. Floating-point sums depend
    on the thread count, so `run_count` includes finished runs: a resumed sweep then equals an uninterrupted one.
    """
    if options.workers != "auto":
        return options
    are_short_runs = all(job.config["budget"] != "paper" and job.device_count == 1 for job in jobs)
    uses_apple_gpu = sys.platform == "darwin" and any(job.accelerator in ("auto", "mps") for job in jobs)
    if gpu_groups := _group_gpus(jobs):
        worker_count = len(gpu_groups)
    elif are_short_runs and not uses_apple_gpu:
        limits = _count_usable_cores(), int(memory_gb() // _MEMORY_GB_PER_WORKER), run_count // _MIN_RUNS_PER_WORKER
        worker_count = max(1, min(limits))
    else:
        worker_count = 1
    return options.model_copy(update={"workers": worker_count})


def get_worker_environments(options: LocalOptions, jobs: Sequence[Job]) -> list[dict[str, str]]:
    """Return the environment variables for each of `options.workers`. GPUs are assigned round-robin."""
    worker_count = options.workers
    assert isinstance(worker_count, int)
    if worker_count == 1:
        return [{}]
    environment = {"OMP_NUM_THREADS": str(max(1, min(_count_usable_cores(), cores() // worker_count)))}
    if not (gpu_groups := _group_gpus(jobs)):
        return [environment] * worker_count
    return [
        environment | {"CUDA_VISIBLE_DEVICES": ",".join(gpu_groups[index % len(gpu_groups)])}
        for index in range(worker_count)
    ]


def _count_usable_cores() -> int:
    """Return the number of cores, limited by `OMP_NUM_THREADS`."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores(), int(limit)) if limit.isdigit() else cores()


def _group_gpus(jobs: Sequence[Job]) -> list[list[str]]:
    """Partition the GPUs into groups whose size is the largest `trainer.devices` of `jobs`."""
    group_size = max(job.device_count for job in jobs)
    gpu_ids = _list_gpu_ids() if any(job.accelerator in ("auto", "cuda") for job in jobs) else []
    return [gpu_ids[start : start + group_size] for start in range(0, len(gpu_ids) - group_size + 1, group_size)]


def _list_gpu_ids() -> list[str]:
    """Return the visible GPUs, as values for `CUDA_VISIBLE_DEVICES`."""
    if (visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu_id for gpu_id in visible_devices.replace(",", " ").split() if gpu_id != "-1"]
    if not shutil.which("nvidia-smi"):
        return []
    result = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    return result.stdout.split() if result.returncode == 0 else []


def train_jobs(jobs: Sequence[Job], pool: WorkerPool, tracker: Tracker) -> None:
    """Train `jobs` in `pool`, and log the duration or the error of each."""
    start_times: dict[str, float] = {}

    def on_start(job: Job) -> None:
        start_times[job.run.name] = time.monotonic()
        tracker.follow(job.run)

    for done_count, (job, failure) in enumerate(pool.map_unordered(train_job, jobs, on_start), 1):
        prefix = f"[{done_count}/{len(jobs)}] {job.label}"
        if failure is None or job.run.finished:
            log.info(f"{prefix}: {duration(time.monotonic() - start_times[job.run.name])}")
        else:
            if failure.worker_exited:
                job.run.record_failure(failure.message)
            log.warning(f"{prefix} failed: {failure.message}")


def start_detached_process(directory: LaunchDirectory, options: LocalOptions, settings: Settings) -> None:
    """Train the jobs in `directory` in a background process. Returns once that process holds the directory's lock."""
    log_path = directory.path / "launch.log"
    with log_path.open("ab") as log_file:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, directory.path, options.model_dump_json()],
            env=os.environ | passing(settings),
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
        )
    while process.poll() is None and not is_locked(directory.lock_file):
        time.sleep(0.05)
    log.info(f"Process {process.pid} trains them, and logs to {log_path}. `kill {process.pid}` stops it.")


def _run_detached_process(directory: LaunchDirectory, options: LocalOptions) -> None:
    jobs, settings = directory.load_jobs(), passed_settings()
    assert settings is not None
    with (
        Tracker(Store(settings)) as tracker,
        locked(directory.lock_file),
        WorkerPool(get_worker_environments(options, jobs)) as pool,
    ):
        train_jobs(jobs, pool, tracker)


if __name__ == "__main__":
    _run_detached_process(LaunchDirectory(Path(sys.argv[1])), LocalOptions.model_validate_json(sys.argv[2]))
