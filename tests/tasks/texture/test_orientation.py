"""Independence of ROIs and maps from the storage order and the pixel size."""

from dataclasses import replace
from itertools import permutations
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from samples import LUNG, itk_file

from medexp.cli.main import main
from medexp.data.images import open_scan
from medexp.data.phantoms import write_dicom, write_series
from medexp.data.placement import Placement, Turn
from medexp.data.scan import Geometry, Scan
from medexp.data.volumes import write_volume
from medexp.errors import UserError
from medexp.runs.folder import RunFolder
from medexp.runs.tables import read_table
from medexp.tasks.texture.axial import AxialVolume
from medexp.tasks.texture.classifier import Learnt
from medexp.tasks.texture.config import Features, RoisDataset
from medexp.tasks.texture.phantom import Chest
from medexp.tasks.texture.reading import read_rois
from medexp.tasks.texture.resampling import choose_spacing

PIXEL_MM = 0.65
AXIAL = Placement(np.array([5.0, -7, 9]), np.array([[0, 0, 5], [0, PIXEL_MM, 0], [PIXEL_MM, 0, 0]]))
SAGITTAL, CORONAL, FLIPPED = Turn((2, 0, 1), (1,)), Turn((1, 0, 2), (0, 1)), Turn((0, 2, 1), (0, 1, 2))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("lung")
    assert main(["train", *LUNG, "model.shrinkage=0.05", f"output_dir={output_directory}"]) == 0
    return RunFolder(*(output_directory / "runs").iterdir())


@pytest.fixture(scope="module")
def chest():
    """Two axial slices of one normal lung."""
    subject = replace(Chest.of("normal", np.random.default_rng(0)), spacing_mm=PIXEL_MM)
    return np.stack([subject.slice()[0][170:330, :200] for _ in range(2)]).astype(np.int16)


def store_volume(path, hu, turn, placement=AXIAL):
    path, voxels = Path(path), np.ascontiguousarray(turn.apply(hu))
    path.parent.mkdir(exist_ok=True)
    if path.suffix:
        write_volume(path, voxels, placement.turned(turn, hu.shape))
    else:
        write_series(path, voxels, placement.turned(turn, hu.shape), "someone")


def read_manifest_rows(rows):
    pd.DataFrame(rows).assign(label="a").to_csv("rois.csv", index=False)
    return read_rois(Path.cwd(), RoisDataset(), Features(), Path("cache"))


@given(st.sampled_from(list(permutations(range(3)))), st.sets(st.integers(0, 2)), st.integers(0, 59))
def test_axial_volume_locates_each_stored_voxel_in_its_upright_slice(order, flipped, voxel_index):
    upright, turn = -1 - np.arange(60.0).reshape(3, 4, 5), Turn(order, tuple(flipped))
    stored, placement = turn.apply(upright), AXIAL.turned(turn, upright.shape)
    geometry = Geometry(*stored.shape[:0:-1], tuple(placement.spacing[:0:-1]))
    volume = AxialVolume(Scan(geometry, len(stored), stored.__getitem__), placement, None)
    position = np.unravel_index(voxel_index, stored.shape)
    index, y, x = volume.locate_voxel(*position)
    assert volume.read_slice(index)[y, x] == stored[position]
    assert any(np.array_equal(volume.read_slice(index), plane) for plane in upright)
    assert (*volume.spacing_mm, volume.slice_spacing_mm) == pytest.approx((PIXEL_MM, PIXEL_MM, 5))


def test_predict_is_independent_of_storage_order(medexp, run, chest):
    turns = {"axial.nii.gz": Turn(), "sagittal.nrrd": SAGITTAL, "flipped.mha": FLIPPED, "coronal": CORONAL}
    for name, turn in turns.items():
        store_volume(f"in/{name}", chest, turn)
    output_directory = medexp("predict", run.path, "in", "--out", "out").folder
    rows = pd.read_csv(output_directory / "predictions.csv", index_col="image")
    assert rows.loc["axial.nii.gz", "lung_pixels"] > 20_000
    assert len(rows.filter(regex="^(slices|lung_|share_)").drop_duplicates()) == 1
    upright_labels = []
    for name in turns:
        source, labels = open_scan(Path("in", name)), open_scan(output_directory / rows.loc[name, "labels"])
        np.testing.assert_allclose(labels.place().steps, source.place().steps, atol=1e-4)
        np.testing.assert_allclose(labels.place().origin, source.place().origin, atol=1e-4)
        voxels = np.stack([labels.decode(frame)[..., 0] for frame in range(labels.n_frames)])
        upright_labels.append(labels.place().upright("axial")[0].apply(voxels))
    assert all(np.array_equal(labels, upright_labels[0]) for labels in upright_labels)


