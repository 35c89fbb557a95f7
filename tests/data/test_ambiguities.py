"""Unclear subject and split columns, from a manifest to the split."""

import pytest
from PIL import Image
from samples import TEETH, dicom, noise, png

from medexp.config.composition import compose
from medexp.errors import UserError
from medexp.runs.planning import read_data, usable_split
from medexp.task import load_task

COUNT = 24
PAIRS = [f"b{index // 2:02}" for index in range(COUNT)]


def write_mask(path):
    mask = noise() * 0
    mask[10:20, 10:20] = 1
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(mask).save(path)


def write_masks(root, columns, patients=None):
    lines = [",".join(["image", "mask", *columns])]
    for index in range(COUNT):
        write_mask(root / f"m{index}.png")
        if patients:
            image = dicom(root / f"{index}.dcm", noise(index), PatientID=patients[index])
        else:
            image = png(root / f"{index}.png", index)
        lines.append(",".join([image.name, f"m{index}.png", *(str(cells[index]) for cells in columns.values())]))
    (root / "masks.csv").write_text("\n".join(lines))


def count_subjects(root, *overrides):
    task = load_task(compose([*TEETH, "dataset=masks", f"dataset.root={root}", *overrides], None))
    split = usable_split(task, read_data(task)[0], 0)
    return len({row.subject for row in split.assignments.values()})


def test_unknown_column_that_groups_cases_needs_an_answer(tmp_path):
    write_masks(tmp_path, {"아기 #": PAIRS, "split": ["train", "train", "test"] * 8})
    with pytest.raises(UserError, match='subject_column="아기_#"'):
        count_subjects(tmp_path)
    assert count_subjects(tmp_path, 'dataset.subject_column="아기_#"', "split.given=false") == 12
    assert count_subjects(tmp_path, "dataset.subject_column=none") == COUNT
    assert count_subjects(tmp_path, "split.subject=image") == COUNT


def test_second_identifier_needs_an_answer_only_if_it_joins_subjects(tmp_path):
    quadruples = [100 + index // 4 for index in range(COUNT)]
    write_masks(tmp_path, {"patient": quadruples, "case_id": PAIRS})
    assert count_subjects(tmp_path) == 6
    write_masks(tmp_path, {"patient": PAIRS, "case_id": quadruples})
    with pytest.raises(UserError, match="Column case_id has one value"):
        count_subjects(tmp_path)


@pytest.mark.parametrize("header", ["study_uid", "case_id"])
def test_patient_id_decides_over_a_column_that_it_contains(tmp_path, header):
    write_masks(tmp_path, {header: PAIRS}, [f"p{index // 4}" for index in range(COUNT)])
    assert count_subjects(tmp_path) == 6


def test_unclear_split_column_needs_an_answer(tmp_path):
    write_masks(tmp_path, {"subject": PAIRS, "usage": ["train"] * 20 + ["external"] * 4})
    with pytest.raises(UserError, match="column usage appears to give a split, but has 'external'"):
        count_subjects(tmp_path)
    assert count_subjects(tmp_path, "split.given=false") == 12


def test_unclear_nnunet_names_need_an_answer(tmp_path):
    for index in range(COUNT):
        png(tmp_path / f"imagesTr/{index // 3:02}_{index % 3:02}_0000.png", index)
        write_mask(tmp_path / f"labelsTr/{index // 3:02}_{index % 3:02}.png")
    with pytest.raises(UserError, match="suggest one person"):
        count_subjects(tmp_path)
    assert count_subjects(tmp_path, "split.subject=image") == COUNT
