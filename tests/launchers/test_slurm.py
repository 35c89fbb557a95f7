"""The SLURM launcher, on a real loopback cluster. `.ci/run` installs SLURM; without it or root, these tests skip."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from samples import SMOKE, free_port, start, wait_for

from medexp import api
from medexp.files import read_json
from medexp.runs.folder import all_runs
from medexp.runs.tables import read_table

SLURM_OVERRIDES = ("hydra/launcher=slurm", "hydra.launcher.cpus_per_device=1")
SLURM_CONF_TEMPLATE = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={directory}/munge.sock,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
AccountingStorageType=accounting_storage/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,sched_min_interval=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
SlurmctldLogFile={directory}/slurmctld.log
SlurmdLogFile={directory}/slurmd.log
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=4 RealMemory=16000 Gres=gpu:2
PartitionName=debug Nodes=n1 Default=YES MaxTime=INFINITE State=UP PriorityTier=1
PartitionName=urgent Nodes=n1 MaxTime=INFINITE State=UP PriorityTier=2
"""


def run_command(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def list_job_ids():
    return run_command("squeue", "--array", "-h", "-o", "%i").split()


@pytest.fixture(scope="module")
def cluster():
    if os.geteuid() != 0 or not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        pytest.skip("needs root, slurm-wlm and munge")
    # munge requires a short path that all users can traverse, which pytest's tmp_path is not.
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch, ExitStack() as daemons:
        directory = Path(name)
        directory.chmod(0o755)
        (directory / "munge.key").write_bytes(os.urandom(64))
        (directory / "munge.key").chmod(0o600)
        host, ports = socket.gethostname().partition(".")[0], (free_port(), free_port())
        (directory / "slurm.conf").write_text(SLURM_CONF_TEMPLATE.format(host=host, directory=directory, ports=ports))
        (directory / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        patch.setenv("SLURM_CONF", str(directory / "slurm.conf"))

        def start_daemon(*command):
            daemon = daemons.enter_context(
                subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            )
            daemons.callback(daemon.terminate)

        file_arguments = [f"--{kind}-file={directory}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        start_daemon("munged", "--foreground", "--force", f"--socket={directory}/munge.sock", *file_arguments)
        wait_for((directory / "munge.sock").exists)
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D", "-N", "n1")
        wait_for(lambda: "idle" in subprocess.run(["sinfo", "-h"], capture_output=True, text=True).stdout)
        yield


@pytest.fixture(autouse=True)
def cancel_remaining_jobs(cluster):
    yield
    for job_id in list_job_ids():
        run_command("scancel", job_id)
    wait_for(lambda: not list_job_ids())


def get_job_id(run):
    return read_json(run.job_file)["job_id"]


def test_study_resumes_after_requeue_time_limit_and_cancellation(toy):
    reference_directory = toy("reproduce", "output_dir=reference").folder
    overrides = [*SLURM_OVERRIDES, "trainer.accelerator=cpu", "tracking.enabled=true"]
    Path("hold").touch()
    submitter = start(*toy.words("reproduce", *overrides))
    wait_for(lambda: len(list(toy.outputs.glob("runs/*/history.csv"))) == 4)
    submitter.kill()  # as if the user closed the terminal
    submitter.communicate()

    job_ids = list_job_ids()
    assert (len(job_ids), len({job_id.partition("_")[0] for job_id in job_ids})) == (6, 1)
    assert "4 running, 2 queued" in toy("status").out
    assert "Already queued or running: 6" in toy("reproduce", *overrides, "--detach").err
    assert sorted(list_job_ids()) == sorted(job_ids)
    config_file = toy.configs / "model/poor.yaml"
    config_file.write_text((original_text := config_file.read_text()).replace("1.0", "5.0"))

    requeued, timed_out, cancelled, _ = started_runs = all_runs(toy.outputs)
    run_command("scontrol", "requeue", get_job_id(requeued))
    # SLURM sends SIGUSR2 before the time limit. `scancel --signal` would block while part of the array is pending.
    os.kill(int(toy.attempts()[timed_out.name][0][0]), signal.SIGUSR2)
    run_command("scancel", get_job_id(cancelled))
    wait_for(
        lambda: all(
            run.state() != "running" or len(toy.attempts()[run.name]) > 1 for run in (requeued, timed_out, cancelled)
        )
    )
    Path("hold").unlink()
    wait_for(lambda: not list_job_ids())
    config_file.write_text(original_text)

    status = toy("status").out
    assert "5 finished, 1 interrupted" in status
    assert "CANCELLED" in status
    for run in (requeued, timed_out):
        assert [epochs for _, epochs, _ in toy.attempts()[run.name]] == ["0", "1"]
    # No job writes to the SQLite file, so runs that started after the submitter was killed are not mirrored.
    assert [run.mirrored_file.exists() for run in all_runs(toy.outputs) if run not in started_runs] == [False, False]

    directory = toy("reproduce", *overrides).folder
    assert (directory / "main.csv").read_text() == (reference_directory / "main.csv").read_text()
    assert sum(map(len, toy.attempts().values())) == 9
    assert len(list(toy.outputs.glob("runs/*/.mirrored.json"))) == 6


def test_job_script_does_not_interpret_shell_syntax_in_names(toy, tmp_path):
    output_dir = tmp_path / '결과 $(touch ran) `touch ran`; "50%j" it\'s'
    toy.rows("'$(touch ran)': model=plain", head="folds: [0]")
    assert (toy("reproduce", *SLURM_OVERRIDES, f"output_dir={output_dir}").folder / "main.csv").is_relative_to(
        output_dir
    )
    assert not list(tmp_path.rglob("ran"))


def test_preempted_job_is_requeued_under_preempt_mode_cancel(toy):
    Path("hold").touch()
    toy("sweep", *SLURM_OVERRIDES, "trainer.accelerator=cpu", "hydra.launcher.detach=true")
    wait_for(lambda: list(toy.outputs.glob("runs/*/history.csv")))
    run_command("sbatch", "--wait", "--partition=urgent", "--cpus-per-task=4", "--output=/dev/null", "--wrap=true")
    Path("hold").unlink()
    wait_for(lambda: not list_job_ids())
    assert [[epochs for _, epochs, _ in attempts] for attempts in toy.attempts().values()] == [["0", "1"]]
    assert toy.finished() == 1


def test_devices_set_the_allocation_and_failures_are_reported(toy):
    Path("faults").touch()
    toy.rows(
        "Two: trainer.devices=2",
        "One: model.fault=memory",
        "CPU: trainer.accelerator=cpu model=poor",
        head="folds: [0]",
    )
    outcome = toy("reproduce", *SLURM_OVERRIDES, "hydra.launcher.mem_gb_per_device=0.5")
    assert outcome.refused("2 finished, 1 failed", "MemoryError")
    run_names = read_table(Path(outcome.out.strip()) / "main.csv")["runs"]
    assert [toy.attempts()[run_names[row]][0][2] for row in (0, 2)] == ["0,1", "-"]

    assert toy("reproduce", *SLURM_OVERRIDES, "hydra.launcher.partition=absent").refused("SLURM rejected", "partition")
    Path("faults").unlink()
    assert toy("reproduce", *SLURM_OVERRIDES).status == 0


def test_api_sweep_waits_for_its_array(toy, without_workers):
    overrides = ["+experiment=toy", "tracking.enabled=false", "model=plain,poor", *SLURM_OVERRIDES]
    result = api.sweep(*overrides, config_dir=toy.configs)
    assert list(result.summary["state"]) == ["finished", "finished"]
    assert [get_job_id(run).partition("_")[2] for run in result.runs] == ["0", "1"]


def test_one_job_trains_a_network_on_two_processes(medexp, without_workers):
    outcome = medexp("train", "-m", *SMOKE, *SLURM_OVERRIDES, "trainer=cpu", "trainer.devices=2")
    assert outcome.status == 0, outcome.err
    (run,) = all_runs(Path("outputs").resolve())
    assert run.provenance().hardware["device"].startswith("2 × cpu")
    assert run.cases()["case"].is_unique
