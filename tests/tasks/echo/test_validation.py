"""Sector orientation, mask anatomy, frozen clips, examination identity and masks without an atrium."""

from itertools import permutations
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pydicom.examples
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import dicom, itk_file

from medexp.config.schema import Jitter
from medexp.data.images import open_scan
from medexp.errors import UserError
from medexp.masks.stacks import load_stack
from medexp.tasks.echo.beats import Beat
from medexp.tasks.echo.config import CamusDataset, Loss
from medexp.tasks.echo.ef_validation import InvalidEfError, validate_beat, validate_confidence
from medexp.tasks.echo.examination_identity import find_header_conflict
from medexp.tasks.echo.image_motion import has_wall_motion
from medexp.tasks.echo.mask_validation import validate_end_masks
from medexp.tasks.echo.network import objective
from medexp.tasks.echo.phantom.heart import Heart, Section
from medexp.tasks.echo.phantom.scanner import record
from medexp.tasks.echo.reading import read_camus
from medexp.tasks.echo.sector import TURN_TO_TOP, detect_sector

SIDES = list(TURN_TO_TOP)


@pytest.fixture(scope="module")
def recording():
    """A weak heart, with an EF of 20%."""
    random = np.random.default_rng(0)
    view = record(Section(Heart(random, 0.2), 0), True, 96, random)
    return view._replace(frames=view.frames.astype(np.float32))


@given(side=st.sampled_from(SIDES), margins=st.lists(st.integers(0, 40), min_size=4, max_size=4))
def test_detect_sector_finds_vertex_and_box(recording, side, margins):
    frames = np.pad(recording.frames[:2], [(0, 0), margins[:2], margins[2:]])
    sector = detect_sector(TURN_TO_TOP[side].undo(frames))
    assert sector.vertex_side == side
    assert sector.box_fraction == pytest.approx(96**2 / frames[0].size, rel=0.2)


def test_detect_sector_ignores_scanner_annotations():
    frames = load_stack(open_scan(Path(pydicom.examples.get_path("ybr_color")))).voxels
    assert [detect_sector(TURN_TO_TOP[side].undo(frames)).vertex_side for side in SIDES] == SIDES
    assert detect_sector(frames[:, 80:160, 130:200]) is None


@pytest.mark.parametrize("has_atrium", [True, False])
@pytest.mark.parametrize("image_side", SIDES)
def test_validate_end_masks_requires_the_orientation_of_the_image(recording, image_side, has_atrium):
    sector, masks = detect_sector(TURN_TO_TOP[image_side].undo(recording.frames)), recording.labels[[0, -1]]
    masks = masks if has_atrium else masks % 3
    validate_end_masks(TURN_TO_TOP[image_side].undo(masks), sector, 1)
    for mask_side in set(SIDES) - {image_side}:
        with pytest.raises(UserError, match="flipped or transposed relative to the image"):
            validate_end_masks(TURN_TO_TOP[mask_side].undo(masks), sector, 1)


@pytest.mark.parametrize("values", list(permutations((1, 2, 3)))[1:])
def test_validate_end_masks_rejects_permuted_labels(recording, values):
    with pytest.raises(UserError, match="relabel it"):
        validate_end_masks(np.uint8([0, *values])[recording.labels[[0, -1]]], detect_sector(recording.frames), 1)


def test_read_camus_rejects_mirrored_masks(recording, tmp_path):
    frames = np.where(recording.labels == 2, 200, 20).astype(np.uint8)
    frames, labels = (np.pad(array[[0, -1]], [(0, 0), (0, 0), (0, 24)]) for array in (frames, recording.labels))
    for name, masks in (("aligned", labels), ("mirrored", labels[..., ::-1])):
        for patient in range(3):
            for phase, frame, mask in zip(("ED", "ES"), frames + patient, masks, strict=True):
                itk_file(tmp_path / name / f"p{patient}_4CH_{phase}.mha", sitk.GetImageFromArray(frame))
                itk_file(tmp_path / name / f"p{patient}_4CH_{phase}_gt.mha", sitk.GetImageFromArray(mask))
    assert read_camus(tmp_path / "aligned", CamusDataset(), tmp_path / "cache").problems == []
    assert "when mirrored" in read_camus(tmp_path / "mirrored", CamusDataset(), tmp_path / "cache").problems[0]


def compress_as_jpeg(frame, index):
    return cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 40 + 4 * index])[1], 0)


def draw_ecg_trace(frame, index):
    points = np.stack([np.arange(8 * index + 1), 60 + 6 * np.sin(np.arange(8 * index + 1) / 3)], axis=1)
    return cv2.polylines(frame, [points.astype(np.int32)], False, 255)


