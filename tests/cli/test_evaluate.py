import json
import shutil

import pandas as pd
import pydicom
import pytest
from PIL import Image
from samples import SMOKE, TEETH

from medexp.data.cases import Case
from medexp.data.images import read_image
from medexp.data.subjects import own_subjects
from medexp.errors import UserError
from medexp.runs.folder import RunFolder
from medexp.runs.overlap import reject_overlap


class SimpleCase(Case):
    def labels(self):
        return None


@pytest.fixture
def other_site(medexp):
    return medexp("data", "phantom", *SMOKE, "dataset.phantom.seed=1", "--out", "other").folder


def test_the_runs_own_test_cases_score_as_they_did(medexp, smoke_run, phantom):
    labels = pd.read_csv(phantom / "landmarks.csv", index_col="image")
    labels.assign(split=pd.read_csv(smoke_run.split_file, index_col="case")["split"]).to_csv(phantom / "landmarks.csv")
    assert medexp("evaluate", smoke_run.path, f"dataset.root={phantom}").refused("the same image", "--only-test")
    folder = medexp("evaluate", smoke_run.path, "--only-test", f"dataset.root={phantom}").folder
    expected = {key: value for key, value in smoke_run.metrics().items() if key.startswith("test/")}
    assert json.loads((folder / "metrics.json").read_text()) == pytest.approx(expected, abs=1e-3)


def test_other_data_is_scored_whole(medexp, smoke_run, other_site):
    outcome = medexp("evaluate", smoke_run.path, f"dataset.root={other_site}")
    assert len(pd.read_csv(outcome.folder / "cases.csv")) == 16
    assert "scored on data other" in outcome.err
    assert (outcome.folder / "figures/overlays.png").exists()


def test_a_trained_subject_or_image_is_refused(medexp, smoke_run, phantom, other_site):
    seen = pd.read_csv(smoke_run.split_file).query("split == 'val'").iloc[0]
    labels = pd.read_csv(other_site / "landmarks.csv")
    labels.loc[3, "subject"] = seen["subject"]
    labels.to_csv(other_site / "landmarks.csv", index=False)
    shutil.copy(phantom / seen["case"], other_site / "images/0007.dcm")
    outcome = medexp("evaluate", smoke_run.path, f"dataset.root={other_site}")
    assert outcome.refused(f"images/0003.dcm: subject {seen['subject']}", "images/0007.dcm: the same image")


def test_a_patient_is_recognised_without_subjects(medexp, phantom, other_site):
    run = medexp("train", *SMOKE, f"dataset.root={phantom}", "split.subject=image").run
    assert (
        pd.read_csv(run.split_file, index_col="case")["split"][["images/0004.dcm", "images/0005.dcm"]].ne("test").any()
    )
    header = pydicom.dcmread(other_site / "images/0000.dcm")
    header.PatientID = "phantom0-0004"
    header.save_as(other_site / "images/0000.dcm")
    command = ["evaluate", run.path, f"dataset.root={other_site}"]
    assert medexp(*command).refused("images/0000.dcm: the same PatientID")
    assert "only images were compared" in medexp(*command, "--other-people").err


def test_evaluate_rejects_lossy_copy_without_subjects(medexp, smoke_run, phantom):
    labels = pd.read_csv(phantom / "landmarks.csv").drop(columns="subject")
    for name in labels["image"]:
        Image.fromarray((read_image(phantom / name) / 16).astype("uint8")).save((phantom / name).with_suffix(".jpg"))
    labels.replace("dcm$", "jpg", regex=True).to_csv(phantom / "landmarks.csv", index=False)
    assert medexp("evaluate", smoke_run.path, f"dataset.root={phantom}").refused("re-encoded copy of")


def test_a_root_is_needed(medexp, smoke_run):
    assert medexp("evaluate", smoke_run.path).refused("dataset.root")


def test_evaluate_keeps_corrected_spacing_of_training_directory(medexp, without_figures):
    root = f"dataset.root={medexp('data', 'phantom', *TEETH, '--out', 'data').folder}"
    spacing = ["dataset.spacing_mm=0.1", "dataset.slice_spacing_mm=0.2"]
    run = medexp("train", *TEETH, "model=unet", "model.depth=2", root, *spacing).run
    metrics = json.loads((medexp("evaluate", run.path, root, "--only-test").folder / "metrics.json").read_text())
    assert metrics["test/hd95_mm"] == pytest.approx(run.metrics()["test/hd95_mm"])
    assert medexp("evaluate", run.path, root, "--only-test", "dataset.window=[0,2000]").refused("train a new run")


def test_evaluate_records_overrides(medexp, smoke_run, other_site):
    outcome = medexp("evaluate", smoke_run.path, f"dataset.root={other_site}", "dataset.origin=corner")
    assert json.loads((outcome.folder / "evaluation.json").read_text())["overrides"] == {"dataset.origin": "corner"}
    assert "with dataset.origin=corner" in outcome.err


def test_evaluate_finds_trained_subject_in_unrecognized_column(medexp, smoke_run, other_site):
    seen = pd.read_csv(smoke_run.split_file).query("split == 'val'").iloc[0]["subject"]
    labels = pd.read_csv(other_site / "landmarks.csv").drop(columns="subject")
    labels["image"] = [f"images/new{index}.png" for index in labels.index]
    for name, path in zip(labels["image"], sorted((other_site / "images").iterdir()), strict=True):
        Image.fromarray((read_image(path) / 16).astype("uint8")).save(other_site / name)
    arguments = "evaluate", smoke_run.path, f"dataset.root={other_site}"

    labels.assign(baby=[seen, *(f"b{index}" for index in labels.index[1:])]).to_csv(other_site / "landmarks.csv")
    assert medexp(*arguments).refused("images/new0.png: a subject of the run, by column baby")
    labels.assign(baby=[f"b{index // 2}" for index in labels.index]).to_csv(other_site / "landmarks.csv")
    assert medexp(*arguments).refused('dataset.subject_column="baby"')


def test_overlap_finds_trained_subject_in_file_name(smoke_run, tmp_path, monkeypatch):
    split = smoke_run.read_split().assign(subject="Patient 7")
    monkeypatch.setattr(RunFolder, "read_split", lambda _: split)
    names = ["patient007_frame12.png", "patient008_frame12.png"]
    cases = [SimpleCase(name=name, file=name, digest=name) for name in names]
    with pytest.raises(UserError, match=r"patient007_frame12\.png: a subject of the run, by its name"):
        reject_overlap(cases, own_subjects(cases), smoke_run, tmp_path, other_people=False)
    assert reject_overlap(cases[1:], own_subjects(cases), smoke_run, tmp_path, other_people=False)
