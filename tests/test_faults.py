"""Kills, a full disk, damage and crowds. No finished run is lost, and the same command recovers."""

import errno
import shutil
from functools import partial
from pathlib import Path

import forked
import numpy as np
import pytest
import torch
from mlflow import MlflowClient
from samples import SMOKE, TEETH, png, start, wait_for

from medexp.errors import describe
from medexp.runs.folder import all_runs
from medexp.tasks.segmentation.task import SegmentationTask

TRAIN = ("train", *TEETH, "model=unet", "model.depth=2", "trainer.precision=fp32")


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    outputs = tmp_path_factory.mktemp("calm")
    status, said = forked.command([*TRAIN, f"output_dir={outputs}"])
    assert status == 0, said
    return all_runs(outputs)[0]


def assert_like(calm, outputs="outputs"):
    (run,) = all_runs(Path(outputs))
    assert files(run.path).keys() == files(calm.path).keys()
    assert run.weights_file.read_bytes() == calm.weights_file.read_bytes()
    assert run.cases_file.read_bytes() == calm.cases_file.read_bytes()


def test_a_kill_before_each_file_is_in_place(calm):
    while (outcome := forked.command(TRAIN, forked.die_at_the_next_rename))[0]:
        assert outcome[0] == -9, outcome[1]
        assert not any(run.finished for run in all_runs(Path("outputs")))
    assert all(name in Path("killed").read_text() for name in ("cache/slices", "checkpoint", "metrics.json"))
    assert_like(calm)
    assert not list(Path("outputs/runs").rglob("*.part"))


def test_a_kill_while_predictions_are_put_in_place(calm, tmp_path):
    words = ["predict", calm.path, png(tmp_path / "a.png"), "--out"]
    while (outcome := forked.command([*words, "results"], forked.die_at_the_next_rename))[0]:
        assert outcome[0] == -9, outcome[1]
    assert "results/predictions.csv" in Path("killed").read_text()
    forked.command([*words, "undisturbed"])
    assert files("results") == files("undisturbed")


def test_writes_that_fail(calm):
    shutil.copytree(calm.output_dir / "cache/phantoms", "outputs/cache/phantoms")
    size = 100
    while (outcome := forked.command(TRAIN, partial(forked.limit_files, size)))[0]:
        assert (outcome[0], "File too large" in outcome[1], "Traceback" in outcome[1]) == (1, True, False), outcome[1]
        assert not any(run.finished for run in all_runs(Path("outputs")))
        size *= 6
    assert size > 10_000
    assert_like(calm)
    assert "medexp disk" in describe(OSError(errno.ENOSPC, "No space left on device"))


def test_a_cache_that_is_damaged_all_over_changes_no_result(calm):
    shutil.copytree(calm.output_dir / "cache", "outputs/cache")
    for name, content in files("outputs/cache").items():
        half = len(content) // 2
        Path("outputs/cache", name).write_bytes(content[:half] + bytes(len(content) - half))
    assert forked.command(TRAIN)[0] == 0
    assert_like(calm)


@pytest.mark.parametrize("name", ["config.yaml", "provenance.json", "points.json", "weights.safetensors"])
@pytest.mark.parametrize("content", ["", "[1]"])
def test_a_damaged_file_of_a_run_is_named(medexp, smoke_run, tmp_path, name, content):
    (shutil.copytree(smoke_run.path, tmp_path / "run") / name).write_text(content)
    assert medexp("predict", "run", png(tmp_path / "a.png"), "--out", "results").refused(f"{name} is damaged")


def test_a_run_that_began_again_does_not_keep_its_old_curves(medexp, smoke_run, tmp_path):
    shutil.copytree(smoke_run.path, tmp_path / "outputs/runs" / smoke_run.name)
    (run,) = all_runs(tmp_path / "outputs")
    for name in (run.metrics_file, run.mirrored_file):
        name.unlink()
    run.history().assign(**{"val/loss": -1}).to_csv(run.history_file, index=False)
    run.checkpoint_file.write_text("damaged")
    medexp("sync")
    assert "starts again" in medexp("train", *SMOKE).err
    medexp("sync")
    client = MlflowClient(f"sqlite:///{tmp_path}/outputs/mlflow/mlflow.db")
    (twin,) = client.search_runs([client.get_experiment_by_name("ddh_xray").experiment_id])
    curve = client.get_metric_history(twin.info.run_id, "val/loss")
    assert [point.value for point in curve] == list(run.history()["val/loss"])


def test_eight_runs_that_start_at_once_on_an_empty_cache(calm):
    processes = [forked.fork(forked.main, [*TRAIN, f"seed={seed % 7}"]) for seed in range(8)]
    assert list(map(forked.finish, processes)) == [0] * 8
    runs = {run.name: run for run in all_runs(Path("outputs"))}
    assert [(run.finished, run.provenance().resumed) for run in runs.values()] == [(True, [])] * 7
    assert runs[calm.name].weights_file.read_bytes() == calm.weights_file.read_bytes()


def test_outputs_that_have_moved_and_lost_their_cache(toy, medexp, without_workers, tmp_path):
    table = (toy("reproduce").folder / "main.csv").read_text()
    moved = toy.outputs.rename(tmp_path / "옮긴 결과")
    (mine := moved / "cache/notes/mine.txt").parent.mkdir()
    mine.write_text("not medexp's")
    before = files(moved / "runs")
    shown = medexp("disk", f"output_dir={moved}").out
    assert all(words in shown for words in ("cache: phantoms", "runs: toy (6)", "studies", "--clear"))
    assert "cache:" not in medexp("disk", "--clear", f"output_dir={moved}").out
    assert list(moved.glob("cache/*/*")) == [mine]
    assert (toy("reproduce", f"output_dir={moved}").folder / "main.csv").read_text() == table
    assert files(moved / "runs") == before


def test_the_cache_is_not_cleared_under_a_run(toy, medexp):
    Path("hold").touch()
    process = start("train", "--config-dir", toy.configs, "+experiment=toy", "tracking.enabled=false")
    wait_for(toy.attempts)
    assert medexp("disk", "--clear").refused("running or queued")
    Path("hold").unlink()
    process.communicate()
    assert process.returncode == 0


@pytest.mark.parametrize("allocate", [lambda: np.empty(2**60, np.uint8), lambda: torch.empty(2**60, dtype=torch.uint8)])
def test_failed_allocation_is_reported_without_traceback(medexp, monkeypatch, allocate):
    monkeypatch.setattr(SegmentationTask, "fit", lambda *_: allocate())
    assert medexp(*TRAIN).refused("not enough memory", "downsample")
