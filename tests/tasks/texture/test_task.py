"""From the command line to pooled scores, stored models and maps."""

import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import skops.io
from PIL import Image
from samples import BRIEF, LUNG, itk_file, itk_image
from sklearn import metrics as oracle
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from medexp.cli.main import main
from medexp.data.images import open_scan, read_image
from medexp.data.phantoms import write_series
from medexp.data.placement import Placement
from medexp.models.gaussian_bayes import GaussianBayes
from medexp.runs.checksums import write_checksums
from medexp.runs.folder import RunFolder
from medexp.runs.tables import read_table
from medexp.tasks.texture import classifier
from medexp.tasks.texture.config import Features


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    outputs = tmp_path_factory.mktemp("lung")
    assert main(["train", *LUNG, "split.folds=3", "model.shrinkage=0.05", f"output_dir={outputs}"]) == 0
    return RunFolder(*(outputs / "runs").iterdir())


@pytest.fixture
def data(run):
    shutil.copytree(run.output_dir / "cache", "outputs/cache")
    return next((run.output_dir / "cache/phantoms").glob("*/rois.csv")).parent


def test_the_bayes_classifier_is_quadratic_discriminant_analysis():
    random = np.random.default_rng(0)
    labels = random.choice(3, 6000, p=[0.6, 0.3, 0.1])
    features = (
        np.einsum("nij,nj->ni", random.normal(size=(3, 4, 4))[labels], random.normal(size=(6000, 4))) + labels[:, None]
    )
    ours, theirs = (
        m.fit(features, labels).predict(features)
        for m in (GaussianBayes(0.1), QuadraticDiscriminantAnalysis(reg_param=0.1))
    )
    assert (ours == theirs).mean() > 0.999


def test_scores_are_scikit_learns_on_the_pooled_folds(run):
    rows, scores = run.cases().merge(read_table(run.path / "features.csv")), run.metrics()
    true, folds = rows["true_class"], PredefinedSplit(rows["fold"])
    predicted = cross_val_predict(
        make_pipeline(StandardScaler(), GaussianBayes(0.05)), rows[Features().names], true, cv=folds
    )
    assert predicted.tolist() == rows["predicted_class"].tolist()
    assert scores["test/cases"] == len(rows) == 53
    assert scores["test/accuracy"] == pytest.approx(oracle.accuracy_score(true, predicted))
    assert scores["test/accuracy"] > 2 * scores["test/majority_accuracy"]
    assert scores["test/kappa"] == pytest.approx(oracle.cohen_kappa_score(true, predicted))
    assert scores["test/mean_sensitivity"] == pytest.approx(oracle.balanced_accuracy_score(true, predicted))
    for kind, label in (("sensitivity", True), ("specificity", False)):
        expected = oracle.recall_score(true == "normal", predicted == "normal", pos_label=label)
        assert scores[f"test/{kind}_normal"] == pytest.approx(expected)
    by_fold = [oracle.cohen_kappa_score(true[test], predicted[test]) for _, test in folds.split()]
    assert scores["test/over_folds_kappa"] == pytest.approx(np.mean(by_fold))
    matrix = pd.read_csv(run.path / "confusion.csv", index_col=0)
    np.testing.assert_array_equal(matrix, oracle.confusion_matrix(true, predicted))


def test_folds_keep_subjects_whole_and_classes_even(medexp, run, data):
    rows = run.cases()
    assert (rows.groupby("subject")["fold"].nunique() == 1).all()
    subjects = rows.groupby(["true_class", "fold"])["subject"].nunique().unstack()
    assert (subjects.max(axis=1) - subjects.min(axis=1) <= 1).all()
    leaky = medexp("train", *LUNG, "split=paper")
    assert "This split leaks" in leaky.err
    rois = pd.crosstab(leaky.run.cases()["true_class"], leaky.run.cases()["fold"])
    assert (rois.max(axis=1) - rois.min(axis=1) <= 1).all()
    assert "kappa" in medexp("compare", run.path, leaky.run.path).out
    assert medexp("train", *LUNG, "fold=1").refused("does all folds")


def test_tuning_and_the_final_model_never_see_what_they_score(medexp, data, monkeypatch):
    seen, fit = [], classifier.fit

    def watched(config, template, features, labels, groups, *rest):
        seen.append(len(labels))
        assert len(set(groups)) < len(groups) / 2  # inner folds are by subject
        return fit(config, template, features, labels, groups, *rest)

    monkeypatch.setattr(classifier, "fit", watched)
    run = medexp("train", *LUNG, "model=svm", "split.test_fraction=0.2", "split.folds=3").run
    rows = run.cases()
    rest = rows["fold"].dropna()
    assert seen == [(rest != fold).sum() for fold in range(4)]
    assert rows.query("split == 'test'")["true_class"].nunique() == 4
    assert {"val/kappa", "test/accuracy"} <= set(run.metrics())
    assert set(classifier.Learnt.of(run).chosen) == {"C", "gamma"}


