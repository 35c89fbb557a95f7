import os
import shutil
import signal

import forked
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from samples import SMOKE, start, wait_for

from medexp.runs.folder import RunFolder, all_runs

pytestmark = pytest.mark.usefixtures("without_figures")


def test_the_run_record(smoke_run):
    provenance, metrics = smoke_run.provenance(), smoke_run.metrics()
    assert (provenance.format_version, provenance.budget, provenance.data.phantom) == (2, "smoke", True)
    assert provenance.precision in ("bf16", "fp32")
    assert {"torch", "python", "medexp"} <= provenance.libraries.keys()
    assert {"test/oks", "test/error_px", "test/error_mm", "test/mean_shape_error_px"} <= metrics.keys()

    split, cases, history = pd.read_csv(smoke_run.split_file), pd.read_csv(smoke_run.cases_file), smoke_run.history()
    assert list(split)[:5] == ["case", "subject", "fold", "split", "digest"]
    assert sorted(cases["case"]) == sorted(split.query("split != 'train'")["case"])
    assert metrics["test/oks"] == pytest.approx(cases.query("split == 'test'")["oks"].mean())
    assert list(history["epoch"]) == [1, 2]
    assert metrics["train/best_epoch"] == history["val/loss"].idxmin() + 1
    assert metrics["train/samples_per_second"] == pytest.approx(64 / history["seconds"].sum())
    assert {file.name for file in smoke_run.figures_dir.iterdir()} == {
        "errors.png",
        "learning_curves.png",
        "overlays.png",
    }
    assert not smoke_run.checkpoint_file.exists()


def test_scores_follow_from_the_labels_and_the_predictions(smoke_run, phantom):
    labels = pd.read_csv(phantom / "landmarks.csv", index_col="image").drop(columns="subject")
    roles = pd.read_csv(smoke_run.split_file, index_col="case")["split"]
    truth = labels[roles == "test"]
    predicted = pd.read_csv(smoke_run.cases_file, index_col="case").loc[truth.index, "predicted_" + truth.columns]
    for key, guess in (("error_px", predicted), ("mean_shape_error_px", labels[roles == "train"].mean())):
        distances = np.linalg.norm((truth.to_numpy() - guess.to_numpy()).reshape(-1, 2), axis=1)
        assert smoke_run.metrics()[f"test/{key}"] == pytest.approx(distances.mean())


