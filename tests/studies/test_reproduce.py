"""Which runs `reproduce` trains, reuses and retries."""

import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient
from samples import start, wait_for

from medexp.runs.folder import all_runs
from medexp.runs.tables import read_table

USER_MODEL_SOURCE = "def make(bias):\n    return bias + 0.5\n"


def test_reproduce_validates_every_cell_before_training(toy):
    toy.rows("A:", "B: model=absent", "C: trainer.lr=-1", "D: split.folds=40")
    assert toy("reproduce").refused("main / B", "absent", "main / C", "trainer.lr", "main / D", "40 folds")
    toy.rows("A:", "B: +model.depth=3", "C: {model: poor, metrics: test/eror}")
    assert toy("reproduce").refused("no argument depth", "Did you mean test/error")
    assert toy("reproduce", "hydra/launcher=joblib").refused("hydra/launcher=local")
    assert toy("reproduce", "hydra.launcher.workers=0").refused("workers")
    assert toy("reproduce", "hydra/launcher=slurm", "+hydra.launcher.sbatch.job_name=x").refused("job_name cannot")
    assert not (toy.outputs / "runs").exists()
    assert not (toy.outputs / "studies").exists()


def test_reproduce_trains_only_missing_runs(toy):
    stdout = toy("reproduce", "--dry-run").out
    assert stdout.count("missing ") == 6
    assert "No estimate for 6" in stdout
    assert not toy.attempts()

    toy("reproduce", "folds=[0]")
    stdout = toy("reproduce", "--dry-run").out
    assert (stdout.count("finished    toy"), stdout.count("missing ")) == (2, 4)
    assert "4 will take about" in stdout

    directory = toy("reproduce").folder
    first_attempts, report_mtime_ns = toy.attempts(), (directory / "report.html").stat().st_mtime_ns
    assert [len(attempts) for attempts in first_attempts.values()] == [1] * 6
    assert toy("reproduce").folder == directory
    assert (directory / "report.html").stat().st_mtime_ns == report_mtime_ns

    toy.rows("Plain: {model: plain, metrics: test/eror}")
    assert toy("reproduce").refused("Did you mean test/error")

    (toy.configs / "toy_own.py").write_text(USER_MODEL_SOURCE)
    (toy.configs / "model/own.yaml").write_text("_target_: toy_own.make\nbias: 0\n")
    toy.rows("Plain: model=plain", "Poor: model=poor", "Own: model=own")
    assert list(read_table(toy("reproduce").folder / "main.csv")["n"]) == [3, 3, 3]
    assert toy.attempts().items() >= first_attempts.items()
    assert len(toy.attempts()) == 9


def test_saved_job_config_preserves_infinity_and_integer_keys(toy):
    (toy.configs / "model/free.yaml").write_text("_target_: toy_task.constant\nbias: 1.0\nlimits: {1: .inf}\n")
    toy.rows("Free: model=free", head="folds: [0]")
    toy("reproduce", "--dry-run")
    assert toy("reproduce").status == 0
    assert all_runs(toy.outputs)[0].config()["model"]["limits"] == {1: float("inf")}


def test_stale_runs_require_a_flag_and_are_never_mixed_in_a_cell(toy):
    (toy.configs / "toy_own.py").write_text(USER_MODEL_SOURCE)
    (toy.configs / "model/own.yaml").write_text("_target_: toy_own.make\nbias: 0\n")
    toy.rows("Plain: model=plain", "Own: model=own", "Own 2: model=own model.bias=2")
    directory = toy("reproduce").folder
    original = read_table(directory / "main.csv")
    (toy.configs / "toy_own.py").write_text(f"# A comment changes nothing.\n{USER_MODEL_SOURCE}")
    assert toy("reproduce").status == 0

    (toy.configs / "toy_own.py").write_text(USER_MODEL_SOURCE.replace("0.5", "0.75"))
    shutil.rmtree(toy.outputs / "runs" / original["runs"][2].split()[0])
    assert toy("reproduce").refused("5 finished run(s) are stale", "--retrain-stale", "--keep-stale")
    assert "3 finished, 1 missing, 5 stale" in toy("status").out
    assert list(read_table(toy("table").folder / "main.csv")["stale"]) == [False, True, True]

    kept = read_table(toy("reproduce", "--keep-stale").folder / "main.csv")
    assert (list(kept["stale"]), list(kept["n"])) == ([False, True, False], [3, 3, 3])
    assert list(kept["mean"] - original["mean"]) == pytest.approx([0, 0, 0.25], abs=0.05)
    assert list(kept["p"].notna()) == [False, False, True]
    assert " stale (a) |" in (directory / "main.md").read_text()

    retrained = read_table(toy("reproduce", "--retrain-stale").folder / "main.csv")
    assert not retrained["stale"].any()
    assert list(retrained["mean"] - original["mean"]) == pytest.approx([0, 0.25, 0.25], abs=0.05)
    assert toy.finished() == 14


