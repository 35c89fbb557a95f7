"""`train -m`, and the local launcher."""

import os
import re
import signal
from pathlib import Path

import pytest
from samples import SMOKE, start, wait_for

from medexp.launchers import local
from medexp.launchers.jobs import Job
from medexp.launchers.options import LocalOptions
from medexp.runs.folder import RunFolder
from medexp.runs.tables import read_table


def test_sweep_reuses_one_worker_and_skips_finished_runs(toy, medexp):
    finished_run = medexp(
        "train", "--config-dir", toy.configs, "+experiment=toy", "tracking.enabled=false", "fold=1"
    ).run
    outcome = toy("sweep", "model=plain,poor", "fold=range(2)")
    summary = read_table(outcome.folder / "summary.csv")
    assert list(summary["overrides"]) == [
        f"model={model} fold={fold}" for model in ("plain", "poor") for fold in (0, 1)
    ]
    assert (summary["run"][1], summary["test/error"][1]) == (
        finished_run.name,
        pytest.approx(finished_run.metrics()["test/error"]),
    )
    assert re.search(rf"model=plain fold=1 .* {finished_run.metrics()['test/error']:.3f} +finished", outcome.err)
    attempts = toy.attempts()
    assert len(attempts.pop(finished_run.name)) == 1
    assert len({pid for ((pid, _, _),) in attempts.values()}) == 1


def test_sweep_validates_all_configs_first_and_continues_after_failure(toy):
    assert toy("sweep", "fold=0,7").refused("fold=7")
    assert not toy.attempts()
    Path("faults").touch()
    outcome = toy("sweep", "model.fault=memory,null")
    assert (outcome.status, toy.finished()) == (1, 1)
    assert outcome.refused("MemoryError: no room", "1 finished, 1 failed")


def test_launcher_override_without_effect_is_rejected(medexp):
    assert medexp("train", *SMOKE, "hydra/launcher=slurm").refused("Add -m")
    assert medexp("reproduce", "ddh", "budget=smoke", "hydra.launcher.partition=gpu").refused("hydra/launcher=slurm")


def test_diverged_run_does_not_stop_other_runs(medexp):
    outcome = medexp("train", "-m", *SMOKE, "trainer.lr=1e30,1e-3", "augmentation=none")
    assert outcome.refused("diverged", "1 finished, 1 failed")
    assert not list(Path("outputs").glob("runs/*/checkpoint*"))


@pytest.mark.parametrize(
    ("overrides", "expected_gpu_ids"),
    [
        ([], ["3", "5", "6", "7"]),
        (["trainer.devices=2"], ["3,5", "6,7"]),
        (["hydra.launcher.workers=5"], ["3", "3", "5", "6", "7"]),
    ],
)
def test_gpus_are_assigned_to_workers_round_robin(toy, monkeypatch, overrides, expected_gpu_ids):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5,6,7")
    Path("hold").touch()
    process = start(*toy.words("sweep", "seed=range(5)", *overrides))
    wait_for(lambda: sum(map(len, toy.attempts().values())) == len(expected_gpu_ids))
    assert sorted(gpu_ids for ((_, _, gpu_ids),) in toy.attempts().values()) == expected_gpu_ids
    Path("hold").unlink()
    process.communicate()
    assert (process.returncode, toy.finished()) == (0, 5)


def test_detached_launch_uses_saved_configs_and_is_not_duplicated(toy):
    Path("hold").touch()
    assert toy("reproduce", "--detach").status == 0
    wait_for(toy.attempts)
    assert "1 running, 5 queued" in toy("status").out
    assert "Already queued or running: 6" in toy("reproduce", "--detach").err
    config_file = toy.configs / "model/poor.yaml"
    config_file.write_text((original_text := config_file.read_text()).replace("1.0", "5.0"))
    Path("hold").unlink()
    wait_for(lambda: toy.finished() == 6)
    config_file.write_text(original_text)
    assert read_table(toy("reproduce").folder / "main.csv")["difference"][1] == pytest.approx(1, abs=0.1)
    assert [len(attempts) for attempts in toy.attempts().values()] == [1] * 6


@pytest.mark.parametrize("changed_input", ["code", "data"])
def test_queued_run_fails_if_its_code_or_data_changed(toy, changed_input):
    Path("scans").mkdir()
    Path("scans/items.csv").write_text("subject,difficulty\n" + "".join(f"s{index},1\n" for index in range(9)))
    Path("hold").touch()
    process = start(*toy.words("sweep", "seed=0,1", "dataset.root=scans"))
    wait_for(toy.attempts)
    with (toy.configs / "toy_task.py" if changed_input == "code" else Path("scans/items.csv")).open("a") as file:
        file.write("x = 1\n" if changed_input == "code" else "s9,2\n")
    Path("hold").unlink()
    assert f"The {changed_input} changed" in process.communicate()[1]
    assert (process.returncode, toy.finished()) == (1, 1)


def test_ctrl_c_marks_run_as_interrupted_not_failed(toy):
    def enable_sigint():
        signal.signal(signal.SIGINT, signal.default_int_handler)

    Path("hold").touch()
    process = start(*toy.words("reproduce"), start_new_session=True, preexec_fn=enable_sigint)
    wait_for(lambda: list(toy.outputs.glob("runs/*/history.csv")))
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert "1 interrupted, 5 missing" in toy("status").out


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_hydra_launchers_train_the_same_runs(toy, launcher):
    process = start(*toy.words("sweep", "model=plain,poor", f"hydra/launcher={launcher}"))
    stderr = process.communicate()[1]
    assert (process.returncode, toy.finished()) == (0, 2), stderr
    first_attempts = toy.attempts()
    assert toy("sweep", "model=plain,poor").status == 0
    assert toy.attempts() == first_attempts


@pytest.mark.parametrize(
    ("budget", "run_count", "memory_gb", "expected_worker_count"),
    [("quick", 100, 64, 8), ("quick", 9, 64, 2), ("quick", 3, 64, 1), ("quick", 100, 16, 3), ("paper", 100, 64, 1)],
)
def test_worker_count_depends_on_requested_runs_not_remaining_jobs(
    monkeypatch, budget, run_count, memory_gb, expected_worker_count
):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(local, "cores", lambda: 8)
    monkeypatch.setattr(local, "memory_gb", lambda: memory_gb)
    remaining_jobs = [Job(RunFolder(Path("run")), "", {"budget": budget})]
    options = local.resolve_worker_count(LocalOptions(), remaining_jobs, run_count)
    expected_environment = {"OMP_NUM_THREADS": str(8 // expected_worker_count)} if expected_worker_count > 1 else {}
    assert local.get_worker_environments(options, remaining_jobs) == [expected_environment] * expected_worker_count