FROZEN_CHANGES = {
    "clock": lambda frame, index: cv2.putText(frame, f"{index:02}", (40, 30), 0, 0.3, 255),
    "ecg": draw_ecg_trace,
    "jpeg": compress_as_jpeg,
    "noise": lambda frame, index: frame + np.random.default_rng(index).normal(0, 25, frame.shape),
    "gain": lambda frame, index: frame * (1 - index / 30),
    "grey_map": lambda frame, index: 255 * (frame / 255) ** (1 + index / 8),
    "zoom": lambda frame, index: cv2.warpAffine(frame, np.eye(2, 3) * (1 - index / 80), frame.shape[::-1]),
    "pan": lambda frame, index: np.roll(frame, index * 3 // 11, axis=1),
}


@pytest.mark.parametrize("change", FROZEN_CHANGES.values(), ids=FROZEN_CHANGES)
def test_has_wall_motion_tells_frozen_from_beating(recording, change):
    ventricle, indices = np.isin(recording.labels[0], (1, 2)), np.linspace(0, len(recording.frames) - 1, 12).astype(int)
    for sources, expected in ((indices, True), (indices * 0, False)):
        frames = [change(frame.astype(np.uint8), index) for index, frame in enumerate(recording.frames[sources])]
        assert has_wall_motion(np.float32(frames), [0, 11], ventricle) == expected


@pytest.mark.parametrize(
    ("areas", "beat", "cause"),
    [
        ([50, 80], Beat(0, 1, 1), "swapped"),
        ([80, 78], Beat(0, 1, 1), "less than 5%"),
        ([80, 0], Beat(0, 1, 1), "no cavity"),
        ([80, 70, 60], Beat(0, 2, 0), "no whole beat"),
        ([80, 40, 90, 30, 80, 40, 90], Beat(2, 3, 1), "jumps"),
    ],
)
def test_validate_beat_names_the_cause(areas, beat, cause):
    labels = (np.arange(100) < np.array(areas)[:, None, None]).astype(np.uint8)
    with pytest.raises(InvalidEfError, match=cause):
        validate_beat(labels, beat, is_detected=True)


def test_validate_confidence_compares_with_validation_clips():
    network = SimpleNamespace(learnt=SimpleNamespace(validation_confidence=0.9))
    confident, unsure = (torch.tensor([(1 - p) / 2, p, (1 - p) / 2]).log().view(1, 3, 1, 1) for p in (0.85, 0.75))
    validate_confidence([confident], [network])
    with pytest.raises(InvalidEfError, match="does not recognize a heart"):
        validate_confidence([unsure], [network])


DATE = {"StudyDate": "20190304"}
ONE_STUDY = {"StudyInstanceUID": "1.2.3"}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (DATE, DATE, None),
        (ONE_STUDY, ONE_STUDY, None),
        ({}, {}, "StudyInstanceUID"),
        ({"StudyDate": "19000101"}, {"StudyDate": "19000101"}, "StudyInstanceUID"),
        (DATE | ONE_STUDY, {"StudyDate": "20240304"} | ONE_STUDY, "StudyDate"),
        (DATE, {"AcquisitionDateTime": "20240304101500"}, "StudyDate"),
        (DATE | {"ContentDate": "20190304"}, DATE | {"ContentDate": "20240304"}, "ContentDate"),
        (DATE | {"StudyTime": "0900"}, DATE | {"StudyTime": "094000.5"}, "StudyTime"),
        (DATE | {"AcquisitionDateTime": "201903042358"}, DATE | {"AcquisitionDateTime": "201903050003"}, None),
        (DATE | {"AccessionNumber": "1"}, DATE | {"AccessionNumber": "2"}, "AccessionNumber"),
        (DATE | {"AccessionNumber": "1"}, DATE | {"AccessionNumber": ""}, None),
        (ONE_STUDY | {"StageName": "Rest"}, ONE_STUDY | {"StageName": "Peak"}, "StageName"),
        (ONE_STUDY | {"PatientAge": "061Y"}, ONE_STUDY | {"PatientAge": "066Y"}, "PatientAge"),
    ],
)
def test_find_header_conflict_names_the_attribute(first, second, expected):
    """Each file has its own StudyInstanceUID unless the tags give one."""
    assert find_header_conflict([dicom(Path("a.dcm"), **first), dicom(Path("b.dcm"), **second)]) == expected


def test_objective_does_not_penalize_an_unlabelled_atrium(recording):
    labels = torch.from_numpy(recording.labels[[0, -1]])[None].repeat(2, 1, 1, 1)
    logits = 30.0 * torch.nn.functional.one_hot(labels.long(), 4).movedim(-1, 2)
    model = torch.nn.Identity()
    model.takes_clips, model.forward = True, lambda _: (logits, None)
    labels[1] %= 3
    batch = [torch.zeros_like(labels), labels]
    assert objective(model, batch, Loss(), Jitter(), has_partial_atria=True)["loss"] == pytest.approx(0, abs=1e-3)
    logits[0] = logits[0, :, [3, 1, 2, 0]]
    assert objective(model, batch, Loss(), Jitter(), has_partial_atria=True)["loss"] > 1


@pytest.mark.parametrize("name", ["camus", "camus_biplane", "camus_sequence"])
def test_read_camus_accepts_real_data(real_data, tmp_path, name):
    dataset = read_camus(real_data / name, CamusDataset(), tmp_path)
    assert dataset.problems == []
    assert {view.survey.vertex_side for case in dataset.cases for view in case.views.values()} == {"top"}
