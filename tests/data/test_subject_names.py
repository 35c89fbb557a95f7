"""Subjects from file names, in nnU-Net directories and in splits."""

import pytest
from samples import dicom, noise, png

from medexp.config.schema import SplitConfig
from medexp.data.cases import Case
from medexp.data.splits import make_split
from medexp.data.subject_names import group_names
from medexp.errors import UserError
from medexp.tasks.segmentation.config import MasksDataset
from medexp.tasks.segmentation.listing import list_pairs

COPY_HASHES = ("a" * 32, "b" * 32, "Xk3" * 7)


class UnlabelledCase(Case):
    def labels(self):
        return None


def make_case(file, **fields):
    return UnlabelledCase(name=file, file=file, digest=file, **fields)


def expand_templates(templates, count=12):
    return [[template.format(number) for template in templates] for number in range(1, count + 1)]


def assert_no_leak(split, files_by_subject):
    for files in files_by_subject:
        assert len({(split.assignments[file].split, split.assignments[file].fold) for file in files}) == 1


@pytest.mark.parametrize(
    "templates",
    [
        ("patient{:03}_frame01", "patient{:03}_frame12"),
        ("patient{:04}_4CH_ED", "patient{:04}_2CH_ES"),
        ("Patient {}-1", "Patient {}-2"),
        ("patient{}a", "patient{}b"),
        ("sub-{:02}_ses-1_T1w", "sub-{:02}_ses-2_T1w"),
        ("sub-stroke{:04}_ses-01", "sub-stroke{:04}_ses-02"),
        ("BraTS-GLI-{:05}-000", "BraTS-GLI-{:05}-001"),
        ("case{}_left", "case{}_right"),
        ("left_hip_{:03}", "right_hip_{:03}"),
        ("P{}_slice040", "P{}_slice041"),
        ("site1_{:03}_ED", "site1_{:03}_ES"),
        ("{:04}L", "{:04}R"),
        ("liver_{:03}_arterial", "liver_{:03}_venous"),
        ("knee{}_t1", "knee{}_t2"),
        ("환자{}_1", "환자{}_2"),
        ("images/patient{:02}/a.png", "images/patient{:02}/b.png"),
        ("ED/patient{:02}.png", "ES/patient{:02}.png"),
    ],
)
def test_group_names_finds_subjects(templates):
    files_by_subject = expand_templates(templates)
    named = group_names(frozenset(file for files in files_by_subject for file in files))
    assert all(len({named.subjects[file] for file in files}) == 1 for files in files_by_subject)
    assert len(set(named.subjects.values())) == 12
    assert not named.candidates


@pytest.mark.parametrize(
    "templates",
    [
        ("hippocampus_{:03}",),
        ("BRATS_{:03}",),
        ("la_{:03}",),
        ("patient{:03}",),
        ("patient{:03}_frame01",),
        ("LIDC-IDRI-{:04}",),
        ("BraTS20_Training_{:03}", "BraTS20_Validation_{:03}"),
        ("ToothFairy2F_{:03}", "ToothFairy2P_{:03}", "ToothFairy2S_{:03}"),
        ("site1_{:03}", "site2_{:03}", "site3_{:03}"),
        ("center_1_{:03}", "center_2_{:03}", "center_3_{:03}"),
        ("ct_{:03}", "mr_{:03}"),
        ("IMG_20240105_{:06}", "IMG_20240106_{:06}", "IMG_20240207_{:06}"),
        ("1.2.840.113619.2.{}.5", "1.2.840.113619.3.{}.5", "1.2.840.113619.4.{}.5"),
        ("0/{}.png", "1/{}.png", "2/{}.png", "3/{}.png", "4/{}.png"),
        ("train/case_{}.png", "test/case_{}.png"),
    ],
)
def test_group_names_leaves_one_case_per_subject(templates):
    named = group_names(frozenset(file for files in expand_templates(templates) for file in files))
    assert (named.subjects, named.candidates) == ({}, {})


@pytest.mark.parametrize(
    "names",
    [
        [f"{first:02}_{second:03}" for first in range(8) for second in range(3)],
        [f"case{first}_{second}" for first in range(8) for second in range(2)],
        [f"{name}_{number}" for name in ("kim", "lee", "park", "choi", "han") for number in range(2)],
        [f"{name}/{number}.png" for name in ("kim", "lee", "park", "choi", "han", "oh") for number in range(2)],
        [f"{number:03}{letter}" for number in range(8) for letter in "ab"],
        [f"p{number}t{visit}" for number in range(8) for visit in (1, 2)],
        [f"train_{number}_{letter}" for number in range(8) for letter in "ab"],
        [f"slice_{number:03}" for number in range(8)],
        [f"{directory}/patient{number}.png" for directory in ("train", "test") for number in range(8)],
    ],
)
def test_group_names_reports_ambiguous_names(names):
    named = group_names(frozenset(names))
    assert not named.subjects
    assert set(named.candidates) == set(names)


def write_nnunet(root, names):
    for seed, name in enumerate(names):
        png(root / f"imagesTr/{name}_0000.png", seed)
        png(root / f"labelsTr/{name}.png", seed)


