"""Repeating a command loses neither the user's files nor earlier results."""

from pathlib import Path

import pandas as pd
import pytest
from samples import SMOKE, png

from medexp.files import read_json
from medexp.generated import regenerate_directory


def read_files(directory):
    paths = (path for path in Path(directory).rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def generate(directory, files):
    with regenerate_directory(directory) as staging:
        for name, content in files.items():
            (staging / name).write_bytes(content)


def test_regenerate_directory_replaces_only_unedited_files(tmp_path):
    directory = tmp_path / "results"
    generate(directory, dict.fromkeys(["kept.csv", "edited.csv", "obsolete.png", "edited.nii.gz"], b"first"))
    for name in ("edited.csv", "edited.nii.gz", "notes.txt", "added.csv"):
        (directory / name).write_bytes(b"mine")
    generate(directory, dict.fromkeys(["kept.csv", "edited.csv", "added.csv"], b"second"))
    assert read_files(directory) == {
        **dict.fromkeys(["kept.csv", "edited.csv", "added.csv"], b"second"),
        **dict.fromkeys(["edited.edited-1.csv", "edited.edited-1.nii.gz", "added.edited-1.csv", "notes.txt"], b"mine"),
    }


@pytest.mark.parametrize("command", ["evaluate", "check"])
def test_repeated_command_keeps_user_files(medexp, smoke_run, command):
    arguments = ["evaluate", smoke_run.path, "--only-test"] if command == "evaluate" else ["data", "check", *SMOKE]
    directory = medexp(*arguments).folder
    generated = read_files(directory)
    (directory / "figures").mkdir(exist_ok=True)
    (directory / "figures/mine.svg").write_bytes(b"mine")
    assert medexp(*arguments).folder == directory
    assert read_files(directory) == generated | {"figures/mine.svg": b"mine"}


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
@pytest.mark.parametrize("failing", [["a.png"], ["a.png", "b.png"]])
def test_failed_predict_keeps_earlier_results(medexp, smoke_run, failing, flags):
    for seed, name in enumerate(["a.png", "b.png"]):
        png(Path("in", name), seed)
    earlier = read_files(medexp("predict", smoke_run.path, "in", "--out", "results").folder)
    for name in failing:
        Path("in", name).write_bytes(b"truncated")
    outcome = medexp("predict", smoke_run.path, "in", "--out", "results", *flags)
    assert outcome.status == 1
    assert earlier.items() <= read_files("results").items()
    if len(failing) == 1:
        assert list(pd.read_csv(Path(outcome.out.strip(), "predictions.csv"))["image"]) == ["b.png"]


def test_predict_keeps_results_of_removed_inputs(medexp, smoke_run):
    first = png(Path("in/a.png"))
    earlier = read_files(medexp("predict", smoke_run.path, "in", "--out", "results").folder)
    first.rename("in/b.png")
    assert medexp("predict", smoke_run.path, "in", "--out", "results").refused("a.png", "--overwrite")
    assert read_files("results") == earlier


def test_predict_records_a_corrected_spacing(medexp, smoke_run):
    command = ["predict", smoke_run.path, png(Path("a.png")), "--out", "results"]
    for overrides, expected in (([], {}), (["dataset.spacing_mm=0.5"], {"dataset.spacing_mm": [0.5, 0.5]})):
        assert read_json(medexp(*command, *overrides).folder / "medexp_prediction.json")["overrides"] == expected