def test_reproduce_publishes_table_added_during_training(toy):
    Path("hold").touch()
    process = start(*toy.words("reproduce"))
    wait_for(toy.attempts)
    toy.file.write_text(toy.file.read_text() + "  added:\n    rows: {Poor: model=poor}\n")
    directory = toy("reproduce", "--detach").folder
    Path("hold").unlink()
    process.communicate()
    assert list(read_table(directory / "added.csv")["n"]) == [3]


def test_different_study_file_with_same_name_is_rejected(toy, medexp):
    toy("reproduce", "folds=[0]")
    Path("other").mkdir()
    Path("other/mine.yaml").write_text(toy.file.read_text().replace("main:", "second:"))
    assert medexp("reproduce", "other/mine.yaml", *toy.words("reproduce", "folds=[0]")[2:]).refused("another name")


def test_failed_runs_do_not_stop_others_and_are_retried(toy):
    toy.rows(*(f"{fault}: model.fault={fault}" for fault in ("memory", "kill", "diverge")), "Valid:", head="folds: [0]")
    Path("faults").touch()
    outcome = toy("reproduce")
    assert (outcome.status, toy.finished()) == (1, 1)
    assert "1 finished, 3 failed" in outcome.err
    directory = Path(outcome.out.splitlines()[-1])
    assert list(read_table(directory / "main.csv")["n"]) == [0, 0, 0, 1]
    status = toy("status").out
    assert all(message in status for message in ("MemoryError: no room", "SIGKILL", "not finite"))
    assert any('raise MemoryError("no room")' in file.read_text() for file in toy.outputs.glob("runs/*/error.txt"))

    Path("faults").unlink()
    assert list(read_table(toy("reproduce").folder / "main.csv")["n"]) == [1] * 4
    assert sorted(map(len, toy.attempts().values())) == [1, 2, 2, 2]
    assert not list(toy.outputs.glob("runs/*/error.txt"))


def test_repeatedly_killed_study_equals_uninterrupted_study(toy, tmp_path):
    reference_directory = toy("reproduce", "seeds=2", "output_dir=reference").folder
    arguments = toy.words("reproduce", "seeds=2", "tracking.enabled=true")
    kill_conditions = [
        lambda: list(toy.outputs.glob("launches/*/jobs.json")),
        lambda: toy.attempts(),
        lambda: toy.finished() >= 4,
        lambda: toy.finished() >= 8 and list(toy.outputs.glob("runs/*/.mirrored.json")),
        lambda: list(toy.outputs.glob("studies/*/*/.lock")),
    ]
    for index, condition in enumerate(kill_conditions):
        process = start(*arguments)
        wait_for(lambda condition=condition, process=process: condition() or process.poll() is not None)
        descendants = [] if process.poll() is not None else psutil.Process(process.pid).children(recursive=True)
        for pid in [process.pid, *(child.pid for child in descendants if index % 2 and child.is_running())]:
            if psutil.pid_exists(pid):
                os.kill(pid, signal.SIGKILL)
        process.communicate()
        wait_for(
            lambda descendants=descendants: (
                not any(child.is_running() and child.status() != "zombie" for child in descendants)
            )
        )

    directory = toy("reproduce", "seeds=2", "tracking.enabled=true").folder
    for name in ("main.md", "main.csv", "main.tex"):
        assert (directory / name).read_text() == (reference_directory / name).read_text()
    client = MlflowClient(f"sqlite:///{tmp_path}/outputs/mlflow/mlflow.db")
    mlflow_runs = client.search_runs([client.get_experiment_by_name("toy").experiment_id])
    (parent,) = (run for run in mlflow_runs if "study" in run.data.tags)
    children = [run for run in mlflow_runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert sorted(run.info.run_name for run in children) == [run.name for run in all_runs(toy.outputs)]
    assert (len(mlflow_runs), {run.info.status for run in mlflow_runs}) == (13, {"FINISHED"})
    assert {"main.tex", "report.html"} <= {file.path for file in client.list_artifacts(parent.info.run_id)}
    assert parent.data.metrics["main/Poor/test/error/mean"] == pytest.approx(
        read_table(directory / "main.csv")["mean"][1]
    )
