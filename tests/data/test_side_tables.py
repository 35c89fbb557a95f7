"""Joining a manifest with `subjects.csv`."""

import pandas as pd
import pytest

from medexp.config.composition import compose
from medexp.data.side_tables import read_joined_manifest
from medexp.errors import UserError
from medexp.task import load_task


def join_tables(directory, manifest_text, subjects_text, subject_column=None):
    (directory / "m.csv").write_text(manifest_text)
    (directory / "subjects.csv").write_text(subjects_text)
    manifest = read_joined_manifest(directory / "m.csv", ["image", "mask"], subject_column)
    return [(row.extras().subject, row.extras().split) for row in manifest.rows], manifest.problems


@pytest.mark.parametrize("prefix", ["", "./", "D:\\scans\\"])
def test_equal_file_names_are_matched_by_directory(tmp_path, prefix):
    subjects = f"image,subject\n{prefix}b/ct.nii.gz,p2\n{prefix}a/ct,p1"
    rows, problems = join_tables(tmp_path, "image,mask\na/ct.nii.gz,1\nb/ct.nii.gz,2", subjects)
    assert (rows, problems) == ([("p1", None), ("p2", None)], [])


def test_unlisted_file_does_not_get_the_subject_of_an_equal_name(tmp_path):
    rows, problems = join_tables(tmp_path, "image,mask\na/ct.png,1\nb/ct.png,2", "image,subject\na/ct.png,p1")
    assert (rows, problems) == ([("p1", None)], ["m.csv row 3: b/ct.png is not in subjects.csv"])


def test_split_is_joined_to_a_manifest_with_subjects(tmp_path):
    rows, problems = join_tables(tmp_path, "image,mask,subject\nx/a.png,1,p1", "image,split\na,test\nz,train")
    assert (rows, problems) == ([("p1", "test")], [])


@pytest.mark.parametrize("subjects", ["subject,age\np1,40", "image,age\nother.png,40"])
def test_table_of_demographics_is_ignored(tmp_path, subjects):
    assert join_tables(tmp_path, "image,mask,subject\na.png,1,p1", subjects) == ([("p1", None)], [])


def test_subject_column_must_be_in_one_table(tmp_path):
    assert join_tables(tmp_path, "image,mask\na.png,1", "image,baby\na,b1", "baby") == ([("b1", None)], [])
    with pytest.raises(UserError, match=r"no manifest in .* has that column"):
        join_tables(tmp_path, "image,mask\na.png,1", "image,baby\na,b1", "child")


def test_total_row_is_skipped(tmp_path):
    rows, problems = join_tables(tmp_path, "image,mask,ml\na.png,1,5\nTotal,,5", "image,subject\na,p1\nTotal,1")
    assert (rows, problems) == ([("p1", None)], [])


@pytest.mark.parametrize(
    ("experiment", "name", "column"), [("lung_texture", "rois.csv", "image"), ("hip_stress", "cases.csv", "stress")]
)
def test_task_reads_subjects_beside_its_manifest(medexp, experiment, name, column):
    overrides = [f"+experiment={experiment}", "budget=smoke"]
    root = medexp("data", "phantom", *overrides, "--out", "data").folder
    labels = pd.read_csv(root / name)
    labels.drop(columns="subject", errors="ignore").to_csv(root / name, index=False)
    files = labels[[column]].drop_duplicates()
    files.assign(subject=[f"q{index % 7}" for index in range(len(files))]).to_csv(root / "subjects.csv", index=False)
    dataset = load_task(compose([*overrides, f"dataset.root={root}"], None)).read(root.resolve())
    assert ({case.subject for case in dataset.cases}, dataset.problems) == ({f"q{index}" for index in range(7)}, [])
