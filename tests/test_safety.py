"""What stays on the machine, and what someone else's files cannot do."""

import gzip
import os
import shutil
import sys
from pathlib import Path

import pandas as pd
import pydicom
import pytest
import yaml
from samples import LUNG, SMOKE, XRAY, png, start

from medexp.files import read_json, write_json
from medexp.runs.folder import RunFolder

WATCH = """
import os, sys
def hook(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        open(os.environ["CONNECTIONS"], "a").write(f"{event} {arguments}\\n")
        raise OSError("no network")
sys.addaudithook(hook)
open(os.environ["CONNECTIONS"], "a").write("watched\\n")
"""
IDENTITIES = ("PatientName", "OtherPatientIDs", "AccessionNumber", "InstitutionName", "SeriesDescription")


def test_a_default_run_and_its_tracker_open_no_connection(tmp_path):
    (tmp_path / "watch").mkdir()
    (tmp_path / "watch/sitecustomize.py").write_text(WATCH)
    # Less the switches that importing medexp has set in this process: the command must set them itself.
    plain = {key: os.environ[key] for key in ("PATH", "HOME", "OMP_NUM_THREADS") if key in os.environ}
    watched = {"PYTHONPATH": str(tmp_path / "watch"), "CONNECTIONS": str(tmp_path / "connections")}
    err = start("train", *XRAY[:2], env=plain | watched).communicate()[1]
    assert list(Path("outputs/runs").glob("*/.mirrored.json")), err
    assert (tmp_path / "connections").read_text().splitlines() == ["watched"] * 2


@pytest.mark.parametrize(("recipe", "labels"), [(SMOKE, "landmarks.csv"), (LUNG, "rois.csv")])
def test_no_header_identity_reaches_any_output(medexp, without_workers, tmp_path, recipe, labels):
    data = medexp("data", "phantom", *recipe, "--out", "data").folder
    pd.read_csv(data / labels).drop(columns="subject").to_csv(data / labels, index=False)
    for path in (scans := sorted(data.rglob("*.dcm"))):
        header = pydicom.dcmread(path)
        header.update(dict.fromkeys(IDENTITIES, "SECRET") | {"PatientID": f"SECRET{header.PatientID}"})
        header.save_as(path)
    (data / "cut.dcm").write_bytes(scans[0].read_bytes()[:-100])
    metric, root = "test/oks" if recipe == SMOKE else "test/accuracy", f"dataset.root={data}"
    Path("one.yaml").write_text(
        f"{{experiment: {recipe[0][12:]}, folds: [0], metrics: {metric}, tables: {{t: {{rows: {{A: }}}}}}}}"
    )
    outcomes = [medexp("data", "check", *recipe, root), trained := medexp("train", *recipe, root)]
    outcomes += [medexp("table", "one.yaml", *recipe[1:], root), medexp("sync")]
    outcomes += [medexp("predict", trained.folder, scans[0], data / "cut.dcm", "--out", "outputs/results")]
    assert [outcome.status for outcome in outcomes] == [0, 0, 0, 0, 1]
    assert pd.read_csv(trained.run.split_file)["subject"].str.startswith("patient-").all()
    assert not [outcome for outcome in outcomes if "SECRET" in outcome.out + outcome.err]
    for file in tmp_path.glob("outputs/**/*"):
        if file.is_file() and "phantoms" not in file.parts:
            assert b"SECRET" not in (gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes()), file


@pytest.fixture
def theirs(smoke_run, tmp_path):
    return shutil.copytree(smoke_run.path, tmp_path / "outputs/runs" / smoke_run.name)


@pytest.mark.parametrize("part", ["task", "model", "anatomy", "phantom"])
@pytest.mark.parametrize(
    "target",
    ["os.mkdir", "medexp.tasks.landmarks.network.build", "medexp.models.coordinate_regressor.create_backbone"],
)
def test_someone_elses_run_names_code(medexp, theirs, part, target):
    config = yaml.safe_load((theirs / "config.yaml").read_text())
    (config if part in config else config["dataset"])[part]["nested"] = {"_target_": target, "path": "ran"}
    metrics = RunFolder(theirs).metrics()
    (theirs / "config.yaml").write_text(yaml.safe_dump(config))
    RunFolder(theirs).finish(metrics)
    for words in (["evaluate", "--only-test"], ["export"], ["predict", png(Path("a.png")), "--out", "results"]):
        assert medexp(words[0], theirs, *words[1:]).refused(target, "--trust")
    assert not Path("ran").exists()


def test_the_current_folder_is_searched_for_modules_only_with_trust(medexp, theirs, monkeypatch):
    monkeypatch.chdir(theirs)
    words = ["predict", ".", png(theirs / "a.png"), "--out", "results"]
    assert medexp(*words).status == 0
    assert str(theirs) not in sys.path
    assert medexp(*words, "--trust").status == 0
    assert str(theirs) in sys.path


def test_stored_names_lead_nowhere_else(toy, medexp, without_workers):
    folder = toy("reproduce").folder
    plan = read_json(folder / "plan.json")
    plan["tables"][0]["name"] = "../../../../escaped"
    write_json(folder / "plan.json", plan)
    assert medexp("table", folder).refused("damaged")
    assert not list(Path().glob("escaped*"))


def test_names_stay_text_in_predictions(medexp, smoke_run, tmp_path):
    names = ["=HYPERLINK(1).png", "$(touch ran) '<b>&%#.png", "고관절 髋.png"]
    for name in [*names, os.fsdecode("엉덩이.png".encode("cp949"))]:
        png(tmp_path / "in" / name)
    folder = medexp("predict", smoke_run.path, "in", "--out", "results").folder
    table = pd.read_csv(folder / "predictions.csv")
    assert {f"'{names[0]}", *names[1:]} < set(table["image"])
    assert sum((folder / name).is_file() for name in table["overlay"]) == 4
