"""Comparing single runs."""

import re
import shutil

import pytest
from scipy import stats

from medexp.runs.folder import RunFolder
from medexp.studies.comparison import run_paired_test


@pytest.fixture
def train_run(toy, medexp):
    return lambda *overrides: (
        medexp("train", "+experiment=toy", "--config-dir", toy.configs, "tracking.enabled=false", *overrides).run
    )


def test_compare_reports_config_differences_and_paired_test(train_run, medexp):
    plain, poor = train_run(), train_run("model.bias=0.01", "fold=1")
    outcome = medexp("compare", plain.path, poor.name[4:12])
    assert re.search(r"model.bias +0.0 +0.01", outcome.out)
    assert "trainer" not in outcome.out
    assert "12 test cases of 6 subjects" in outcome.out

    (row,) = run_paired_test([plain, poor], []).rows
    plain_errors, poor_errors = (
        run.cases().query("split == 'test'").groupby("subject")["error"].mean() for run in (plain, poor)
    )
    expected = stats.ttest_rel(poor_errors, plain_errors)
    assert row.differences[0].mean == pytest.approx((poor_errors - plain_errors).mean())
    assert row.differences[0].mean + row.differences[0].compute_margin() == pytest.approx(
        expected.confidence_interval().high, abs=1e-3
    )


def test_compare_rejects_invalid_arguments(train_run, medexp, smoke_run):
    plain = train_run()
    assert medexp("compare", plain.path).refused("different runs")
    assert medexp("compare", plain.path, smoke_run.path).refused("no case in common")
    assert medexp("compare", plain.path, train_run("seed=1").path, "--metric", "eror").refused("Did you mean error")


def test_paired_test_excludes_cases_with_different_ground_truth(smoke_run, tmp_path):
    other = RunFolder(shutil.copytree(smoke_run.path, tmp_path / "other"))
    rows, metrics = other.cases(), other.metrics()
    rows.loc[rows.query("split == 'test'").index[0], "true_left_inner_x"] += 3
    rows.to_csv(other.cases_file, index=False)
    other.finish(metrics)
    paired_test = run_paired_test([smoke_run, other], [])
    assert paired_test.case_count == smoke_run.metrics()["test/cases"] - 1
    assert [row.metric for row in paired_test.rows][:2] == ["oks", "error_px"]
