"""Detection of a manifest's subject and split columns."""

import pytest

from medexp.data.manifests import read_manifest
from medexp.data.subjects import spelling_of
from medexp.errors import UserError

PAIRS = [number // 2 for number in range(24)]


def read_extras(directory, columns, subject_column=None):
    rows = enumerate(zip(*columns.values(), strict=True))
    lines = [",".join(["image", *columns]), *(",".join([f"{index}.png", *map(str, row)]) for index, row in rows)]
    (directory / "m.csv").write_text("\n".join(lines))
    return [row.extras() for row in read_manifest(directory / "m.csv", ["image"], subject_column).rows]


def read_subject_values(directory, columns, subject_column=None):
    return [extras.subject for extras in read_extras(directory, columns, subject_column)]


@pytest.mark.parametrize(
    "header",
    [
        *("Patient #", "Pt. No.", "SUBJID", "anon_patient_id", "case_id", "Case"),
        *("환자번호", "환자 ID", "患者编号", "患者ID", "被験者番号"),
        *("Patienten-Nr.", "N° patient", "Numéro de patient", "ID del paciente"),
    ],
)
def test_subject_column_is_detected_by_header(tmp_path, header):
    assert read_subject_values(tmp_path, {header: ["a1", "a1", "b2"]}) == ["a1", "a1", "b2"]


@pytest.mark.parametrize("header", ["MRN", "Medical Record Number", "Patient name", "등록번호", "환자명", "病历号"])
def test_identity_column_is_stored_as_pseudonyms(tmp_path, header):
    subjects = read_subject_values(tmp_path, {header: ["0048151", "48151", "62342", "unknown"]})
    assert subjects[0] == subjects[1] != subjects[2]
    assert "48151" not in subjects[0]
    assert subjects[3] == "unknown"
    assert spelling_of(subjects[0]) == spelling_of("48151.0") != spelling_of("62342")


def test_case_id_that_numbers_the_rows_is_no_subject(tmp_path):
    assert read_subject_values(tmp_path, {"case_id": [1, 2, 3]}) == [None] * 3


def test_identifier_is_preferred_to_other_columns(tmp_path):
    extras = read_extras(tmp_path, {"case_id": [1, 1, 2], "MRN": [7, 7, 8], "patient": "aab", "Patient name": "xxx"})
    assert [item.subject for item in extras] == ["a", "a", "b"]
    assert extras[0].ambiguities.subject_candidates == {"mrn": "7", "case_id": "1"}


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("baby", [f"B{number:03}" for number in PAIRS]),
        ("아기", PAIRS),
        ("study_id", [number % 4 for number in range(24)]),
        ("akte", [48151 + 977 * number for number in PAIRS]),
        ("nr2", [101 + number for number in PAIRS]),
        ("rid", [7 + 13 * number for number in PAIRS]),
        ("site_patient_id", PAIRS),
        ("subject_label", [f"s{number}" for number in PAIRS]),
        ("hospital_id", [500123 + number for number in PAIRS]),
        ("who", ["abcdefghijkl"[number] * 3 for number in PAIRS]),
    ],
)
def test_unknown_column_that_groups_rows_is_a_candidate(tmp_path, header, cells):
    extras = read_extras(tmp_path, {header: cells})[0]
    assert (extras.subject, list(extras.ambiguities.subject_candidates)) == (None, [header])


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("patient_sex", "MF" * 12),
        ("patient_age", PAIRS),
        ("나이", PAIRS),
        ("site_id", PAIRS),
        ("source", [f"dataset{number}" for number in PAIRS]),
        ("acquired", [f"2024-01-{number + 1:02}" for number in PAIRS]),
        ("ef", [40.5 + number for number in PAIRS]),
        ("heart_rate", [60 + 3 * number for number in PAIRS]),
        ("projection", ["ap", "frog", "lateral"] * 8),
        ("accession", range(1000, 1024)),
        ("group", ["control", "test"] * 12),
        ("qc", ["valid", "invalid"] * 12),
        ("origin", ["train"] * 24),
        ("case", [0, 1] * 12),
        ("case", ["normal", "mild", "severe"] * 8),
        ("volunteer", ["yes", "no"] * 12),
        ("fold", [0, 1, 2] * 8),
        ("pT", ["T1", "T2", "T3a"] * 8),
        ("PT", [11 + number / 2 for number in PAIRS]),
        ("series_number", [1, 2, 3] * 8),
        ("n_lesions", list(range(6)) * 4),
        ("matrix", [f"{256 + 64 * number}x512" for number in PAIRS]),
        ("split_renal_function", range(40, 64)),
    ],
)
def test_attribute_column_is_ignored(tmp_path, header, cells):
    extras = read_extras(tmp_path, {header: cells})[0]
    assert (extras.subject, extras.split, extras.ambiguities) == (None, None, None)


def test_case_number_within_each_subject_is_no_candidate(tmp_path):
    extras = read_extras(tmp_path, {"subject": PAIRS, "case_no": [1, 2] * 12})[0]
    assert (extras.subject, extras.ambiguities) == ("0", None)


def test_subject_column_selects_or_disables(tmp_path):
    columns = {"subject": "ab", "Baby": "cc"}
    assert read_subject_values(tmp_path, columns, "baby") == ["c", "c"]
    assert read_subject_values(tmp_path, columns, "none") == [None, None]
    with pytest.raises(UserError, match=r"subject_column=babby, but m\.csv has only .* Did you mean baby"):
        read_subject_values(tmp_path, columns, "babby")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"train_test": ["train", "Test"]}, ["train", "test"]),
        ({"Data set": ["Training set", "validate", "test_set"]}, ["train", "val", "test"]),
        ({"usage": ["", "test"]}, [None, "test"]),
        ({"구분": ["학습", "검증", "테스트"]}, ["train", "val", "test"]),
        ({"ensemble": ["entraînement", "test"]}, ["train", "test"]),
        ({"is_test": [0, 1]}, ["train", "test"]),
        ({"holdout": [0, 1]}, ["train", "test"]),
        ({"cohort": ["Development", "Hold-out"]}, ["train", "test"]),
        ({"isTrain": ["TRUE", "FALSE"]}, ["train", "test"]),
        ({"is_val": ["0.0", "1.0", "0.0"], "is_test": ["no", "no", "yes"]}, ["train", "val", "test"]),
        ({"subset": ["subset0", "subset1"], "fold_type": ["train", "test"]}, ["train", "test"]),
        ({"split": ["train", "test"], "original": ["test", "train"]}, ["train", "test"]),
    ],
)
def test_split_column_is_detected_by_content(tmp_path, columns, expected):
    assert [extras.split for extras in read_extras(tmp_path, columns)] == expected


@pytest.mark.parametrize(
    "columns",
    [
        {"usage": ["train", "PublicTest"]},
        {"train_test": [1, 2]},
        {"subset": ["subset0", "subset1"]},
        {"fold": [0, "test"]},
        {"is_valid": [0, 1]},
        {"run1": ["train", "test"], "run2": ["test", "train"]},
    ],
)
def test_ambiguous_split_column_is_reported(tmp_path, columns):
    extras = read_extras(tmp_path, columns)[0]
    assert extras.split is None
    assert next(iter(columns)) in extras.ambiguities.split_problem


def test_comment_that_says_test_is_no_split(tmp_path):
    assert [extras.split for extras in read_extras(tmp_path, {"comment": ["", "test", ""]})] == [None] * 3
