"""On the public data that `MEDEXP_TEST_DATA` names."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from samples import BRIEF, ECHO, LUNG, SMOKE, TEETH

from medexp.config.composition import compose
from medexp.runs.planning import plan_run
from medexp.task import load_task
from medexp.tasks.echo import simpson
from medexp.tasks.echo.config import CamusDataset
from medexp.tasks.echo.reading import read_camus
from medexp.tasks.stress.grid import grid_of
from medexp.tasks.stress.meshes import read_cartilage
from medexp.tasks.texture.config import Features
from medexp.tasks.texture.features import Filtered


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("acdc", ["+experiment=teeth_cbct", "dataset=masks"]),
        ("hippocampus", ["+experiment=teeth_cbct", "dataset=masks"]),
        ("camus_biplane", ["+experiment=echo_clas"]),
        ("hip/xray", ["+experiment=ddh_xray"]),
        ("mtddh", ["+experiment=ddh_xray"]),
    ],
)
def test_real_data_passes_checks_by_default(real_data, name, overrides):
    plan = plan_run(load_task(compose([*overrides, f"dataset.root={real_data / name}"])))
    roles = Counter(row.split for row in plan.split.assignments.values())
    assert roles.keys() == {"train", "val", "test"}
    if name == "hippocampus":
        assert "hd95_mm" in plan.task.metric_names(plan.dataset.cases)
    if name == "mtddh":  # its two collections share radiographs
        assert roles["test"] == 234
        assert 30 < 982 - roles.total() < 60


def test_real_xrays_train_and_predict(medexp, real_data):
    run = medexp("train", *SMOKE, f"dataset.root={real_data}/hip/xray").run
    assert "331_DDH_1.dcm = 331_DDH_12.dcm (with other labels)" in " ".join(run.provenance().notes)
    assert "test/error_px" in run.metrics()
    assert "test/error_mm" not in run.metrics()  # their spacing of 1 mm is a filler
    folder = medexp("predict", run.path, real_data / "hip/xray", "--out", "results").folder
    rows = pd.read_csv(folder / "predictions.csv")
    assert len(rows) == rows["left_outer_x"].count() == 7
    assert rows["left_acetabular_index_deg"].notna().equals(rows["warning"].isna())


def test_every_frame_of_real_ultrasound_is_measured(medexp, real_data):
    run = medexp("train", "+experiment=ddh_ultrasound", *BRIEF).run
    folder = medexp("predict", run.path, real_data / "hip/ultrasound", "--out", "results").folder
    rows = pd.read_csv(folder / "predictions.csv")
    assert len(rows) == rows["labrum_x"].count() == 11
    assert rows["alpha_deg"].notna().equals(rows["warning"].isna())
    assert rows["graf_type"].notna().equals(rows["alpha_deg"] <= 90)
    assert len(list(folder.glob("overlays/*/*.png"))) == 11


def test_mixed_sides_are_refused_by_row(medexp, real_data):
    outcome = medexp("train", "+experiment=ddh_xray", f"dataset.root={real_data}/hip/mixed_sides")
    assert outcome.refused("wrong way round")
    assert re.findall(r"row (\d+)", outcome.err) == ["3", "4", "7", "8"]


def test_camus_keeps_its_split_and_spacing(medexp, real_data):
    run = medexp("train", *SMOKE, "dataset=landmarks", f"dataset.root={real_data}/camus", "augmentation=none").run
    metrics = run.metrics()
    assert (metrics["val/subjects"], metrics["test/subjects"], metrics["test/cases"]) == (15, 50, 100)
    assert round(metrics["test/error_mm"] / metrics["test/error_px"], 3) == 0.616


def test_camus_masks_have_three_classes_in_millimetres(medexp, real_data):
    words = ["dataset=masks", f"dataset.root={real_data}/camus", "task.score_training=false", "model.depth=2"]
    metrics = medexp("train", *TEETH, *words).run.metrics()
    assert (metrics["test/subjects"], metrics["test/cases"]) == (50, 100)
    assert {"test/dice_1", "test/dice_3", "test/hd95_mm"} <= set(metrics)


def test_a_mask_lies_on_a_real_ct_series(medexp, real_data):
    run, series = medexp("train", *TEETH).run, real_data / "chest_ct"
    (file,) = medexp("predict", run.path, series, "--out", "results").folder.glob("masks/*")
    mask, source = sitk.ReadImage(file), sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(series)))
    for part in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
        assert getattr(mask, part)() == pytest.approx(getattr(source, part)(), abs=1e-4)


def test_the_reference_ef_of_camus_is_what_camus_gives(real_data, tmp_path):
    dataset = read_camus(real_data / "camus_sequence", CamusDataset(), tmp_path)
    clips = {name: view.load() for name, view in dataset.cases[0].views.items()}
    assert (dataset.problems, [len(clip.labels) for clip in clips.values()]) == ([], [18, 20])
    profiles = {name: [simpson.profile(end, c.geometry.spacing_mm) for end in c.ends] for name, c in clips.items()}
    assert simpson.measures(profiles, in_mm=True)["camus_ef"] == pytest.approx(0.54, abs=0.015)


def test_camus_pairs_keep_the_official_split(medexp, real_data):
    run = medexp("train", *ECHO, f"dataset.root={real_data}/camus").run
    assert (run.metrics()["val/cases"], run.metrics()["test/cases"]) == (15, 50)
    assert run.cases()["true_camus_single_plane_ef"].between(0.2, 0.7).mean() > 0.85


def test_texture_features_are_the_ibsis(real_data):
    images = (sitk.ReadImage(real_data / f"ibsi_phantom/{name}.nii.gz") for name in ("phantom", "mask"))
    values, mask = map(sitk.GetArrayFromImage, images)
    slices, config = np.where(mask, values, 0), Features(mask_hu=(0.5, 6.5), median=1, levels=6)

    def features(plane):
        found, _ = Filtered(plane, config, is_slice=False).features(np.array([0]), np.array([0]), 50)
        return pd.Series(found[0], Features().names)

    whole, averaged = features(np.hstack(slices)), sum(map(features, slices)) / len(slices)
    table = pd.read_csv(real_data / "ibsi_phantom/reference_values.csv")
    reference = table[table["aggregation"].fillna("2D, averaged") == "2D, averaged"].groupby("ibsi_id")["value"].first()
    found = {
        "Q4LE": whole["mean_hu"],
        "ECT3": whole["sd_hu"] ** 2,
        "KE2A": whole["skewness"],
        "IPH6": whole["kurtosis"],
    }
    found |= dict(zip(["22OV", "W4KF", "8ZQL", "ACUI", "NI2N", "WF0Z", "TU9B"], averaged.iloc[6:], strict=True))
    assert {key: float(f"{value:.3g}") for key, value in found.items()} == reference[list(found)].astype(
        float
    ).to_dict()


def test_the_lung_of_a_cropped_real_ct_is_mapped(medexp, real_data):
    run = medexp("train", *LUNG).run
    folder = medexp("predict", run.path, real_data / "chest_ct", "--out", "results").folder
    labels = sitk.GetArrayFromImage(sitk.ReadImage(folder / "labels/chest_ct.nii.gz"))
    assert labels.shape == (20, 201, 204)
    assert labels[:, 0].any(axis=1).all()  # the image's edge cuts the lung
    assert not labels[:, :, :30].any()  # the air beside the patient
    assert "its pixels are 0.98 mm" in pd.read_csv(folder / "predictions.csv")["warning"][0]


@pytest.mark.filterwarnings("ignore:overflow encountered:RuntimeWarning")
def test_a_smooth_field_on_real_cartilage_survives_the_grid(real_data):
    points = read_cartilage(next(real_data.glob("cartilage/*.stl"))).points
    grid, field = grid_of(points), np.exp(-((points - points[0]) ** 2).sum(axis=1) / (2 * 15**2))
    errors = np.abs(grid.to_points(grid.to_grid(field)) - field)
    assert errors.mean() < 0.01