def test_roi_features_are_independent_of_storage_order(chest):
    marker, rows = np.zeros(chest.shape), []
    marker[1, 80, 110] = 1
    for index, turn in enumerate([Turn(), SAGITTAL, CORONAL, FLIPPED]):
        store_volume(f"{index}.nii", chest, turn)
        frame, y, x = np.argwhere(turn.apply(marker))[0]
        rows.append({"image": f"{index}.nii", "x": x, "y": y, "frame": frame})
    dataset = read_manifest_rows(rows)
    assert not dataset.problems
    assert len({case.survey.features for case in dataset.cases}) == 1
    assert all(np.array_equal(case.pixels(), chest[1, 48:112, 78:142]) for case in dataset.cases)


def test_inputs_without_axial_texture_are_rejected(medexp, run, chest):
    tall = np.repeat(chest[:1], 80, axis=0)
    store_volume("in/reformat.nii", tall[:, :, ::8], SAGITTAL, replace(AXIAL, steps=np.diag([0.65, 0.65, 5])[:, ::-1]))
    store_volume("in/coronal.nii", tall[:, 80:81], CORONAL)
    store_volume("in/coarse.nii", chest[:, ::3, ::3], Turn(), replace(AXIAL, steps=AXIAL.steps * 3))
    itk_file(Path("in/stack.tif"), sitk.GetImageFromArray(SAGITTAL.apply(tall[:, :, [35, 40, 100]])))
    outcome = medexp("predict", run.path, "in", "--out", "out")
    assert outcome.refused("thick sagittal", "sagittal or coronal slice", "cannot reconcile", "has no pixel spacing")
    assert medexp("predict", run.path, "in/stack.tif", "dataset.spacing_mm=0.65", "--out", "out2").refused(
        "orientation"
    )
    rows = [
        {"image": f"in/{name}", "x": 70, "y": 40, "frame": 0} for name in ("reformat.nii", "coronal.nii", "stack.tif")
    ]
    expected_causes = ("thick sagittal", "coronal slice", "orientation")
    assert all(c in p for c, p in zip(expected_causes, read_manifest_rows(rows).problems, strict=True))


@pytest.mark.parametrize(
    ("spacing_mm", "training_range_mm", "expected_mm"),
    [
        ((0.75, 0.75), (0.6, 0.7), (0.75, 0.75)),
        ((0.98, 0.98), (0.6, 0.7), (0.7, 0.7)),
        ((0.3, 0.3), (0.6, 0.7), (0.6, 0.6)),
        ((1.0, 0.65), (0.6, 0.7), (0.65, 0.65)),
        ((0.7, 1.0), (), (0.7, 0.7)),
    ],
)
def test_choose_spacing_returns_square_pixels_in_training_range(spacing_mm, training_range_mm, expected_mm):
    assert choose_spacing(spacing_mm, training_range_mm) == expected_mm


def test_finer_pixels_are_resampled_in_predict_and_evaluate(medexp, run, chest):
    Path("in").mkdir()
    rows = []
    for name, factor in (("native", 1), ("fine", 2)):
        hu = cv2.resize(chest[0], None, fx=factor, fy=factor, interpolation=cv2.INTER_LANCZOS4)
        write_dicom(Path(f"in/{name}.dcm"), hu, "CT", name, PIXEL_MM / factor)
        rows.append({"image": f"{name}.dcm", "label": "normal", "x": 110 * factor, "y": 80 * factor})
    output_directory = medexp("predict", run.path, "in", "--out", "out").folder
    fine, native = pd.read_csv(output_directory / "predictions.csv").filter(like="share_").to_numpy()
    np.testing.assert_allclose(fine, native, atol=0.1)
    pd.DataFrame(rows).to_csv("in/rois.csv", index=False)
    fine, native = read_table(medexp("evaluate", run.path, "dataset.root=in").folder / "features.csv")["gradient_mean"]
    assert fine == pytest.approx(native, rel=0.1)


def test_run_with_corrected_spacing_requires_spacing_of_new_data(medexp, run, chest):
    data_directory = next((run.output_dir / "cache/phantoms").glob("*/rois.csv")).parent
    corrected_run = medexp("train", *LUNG, f"dataset.root={data_directory}", "dataset.spacing_mm=0.8").run
    store_volume("new.nii", chest[:1], Turn())
    command = ("predict", corrected_run.path, "new.nii", "--out")
    assert medexp(*command, "out").refused("was corrected", "dataset.spacing_mm")
    assert medexp(*command, "out2", "dataset.spacing_mm=0.8").status == 0
    pd.DataFrame([{"image": "new.nii", "label": "normal", "x": 110, "y": 80}]).to_csv("rois.csv", index=False)
    assert medexp("evaluate", corrected_run.path, "dataset.root=.").refused("was corrected")


def test_run_without_spacing_rejects_pixels_that_are_unusual_in_chest_ct():
    learnt = Learnt(["a", "b"], 61, [], [], [], {})
    assert learnt.check_spacing((0.78, 0.78), False, (512, 512)) == (0.78, 0.78)
    with pytest.raises(UserError, match="had no spacing"):
        learnt.check_spacing((2, 2), False, (128, 128))
