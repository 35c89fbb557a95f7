"""The SLURM launcher: submit jobs as job arrays, and requeue them at the time limit or on preemption."""

import os
import re
import signal
import subprocess
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NoReturn

import submitit
from submitit.core.utils import FailedJobError, environment_variables

from medexp.config.schema import Settings
from medexp.console import log
from medexp.errors import UserError
from medexp.launchers.jobs import Job, LaunchDirectory, train_job
from medexp.launchers.options import SlurmOptions
from medexp.launchers.status import JobRecord, run_slurm_command
from medexp.runs.tracker import passed_settings, passing

_MAX_ARRAY_SIZE = 1000  # SLURM's default MaxArraySize is 1,001
_MAX_TIMEOUTS_WITHOUT_PROGRESS = 3
_CONFLICTING_VARIABLES = ("SBATCH_JOB_NAME", "SBATCH_ARRAY_INX", "SBATCH_OUTPUT", "SBATCH_NO_REQUEUE")
"""These take precedence over the `#SBATCH` lines that medexp depends on."""


def submit_jobs(directory: LaunchDirectory, jobs: Sequence[Job], options: SlurmOptions, settings: Settings) -> None:
    """Submit `jobs`, which are saved in `directory`, as one array for each resource request.

    Each job is a single SLURM task, which starts one process per device.
    """
    partition_arguments = ["-p", options.partition] if options.partition else []
    has_gpus = "gpu" in run_slurm_command("sinfo", "-h", "-o", "%G", *partition_arguments)
    indices_by_resources = defaultdict(list)
    for index, job in enumerate(jobs):
        uses_gpus = job.accelerator == "cuda" or (job.accelerator == "auto" and has_gpus)
        indices_by_resources[job.device_count, uses_gpus].append(index)
    for (device_count, uses_gpus), indices in indices_by_resources.items():
        executor = _create_executor(directory, options, device_count, uses_gpus)
        resources = f"{device_count} GPU(s)" if uses_gpus else "CPUs only"
        for start in range(0, len(indices), _MAX_ARRAY_SIZE):
            array_jobs = {index: jobs[index] for index in indices[start : start + _MAX_ARRAY_SIZE]}
            array_id = _submit_array(executor, directory, array_jobs, settings)
            log.info(
                f"Queued {len(array_jobs)} as SLURM job {array_id}, each with {resources}. "
                f"`scancel {array_id}` cancels them."
            )
    log.info(f"Their logs are in {directory.path}.")


def _create_executor(
    directory: LaunchDirectory, options: SlurmOptions, device_count: int, uses_gpus: bool
) -> submitit.SlurmExecutor:
    executor = submitit.SlurmExecutor(directory.path, max_num_timeout=10**6)  # `SlurmTask.checkpoint` has the limit
    cpu_count, memory_gb_per_device = options.cpus_per_device * device_count, options.mem_gb_per_device
    executor.update_parameters(
        **options.model_dump(include={"partition", "account", "qos", "constraint", "array_parallelism", "setup"}),
        time=options.timeout_min,
        ntasks_per_node=1,
        cpus_per_task=cpu_count,
        srun_args=[f"--cpus-per-task={cpu_count}"],  # srun 22.05 does not inherit it from sbatch
        gres=f"gpu:{device_count}" if uses_gpus else None,
        mem=f"{round(1024 * memory_gb_per_device * device_count)}M" if memory_gb_per_device else None,
        wckey=None,
        signal_delay_s=30,  # the signal handler saves nothing, because every epoch writes a checkpoint
        stderr_to_stdout=True,
        additional_parameters={"requeue": True} | options.sbatch,
    )
    return executor


def _submit_array(
    executor: submitit.SlurmExecutor, directory: LaunchDirectory, jobs: Mapping[int, Job], settings: Settings
) -> str:
    """Submit `jobs`, whose keys are indices in the `jobs.json` of `directory`, and return the array's job ID."""
    array_name = f"medexp-{directory.name[-6:]}-{min(jobs)}"
    records = {
        job.run: JobRecord(launch=directory.name, label=job.label, array=array_name, index=array_index)
        for array_index, job in enumerate(jobs.values())
    }
    for run, record in records.items():
        record.save_to(run)
    executor.update_parameters(job_name=array_name)
    job_ids = _run_sbatch(executor, [SlurmTask(directory, index) for index in jobs], settings)
    for (run, record), job_id in zip(records.items(), job_ids, strict=True):
        record.model_copy(update={"job_id": job_id}).save_to(run)
    return job_ids[0].partition("_")[0]


def _run_sbatch(executor: submitit.SlurmExecutor, tasks: list["SlurmTask"], settings: Settings) -> list[str]:
    # `clean_env` hides this command's own allocation from the jobs, but also the variables that locate the cluster.
    environment = {key: value for key, value in os.environ.items() if key.startswith(("SLURM_CONF", "SLURM_CLUSTERS"))}
    environment |= passing(settings)
    try:
        with submitit.helpers.clean_env(_CONFLICTING_VARIABLES), environment_variables(**environment):
            return [job.job_id for job in executor.submit_array(tasks)]
    except FailedJobError as error:
        raise UserError(
            f"SLURM rejected the jobs: {' '.join(str(error).split())}\nThe keys under hydra.launcher, such as "
            "partition, account and timeout_min, set the requested resources. trainer=cpu requests no GPU."
        ) from None


@dataclass
class SlurmTask:
    """The callable that a SLURM job runs. submitit calls `checkpoint` shortly before the time limit, and requeues."""

    directory: LaunchDirectory
    job_index: int
    timeouts_without_progress: int = 0
    epochs_at_last_timeout: int = 0

    def __call__(self) -> None:
        signal.signal(signal.SIGTERM, _handle_sigterm)
        train_job(self._load_job(), passed_settings())

    def _load_job(self) -> Job:
        return self.directory.load_jobs(slice(self.job_index, self.job_index + 1))[0]

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        epoch_count = len(self._load_job().run.history())
        timeout_count = 0 if epoch_count > self.epochs_at_last_timeout else self.timeouts_without_progress + 1
        if timeout_count == _MAX_TIMEOUTS_WITHOUT_PROGRESS:
            raise UserError(
                f"No epoch finished within the time limit in {timeout_count} consecutive attempts. "
                "Increase hydra.launcher.timeout_min."
            )
        next_task = replace(self, timeouts_without_progress=timeout_count, epochs_at_last_timeout=epoch_count)
        return submitit.helpers.DelayedSubmission(next_task)


def _handle_sigterm(signal_number: int, frame: object) -> NoReturn:
    """Exit on cancellation, requeueing or preemption. Requeue a preempted job, which some clusters would cancel."""
    job_id = os.environ["SLURM_JOB_ID"]
    if "SLURM_ARRAY_JOB_ID" in os.environ:  # the plain ID of an array's last job refers to the whole array
        job_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(UserError):
        if re.search(r"\bPreemptTime=\d", run_slurm_command("scontrol", "show", "job", job_id)):
            subprocess.run(["scontrol", "requeue", job_id], capture_output=True)
    raise SystemExit(128 + signal_number)
