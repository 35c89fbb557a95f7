"""Required notes and redaction in a study's tables, metric validation, and the protection of edited files."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from medexp.files import read_json, write_json
from medexp.runs.folder import RunFolder, all_runs
from medexp.runs.tables import read_table
from medexp.studies.generated_files import OutputManifest, write_generated_files
from medexp.studies.metric_validation import is_misspelt
from medexp.studies.redaction import Redactor, select_public_notes

pytestmark = pytest.mark.usefixtures("without_workers")
TEXT_FILES = ("main.md", "main.tex", "main.csv", "report.html")


@pytest.fixture(autouse=True)
def disable_plots(monkeypatch):
    for name in ("plot_intervals", "plot_differences", "plot_learning_curves"):
        monkeypatch.setattr(f"medexp.studies.plots.{name}", lambda *_: "")


def patch_provenance(monkeypatch, get_changes):
    """Apply `get_changes(run, provenance)`, a dict of fields, to every provenance that is read."""
    read_provenance = RunFolder.provenance

    def read_changed_provenance(run):
        provenance = read_provenance(run)
        return provenance.model_copy(update=get_changes(run, provenance))

    monkeypatch.setattr(RunFolder, "provenance", read_changed_provenance)


def edit_toy_task(toy, old, new):
    source = toy.configs / "toy_task.py"
    assert old in source.read_text()
    source.write_text(source.read_text().replace(old, new))


def test_tables_name_no_case_directory_or_path(toy, medexp, monkeypatch):
    Path("ward_kim").mkdir()
    pd.DataFrame({"subject": list("abcdefghij"), "difficulty": range(10)}).to_csv("ward_kim/items.csv", index=False)
    notes = [
        "This split may leak: 2 PatientIDs are on more than one side, as in kim_1 and kim_2.",
        "Some images are identical. They stay on one side, but each counts: kim_1 = kim_2.",
        "kim_1 was scanned twice.",
    ]
    patch_provenance(monkeypatch, lambda *_: {"notes": notes})
    rows = "'model.fault=/home/kim/a.pt,kim.pt,gelu'"
    toy.study(f"experiment: toy\nfolds: [0]\nmetrics: test/error\ntables: {{main: {{rows: {rows}}}}}")
    outcome = toy("reproduce", "dataset.root=ward_kim", "+model.limits=[0,9,/kim]")
    assert "(value 1) stands for /home/kim/a.pt" in outcome.err
    assert list(read_table(outcome.folder / "main.csv")["row"].str.removeprefix("model.fault=")) == [
        "(value 1)",
        "(value 2)",
        "gelu",
    ]
    texts = [(outcome.folder / name).read_text() for name in TEXT_FILES]
    texts.append(medexp("compare", *(run.path for run in all_runs(toy.outputs))).out)
    for text in texts:
        assert "kim" not in text
        for statement in ("may leak: 2 PatientIDs", "Some images are identical", "Further notes"):
            assert statement in text


def test_select_public_notes_reports_any_leak_and_the_largest_count():
    notes = [f"This split leaks: {count} subjects are on more than one side." for count in (3, 12, 5)]
    assert select_public_notes(notes) == [notes[1]]
    assert select_public_notes(["The scans of kim leak into the test set."]) == ["This split may leak."]


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("model=resnet18 trainer.lr=1e-3", None),
        ("model.backbone=resnet18.a1_in1k split.seed=${seed}", None),
        ("w=1/2, λ=0.5", None),
        ("model.pretrained=true dataset.spacing_mm=[0.2,0.1]", None),
        ("dataset.root=2024 trainer.lr=1", "dataset.root=(value 1) trainer.lr=1"),
        ("model.pretrained='My Files/a.pt'", "model.pretrained=(value 1)"),
        ("+model.init=C:\\kim", "+model.init=(value 1)"),
        ("+dataset.skip=[kim]", "+dataset.skip=(value 1)"),
    ],
)
def test_redact_label(label, expected):
    assert Redactor(has_builtin_model=True, undotted_keys={"model"}).redact_label(label) == (expected or label)


def test_mixed_precision_is_marked_in_every_format(toy, medexp, monkeypatch):
    def get_precision(run, provenance):
        return {
            "precision": "fp32" if run.config()["model"]["bias"] else ["bf16", "fp32", "fp32+bf16"][provenance.fold]
        }

    patch_provenance(monkeypatch, get_precision)
    directory = toy("reproduce").folder
    for name in TEXT_FILES:
        text = (directory / name).read_text()
        assert "different precision: 1 in bf16, 1 in bf16+fp32, 1 in fp32." in text
        assert "Its precision is fp32, and the baseline" in text
    cells = read_table(directory / "main.csv")
    assert list(cells["precision"]) == ["bf16+fp32", "fp32"]
    assert "A in bf16, B in fp32" in medexp("compare", *cells["runs"][0].split()[:2]).out


def test_a_damaged_run_reaches_no_table(toy):
    directory = toy("reproduce", "folds=[0]").folder
    table = (directory / "main.csv").read_text()
    with all_runs(toy.outputs)[0].cases_file.open("a") as file:
        file.write("c99,s99,test,1000\n")
    for command in ("reproduce", "table"):
        assert toy(command, "folds=[0]").refused("cases.csv is damaged")
    assert (directory / "main.csv").read_text() == table


def test_fold_settings_are_honoured_or_rejected_with_a_given_split(toy):
    edit_toy_task(toy, 'file="",', 'file="", given_split=["train", "val", "test"][r.Index // 2 % 3],')
    for head in ("folds: 2", "folds: [0, 1]", "overrides: split.folds=2", "budgets: {quick: {folds: 2}}"):
        toy.rows("A:", head=head)
        assert toy("reproduce").refused("folds=[0]", "split.given=false")
    assert not toy.finished()
    assert list(read_table(toy("reproduce", "split.given=false").folder / "main.csv")["n"]) == [2]

    toy.rows("A:", head="overrides: split.test_fraction=0.1\nbudgets: {quick: {folds: [0, 1, 2]}}")
    text = (toy("reproduce").folder / "main.md").read_text()
    assert "Budget: quick. Split: by subject, the data's own split, 1 fold (no cross-validation)." in text
    assert toy("reproduce", "split.test_fraction=0.3").refused("split.test_fraction has no effect")


def test_fold_and_class_settings_are_never_ignored(toy):
    toy.rows("A:", head="folds: [0]")
    assert toy("reproduce", "folds=all", "--dry-run").out.count("missing ") == 3
    assert toy("reproduce", "folds=[1,7]").refused("not 7", "split.folds=8")
    assert toy("reproduce", "folds=8", "+dataset.phantom.subjects=8").refused("8 folds need", "folds=6")
    toy.rows("A:", "'{class}':")
    assert toy("reproduce").refused("each case has one class")


@pytest.mark.parametrize("optional", ["false", "true"])
def test_a_misspelt_metric_fails_where_the_task_lists_none(toy, optional):
    edit_toy_task(toy, 'return ["error", "worst"]', "return None")
    table = f"{{optional: {optional}, rows: {{A: }}}}"
    toy.study(f"experiment: toy\nfolds: [0]\nmetrics: [test/error, test/eror]\ntables: {{main: {table}}}")
    for command in ("reproduce", "reproduce", "table"):
        outcome = toy(command)
        assert outcome.status == 2
        assert "Did you mean test/error" in outcome.err


def test_an_optional_metric_is_checked_before_training(toy):
    study = "experiment: toy\nfolds: [0]\nmetrics: [test/%s]\ntables: {main: {optional: true, rows: {A: }}}"
    toy.study(study % "wrost")
    assert toy("reproduce").refused("Did you mean test/worst")
    assert not toy.finished()
    toy.study(study % "volume_liver")
    assert "| n/a (a) |" in (toy("reproduce").folder / "main.md").read_text()


@pytest.mark.parametrize(
    ("name", "expected"),
    [("dcie", True), ("Dice", True), ("mae_ef", True), ("ef_mea", True), ("hd95_mm", False), ("dice_left_lung", False)],
)
def test_is_misspelt(name, expected):
    assert is_misspelt(f"test/{name}", ["test/dice", "test/ef_mae", "test/hd95_px", "val/dice_right_lung"]) == expected


def test_table_keeps_edits_and_reports_when_they_are_outdated(toy):
    directory = toy("reproduce", "--only", "Plain").folder
    for name in (*TEXT_FILES, "figure.png"):
        with (directory / name).open("a") as file:
            file.write("% my edit")
    assert toy("table").status == 0

    for command in ("reproduce", "reproduce", "table"):
        assert toy(command).refused("main.tex was edited", "outdated", str(directory / "regenerated/main.tex"))
    assert all((directory / name).read_text().endswith("% my edit") for name in (*TEXT_FILES, "figure.png"))
    assert list(read_table(directory / "regenerated/main.csv")["n"]) == [3, 3]

    (directory / "main.csv").rename(directory / "mine.csv")
    shutil.rmtree(directory / "regenerated")
    assert toy("table").status == 0
    assert list(read_table(directory / "main.csv")["n"]) == [3, 3]
    assert (directory / "main.tex").read_text().endswith("% my edit")


def test_table_loses_nothing_in_a_directory_without_digests(toy, medexp):
    directory = toy("reproduce", "folds=[0]").folder
    manifest = read_json(directory / ".written.json")
    del manifest["digests"]
    write_json(directory / ".written.json", manifest)
    for name in ("main.tex", "main.csv"):
        (directory / name).write_text("my edit")
    assert medexp("table", directory, "tracking.enabled=false").status == 0
    assert (directory / "main.tex").read_text() == (directory / "backup/main.1.csv").read_text() == "my edit"
    assert len(read_table(directory / "main.csv")) == 2
    assert not (directory / "backup/main.1.md").exists()


def test_write_generated_files_deletes_only_its_own_unedited_files(tmp_path):
    manifest, _ = write_generated_files(tmp_path, {"a.md": b"a", "b.md": b"b"}, OutputManifest())
    for name in ("b.md", "c.md"):
        (tmp_path / name).write_text("mine")
    _, outdated_names = write_generated_files(tmp_path, {"c.md": b"c"}, manifest)
    assert outdated_names == ["c.md"]
    assert {path.name: path.read_text() for path in tmp_path.glob("*.md")} == {"b.md": "mine", "c.md": "mine"}


@pytest.mark.parametrize("optional", ["false", "true"])
def test_training_metric_is_checked_before_training(medexp, optional):
    study = "experiment: hip_stress\noverrides: budget=smoke\nmetrics: [train/%s]\ntables: {main: %s}"
    table = f"{{optional: {optional}, rows: {{A: }}}}"
    Path("study.yaml").write_text(study % ("best_epohc", table))
    assert medexp("reproduce", "study.yaml", "--dry-run").refused("Did you mean train/best_epoch")
    Path("study.yaml").write_text(study % ("stress_rank_995", table))
    assert medexp("reproduce", "study.yaml", "--dry-run").status == 0
