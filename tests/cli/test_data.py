from pathlib import Path

import pandas as pd
from samples import SMOKE, start


def test_a_sound_data_set_gets_a_contact_sheet(medexp, phantom):
    outcome = medexp("data", "check", *SMOKE, f"dataset.root={phantom}")
    assert "No problems" in outcome.err
    assert (outcome.folder / "contact_sheet_1.png").exists()


def test_check_and_train_list_the_same_problems(medexp, phantom, tmp_path):
    labels = pd.read_csv(phantom / "landmarks.csv")
    labels.assign(split=["train"] * 5 + ["test"] * 11).to_csv(phantom / "landmarks.csv", index=False)
    (phantom / "images/0001.dcm").unlink()
    for command in (["data", "check"], ["train"]):
        outcome = medexp(*command, *SMOKE, f"dataset.root={phantom}")
        assert outcome.refused("row 3: no such file: images/0001.dcm", "subject phantom0-0004 is in both train")
    assert not (tmp_path / "outputs/runs").exists()


def test_the_phantom_is_not_written_over_a_folders_files(medexp, phantom):
    assert medexp("data", "phantom", *SMOKE, "--out", phantom).refused("not empty")


def test_too_few_subjects_are_listed_with_the_other_problems(medexp, phantom):
    (phantom / "images/0001.dcm").write_bytes(b"")
    for command in (["data", "check"], ["train"]):
        outcome = medexp(*command, *SMOKE, f"dataset.root={phantom}", "split.folds=15")
        assert outcome.refused("images/0001.dcm", "15 folds need as many subjects")


def test_a_point_that_one_fold_never_sees_stops_that_fold_before_any_training(medexp, phantom, smoke_run):
    labels = pd.read_csv(phantom / "landmarks.csv", index_col="image")
    folds = pd.read_csv(smoke_run.split_file, index_col="case")["fold"]
    labels.loc[folds != 1, ["left_outer_x", "left_outer_y"]] = None
    labels.to_csv(phantom / "landmarks.csv")
    words = [*SMOKE, f"dataset.root={phantom}"]
    assert "In fold 1: No training case shows left_outer" in medexp("data", "check", *words).err
    assert medexp("train", *words, "fold=1").refused("left_outer")
    assert medexp("train", "-m", *words, "fold=0,1").refused("In fold 1", "left_outer")
    assert not Path("outputs/runs").exists()


def test_a_workbook_in_place_of_the_manifest_is_named(medexp, phantom):
    (phantom / "landmarks.csv").rename(phantom / "landmarks.xlsx")
    assert medexp("train", *SMOKE, f"dataset.root={phantom}").refused("landmarks.xlsx", "CSV UTF-8")


def test_check_needs_no_torch(phantom, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    err = start("data", "check", *SMOKE, f"dataset.root={phantom}").communicate()[1]
    assert "No problems" in err
    assert "torch" not in {line.rpartition("|")[2].strip() for line in err.splitlines()}


def test_landmark_check_imports_no_heavy_library(phantom, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    process = start("data", "check", *SMOKE, f"dataset.root={phantom}")
    imported = {line.rpartition("|")[2].strip() for line in process.communicate()[1].splitlines()}
    assert process.returncode == 0
    assert "pydicom" in imported
    assert not imported & {"pandas", "torch", "matplotlib", "scipy"}
