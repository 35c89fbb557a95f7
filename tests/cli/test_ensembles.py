"""Several runs in `predict` and `evaluate`: each task's result, and its disagreement, follow from the runs' own."""

import json

import meshio
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

pytestmark = pytest.mark.usefixtures("without_figures")
BRIEF = ("budget=smoke", "tracking.enabled=false", "trainer.precision=fp32")


def folds(medexp, experiment, *overrides):
    """Two runs, and the folder of their data."""
    runs = [medexp("train", f"+experiment={experiment}", *BRIEF, *overrides, f"fold={n}").run for n in range(2)]
    return runs, next(path for path in (runs[0].output_dir / "cache/phantoms").iterdir() if path.is_dir())


def evaluated(medexp, runs, *more):
    folder = medexp("evaluate", *(run.path for run in runs), "--only-test", *more).folder
    return pd.read_csv(folder / "cases.csv", index_col="case"), json.loads((folder / "metrics.json").read_text())


def predicted(medexp, runs, *inputs):
    folder = medexp("predict", *(run.path for run in runs), *inputs, "--out", "+".join(r.name for r in runs)).folder
    return pd.read_csv(folder / "predictions.csv"), folder


def own_tests(runs):
    return [run.cases().query("split == 'test'").set_index("case") for run in runs]


def test_landmarks(medexp):
    runs, data = folds(medexp, "ddh_xray_improved")
    rows, scores = evaluated(medexp, runs)
    one, two = (cases.loc[rows.index].filter(regex="predicted_left_outer_[xy]") for cases in own_tests(runs))
    np.testing.assert_allclose(rows[one.columns], (one + two) / 2, atol=0.01)
    apart = np.linalg.norm(one - two, axis=1) / 2
    np.testing.assert_allclose(rows["predicted_left_outer_disagreement_px"], apart, atol=0.01)
    assert scores["test/cases"] == runs[0].metrics()["test/cases"]
    assert scores["test/flagged"] > 0.5  # they have learnt next to nothing

    table = predicted(medexp, runs, data / rows.index[0])[0].iloc[0]
    assert table["left_outer_disagreement_px"] == pytest.approx(apart[0], abs=0.01)
    assert "left_outer is uncertain" in table["warning"]


def test_a_case_that_any_run_has_seen_is_refused(medexp):
    runs, data = folds(medexp, "hip_stress")
    other = medexp("train", "+experiment=hip_stress", *BRIEF, "split.seed=1").run
    assert medexp("evaluate", runs[0].path, other.path, "--only-test").refused("split.seed")
    assert medexp("evaluate", runs[0].path, runs[0].name, "--only-test").refused("twice")
    assert medexp("evaluate", *(run.path for run in runs), f"dataset.root={data}").refused("--only-test")
    tested = pd.read_csv(runs[0].split_file)["split"]
    pd.read_csv(data / "cases.csv").assign(split=tested).to_csv(data / "cases.csv", index=False)
    marked = ("--only-test", f"dataset.root={data}")
    assert medexp("evaluate", runs[0].path, other.path, *marked).refused(f"{other.name} was trained")


def test_segmentation(medexp):
    longer = ("model.depth=2", "model.width=4", "trainer.epoch_samples=300", "trainer.lr=0.02")
    runs, data = folds(medexp, "teeth_cbct", "model=unet", "task.image.neighbours=1", *longer)
    rows, _ = evaluated(medexp, runs)
    name = rows.index[0]
    table, folder = predicted(medexp, runs, data / name)

    def voxels(path):
        return sitk.GetArrayFromImage(sitk.ReadImage(path)) > 0

    one, two = (voxels(next((run.path / "masks").glob(f"{name}*"))) for run in runs)
    both, dissent = (voxels(next((folder / kind).iterdir())) for kind in ("masks", "dissent"))
    np.testing.assert_array_equal(dissent, one != two)
    np.testing.assert_array_equal(both[~dissent], one[~dissent])
    wanted = (one != two).sum() / (one | two).sum() / 2
    assert 0 < wanted < 0.5
    assert "neighbouring" not in str(table["warning"][0])
    thin = predicted(medexp, runs[:1], data / name, "dataset.slice_spacing_mm=1")[0]
    assert "were 7 mm apart in training and are 1 here" in thin["warning"][0]
    assert [table["disagreement"][0], rows["disagreement"].iloc[0]] == pytest.approx([wanted] * 2, abs=1e-4)


def test_echo(medexp):
    longer = ("model.width=4", "model.depth=3", "trainer.epoch_samples=100", "trainer.lr=0.02", "task.image.frames=3")
    runs, data = folds(medexp, "echo_clas", "model=unet", *longer)
    rows, _ = evaluated(medexp, runs)
    one, two = (cases["predicted_ef"] for cases in own_tests(runs))
    assert (one - two).abs().max() > 0.01
    np.testing.assert_allclose(rows["ef_disagreement"], (one - two).abs()[rows.index] / 2, atol=1e-4)
    table = predicted(medexp, runs, next(data.glob(f"*/{rows.index[0]}")))[0].iloc[0]
    wanted = 100 * rows.iloc[0][["predicted_ef", "ef_disagreement"]]
    np.testing.assert_allclose(
        *(np.float64(v) for v in (table[["ef_percent", "ef_disagreement_percent"]], wanted)), atol=0.02
    )


def test_stress(medexp):
    runs, data = folds(medexp, "hip_stress_improved")
    rows, _ = evaluated(medexp, runs)
    each = np.array([np.load(run.path / "fields.npy")[run.cases()["split"] == "test"] for run in runs])
    assert each.min() == 0  # as the training cases', and never below
    np.testing.assert_allclose(rows["disagreement_mpa"], each.std(axis=0).mean(axis=1), atol=1e-5)
    table, folder = predicted(medexp, runs, data)
    fields = meshio.read(folder / table["field"][pd.read_csv(runs[0].split_file)["split"] == "test"].iloc[0]).point_data
    np.testing.assert_allclose([*fields.values()], [each.mean(axis=0)[0], each.std(axis=0)[0]], atol=1e-4)


def test_texture(medexp):
    common = ("+experiment=lung_texture_improved", *BRIEF[:2], "split.test_fraction=0.3")
    runs = [medexp("train", *common, more).run for more in ("model=fast_svm", "model.penalty=0.01")]
    rows, _ = evaluated(medexp, runs)
    one, two = (cases["predicted_class"][rows.index] for cases in own_tests(runs))
    assert 0 < (one != two).mean() < 1
    assert rows["predicted_class"].equals(one)
    np.testing.assert_array_equal(rows["disagreement"], (one != two) / 2)
    image = next((runs[0].output_dir / "cache/phantoms").glob(f"*/{(one != two).idxmax().partition('@')[0]}"))
    assert 0 < predicted(medexp, runs, image)[0]["disagreement"][0] <= 0.5
    assert medexp("export", runs[0].path).refused("no network")
