"""A search by Hydra's Optuna plugin."""

import pytest
import yaml
from samples import SMOKE

from medexp.runs.tables import read_table

SEARCH_SPACE = ("model.bias=interval(0,2)", "hydra.sweeper.n_trials=5")


def load_optimization_results(sweep_directory):
    return yaml.safe_load((sweep_directory / "optimization_results.yaml").read_text())


@pytest.mark.parametrize(("direction", "select_best"), [("minimize", min), ("maximize", max)])
def test_search_optimises_validation_metric_and_resumes(toy, without_workers, direction, select_best):
    outcome = toy("sweep", *SEARCH_SPACE, f"{direction}=val/error")
    trials, results = read_table(outcome.folder / "summary.csv"), load_optimization_results(outcome.folder)
    assert len(trials) == toy.finished() == 5
    assert results["best_value"] == pytest.approx(select_best(trials["val/error"]))
    assert f"Best of 5: model.bias={results['best_params']['model.bias']}" in outcome.err
    assert trials["overrides"].str.fullmatch(r"model\.bias=[\d.]+").all()
    assert trials.filter(like="test/").empty
    first_attempts = toy.attempts()
    assert toy("sweep", *SEARCH_SPACE, f"{direction}=val/error").status == 0
    assert toy.attempts() == first_attempts


def test_diverged_trial_gets_worst_objective_value(medexp, without_workers, without_figures):
    overrides = ["trainer.lr=choice(1e30,1e-3)", "hydra/sweeper/sampler=random", "hydra.sweeper.n_trials=3"]
    outcome = medexp("train", "-m", *SMOKE, "augmentation=none", "maximize=val/oks", *overrides)
    assert "diverged" in outcome.err
    assert load_optimization_results(outcome.folder)["best_params"] == {"trainer.lr": 1e-3}


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        (["minimize=test/error"], "must start with val/"),
        (["minimize=val/eror"], "Did you mean val/error"),
        (["hydra/sweeper=optuna"], "minimize="),
        (["maximize=val/error", "hydra.sweeper.direction=minimize"], "direction=maximize"),
    ],
)
def test_invalid_objective_is_rejected_before_training(toy, without_workers, overrides, expected_message):
    assert toy("sweep", *SEARCH_SPACE, *overrides).refused(expected_message)
    assert not toy.attempts()