def list_subjects(root, **config):
    return [entry.extras.subject for entry in list_pairs(root, MasksDataset(**config)).entries]


def test_nnunet_frames_share_their_patient(tmp_path):
    write_nnunet(tmp_path, ["patient001_frame01", "patient001_frame12", "patient002_frame01"])
    assert list_subjects(tmp_path) == ["patient001", "patient001", "patient002"]
    (tmp_path / "subjects.csv").write_text(
        "image,split\npatient001_frame01,train\npatient001_frame12,train\npatient002_frame01,test\n"
    )
    assert list_subjects(tmp_path) == ["patient001", "patient001", "patient002"]


def test_nnunet_unique_names_remain_the_subjects(tmp_path):
    write_nnunet(tmp_path, ["patient001_frame01", "patient002_frame01"])
    assert list_subjects(tmp_path) == ["patient001_frame01", "patient002_frame01"]


def test_nnunet_rejects_subject_column_without_manifest(tmp_path):
    write_nnunet(tmp_path, ["la_003"])
    with pytest.raises(UserError, match=r"no manifest .* has that column"):
        list_subjects(tmp_path, subject_column="MRN")


def test_masks_manifest_reads_subjects_from_side_table(tmp_path):
    for name in ("a", "b"):
        dicom(tmp_path / f"{name}.dcm", noise())
        png(tmp_path / f"{name}_mask.png")
    (tmp_path / "masks.csv").write_text("image,mask\na.dcm,a_mask.png\nb.dcm,b_mask.png\n")
    (tmp_path / "subjects.csv").write_text("image,baby\na.dcm,kim\nb.dcm,kim\n")
    assert list_subjects(tmp_path, subject_column="baby") == ["kim", "kim"]


def test_side_table_subject_replaces_case_id(tmp_path):
    for name in "abc":
        png(tmp_path / f"{name}.png")
        png(tmp_path / f"m{name}.png")
    (tmp_path / "masks.csv").write_text("image,mask,case_id\na.png,ma.png,2\nb.png,mb.png,2\nc.png,mc.png,3\n")
    (tmp_path / "subjects.csv").write_text("image,subject\na,kim\nb,kim\nc,kim\n")
    assert list_subjects(tmp_path) == ["kim"] * 3


def test_file_names_replace_missing_subjects():
    files_by_subject = expand_templates(("patient{:03}_ED.png", "patient{:03}_ES.png"))
    split = make_split([make_case(file) for files in files_by_subject for file in files], SplitConfig(folds=3), 0)
    assert_no_leak(split, files_by_subject)
    assert split.assignments["patient007_ES.png"].subject == "patient007"


def test_file_names_without_a_person_do_not_replace_subjects():
    files = [file for files in expand_templates(("scan{}_left.png", "scan{}_right.png")) for file in files]
    with pytest.raises(UserError, match="Nothing tells"):
        make_split([make_case(file) for file in files], SplitConfig(folds=3), 0)


def test_file_names_group_images_with_one_patient_id_each():
    files_by_subject = expand_templates(("hip{}_left.dcm", "hip{}_right.dcm"))
    cases = [make_case(file, patient=f"id-{file}") for files in files_by_subject for file in files]
    assert_no_leak(make_split(cases, SplitConfig(folds=3), 0), files_by_subject)


@pytest.mark.parametrize(
    ("templates", "message"),
    [
        (("patient{}_ED.png", "patient{}_ES.png"), "subject patient1 is in both"),
        (("train/hip{}_left.png", "test/hip{}_right.png"), "by the file names"),
        (("{}_1.png", "{}_2.png"), "suggest one person"),
    ],
)
def test_given_split_rejects_leak_in_file_names(templates, message):
    cases = [
        make_case(file, given_split=role)
        for files in expand_templates(templates)
        for file, role in zip(files, ("train", "test"), strict=True)
    ]
    with pytest.raises(UserError, match=message):
        make_split(cases, SplitConfig(folds=3), 0)
    assert make_split(cases, SplitConfig(folds=3, subject="image"), 0)


@pytest.mark.parametrize("has_subjects", [False, True])
def test_roboflow_copies_stay_together(has_subjects):
    files_by_subject = expand_templates([f"train/scan{{}}_png.rf.{copy_hash}.jpg" for copy_hash in COPY_HASHES])
    files = [file for files in files_by_subject for file in files]
    cases = [make_case(file, subject=f"s{index}" if has_subjects else None) for index, file in enumerate(files)]
    split = make_split(cases, SplitConfig(folds=3, subject="auto" if has_subjects else "image"), 0)
    assert_no_leak(split, files_by_subject)
    assert split.assignments[files[0]].subject == ("s0" if has_subjects else "image:scan1_png")


def test_given_split_rejects_roboflow_copies_on_two_sides():
    cases = [
        make_case(f"{role}/scan_png.rf.{copy_hash}_jpg.rf.{COPY_HASHES[0]}.jpg", given_split=role)
        for role, copy_hash in zip(("train", "val", "test"), COPY_HASHES, strict=True)
    ]
    with pytest.raises(UserError, match="is in both"):
        make_split(cases, SplitConfig(), 0)
