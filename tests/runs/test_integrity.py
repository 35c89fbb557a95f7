"""A run's results belong to the data that its identity names, and are not changed afterwards."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from samples import SMOKE, TEETH, png

from medexp import api
from medexp.data.input_guard import InputsChangedError, guard_inputs, record_inputs
from medexp.data.stamps import stamps
from medexp.errors import Damaged, UserError
from medexp.runs import runner
from medexp.runs.folder import RunFolder, all_runs
from medexp.tasks.segmentation.task import SegmentationTask
from medexp.training import checkpoints, loop

pytestmark = pytest.mark.usefixtures("without_figures")
TRAIN = ("train", *TEETH, "model=unet", "model.depth=2", "trainer.max_epochs=1", "dataset.root=data")


def change_last_digit(path):
    """Change one digit, or one bit of a tensor, so that the file still parses."""
    content = bytearray(path.read_bytes())
    if path.suffix == ".safetensors":
        content[-4] ^= 1
    else:
        content[max(content.rfind(digit) for digit in b"2345")] ^= 1
    path.write_bytes(content)


@pytest.fixture
def run(smoke_run, tmp_path):
    return RunFolder(shutil.copytree(smoke_run.path, tmp_path / "outputs/runs" / smoke_run.name))


@pytest.mark.parametrize("name", ["weights.safetensors", "points.json", "config.yaml", "split.csv", "metrics.json"])
def test_commands_reject_changed_file(medexp, run, name):
    change_last_digit(run.path / name)
    for command in (
        ["predict", run.path, png(Path("a.png")), "--out", "results"],
        ["evaluate", run.path, "--only-test"],
        ["export", run.path],
        ["train", *SMOKE],
    ):
        assert medexp(*command).refused(f"{name} is damaged or was edited")


@pytest.mark.parametrize("name", ["metrics.json", "cases.csv"])
def test_table_rejects_changed_scores(toy, without_workers, name):
    toy("reproduce")
    change_last_digit(all_runs(toy.outputs)[0].path / name)
    assert toy("table").refused(f"{name} is damaged or was edited")


@pytest.mark.parametrize("name", ["cases.csv", "split.csv"])
def test_compare_rejects_missing_file(medexp, run, smoke_run, name):
    (run.path / name).unlink()
    other = shutil.copytree(smoke_run.path, run.path.with_name("other-0-0"))
    assert medexp("compare", run.path, other).refused(f"{name} is missing", "Restore")


def test_run_without_its_checksums_is_damaged(run):
    (run.path / "checksums.json").unlink()
    with pytest.raises(Damaged, match=r"checksums\.json is missing"):
        run.metrics()


def test_guard_inputs_names_the_changed_file_behind_a_read_error(tmp_path):
    with record_inputs() as input_stamps:
        stamps(path := png(tmp_path / "mask.png"))
    path.write_bytes(b"")
    with pytest.raises(InputsChangedError, match=r"mask\.png"), guard_inputs(frozenset(input_stamps)):
        raise UserError("it cannot be decoded")


def test_load_checkpoint_discards_changed_tensor(tmp_path):
    run, model = RunFolder(tmp_path), torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    progress = checkpoints.Progress([{"epoch": 1, "val/loss": 1.0}], checkpoints.snapshot(model))
    with checkpoints.Checkpoints(run) as writer:
        writer.save(progress, model, optimizer)
    assert checkpoints.load_checkpoint(run.checkpoint_file, model, optimizer).history == progress.history
    change_last_digit(run.checkpoint_file)
    assert checkpoints.load_checkpoint(run.checkpoint_file, model, optimizer).history == []


def shift_masks():
    for path in Path("data/masks").iterdir():
        mask = sitk.ReadImage(path)
        shifted = sitk.GetImageFromArray(np.roll(sitk.GetArrayFromImage(mask), 5, axis=2))
        shifted.CopyInformation(mask)
        sitk.WriteImage(shifted, path)


def restore_masks():
    shutil.copytree("backup", "data/masks", dirs_exist_ok=True)


@pytest.fixture
def expected(medexp):
    """Return the run that the unchanged masks give."""
    medexp("data", "phantom", *TEETH, "--out", "data")
    shutil.copytree("data/masks", "backup")
    return medexp(*TRAIN, "output_dir=reference").run


def call_once_before(monkeypatch, owner, name, action):
    original = getattr(owner, name)

    def wrapper(*arguments):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*arguments)

    monkeypatch.setattr(owner, name, wrapper)


@pytest.mark.parametrize("step", [(SegmentationTask, "fit"), (loop, "_fit")], ids=["before caching", "in training"])
def test_masks_edited_during_run_are_not_stored(medexp, monkeypatch, expected, step):
    call_once_before(monkeypatch, *step, shift_masks)
    assert medexp(*TRAIN).refused("changed while they were in use", "masks")
    assert not all_runs(Path("outputs"))[0].finished
    restore_masks()
    run = medexp(*TRAIN).run
    assert run.weights_file.read_bytes() == expected.weights_file.read_bytes()
    assert run.cases().equals(expected.cases())


def test_masks_restored_during_run_are_scored_again(medexp, monkeypatch, expected):
    call_once_before(monkeypatch, loop, "_fit", shift_masks)
    call_once_before(monkeypatch, SegmentationTask, "summarise", restore_masks)
    outcome = medexp(*TRAIN)
    assert outcome.run.cases().equals(expected.cases())
    assert outcome.err.count("epoch 1/1") == 1


def test_user_task_rejects_cases_edited_during_run(toy, medexp, monkeypatch):
    Path("items").mkdir()
    Path("items/items.csv").write_text(text := "subject,difficulty\n" + "".join(f"s{n},1\n" for n in range(9)))
    call_once_before(monkeypatch, runner, "record_scores", lambda: Path("items/items.csv").write_text(text[:-2] + "2"))
    command = ["train", "--config-dir", toy.configs, "+experiment=toy", "dataset.root=items", "tracking.enabled=false"]
    assert medexp(*command).refused("changed while they were in use", "c8")
    assert not toy.finished()


def test_api_lists_damaged_run_without_its_numbers(run):
    change_last_digit(run.metrics_file)
    assert api.runs().to_dict("index") == {run.name: {"state": "damaged"}}
