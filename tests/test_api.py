"""`medexp.api`, compared with the commands. `test_docs.py` runs the example in `docs/python.md`."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from samples import png, wait_for
from scipy import stats

from medexp import api
from medexp.runs.credentials import unmask_uri
from medexp.runs.tables import read_table

TOY_OVERRIDES = ("+experiment=toy", "tracking.enabled=false")


@pytest.fixture
def sweep_toy(toy, without_workers):
    return lambda *overrides: api.sweep(*TOY_OVERRIDES, *overrides, config_dir=toy.configs)


@pytest.fixture
def reproduce_toy(toy):
    return lambda *overrides, **flags: api.reproduce(
        toy.file, "tracking.enabled=false", *overrides, config_dir=toy.configs, **flags
    )


def test_runs_and_tables_match_the_commands(toy, without_workers):
    with pytest.raises(api.UserError, match="No run of mine"):
        api.tables(toy.file, config_dir=toy.configs)
    first_run = api.train(*TOY_OVERRIDES, config_dir=toy.configs)
    assert list(api.tables(toy.file, config_dir=toy.configs)["main"]["n"]) == [1, 0]
    directory = toy("reproduce").folder
    assert len(toy.attempts()[first_run.name]) == 1
    table, columns = api.tables(directory)["main"], ["row", "mean", "ci_low", "p_holm", "runs"]
    pd.testing.assert_frame_equal(table[columns], read_table(directory / "main.csv")[columns])
    runs = api.runs()
    assert list(runs.groupby("model.bias")["test/error"].mean()) == pytest.approx(table["mean"])
    assert api.open_run(runs.index[0]).metrics()["test/error"] == runs["test/error"].iloc[0]


def test_sweep_returns_runs_and_summary_with_swept_keys(toy, sweep_toy, capfd):
    result = sweep_toy("model=plain,poor", "trainer.lr=1e-3,0.5")
    assert not capfd.readouterr().out
    assert result.summary[["model", "trainer.lr"]].to_numpy().tolist() == [
        ["plain", 0.001],
        ["plain", 0.5],
        ["poor", 0.001],
        ["poor", 0.5],
    ]
    assert [run.metrics()["test/error"] for run in result.runs] == list(result.summary["test/error"])
    stored_summary = read_table(result.directory / "summary.csv")
    pd.testing.assert_frame_equal(result.summary.drop(columns=["model", "trainer.lr"]), stored_summary)
    stdout = toy("sweep", "model=plain,poor", "trainer.lr=1e-3,0.5").out
    assert stdout.splitlines()[:-1] == [str(run.path) for run in result.runs]


def test_search_returns_all_batches_with_best_trial_first(sweep_toy):
    result = sweep_toy("model.bias=interval(0,2)", "hydra.sweeper.n_trials=5", "maximize=val/error")
    assert len(result.runs) == 5
    assert result.summary["val/error"].is_monotonic_decreasing
    assert [run.config()["model"]["bias"] for run in result.runs] == list(result.summary["model.bias"])
    assert result.summary.filter(like="test/").empty


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("-m", "not KEY=VALUE"),
        ("poor", "not KEY=VALUE"),
        (["seed=0,1"], "separate string"),
        ("fold=0,7", "fold=7"),
        ("hydra/launcher=joblib", "hydra/launcher=local"),
    ],
)
def test_sweep_rejects_invalid_override_before_training(toy, sweep_toy, override, expected_message):
    with pytest.raises(api.UserError, match=expected_message):
        sweep_toy(override)
    assert not toy.attempts()


def test_failed_run_raises_unfinished_after_other_runs(toy, sweep_toy, reproduce_toy):
    Path("faults").touch()
    with pytest.raises(api.Unfinished, match="1 finished, 1 failed"):
        sweep_toy("model.fault=diverge,null")
    toy.rows("Diverging: model.fault=diverge", "Poor: model=poor", head="folds: [0]")
    with pytest.raises(api.Unfinished, match="1 finished, 1 failed"):
        reproduce_toy()
    assert list(read_table(next(toy.outputs.glob("studies/mine/*/main.csv")))["n"]) == [0, 1]


def test_script_without_main_guard_runs_once_and_keeps_its_arguments(toy):
    Path("script.py").write_text(f"""\
import sys
from medexp import api

