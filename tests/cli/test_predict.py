import json

import numpy as np
import pandas as pd
from PIL import Image
from samples import SMOKE, dicom, noise, png

from medexp.data.images import read_image
from medexp.tasks.landmarks.geometry import rescaled


def table(outcome):
    return pd.read_csv(outcome.out.splitlines()[-1] + "/predictions.csv", index_col="image")


def test_predictions_are_those_that_were_scored(medexp, smoke_run, phantom):
    outcome = medexp("predict", smoke_run.path, phantom, "--out", "results")
    scored = pd.read_csv(smoke_run.cases_file, index_col="case").filter(like="predicted_")
    predicted = table(outcome).loc[scored.index, scored.columns.str.removeprefix("predicted_")]
    np.testing.assert_allclose(predicted, scored, atol=0.01)
    assert "left_acetabular_index_deg" in predicted
    assert all((outcome.folder / name).is_file() for name in table(outcome)["overlay"])
    assert "trained on synthetic phantom" in outcome.err


def test_the_way_an_image_is_stored_does_not_change_its_angles(medexp, smoke_run, phantom, tmp_path):
    pixels = read_image(phantom / "images/0000.dcm").astype(np.uint16)
    dicom(tmp_path / "in/plain.dcm", pixels)
    dicom(tmp_path / "in/inverted.dcm", 4095 - pixels, "MONOCHROME1", bits=12)
    dicom(tmp_path / "in/tall.dcm", pixels.repeat(2, axis=0), PixelSpacing=[0.25, 0.5])
    rows = table(medexp("predict", smoke_run.path, "in", "--out", "results"))
    points = {name: row.filter(regex="_[xy]$").to_numpy(float).reshape(4, 2) for name, row in rows.iterrows()}
    np.testing.assert_allclose(points["inverted.dcm"], points["plain.dcm"], atol=1e-2)
    np.testing.assert_allclose(points["tall.dcm"], rescaled(points["plain.dcm"], (368, 336), (368, 672)), atol=0.5)
    angles = rows.filter(like="_deg")
    np.testing.assert_allclose(angles.loc["tall.dcm"], angles.loc["plain.dcm"], atol=0.5)
    assert len({Image.open(tmp_path / "results" / name).size for name in rows["overlay"]}) == 1


def test_every_frame_and_namesake_has_its_own_output(medexp, smoke_run, tmp_path):
    png(tmp_path / "a/hip.png")
    png(tmp_path / "b/hip.png")
    dicom(tmp_path / "b/hip.dcm", noise(shape=(3, 40, 60)))
    (tmp_path / "b/broken.dcm").write_bytes(b"nothing")
    (tmp_path / "b/notes.txt").write_text("not an image")
    outcome = medexp("predict", smoke_run.path, "a/hip.png", "--out", "results", "b")
    assert outcome.refused("b/broken.dcm")
    rows = table(outcome)
    assert list(rows.index) == ["a/hip.png", *["b/hip.dcm"] * 3, "b/hip.png"]
    assert list(rows["frame"].dropna()) == [0, 1, 2]
    assert sum((tmp_path / "results" / name).is_file() for name in set(rows["overlay"])) == 5
    assert len(json.loads((tmp_path / "results/medexp_prediction.json").read_text())["failed"]) == 1


def test_earlier_results_and_other_files_are_not_overwritten(medexp, smoke_run, tmp_path):
    png(tmp_path / "in/a.png")
    other = png(tmp_path / "b.png")
    for _ in range(2):
        assert list(table(medexp("predict", smoke_run.path, "in", "--out", "in/results")).index) == ["a.png"]
    (tmp_path / "in/results/predictions.csv").write_text("with my own readings")
    assert medexp("predict", smoke_run.path, "in", "--out", "in/results").refused("has been edited")
    (tmp_path / "in/results/overlays/notes.txt").write_text("mine")
    assert medexp("predict", smoke_run.path, other, "--out", "in/results").refused("--overwrite")
    assert medexp("predict", smoke_run.path, other, "--out", "in/results", "--overwrite").status == 0
    assert {path.name for path in tmp_path.glob("in/results/overlays/*")} == {"b.png.png", "notes.txt"}

    (tmp_path / "predictions.csv").write_text("mine")
    assert medexp("predict", smoke_run.path, other, "--out", ".", "--overwrite").refused("predictions.csv exists")
    assert (tmp_path / "predictions.csv").read_text() == "mine"


def test_a_pixel_shape_that_the_files_lack_must_be_given_again(medexp, phantom):
    spacing = "dataset.spacing_mm=[0.2,0.3]"
    run = medexp("train", *SMOKE, f"dataset.root={phantom}", spacing).run
    assert medexp("predict", run.path, phantom, "--out", "results").refused("dataset.spacing_mm")
    scored = pd.read_csv(run.cases_file, index_col="case")["predicted_left_acetabular_index_deg"]
    predicted = table(medexp("predict", run.path, phantom, spacing, "--out", "results"))["left_acetabular_index_deg"]
    np.testing.assert_allclose(predicted[scored.index], scored, atol=0.01)


def test_another_modality_is_flagged(medexp, smoke_run, tmp_path):
    for modality in ("DX", "US"):
        dicom(tmp_path / f"in/{modality}.dcm", Modality=modality)
    warnings = table(medexp("predict", smoke_run.path, "in", "--out", "results"))["warning"].fillna("")
    assert list(warnings.str.contains("this is ultrasound, and the model was trained on X-ray")) == [False, True]


def test_several_runs_give_their_mean(medexp, smoke_run, phantom):
    second = medexp("train", *SMOKE, "fold=1", "task.image.size=96").run
    members = [smoke_run.path], [second.name], [smoke_run.path, second.name]
    one, two, both = (
        table(medexp("predict", *runs, phantom, "--out", f"out{n}")).filter(regex="_[xy]$")
        for n, runs in enumerate(members)
    )
    np.testing.assert_allclose(both, (one + two) / 2, atol=0.002)


def test_mistakes(medexp, smoke_run, tmp_path):
    image = png(tmp_path / "a.png")
    assert medexp("predict", "nowhere", image, "--out", "o").refused("nowhere is not a run")
    assert medexp("predict", smoke_run.path, "gone.dcm", "--out", "o").refused("gone.dcm")
    assert medexp("predict", smoke_run.path, "--out", "o").refused("Give the images")
    assert medexp("predict", smoke_run.path, image, "task.image.size=96", "--out", "o").refused("cannot be set")


def test_each_row_names_phantom_as_training_data(medexp, smoke_run, tmp_path):
    rows = table(medexp("predict", smoke_run.path, png(tmp_path / "007.png"), "--out", "results"))
    assert rows["trained_on"].to_dict() == {"007.png": "synthetic phantom"}
