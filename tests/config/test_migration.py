"""Runs and studies that the released version stored, in format 1."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from released import run_release
from samples import BRIEF, ECHO, HIP, LUNG, ROOT, SMOKE, TEETH

from medexp.config.composition import compose
from medexp.config.migration import migrate_result_names, migrate_targets
from medexp.data.images import read_image
from medexp.errors import Damaged
from medexp.runs.folder import all_runs
from medexp.studies.plan import StudyPlan
from medexp.task import load_task
from medexp.tasks.texture.config import RoisDataset

RECIPES = {
    "ddh_xray": ([*SMOKE, "augmentation=none", "dataset.root=xrays"], "test/error_px"),
    "teeth_cbct": ([*TEETH, "model=unet", "model.depth=2"], "test/dice"),
    "echo_clas": ([*ECHO, "model=unet", "model.depth=2"], "test/ef_mae"),
    "lung_texture": ([*LUNG, "split.test_fraction=0.3"], "test/accuracy"),
    "hip_stress": (HIP, "test/nmae"),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory, release_directory):
    """Return a directory with a study file for each task, and the outputs of the release for them."""
    directory = tmp_path_factory.mktemp("format_1")
    commands = [["data", "phantom", *SMOKE, "--out", "xrays"]]
    for name, (overrides, metric) in RECIPES.items():
        row = " ".join(word for word in overrides[1:] if word not in BRIEF and not word.startswith("dataset.root"))
        study = {"experiment": name, "folds": [0], "metrics": metric, "tables": {"main": {"rows": {"A": row}}}}
        (directory / f"my_{name}.yaml").write_text(json.dumps(study))
        commands += [["train", *overrides], ["table", *get_study_arguments(name)]]
    run_release(release_directory, directory, commands)
    return directory


def get_study_arguments(name):
    return [f"my_{name}.yaml", *BRIEF, *(word for word in RECIPES[name][0] if word.startswith("dataset.root"))]


@pytest.fixture
def runs(stored, tmp_path):
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    return {run.provenance().experiment: run for run in all_runs(tmp_path / "outputs")}


def read_stored_metrics(run):
    return json.loads(run.metrics_file.read_text())


@pytest.mark.parametrize("name", RECIPES)
def test_stored_run_is_found_as_stale_and_scores_as_before(medexp, runs, name):
    run, metric = runs[name], RECIPES[name][1]
    assert run.provenance().format_version == 1
    assert medexp("reproduce", *get_study_arguments(name)).refused("stale", "--keep-stale")
    directory = medexp("reproduce", *get_study_arguments(name), "--keep-stale").folder
    assert len(all_runs(Path("outputs"))) == len(RECIPES)
    assert pd.read_csv(directory / "main.csv")["mean"].item() == pytest.approx(run.metrics()[metric])

    root = [word for word in RECIPES[name][0] if word.startswith("dataset.root")]
    scores = json.loads((medexp("evaluate", run.path, "--only-test", *root).folder / "metrics.json").read_text())
    expected = {key: value for key, value in run.metrics().items() if key.startswith("test/")}
    assert {key: scores[key] for key in expected} == pytest.approx(expected, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("name", ["teeth_cbct", "lung_texture"])
def test_stored_config_trains_again_with_the_same_identity(medexp, without_figures, runs, name):
    arguments = ["--config-dir", runs[name].path, "--config-name", "config", "+tracking.enabled=false"]
    run = medexp("train", *arguments).run
    assert run != runs[name]
    assert run.stem == runs[name].stem
    assert run.config()["model"] == runs[name].config()["model"]
    assert run.config().get("trainer") == runs[name].config().get("trainer")


def test_stored_plan_names_the_current_model_module(runs):
    (directory,) = Path("outputs/studies/my_teeth_cbct").iterdir()
    (recipe,) = StudyPlan.load(directory).recipes.values()
    assert "medexp.models.unet.UNet" in recipe.computing


def test_every_released_model_target_migrates_to_that_of_its_option(release_directory):
    for path in release_directory.glob("configs/model/*.yaml"):
        released, current = (yaml.safe_load(file.read_text()) for file in (path, ROOT / "configs/model" / path.name))
        assert migrate_targets(released).get("_target_") == current.get("_target_")


def test_users_option_with_released_target_is_migrated():
    config = load_task(
        compose([*TEETH, "model=unet", "model._target_=medexp.tasks.segmentation.models.unet.UNet"])
    ).config
    assert config == load_task(compose([*TEETH, "model=unet"])).config


def test_stored_study_is_found_without_its_data(medexp, runs):
    (directory,) = Path("outputs/studies/my_ddh_xray").iterdir()
    shutil.rmtree("xrays")
    plan = json.loads((directory / "plan.json").read_text())
    plan["sources"][0]["root"] = str(Path("xrays").resolve())
    (directory / "plan.json").write_text(json.dumps(plan))
    table = pd.read_csv(medexp("table", *get_study_arguments("ddh_xray")).folder / "main.csv")
    assert table["mean"].item() == pytest.approx(read_stored_metrics(runs["ddh_xray"])["test/error_px"])


def test_stored_lung_run_gets_current_least_lung(runs):
    assert runs["lung_texture"].config()["dataset"]["least_lung"] == RoisDataset().least_lung == 0.25


def test_echo_results_get_current_names(runs):
    run = runs["echo_clas"]
    stored_metrics, stored_rows = read_stored_metrics(run), pd.read_csv(run.cases_file)
    assert len(run.metrics()) == len(stored_metrics)
    for current, old in (
        ("ef", "textbook_ef"),
        ("camus_ef", "ef"),
        ("camus_single_plane_esv_ml", "single_plane_esv_ml"),
    ):
        assert run.metrics()[f"test/{current}_mae"] == stored_metrics[f"test/{old}_mae"]
        np.testing.assert_array_equal(run.cases()[f"true_{current}"], stored_rows[f"true_{old}"])
    assert (run.cases()["true_ef"] > run.cases()["true_camus_ef"]).all()


def test_migrate_result_names_leaves_other_tasks_unchanged():
    assert migrate_result_names(["test/ef_mae", "true_ef"]) == {"test/ef_mae": "test/ef_mae", "true_ef": "true_ef"}


def test_stored_echo_study_keeps_its_numbers(medexp, runs):
    (directory,) = Path("outputs/studies/my_echo_clas").iterdir()
    row = pd.read_csv(medexp("table", directory, "tracking.enabled=false").folder / "main.csv").iloc[0]
    assert row["mean"] == pytest.approx(read_stored_metrics(runs["echo_clas"])["test/ef_mae"])
    assert "test/camus_ef_mae" in row.to_list()


def test_stored_metrics_that_contradict_cases_are_damaged(runs):
    run = runs["ddh_xray"]
    run.metrics_file.write_text(json.dumps(read_stored_metrics(run) | {"test/error_px": 1.5}))
    with pytest.raises(Damaged, match="test/error_px"):
        run.cases()


def test_evaluate_finds_copies_without_stored_signatures(medexp, runs):
    run, labels = runs["ddh_xray"], pd.read_csv("xrays/landmarks.csv", index_col="image")
    name = run.read_split().query("split == 'train'")["case"].iloc[0]
    Path("site").mkdir()
    Image.fromarray((read_image(Path("xrays", name)) / 16).astype(np.uint8)).save("site/new.jpg")
    labels.loc[[name]].assign(image="new.jpg", subject="new").to_csv("site/landmarks.csv", index=False)
    assert medexp("evaluate", run.path, "dataset.root=site").refused(f"re-encoded copy of {name}")