print("started")
sweep = api.sweep(*{TOY_OVERRIDES}, "model=plain,poor", "hydra.launcher.workers=2", config_dir="toy")
study = api.reproduce("mine.yaml", "tracking.enabled=false", "folds=[0,1]", config_dir="toy")
print(len(sweep.runs), len(study.runs), *sys.argv[1:])
""")
    process = subprocess.run([sys.executable, "script.py", "-f", "kernel.json"], capture_output=True, text=True)
    assert process.stdout.splitlines() == ["started", "2 4 -f kernel.json"], process.stderr
    assert toy.finished() == 4


def test_reproduce_returns_selected_runs_and_tables(toy, reproduce_toy, without_workers):
    dry_run = reproduce_toy(dry_run=True)
    assert ([run.state() for run in dry_run.runs], dry_run.tables) == (["missing"] * 6, {})

    partial = reproduce_toy(only="Poor")
    assert (partial.runs, list(partial.tables["main"]["n"])) == (dry_run.runs[3:], [0, 3])

    result = reproduce_toy()
    columns = ["row", "mean", "ci_low", "p_holm", "runs"]
    pd.testing.assert_frame_equal(result.tables["main"][columns], read_table(result.directory / "main.csv")[columns])
    assert toy("reproduce").folder == result.directory
    assert [len(attempts) for attempts in toy.attempts().values()] == [1] * 6


def test_reproduce_requires_a_flag_for_stale_runs(toy, reproduce_toy, without_workers):
    original_runs = reproduce_toy("folds=[0]").runs
    with (toy.configs / "toy_task.py").open("a") as file:
        file.write("VERSION = 2\n")
    with pytest.raises(api.UserError, match="stale"):
        reproduce_toy("folds=[0]")
    with pytest.raises(api.UserError, match="cannot both"):
        reproduce_toy("folds=[0]", keep_stale=True, retrain_stale=True)
    kept = reproduce_toy("folds=[0]", keep_stale=True)
    assert (kept.runs, list(kept.tables["main"]["stale"])) == (original_runs, [True, True])
    assert not set(reproduce_toy("folds=[0]", retrain_stale=True).runs) & set(original_runs)


def test_detached_reproduce_returns_unfinished_runs(toy, reproduce_toy):
    Path("hold").touch()
    result = reproduce_toy("folds=[0]", detach=True)
    assert ([run.finished for run in result.runs], result.tables) == ([False, False], {})
    Path("hold").unlink()
    wait_for(lambda: all(run.finished for run in result.runs))


def test_compare_returns_paired_differences(sweep_toy, medexp):
    baseline, other = sweep_toy("model.bias=0.0,0.01").runs
    result = api.compare(baseline, other.name[4:12], metric="error")
    (row,) = result.metrics.itertuples()
    errors = [run.cases().query("split == 'test'").groupby("subject")["error"].mean() for run in (other, baseline)]
    expected = stats.ttest_rel(*errors).confidence_interval()
    assert (row.metric, row.run, row.split, row.cases) == ("error", other.name, "test", 12)
    assert (row.mean, row.baseline_mean) == pytest.approx([subject_errors.mean() for subject_errors in errors])
    assert (row.difference_ci_low, row.difference_ci_high) == pytest.approx(expected, abs=1e-3)
    assert result.config_differences.to_dict("index") == {"model.bias": {baseline.name: "0.0", other.name: "0.01"}}
    stdout = re.sub(r"\s+", " ", medexp("compare", baseline.path, other.path).out)
    assert result.notes[0] in stdout
    with pytest.raises(api.UserError, match="different runs"):
        api.compare(baseline, baseline)


def test_tracking_password_reaches_no_message_or_file(toy, sweep_toy, reproduce_toy, capfd, tmp_path, monkeypatch):
    monkeypatch.setenv("MEDEXP_TRACKING_URI", "")
    uri = "http://kim:SECRET#1@127.0.0.1:1"
    sweep_directory = sweep_toy(f"tracking.uri={uri}").directory
    reproduce_toy(f"tracking.uri={uri}", "folds=[0]")
    api.train(*TOY_OVERRIDES, f"tracking.uri={uri}", config_dir=toy.configs)
    assert "http://***@127.0.0.1:1" in (sweep_directory / "multirun.yaml").read_text()
    assert unmask_uri("http://***@127.0.0.1:1") == uri
    assert "SECRET" not in "".join(capfd.readouterr())
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]


def test_predict_raises_unfinished_for_unreadable_input(smoke_run):
    png(Path("in/a.png"))
    assert list(api.predict(smoke_run, "in", "results")["image"]) == ["a.png"]
    Path("in/b.png").touch()
    with pytest.raises(api.Unfinished, match=r"b\.png"):
        api.predict(smoke_run, "in", "results")
    assert list(read_table(Path("results/predictions.csv"))["image"]) == ["a.png"]


def test_evaluate_on_test_split_matches_run_metrics(smoke_run):
    result = api.evaluate(smoke_run, only_test=True)
    assert result.metrics["test/oks"] == pytest.approx(smoke_run.metrics()["test/oks"], abs=1e-5)
