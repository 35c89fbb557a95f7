"""Today's code against the released commit: loss curves, predictions, identities, and users' programs."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from released import run_release
from samples import BRIEF, ROOT

from medexp.config.composition import compose
from medexp.files import read_json
from medexp.runs.folder import all_runs
from medexp.runs.planning import identity_of
from medexp.runs.provenance import Data
from medexp.runs.tables import read_table
from medexp.task import load_task

SMALL_BACKBONE = "model.backbone=test_resnet"
NOT_PRETRAINED = f"{SMALL_BACKBONE} model.pretrained=false"
RECIPES = {
    "regressor": f"ddh_xray {SMALL_BACKBONE} augmentation=none",
    "alexnet": "ddh_xray model=alexnet augmentation=none trainer.epoch_samples=8",
    "two_looks": f"ddh_xray_improved {NOT_PRETRAINED}",
    **{name: f"teeth_cbct model={name}" for name in ("layered_unet", "unet", "unet3plus", "unetpp")},
    "pretrained_unet": f"teeth_cbct_improved {NOT_PRETRAINED}",
    "clas": "echo_clas",
    "temporal_unet": f"echo_clas_improved {NOT_PRETRAINED}",
    **{name: f"lung_texture model={name}" for name in ("bayes", "naive_bayes", "svm", "sklearn")},
    "fast_svm": "lung_texture_improved",
    "perceptron": "hip_stress",
    "deep_perceptron": "hip_stress_improved",
}
TIMM_BACKBONES = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "vgg16", "timm")
"""Options that differ from `regressor` only in timm's backbone."""
CONFIGS = [
    *([f"+experiment={path.stem}", "dataset.root=data"] for path in sorted(ROOT.glob("configs/experiment/*"))),
    *(
        ["+experiment=ddh_xray", f"model={name}", "model.backbone=resnet18"][: 2 + (name == "timm")]
        for name in TIMM_BACKBONES
    ),
]
RELEASE_SCRIPT = """
from pathlib import Path
from medexp.config.composition import compose
from medexp.files import digest
from medexp.runs import runner
from medexp.task import load_task

configs = {configs!r}
known = [words for words in configs if Path(sys.argv[1], "configs/experiment", words[0][12:] + ".yaml").exists()]
identities = [digest([load_task(compose(words)).config.decisive(), "fingerprint"]) for words in known]
Path("identities.json").write_text(json.dumps(list(zip(known, identities))))

def interrupt(*arguments):
    raise KeyboardInterrupt

runner.record_scores = interrupt
assert main({interrupted!r}) == 130
"""


def get_train_command(model):
    experiment, *overrides = RECIPES[model].split()
    if not experiment.startswith("lung"):
        overrides.append("trainer.precision=fp32")
    elif model != "fast_svm":
        overrides.append("split.test_fraction=0.3")
    return ["train", f"+experiment={experiment}", *BRIEF, *overrides, f"name={model}"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory, release_directory):
    """Return a directory with a released run of each model in `outputs`, and an interrupted one in `interrupted`."""
    directory = tmp_path_factory.mktemp("released_runs")
    interrupted = [*get_train_command("perceptron"), "output_dir=interrupted"]
    script = RELEASE_SCRIPT.format(configs=CONFIGS, interrupted=interrupted)
    run_release(release_directory, directory, list(map(get_train_command, RECIPES)), script)
    return directory


def find_stored_run(stored, model):
    (run,) = (run for run in all_runs(stored / "outputs") if run.provenance().experiment == model)
    return run


def assert_same_columns(actual, expected):
    """Compare all columns of `expected`. Later versions may add others."""
    pd.testing.assert_frame_equal(actual[list(expected)], expected, rtol=1e-3, atol=1e-3, check_dtype=False)


def test_every_released_model_is_covered(release_directory):
    assert {path.stem for path in release_directory.glob("configs/model/*")} == {*RECIPES, *TIMM_BACKBONES}


@pytest.mark.parametrize("model", RECIPES)
def test_training_reproduces_released_run(medexp, without_figures, stored, model):
    released, run = find_stored_run(stored, model), medexp(*get_train_command(model)).run
    assert run.stem == released.stem
    assert_same_columns(run.history(), released.history().drop(columns="seconds", errors="ignore"))
    assert_same_columns(run.cases(), released.cases())


@pytest.mark.parametrize("model", [model for model in RECIPES if model != "fast_svm"])
def test_released_run_predicts_as_before(medexp, stored, model):
    released = find_stored_run(stored, model)
    rows = read_table(medexp("evaluate", released.path, "--only-test").folder / "cases.csv")
    expected = released.cases().query("split == 'test'").drop(columns="fold", errors="ignore")
    assert_same_columns(rows, expected.reset_index(drop=True))


def test_identities_equal_released_ones(stored):
    data = Data(name="data", phantom=False, fingerprint="fingerprint")
    identities = read_json(stored / "identities.json")
    assert len(identities) == 12 + len(TIMM_BACKBONES)
    for overrides, identity in identities:
        assert identity_of(load_task(compose(overrides)).config.decisive(), data) == identity, overrides


def test_released_runs_open_in_other_commands(medexp, stored):
    first, second = (find_stored_run(stored, model) for model in ("perceptron", "deep_perceptron"))
    assert "nmae" in medexp("compare", first.path, second.path).out
    assert (medexp("export", second.path).folder / "model.onnx").exists()
    medexp("data", "phantom", "+experiment=hip_stress", *BRIEF, "--out", "data")
    predictions = medexp("predict", first.path, "data/cases.csv", "--out", "results").folder / "predictions.csv"
    assert len(read_table(predictions)) == len(first.read_split())
    shutil.copytree(first.path, Path("outputs/runs", first.name))
    assert medexp("sync").status == 0
    assert Path("outputs/runs", first.name, ".mirrored.json").exists()


def test_interrupted_released_run_is_kept(medexp, without_figures, stored):
    (interrupted,) = all_runs(shutil.copytree(stored / "interrupted", Path("outputs").resolve()))
    checkpoint = interrupted.checkpoint_file.read_bytes()
    assert "1 interrupted" in medexp("status").out
    assert_same_columns(
        medexp(*get_train_command("perceptron")).run.cases(), find_stored_run(stored, "perceptron").cases()
    )
    assert interrupted.checkpoint_file.read_bytes() == checkpoint


def test_released_example_runs(medexp, without_workers, release_directory):
    example = shutil.copytree(release_directory / "examples/elbow", "elbow_example")
    directory = medexp("reproduce", "elbow", "--config-dir", example, *BRIEF, "folds=[0]").folder
    assert read_table(directory / "width.csv")["mean"].count() == 6


def test_released_python_program_runs(medexp, phantom, release_directory, capfd):
    shutil.copytree(phantom / "images", "new_scans")
    phantom.rename("my_xrays")
    medexp("data", "phantom", "+experiment=ddh_xray", *BRIEF, "dataset.phantom.seed=1", "--out", "other_site")
    (code,) = re.findall(r"```python\n(.*?)```", (release_directory / "docs/python.md").read_text(), re.DOTALL)
    exec(code.replace('"budget=quick"', ", ".join(map(repr, BRIEF))), {})
    assert re.search("error_px.*test/oks.*finished.*Improved", capfd.readouterr().out, re.DOTALL)