def test_any_estimator_is_stored_without_pickle_and_evaluated(medexp, data):
    words = ["model=sklearn", "model.estimator=RandomForestClassifier", "+model.params.n_estimators=8"]
    run = medexp("train", *LUNG, *words).run
    assert medexp("evaluate", run.path, f"dataset.root={data}").refused("the same image")
    shutil.copytree(data, "moved")
    pd.read_csv(data / "rois.csv").eval("x = x + 1").assign(subject="new").to_csv("moved/rois.csv", index=False)
    assert medexp("evaluate", run.path, "dataset.root=moved", "--other-people").refused("the same image")
    other = medexp(
        "data", "phantom", *LUNG, "dataset.phantom.seed=1", "dataset.phantom.share=0.05", "--out", "new"
    ).folder
    command = ["evaluate", run.path, f"dataset.root={other}", "--other-people"]
    scored = medexp(*command).folder
    old, new = (read_table(folder / "features.csv") for folder in (run.path, scored))
    forest = make_pipeline(StandardScaler(), RandomForestClassifier(8, random_state=0))
    expected = forest.fit(old[Features().names], old["true_class"]).predict(new[Features().names])
    assert read_table(scored / "cases.csv")["predicted_class"].tolist() == expected.tolist()
    assert medexp(*command, "dataset.roi_size=32").refused("dataset.roi_size=64")
    skops.io.dump(FunctionTransformer(np.load), run.path / "classifier.skops")
    write_checksums(run.path, {})  # as in a run from someone else
    assert medexp(*command).refused("not the model's", "numpy.load")
    assert medexp("train", *LUNG, "model=sklearn", "model.estimator=SCV").refused("no classifier SCV")


def test_a_label_that_one_subject_has_is_refused(medexp, data):
    shutil.copytree(data, "mine")
    Path("mine/rois.csv").write_text((data / "rois.csv").read_text().replace("normal", "nromal", 1))
    words = ["train", *LUNG, "dataset=rois", "dataset.root=mine"]
    assert medexp(*words).refused("no nromal to learn from")
    assert medexp(*words, "+dataset.names.nromal=normal").status == 0


def test_a_map_agrees_with_the_rois_and_lies_on_its_source(medexp, run, data):
    rois = pd.read_csv(data / "rois.csv").iloc[[0, 20, -1]]
    hu = np.stack([read_image(data / name) for name in rois["image"]]).astype(np.int16)
    itk_file(Path("in/a.nii.gz"), itk_image(hu, (0.65, 0.65, 5), turn_deg=(10, -5, 20)))
    tilted = Placement(np.zeros(3), np.array([[0, 1, 5], [0, 0.65, 0], [0.65, 0, 0]]))
    write_series(Path("in/ct"), hu, tilted, "someone")
    itk_file(Path("in/pages.tif"), sitk.GetImageFromArray(hu))
    shutil.copy(data / rois["image"].iloc[0], "in/one.dcm")
    Image.new("L", (64, 64), 9).save("in/picture.png")
    assert medexp("predict", run.path, "in", "--out", "results").refused("picture.png", "8-bit")

    rows = pd.read_csv("results/predictions.csv", index_col="image")
    images = {name: sitk.ReadImage(Path("results", path)) for name, path in rows["labels"].items()}
    labels, source = sitk.GetArrayFromImage(images["a.nii.gz"]), sitk.ReadImage("in/a.nii.gz")
    for part in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
        assert getattr(images["a.nii.gz"], part)() == pytest.approx(getattr(source, part)(), abs=1e-4)
    np.testing.assert_allclose(open_scan(Path("results", rows["labels"]["ct"])).place().steps, tilted.steps, atol=1e-5)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(images["ct"]), labels)
    assert (sitk.GetArrayFromImage(images["pages.tif"]) == labels).mean() > 0.999
    np.testing.assert_array_equal(sitk.GetArrayFromImage(images["one.dcm"])[0], labels[0])

    classes = pd.read_csv("results/classes.csv")["class"]
    shares = np.bincount(labels.ravel(), minlength=5)[1:] / np.count_nonzero(labels)
    np.testing.assert_allclose(rows.loc["ct", "share_" + classes].astype(float), shares, atol=1e-4)
    features = read_table(run.path / "features.csv").set_index("case")
    stored = classifier.Classifier(
        classifier.Learnt.of(run), skops.io.load(run.path / "classifier.skops", [GaussianBayes]), list(range(13))
    )
    for plane, roi in zip(labels, rois.itertuples(), strict=True):
        own = features.loc[[f"{roi.image}@{roi.x},{roi.y}"], Features().names].to_numpy()
        assert plane[roi.y, roi.x] == stored.predict(own)[0] + 1
    assert len(list(Path("results/maps/ct").iterdir())) == 3


def test_memory_does_not_grow_with_the_slices(medexp, run, data):
    hu, peaks = read_image(next(data.glob("images/*")))[::4, ::4].astype(np.int16), []
    for count in (2, 66, 130):
        itk_file(Path(f"{count}.nii"), itk_image(np.stack([hu] * count)))
        tracemalloc.start()
        assert medexp("predict", run.path, f"{count}.nii", "--out", f"out{count}").status == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 64 * hu.size / 2  # half of what even their labels would take


def test_the_study_has_a_row_for_each_class_and_needs_no_torch(data):
    shutil.copytree(data, "mine")
    Path("mine/rois.csv").write_text((data / "rois.csv").read_text().replace("severe_emphysema", "PLE"))
    Path("torch.py").write_text("raise ImportError")
    command = [
        sys.executable,
        "-m",
        "medexp",
        "reproduce",
        "lung",
        *BRIEF,
        "dataset.root=mine",
        "--only",
        "table2,leak",
    ]
    folder = Path(subprocess.check_output(command, text=True).splitlines()[-1])
    table = read_table(folder / "table2.csv").set_index(["column", "heading", "row"]).sort_index()
    assert table.loc["By ROI", "Sensitivity (%)"]["published"].fillna(0).to_dict() == {
        "bronchiolitis_obliterans": 83.8,
        "mild_emphysema": 77,
        "normal": 84.9,
        "ple": 0,
    }
    assert table["ci_low"].notna().all()
    assert not table["note"].any()
    assert read_table(folder / "leak.csv").query("row == 'By ROI'")["p"].count() == 3
