import shutil
import socket
import sqlite3
import time
import urllib.request
from contextlib import closing, contextmanager

import forked
import psutil
import pytest
from mlflow import MlflowClient
from samples import SMOKE, free_port, start, wait_for

from medexp.runs import tracker
from medexp.runs.folder import RunFolder, all_runs


def twins(uri):
    client = MlflowClient(uri)
    experiment = client.get_experiment_by_name("ddh_xray")
    return client, client.search_runs([experiment.experiment_id]) if experiment else []


def local(outputs):
    return f"sqlite:///{outputs}/mlflow/mlflow.db"


def files(client, twin):
    return {item.path for folder in (None, "figures") for item in client.list_artifacts(twin.info.run_id, folder)}


@contextmanager
def ui(outputs):
    port = free_port()
    server = start("ui", "--port", port, f"output_dir={outputs}")

    def answers():
        assert server.poll() is None, server.communicate()[1]
        time.sleep(0.2)
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5).status == 200
        except OSError:
            return False

    try:
        wait_for(answers)
        family = [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]
        assert {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.communicate(timeout=60)


def test_a_run_is_mirrored_whole(smoke_run, shared_outputs):
    client, (twin,) = twins(local(shared_outputs))
    assert (twin.info.run_name, twin.info.status) == (smoke_run.name, "FINISHED")
    assert (twin.data.params["model.backbone"], twin.data.tags["budget"]) == ("test_resnet", "smoke")
    assert twin.data.metrics.items() >= smoke_run.metrics().items()
    curve = client.get_metric_history(twin.info.run_id, "train/loss")
    assert [point.value for point in curve] == list(smoke_run.history()["train/loss"])
    assert {"cases.csv", "figures/overlays.png"} <= files(client, twin)


def test_curves_arrive_while_training(tmp_path):
    process = forked.start("train", *SMOKE, "tracking.enabled=true", "trainer.max_epochs=10000")
    try:
        wait_for((tmp_path / "outputs/mlflow/mlflow.db").exists)
        wait_for(
            lambda: [t for t in twins(local(tmp_path / "outputs"))[1] if t.info.status == "RUNNING" and t.data.metrics]
        )
    finally:
        process.kill()
        process.communicate()
    wait_for(lambda: twins(local(tmp_path / "outputs"))[1][0].info.status == "KILLED")


@pytest.mark.parametrize("fault", ["refuses", "hangs", "damaged", "locked"])
def test_a_tracking_failure_does_not_stop_training(medexp, without_figures, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(tracker, "FINAL_WAIT_S", 2)
    (tmp_path / "damaged.db").write_text("not a database" * 100)
    with socket.create_server(("127.0.0.1", 0)) as silent, closing(sqlite3.connect("locked.db")) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        port = silent.getsockname()[1] if fault == "hangs" else free_port()
        uri = f"sqlite:///{fault}.db" if fault in ("damaged", "locked") else f"http://kim:hunter2@127.0.0.1:{port}"
        outcome = medexp("train", *SMOKE, "tracking.enabled=true", f"tracking.uri={uri}")
    assert outcome.run.finished
    assert "medexp sync" in outcome.err
    assert "hunter2" not in outcome.err
    assert not any(b"hunter2" in file.read_bytes() for file in outcome.folder.glob("*.*"))


def test_sync_catches_up_once_and_follows_a_move(medexp, smoke_run, tmp_path):
    shutil.copytree(smoke_run.path, tmp_path / "outputs/runs" / smoke_run.name)
    assert "1 needed updating" in medexp("sync").err
    moved = (tmp_path / "outputs").rename(tmp_path / "moved here")
    assert "0 needed updating" in medexp("sync", f"output_dir={moved}").err
    client, (twin,) = twins(local(moved))
    assert "figures/overlays.png" in files(client, twin)
    assert medexp("sync", f"output_dir={moved}", f"tracking.uri=http://127.0.0.1:{free_port()}").refused(
        "cannot be reached"
    )


def test_a_run_that_is_trained_anew_does_not_inherit_old_numbers(medexp, smoke_run, tmp_path):
    old = shutil.copytree(smoke_run.path, tmp_path / "outputs/runs" / smoke_run.name)
    RunFolder(old).finish({"test/oks": -1})
    medexp("sync")
    shutil.rmtree(old)
    run = medexp("train", *SMOKE, "tracking.enabled=true").run
    scores = [twin.data.metrics["test/oks"] for twin in twins(local(tmp_path / "outputs"))[1]]
    assert scores == [run.metrics()["test/oks"], -1]


def test_a_server_gets_cases_only_by_choice(medexp, smoke_run, phantom, tmp_path):
    shutil.copytree(smoke_run.path, tmp_path / "server/runs" / smoke_run.name)
    private = phantom.rename(tmp_path / "ward_seven")
    with ui(tmp_path / "server") as uri:
        run = medexp("train", *SMOKE, f"dataset.root={private}", "tracking.enabled=true", f"tracking.uri={uri}").run
        client, found = twins(uri)
        (twin,) = (twin for twin in found if twin.info.run_name == run.name)
        assert twin.data.metrics["test/oks"] == run.metrics()["test/oks"]
        assert files(client, twin) == {"metrics.json", "history.csv"}
        assert "ward_seven" not in str(twin)

        study = tmp_path / "one.yaml"
        study.write_text("experiment: ddh_xray\nfolds: [0]\nmetrics: test/oks\ntables: {t: {rows: {A: }}}")
        assert (
            medexp("table", study, "budget=smoke", SMOKE[-1], f"dataset.root={private}", f"tracking.uri={uri}").status
            == 0
        )
        (parent,) = (twin for twin in twins(uri)[1] if "study" in twin.data.tags)
        assert parent.data.metrics["t/A/test/oks/mean"] == pytest.approx(run.metrics()["test/oks"])
        assert not files(client, parent)
        assert "ward_seven" not in str(parent)

        uri_with_password = uri.replace("//", "//kim:hunter%402@")
        outcome = medexp("sync", f"tracking.uri='{uri_with_password}'", "tracking.share_cases=true")
        assert outcome.status == 0
        assert "hunter" not in outcome.out + outcome.err
        assert "report.html" in files(client, parent)
        assert {"cases.csv", "figures/overlays.png"} <= files(client, twin)
        assert len(twins(uri)[1]) == 2 + len(all_runs(tmp_path / "outputs"))
