"""From the command line to masks, volumes and tables."""

import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from PIL import Image
from samples import BRIEF, ECHO, dicom, itk_file

from medexp.cli.main import main
from medexp.data.images import open_scan
from medexp.errors import UserError
from medexp.runs.folder import RunFolder
from medexp.runs.tables import read_table
from medexp.task import load_task
from medexp.tasks.echo import network, prediction

LONGER = ("model.width=4", "trainer.epoch_samples=100", "trainer.lr=0.02", "task.motion_lr=1e-3", "task.image.frames=5")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained just enough to find the cavity."""
    outputs = tmp_path_factory.mktemp("echo")
    assert main(["train", *ECHO, *LONGER, "trainer.schedule=cosine", "split.folds=4", f"output_dir={outputs}"]) == 0
    return RunFolder(*(outputs / "runs").iterdir())


@pytest.fixture(scope="module")
def data(run):
    return next((run.output_dir / "cache/phantoms").glob("*/database_nifti"))


def sequence(data, patient, view):
    return sitk.ReadImage(data / patient / f"{patient}_{view}_half_sequence.nii.gz")


def test_it_learns_contours_and_motion(run):
    scores, rows = run.metrics(), run.cases()
    assert scores["test/dice_endo"] > 0.7
    assert scores["test/tracking_error_mm"] < 0.9 * scores["test/zero_motion_tracking_error_mm"]
    assert {"test/ef_correlation", "test/esv_ml_sd", "test/hd_mm_atrium_es", "test/reference_inconsistency"} <= {
        *scores
    }
    np.testing.assert_allclose(rows["true_ef"], rows["stated_ef"], atol=0.05)
    views = read_table(run.path / "views.csv").groupby("case")["dice_epi_ed"].mean()
    assert views.to_dict() == pytest.approx(rows.set_index("case")["dice_epi_ed"].to_dict())
    figures = {"overlays.png", "scatter.png", "bland_altman.png", "area_curves.png", "motion.gif"}
    assert figures <= {file.name for file in run.figures_dir.iterdir()}
    assert Image.open(run.figures_dir / "motion.gif").n_frames == 8


def test_the_shape_losses_start_with_the_second_stage(run):
    history = run.history()
    for role, later in (("train", [0, 1, 1]), ("val", 1)):
        sga, ota, sgs, ots = (history[f"{role}/{name}"] for name in ("sga", "ota", "sgs", "ots"))
        np.testing.assert_allclose(history[f"{role}/loss"], sga + ota + (0.2 * sgs + 0.4 * ots) * later, atol=1e-5)


def test_a_run_continues_exactly_across_the_stages(medexp, run, monkeypatch, without_figures):
    """An epoch has four steps, with its validation, and the second stage starts with the second epoch."""
    shutil.copytree(run.output_dir / "cache", "outputs/cache")
    calm, objective = medexp("train", *ECHO).run, network.objective
    weights = calm.weights_file.read_bytes()
    for step in (2, 4, 9):
        shutil.rmtree(calm.path)
        stops = (count == step for count in range(99))

        def interrupted(*arguments, stops=stops, **keys):
            if next(stops):
                raise KeyboardInterrupt
            return objective(*arguments, **keys)

        with monkeypatch.context() as patch:
            patch.setattr(network, "objective", interrupted)
            assert medexp("train", *ECHO).status
        continued = medexp("train", *ECHO)
        assert (f"Continuing after epoch {step // 4}" in continued.err) == (step >= 4)
        assert continued.run.weights_file.read_bytes() == weights


def test_predict_measures_as_scoring_does(medexp, run, data):
    out = medexp("predict", run.path, data, "--out", "results").folder
    rows = pd.read_csv(out / "predictions.csv")
    rows.index = rows["image"].str[:11]
    assert len(rows) == 15
    assert rows.loc["patient0004", "es_frame_4ch"] == 0 == rows.loc["patient0001", "ed_frame_2ch"]
    scored = run.cases().set_index("case")
    for name in ("ef", "camus_ef", "single_plane_ef", "camus_single_plane_ef"):
        np.testing.assert_allclose(
            rows.loc[scored.index, f"{name}_percent"], 100 * scored[f"predicted_{name}"], atol=0.01
        )
    np.testing.assert_allclose(rows.loc[scored.index, "edv_ml"], scored["predicted_edv_ml"], atol=0.01)

    name = "patient0001/patient0001_4CH_half_sequence.nii.gz"
    mask, source = sitk.ReadImage(out / "masks" / name), sitk.ReadImage(data / name)
    assert (mask.GetSize(), mask.GetSpacing()) == (source.GetSize(), source.GetSpacing())
    areas = pd.read_csv(out / "areas.csv").query("image == @name")["endo_cm2"]
    pixels = (sitk.GetArrayFromImage(mask) == 1).sum(axis=(1, 2))
    np.testing.assert_allclose(areas, pixels * np.prod(source.GetSpacing()[:2]) / 100, atol=1e-3)
    assert Image.open(out / f"overlays/{name}.gif").n_frames == len(pixels)


def test_a_clip_of_several_beats_in_any_format(medexp, data, without_figures, monkeypatch):
    """With a U-Net, as CLAS needs a longer training before its areas follow the image and not the frame's index."""
    monkeypatch.setattr(prediction, "draw_frames", lambda *_: None)
    unet = ("model=unet", "model.depth=3", "trainer.schedule=cosine", "task.image.frames=2", "split.folds=4")
    run = medexp("train", *ECHO, *LONGER[:3], *unet).run
    patient = run.cases().sort_values("stated_ef")["case"].iloc[-1]
    for view in ("2CH", "4CH"):
        image = sequence(data, patient, view)
        half = sitk.GetArrayFromImage(image)
        frames = np.roll(np.concatenate([half, half[-2:0:-1]] * 3), 6, axis=0)
        clip = sitk.GetImageFromArray(frames)
        clip.SetSpacing(image.GetSpacing())
        itk_file(Path(f"in/a_{view}.mha"), clip)
        spacing = [round(mm, 8) for mm in image.GetSpacing()[1::-1]]
        dicom(Path(f"in/b/A{view[:2]}.dcm"), frames, Modality="US", PixelSpacing=spacing, StudyDate="20190304")
        dicom(Path(f"in/c_{view}.dcm"), frames, Modality="US", PixelSpacing=spacing, PatientID=view)
        date = {"2CH": "20190304", "4CH": "20240304"}[view]
        dicom(Path(f"in/d_{view}.dcm"), frames, Modality="US", PixelSpacing=spacing, StudyDate=date)
    Image.fromarray(half[0]).save("in/still.png")
    Path("in/broken.nii.gz").write_bytes(b"")
    outcome = medexp("predict", run.path, "in", "--out", "results")
    assert outcome.refused("broken.nii.gz")
    rows = pd.read_csv("results/predictions.csv").sort_values("image")
    a, b, c2, c4, d2, d4, still = (row for _, row in rows.iterrows())
    assert a["beats_4ch"] >= 2
    assert a["ef_percent"] == pytest.approx(100 * run.cases()["stated_ef"].max(), abs=15)
    assert a["ef_percent"] == pytest.approx(b["ef_percent"], abs=0.02)
    assert np.isnan(c2["ef_percent"]) and "another PatientID" in c2["warning"]
    assert np.isnan(d2["ef_percent"]) and "another StudyDate" in d2["warning"]
    assert "20190304" not in outcome.err + d2["warning"] + d4["warning"]
    assert d4["single_plane_ef_percent"] == b["single_plane_ef_percent"]
    assert c4["single_plane_ef_percent"] == b["single_plane_ef_percent"]
    assert np.isnan(still["single_plane_ef_percent"]) and "single frame" in still["warning"]
    assert open_scan(Path("results/masks/b/A4C.dcm.tif")).n_frames == len(frames)


