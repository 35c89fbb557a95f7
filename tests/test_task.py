"""The runner knows no task: one without images, torch or a trainer runs through it from outside."""

from dataclasses import dataclass

import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from medexp.config.schema import RunConfig
from medexp.config.targets import build
from medexp.data.cases import Case, Dataset
from medexp.files import read_json, write_json
from medexp.task import Fitted, Task


@dataclass(frozen=True, kw_only=True, eq=False)
class Pair(Case):
    x: float
    y: float

    def labels(self):
        return self.y


class Line(Task):
    config_type = RunConfig
    headline = {"error": ".3f"}  # noqa: RUF012

    def read(self, root):
        rows = pd.read_csv(root / "pairs.csv").itertuples()
        return Dataset([Pair(name=f"n{r.x}", file="", digest=f"d{r.x}", subject=f"s{r.x}", x=r.x, y=r.y) for r in rows])

    def fit(self, dataset, split, run):
        train = split.select(dataset.cases, "train")
        model: LinearRegression = build(self.config.model).fit([[c.x] for c in train], [c.y for c in train])
        write_json(run.path / "line.json", [model.coef_[0], model.intercept_])
        return Fitted(self.score(split.select(dataset.cases, "val", "test"), [(self.config, run)], run.path))

    def score(self, cases, members, out):
        slope, intercept = read_json(members[0][1].path / "line.json")
        return pd.DataFrame({"case": c.name, "error": abs(slope * c.x + intercept - c.y)} for c in cases)

    def summarise(self, rows):
        return {"error": rows["error"].mean()}

    def verify(self, dataset): ...

    def draw_labels(self, cases, folder, caption): ...

    def draw_results(self, cases, rows, folder, caption): ...

    @classmethod
    def predict(cls, members, inputs, out, caption): ...


def test_a_scikit_learn_task_fits_the_runner(medexp, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/line.yaml").write_text(
        "# @package _global_\nname: line\nbudgets: {paper: {folds: 3}}\ndataset: {root: null}\n"
        f"task: {{_target_: {__name__}.Line}}\nmodel: {{_target_: sklearn.linear_model.LinearRegression}}\n"
    )
    for name, xs, offset in (("a", range(20), 0), ("b", range(20, 25), 2)):
        (tmp_path / name).mkdir()
        pd.DataFrame({"x": xs, "y": [3 * x + offset for x in xs]}).to_csv(tmp_path / name / "pairs.csv")
    outcome = medexp("train", "--config-dir", ".", "+experiment=line", "dataset.root=a")
    assert outcome.run.metrics()["test/error"] == pytest.approx(0, abs=1e-9)
    assert "MLflow" not in outcome.err
    scored = medexp("evaluate", outcome.folder, "dataset.root=b", "--trust").folder
    assert read_json(scored / "metrics.json")["test/error"] == pytest.approx(2)
