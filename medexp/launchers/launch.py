"""Launch jobs: validate all of them, start those that no other command has queued, and wait for them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack

from medexp.console import log
from medexp.errors import UserError, refuse_by_cause
from medexp.files import locked
from medexp.launchers import local
from medexp.launchers.jobs import Job, LaunchDirectory, validate_job
from medexp.launchers.options import LauncherOptions, LocalOptions, SlurmOptions
from medexp.launchers.pool import WorkerPool
from medexp.launchers.status import JobRecord, count_states, format_state_counts, get_job_statuses, require_slurm
from medexp.runs.folder import RunFolder
from medexp.runs.tracker import Tracker

_MAX_POLL_INTERVAL_S = 30
_COMPLETING_TIMEOUT_S = 60


def launch_jobs(
    jobs: Sequence[Job],
    run_count: int,
    options: LauncherOptions,
    tracker: Tracker,
    on_validated: Callable[[], object] | None = None,
) -> None:
    """Train the unfinished `jobs`. Unless `options.detach` is set, return when none is queued or running.

    A job that fails raises no error here: `get_job_statuses` reports it. `run_count` is the number of requested runs,
    including finished ones. `on_validated` is called after validation and before the first job starts.
    """
    if not (jobs := _select_unfinished_jobs(jobs)):
        return
    if isinstance(options, LocalOptions):
        options = local.resolve_worker_count(options, jobs, run_count)
    else:
        require_slurm()
    with _create_pool(options, jobs) as pool, ExitStack() as launch_locks:
        if not options.detach:
            tracker.start()
        _validate_recipes(_select_unclaimed_jobs(jobs), pool, options)
        if on_validated:
            on_validated()
        # Without this lock, two simultaneous commands would both find the jobs unclaimed, and both queue them.
        with locked(jobs[0].run.output_dir / "launches" / ".lock"):
            new_jobs = _select_unclaimed_jobs(jobs)
            if len(new_jobs) < len(jobs):
                log.info(f"Already queued or running: {len(jobs) - len(new_jobs)}.")
            if new_jobs:
                _enqueue_jobs(new_jobs, options, tracker, launch_locks)
        if isinstance(options, LocalOptions) and not options.detach:
            local.train_jobs(new_jobs, pool, tracker)
    if not options.detach:
        _wait_for_runs([job.run for job in jobs], tracker)


def validate_jobs(jobs: Sequence[Job], run_count: int, options: LauncherOptions) -> None:
    """Validate `jobs` as `launch_jobs` does, and start none of them."""
    if not (jobs := _select_unfinished_jobs(jobs)):
        return
    if isinstance(options, LocalOptions):
        options = local.resolve_worker_count(options, jobs, run_count)
    with _create_pool(options, jobs) as pool:
        _validate_recipes(_select_unclaimed_jobs(jobs), pool, options)


def _create_pool(options: LauncherOptions, jobs: Sequence[Job]) -> WorkerPool:
    """Return the workers for `jobs`. With SLURM `options`, there is one worker, which only validates."""
    return WorkerPool(local.get_worker_environments(options, jobs) if isinstance(options, LocalOptions) else [{}])


def _select_unfinished_jobs(jobs: Iterable[Job]) -> list[Job]:
    """Return one of `jobs` for each unfinished run."""
    return list({job.run: job for job in jobs if not job.run.finished}.values())


def _select_unclaimed_jobs(jobs: Sequence[Job]) -> list[Job]:
    """Return the `jobs` that are not finished, running or queued. Waits for those that SLURM may be requeueing."""
    deadline = time.monotonic() + _COMPLETING_TIMEOUT_S
    while True:
        statuses = get_job_statuses(job.run for job in jobs)
        if not any(status.is_completing for status in statuses.values()) or time.monotonic() > deadline:
            return [job for job in jobs if not (statuses[job.run].is_active or statuses[job.run].is_finished)]
        time.sleep(1)


def _validate_recipes(jobs: Sequence[Job], pool: WorkerPool, options: LauncherOptions) -> None:
    """Validate one of `jobs` for each recipe. This runs in `pool`, because it imports torch and builds the model."""
    jobs_by_recipe = {job.recipe_key: job.to_cpu() if isinstance(options, SlurmOptions) else job for job in jobs[::-1]}
    if jobs_by_recipe:
        log.info(f"Checking {len(jobs_by_recipe)} recipe(s) for {len(jobs)} run(s)")
    labels_by_error = defaultdict(list)
    for job, failure in pool.map_unordered(validate_job, reversed(jobs_by_recipe.values())):
        if failure:
            labels_by_error[failure.message].append(job.label)
    refuse_by_cause(labels_by_error)


def _enqueue_jobs(jobs: Sequence[Job], options: LauncherOptions, tracker: Tracker, launch_locks: ExitStack) -> None:
    """Save `jobs` and mark them as queued. If this process will train them, add their lock to `launch_locks`."""
    directory = LaunchDirectory.from_jobs(jobs)
    for job in jobs:
        job.run.forget_failure()
    if isinstance(options, SlurmOptions):
        from medexp.launchers.slurm import submit_jobs

        submit_jobs(directory, jobs, options, tracker.store.settings)
        return
    for job in jobs:
        JobRecord(launch=directory.name, label=job.label).save_to(job.run)
    log.info(f"Training {len(jobs)} run(s)")
    if options.detach:
        local.start_detached_process(directory, options, tracker.store.settings)
    else:
        launch_locks.enter_context(locked(directory.lock_file))


def _wait_for_runs(runs: Sequence[RunFolder], tracker: Tracker) -> None:
    """Poll until none of `runs` is queued or running, on SLURM or in another command."""
    start_time, last_message = time.monotonic(), ""
    while True:
        try:
            statuses = get_job_statuses(runs)
        except UserError as error:  # squeue fails while the SLURM controller is overloaded
            message = str(error)
        else:
            for run in runs:
                if statuses[run].state in ("running", "finished"):
                    tracker.follow(run)
            if not any(status.is_active for status in statuses.values()):
                return
            message = format_state_counts(count_states(statuses))
        if not last_message:
            log.info("Waiting. The runs continue if you stop this command; run it again to resume waiting.")
        if message != last_message:
            log.info(message)
            last_message = message
        time.sleep(min(_MAX_POLL_INTERVAL_S, 1 + (time.monotonic() - start_time) / 60))
