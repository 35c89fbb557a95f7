"""A folder of finished runs into a table, with pandas and SciPy, and into MLflow, with its fluent API."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.plain.runs import Run


def table(first: Run, runs: Path, out: Path) -> None:
    """Bootstrap intervals, paired tests against the first recipe, and learning curves."""
    from matplotlib.figure import Figure
    from scipy import stats

    recipes = defaultdict(list)
    for path in sorted(runs.iterdir()):
        recipes[json.loads((path / "provenance.json").read_text())["identity"].partition("/")[0]].append(path)
    rows, baseline, axes = [], None, (figure := Figure()).subplots()
    for name, paths in recipes.items():
        cases = pd.concat(pd.read_csv(path / "cases.csv") for path in paths).query("split == 'test'")
        scores = cases.groupby("subject")[["error_px", "oks"]].mean()
        baseline = scores if baseline is None else baseline
        for key, values in scores.items():
            interval = stats.bootstrap([values], np.mean, n_resamples=2000).confidence_interval
            rows.append((name, key, values.mean(), *interval, stats.ttest_rel(values, baseline[key]).pvalue))
        curves = pd.concat(pd.read_csv(path / "history.csv") for path in paths).groupby("epoch").mean()
        axes.plot(curves["val/loss"])
    pd.DataFrame(rows).to_csv(out / "table.csv")
    pd.DataFrame(rows).to_latex(out / "table.tex")
    figure.savefig(out / "curves.png")


def sync(first: Run, runs: Path, out: Path) -> None:
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{out}/mlflow.db")
    mlflow.set_experiment("study")
    for run in map(Run, sorted(runs.iterdir())):
        with mlflow.start_run(run_name=run.path.name):
            mlflow.log_params(pd.json_normalize(run.config).iloc[0].to_dict())
            for row in pd.read_csv(run.path / "history.csv").to_dict("records"):
                mlflow.log_metrics(row, step=int(row.pop("epoch")))
            mlflow.log_metrics(json.loads((run.path / "metrics.json").read_text()))
            for file in [*run.path.glob("*.csv"), *run.path.glob("*.json"), *run.path.glob("figures/*")]:
                mlflow.log_artifact(str(file))