def test_predict_reports_ef_only_for_valid_clips(medexp, run, data, monkeypatch):
    monkeypatch.setattr(prediction, "draw_frames", lambda *_: None)
    monkeypatch.setattr(prediction, "draw_curve", lambda *_: None)
    image = sequence(data, "patient0001", "4CH")
    frames, spacing = sitk.GetArrayFromImage(image), [round(mm, 8) for mm in image.GetSpacing()[1::-1]]
    one_pixel = frames[[0] * 12]
    one_pixel[:, 24, 24] = np.arange(12)
    valid = {"upright": frames, "flipped": frames[:, ::-1], "padded": np.pad(frames, [(0, 0), (6, 14), (20, 10)])}
    invalid = {
        "frozen_4CH_half_sequence": (frames[[0] * 12], {}, "frozen"),
        "pixel": (one_pixel, {}, "frozen"),
        "pixel_4CH_half_sequence": (one_pixel, {}, "frozen"),
        "partial": (frames[: len(frames) * 2 // 3], {}, "no whole beat"),
        "plax": (frames, {}, "no plax"),
        "pair_4CH_half_sequence": (frames[[0, -1]], {}, "trained on sequences"),
        "mri_4CH_half_sequence": (frames, {"Modality": "MR"}, "not ultrasound"),
        "cm_4CH_half_sequence": (frames, {"PixelSpacing": [mm / 10 for mm in spacing]}, "spacing is wrong"),
        "inverted_4CH_half_sequence": (255 - frames, {}, "no EF"),
    }
    tags = {"Modality": "US", "PixelSpacing": spacing, "StudyDate": "20190304"}
    for name, clip in valid.items():
        dicom(Path(f"in/{name}_4CH_half_sequence.dcm"), clip.copy(), **tags)
    dicom(Path("in/upright_2CH_half_sequence.dcm"), frames, **tags)
    for name, (clip, own_tags, _) in invalid.items():
        dicom(Path(f"in/{name}.dcm"), clip.copy(), **tags | own_tags)
    Path("in/clip.avi").write_bytes(b"RIFF")
    assert medexp("predict", run.path, "in", "--out", "results").refused("videos are not read")

    rows = pd.read_csv("results/predictions.csv", index_col="image")
    for name, (_, _, cause) in invalid.items():
        assert rows.filter(regex="_percent|_ml").loc[f"{name}.dcm"].isna().all()
        assert cause in rows.loc[f"{name}.dcm", "warning"]
    upright, flipped, padded = (rows.loc[f"{name}_4CH_half_sequence.dcm"] for name in valid)
    assert "same clip" in upright["warning"]
    assert flipped["single_plane_ef_percent"] == upright["single_plane_ef_percent"]
    assert padded["single_plane_ef_percent"] == pytest.approx(upright["single_plane_ef_percent"], abs=5)
    masks = [open_scan(Path(f"results/masks/{name}_4CH_half_sequence.dcm.tif")).decode(0) for name in valid]
    np.testing.assert_array_equal(masks[1][::-1], masks[0])


def load_run_task(run, **dataset_keys):
    config = run.config()
    return load_task(config | {"dataset": config["dataset"] | dataset_keys, "output_dir": Path("outputs")})


def assert_metric_names_match(run, root):
    task, rows = load_run_task(run), run.cases()
    cases = task.read(root).cases
    for role in ("val", "test"):
        names = task.metric_names([case for case in cases if case.name in set(rows["case"][rows["split"] == role])])
        # The correlation of a constant prediction is undefined, which only training can show.
        constant = rows[rows["split"] == role].filter(regex="^predicted_").nunique().loc[lambda counts: counts == 1]
        undefined = {f"{column.removeprefix('predicted_')}_correlation" for column in constant.index}
        expected = {name.removeprefix(f"{role}/") for name in run.metrics() if name.startswith(f"{role}/")}
        assert {*names, "cases", "subjects"} - undefined == expected - {"loss"}


def test_metric_names_match_the_run(run, data):
    assert_metric_names_match(run, data)


def test_score_is_equal_for_apex_down_and_transposed_files(run, data, tmp_path):
    task, patient = load_run_task(run), run.cases()["case"].iloc[0]
    for name in ("flipped", "transposed"):
        for path in Path(shutil.copytree(data / patient, name)).glob("*.nii.gz"):
            image = sitk.ReadImage(path)
            pixels, spacing = sitk.GetArrayFromImage(image), image.GetSpacing()
            turned = sitk.GetImageFromArray(np.flip(pixels, -2) if name == "flipped" else pixels.swapaxes(-1, -2))
            turned.SetSpacing(spacing if name == "flipped" else [*spacing[1::-1], *spacing[2:]])
            itk_file(path, turned)
        for path in Path(name).glob("*.npy"):
            tracks = np.load(path)
            np.save(path, tracks * (1, -1) + (0, 47) if name == "flipped" else tracks[..., ::-1])
        rows = task.score(task.read(tmp_path / name).cases, [(task.config, run)], tmp_path).set_index("case")
        expected = run.cases().set_index("case").loc[rows.index, rows.columns]
        pd.testing.assert_frame_equal(rows, expected, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize(
    ("metadata", "dataset_keys", "cause"),
    [
        ({"spacing_is_given": True}, {}, "dataset.spacing_mm"),
        ({"spacing_is_given": True}, {"spacing_mm": 3}, None),
        ({"views": ["4CH"]}, {}, "no 2CH view"),
        ({}, {"sequences": False}, "trained on sequences"),
    ],
)
def test_score_rejects_data_unlike_the_training_data(run, data, tmp_path, monkeypatch, metadata, dataset_keys, cause):
    changed = replace(network.Learnt.of(run), **metadata)
    monkeypatch.setattr(network.Learnt, "of", lambda _: changed)
    task = load_run_task(run, root=str(data / "patient0001"), **dataset_keys)
    with pytest.raises(UserError, match=cause) if cause else nullcontext():
        task.score(task.read(data / "patient0001").cases, [(task.config, run)], tmp_path)


def test_an_info_file_beside_a_sequence_names_its_ends(medexp, run, data):
    image, half = sequence(data, "patient0001", "4CH"), "patient0001_4CH_half_sequence.nii.gz"
    frames = sitk.GetArrayFromImage(image)
    longer = sitk.GetImageFromArray(np.concatenate([frames[:0:-1], frames, frames[-2::-2]]))
    longer.SetSpacing(image.GetSpacing())
    itk_file(Path("in/p_4CH_sequence.mhd"), longer)
    Path("in/Info_4CH.cfg").write_text(f"ED: {len(frames)}\nES: {2 * len(frames) - 1}")
    out = medexp("predict", run.path, "in", data / "patient0001" / half, "--out", "results").folder
    assert pd.read_csv(out / "predictions.csv")["single_plane_esv_ml"].nunique(dropna=False) == 1


def test_pairs_of_one_view_give_a_single_plane_ef(medexp, run, data):
    shutil.copytree(data, "pairs", ignore=shutil.ignore_patterns("*2CH*", "*sequence*"))
    pairs = medexp("train", *ECHO, "dataset.root=pairs", "augmentation=jitter").run
    assert not pairs.history()["train/sgs"].any()
    assert "test/single_plane_ef_bias" in pairs.metrics()
    assert not {"test/ef_bias", "test/inconsistency", "test/tracking_error_mm"} & set(pairs.metrics())
    out = medexp("predict", pairs.path, run.path, "pairs/patient0001", data / "patient0002", "--out", "results").folder
    rows = pd.read_csv(out / "predictions.csv").set_index("image")
    assert "no 2CH view" in rows.filter(like="2CH", axis=0)["warning"].item()
    assert "trained on sequences" in rows.filter(like="_ED", axis=0)["warning"].item()
    assert len(rows) == 3
    assert_metric_names_match(pairs, Path("pairs").resolve())
    assert len(list(out.glob("masks/**/*.nii.gz"))) == 4
    assert medexp("evaluate", run.path, "dataset.root=pairs").refused("the same image")


def test_two_processes_train_without_the_motion_losses(medexp):
    losses = [f"task.loss.{name}=0" for name in ("ota", "sgs", "ots")]
    history = medexp("train", *ECHO, *losses, "trainer.devices=2", "trainer.accelerator=cpu").run.history()
    np.testing.assert_allclose(history["train/loss"], history["train/sga"])


def test_the_study_tests_what_is_not_a_mean_too(medexp, without_workers, run):
    folder = medexp("reproduce", "echo", *BRIEF, "--only", "clinical,time", "split.test_fraction=0.5").folder
    clinical = read_table(folder / "clinical.csv").set_index(["row", "column", "heading"])
    assert clinical.loc[("CLAS", "EF (%)", "SD"), "interval"] == "subjects"
    time = read_table(folder / "time.csv").set_index(["row", "heading"])
    assert time.loc[("The reference", "Inconsistency (%)"), "mean"] > 0
    assert time.loc[("Zero motion", "Tracking error (mm)"), "mean"] > 1
    assert not np.isnan(time.loc[("CLAS", "Curve's error (%)"), "difference"])