def test_a_finished_run_is_answered_without_heavy_libraries(smoke_run, shared_outputs, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    out, err = start("train", *SMOKE, "tracking.enabled=true", f"output_dir={shared_outputs}").communicate()
    assert out.splitlines() == [str(smoke_run.path)]
    assert "already finished" in err
    imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert "hydra" in imported
    assert not imported & {"torch", "mlflow", "albumentations", "matplotlib"}


def test_config_yaml_runs_it_again(medexp, smoke_run, tmp_path):
    again = medexp("train", "--config-dir", smoke_run.path, "--config-name", "config", "+tracking.enabled=false").run
    assert again.path == tmp_path / "outputs/runs" / smoke_run.name
    assert again.weights_file.read_bytes() == smoke_run.weights_file.read_bytes()
    assert sorted(path.name for path in (tmp_path / "outputs").iterdir()) == ["cache", "runs"]


def test_identity_follows_the_content_of_the_data(medexp, phantom, tmp_path):
    first = medexp("train", *SMOKE, f"dataset.root={phantom}").folder
    moved = phantom.rename(tmp_path / "moved")
    labels = pd.read_csv(moved / "landmarks.csv")
    labels[::-1].to_csv(moved / "landmarks.csv", sep=";", decimal=",", index=False)
    again = medexp("train", *SMOKE, f"dataset.root={moved}")
    assert again.folder == first
    assert "already finished" in again.err

    labels.loc[0, "left_inner_y"] += 1
    labels.to_csv(moved / "landmarks.csv", index=False)
    assert medexp("train", *SMOKE, f"dataset.root={moved}").folder != first


def test_test_cases_do_not_reach_the_weights(medexp, smoke_run, phantom):
    labels = pd.read_csv(phantom / "landmarks.csv", index_col="image")
    roles = pd.read_csv(smoke_run.split_file, index_col="case")["split"]
    labels.loc[roles == "test", labels.filter(like="_y").columns] += 30
    labels.to_csv(phantom / "landmarks.csv")
    run = medexp("train", *SMOKE, f"dataset.root={phantom}").run
    assert run.weights_file.read_bytes() == smoke_run.weights_file.read_bytes()
    assert run.metrics()["test/error_px"] != smoke_run.metrics()["test/error_px"]


def test_runs_share_the_cache(medexp, tmp_path):
    medexp("train", *SMOKE, "trainer.max_epochs=1")
    entries = {path: path.stat().st_mtime_ns for path in tmp_path.glob("outputs/cache/**/*.npy")}
    assert medexp("train", *SMOKE, "trainer.max_epochs=1", "seed=1", "fold=1", "augmentation=simple").run.finished
    assert entries
    assert {path: path.stat().st_mtime_ns for path in tmp_path.glob("outputs/cache/**/*.npy")} == entries


def epochs_done(outputs):
    return sum(len(run.history()) for run in all_runs(outputs))


def test_a_killed_run_ends_like_an_undisturbed_one(medexp, tmp_path):
    recipe = [*SMOKE, "trainer.max_epochs=12", "trainer.epoch_samples=64", "trainer.plateau_patience=0"]
    undisturbed = medexp("train", *recipe, "output_dir=calm").run
    recipe += ["tracking.enabled=true"]
    for kill, status in ((signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)):
        before = epochs_done(tmp_path / "outputs")
        process = forked.start("train", *recipe)
        wait_for(lambda before=before: epochs_done(tmp_path / "outputs") > before)
        os.kill(process.pid, kill)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == status
        assert all_runs(tmp_path / "outputs")[0].state() == "interrupted"

    client = MlflowClient(f"sqlite:///{tmp_path}/outputs/mlflow/mlflow.db")
    experiment = [client.get_experiment_by_name("ddh_xray").experiment_id]
    assert [twin.info.status for twin in client.search_runs(experiment)] == ["KILLED"]

    outcome = medexp("train", *recipe)
    assert "Continuing after epoch" in outcome.err
    assert outcome.run.weights_file.read_bytes() == undisturbed.weights_file.read_bytes()
    assert outcome.run.history().drop(columns="seconds").equals(undisturbed.history().drop(columns="seconds"))
    (twin,) = client.search_runs(experiment)
    assert twin.info.status == "FINISHED"
    assert [point.step for point in client.get_metric_history(twin.info.run_id, "val/loss")] == list(range(1, 13))


def test_two_processes_train_one_run_once(tmp_path):
    processes = [forked.start("train", *SMOKE, "tracking.enabled=true") for _ in range(2)]
    results = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert results[0][0] == results[1][0]
    assert sum(err.count("epoch 1/2") for _, err in results) == 1
    assert not any("MLflow" in err for _, err in results)
    client = MlflowClient(f"sqlite:///{tmp_path}/outputs/mlflow/mlflow.db")
    assert len(client.search_runs([client.get_experiment_by_name("ddh_xray").experiment_id])) == 1


def test_a_stale_run_is_kept_but_not_reused(medexp, smoke_run, tmp_path):
    stale = RunFolder(tmp_path / "outputs/runs" / (smoke_run.name[:-8] + "00000000"))
    shutil.copytree(smoke_run.path, stale.path)
    outcome = medexp("train", *SMOKE)
    assert f"{stale.name} has this config and data" in outcome.err
    assert "epoch 1/2" in outcome.err
    assert stale.finished


def test_a_run_that_diverges_is_failed_and_not_finished(medexp, tmp_path):
    assert medexp("train", *SMOKE, "trainer.lr=1e30").refused("diverged", "trainer.lr")
    (run,) = all_runs(tmp_path / "outputs")
    assert run.state() == "failed"
    assert "Traceback" in run.error_file.read_text()


def test_hydras_own_flags_work(medexp, without_workers, tmp_path):
    assert "backbone: resnet18" in medexp("train", "+experiment=ddh_xray", "--cfg", "job", "--resolve", "seed=1").out
    assert not (tmp_path / "outputs").exists()
    sweep = medexp("train", "-m", *SMOKE, "augmentation=none", "trainer.max_epochs=1", "seed=0,1")
    assert (sweep.folder / "summary.csv").exists()
    assert sorted(sweep.out.splitlines()[:-1]) == [str(run.path) for run in all_runs(tmp_path / "outputs")]
    assert len({run.weights_file.read_bytes() for run in all_runs(tmp_path / "outputs")}) == 2
