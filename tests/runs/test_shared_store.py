"""What medexp sends to an MLflow store that other people use, and what it leaves alone there."""

import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import PERMISSION_DENIED

from medexp.files import read_json, write_json
from medexp.runs.folder import RunFolder
from medexp.runs.redaction import select_public_parameters
from medexp.runs.store import Store


@pytest.fixture
def client(smoke_run, shared_outputs, tmp_path):
    """A client of `outputs/mlflow`, a copy of the store that mirrors `smoke_run`."""
    shutil.copytree(shared_outputs / "mlflow", "outputs/mlflow")
    return MlflowClient(f"sqlite:///{tmp_path}/outputs/mlflow/mlflow.db")


@pytest.fixture
def mirrored_run(smoke_run):
    return RunFolder(shutil.copytree(smoke_run.path, Path("outputs/runs", smoke_run.name)))


def list_runs(client, experiment_name, view=ViewType.ACTIVE_ONLY):
    return client.search_runs([client.get_experiment_by_name(experiment_name).experiment_id], run_view_type=view)


def test_sync_does_not_restore_a_deleted_experiment(toy, medexp, client, without_workers):
    experiment_id = client.create_experiment("toy")
    colleague_run_id = client.create_run(experiment_id).info.run_id
    client.delete_run(colleague_run_id)
    client.delete_experiment(experiment_id)
    toy("sweep")
    for _ in range(2):
        assert medexp("sync").status == 0
    assert client.get_run(colleague_run_id).info.lifecycle_stage == "deleted"
    assert client.get_experiment(experiment_id).lifecycle_stage == "deleted"
    assert [run.info.status for run in list_runs(client, "toy (2)")] == ["FINISHED"]


def test_sync_does_not_recreate_a_deleted_run(medexp, client, mirrored_run):
    (mlflow_run,) = list_runs(client, "ddh_xray")
    client.delete_run(mlflow_run.info.run_id)
    outcome = medexp("sync")
    assert outcome.status == 0
    assert f"deleted in MLflow: {mirrored_run.name}" in outcome.err
    assert [run.info.lifecycle_stage for run in list_runs(client, "ddh_xray", ViewType.ALL)] == ["deleted"]


def test_sync_avoids_an_experiment_without_write_permission(toy, medexp, client, without_workers, monkeypatch):
    read_only_id, create_run = client.create_experiment("toy"), MlflowClient.create_run

    def create_run_if_permitted(self, experiment_id, *arguments):
        if experiment_id == read_only_id:
            raise MlflowException("Permission denied", PERMISSION_DENIED)
        return create_run(self, experiment_id, *arguments)

    monkeypatch.setattr(MlflowClient, "create_run", create_run_if_permitted)
    toy("sweep")
    assert medexp("sync").status == 0
    assert len(list_runs(client, "toy (2)")) == 1


def test_sync_corrects_metrics_that_were_renamed(medexp, client, mirrored_run, monkeypatch):
    metrics = mirrored_run.metrics()
    metrics |= {"test/old_oks": metrics["test/oks"], "test/oks": 0.125}
    monkeypatch.setattr(RunFolder, "metrics", lambda _: metrics)
    assert "1 needed updating" in medexp("sync").err
    assert "0 needed updating" in medexp("sync").err
    assert list_runs(client, "ddh_xray")[0].data.metrics.items() >= metrics.items()


def test_sync_uploads_nothing_of_a_damaged_run(medexp, client, mirrored_run):
    mirrored_run.metrics_file.write_text('{"test/oks": -1}')
    assert medexp("sync").refused("metrics.json")
    assert list_runs(client, "ddh_xray")[0].data.metrics["test/oks"] >= 0


def test_sync_writes_to_a_path_with_uri_delimiters(medexp, client, mirrored_run, tmp_path):
    output_directory = Path("outputs").rename(tmp_path / "a%20b?c#d")
    (output_directory / "mlflow/mlflow.db").unlink()
    assert "1 needed updating" in medexp("sync", f"output_dir={output_directory}").err
    assert [path.parent.parent for path in tmp_path.rglob("*.db")] == [output_directory]
    assert not [path for path in tmp_path.iterdir() if path.name.startswith("a") and path != output_directory]
    assert len(list(output_directory.glob("mlflow/artifacts/ddh_xray/*/artifacts/cases.csv"))) == 2


def test_a_remote_store_gets_no_path_or_free_text(toy, medexp, client, without_workers, monkeypatch):
    monkeypatch.setattr(Store, "gets_cases", False)
    rows = "[model.fault=/home/kim/a.pt, model.fault=kim]"
    toy.study(f"experiment: toy\nfolds: [0]\nmetrics: test/error\ntables: {{t: {{rows: {rows}}}}}")
    directory = toy("reproduce").folder
    assert medexp("sync").status == 0
    runs = list_runs(client, "toy")
    assert len(runs) == 3
    assert "kim" not in str([(run.info.run_name, run.info.user_id, run.data) for run in runs])
    assert sum(name.endswith("/mean") for run in runs for name in run.data.metrics) == 2
    assert sum(run.data.params.get("trainer.batch_size") == "8" for run in runs) == 2

    summary = read_json(directory / ".summary.json")  # a summary from before that field existed
    del summary["public_metrics"]
    write_json(directory / ".summary.json", summary | {"metrics": {"t/model.fault=/home/kim/a.pt/test/error/n": 1}})
    assert medexp("sync").status == 0
    assert "kim" not in str([run.data for run in list_runs(client, "toy")])

    shutil.rmtree(directory)  # another user's study of the same name has its own parent run
    toy("table")
    assert medexp("sync").status == 0
    assert sum("study" in run.data.tags for run in list_runs(client, "toy")) == 2


def test_select_public_parameters_keeps_only_allowlisted_values(smoke_run):
    config = smoke_run.config()
    assert select_public_parameters(config)[1] == []
    config["dataset"] |= {"root": "/data/kim", "names": {"kim": 1}, "exclude": [1234]}
    config["model"] |= {"pretrained": "kim"}
    parameters, withheld_keys = select_public_parameters(config)
    assert set(withheld_keys) == {"dataset.root", "dataset.names", "dataset.exclude", "model.pretrained"}
    assert parameters["model.backbone"] == "test_resnet"

    config["model"] = {"_target_": "kim.Net", "backbone": "kim", "parts": [{"a": "kim"}], "/kim": 1, "width": 4}
    parameters, withheld_keys = select_public_parameters(config)
    assert "kim" not in str([parameters, withheld_keys])
    assert parameters["model.width"] == 4
