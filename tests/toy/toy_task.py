"""A task without images or torch, whose runs take a moment and can be held, failed or killed at will.

While a file `hold` is in the current folder, a run waits after its first epoch. While there is a file
`faults`, a model with a `fault` has it.
"""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from medexp.config.schema import RunConfig, TrainerConfig
from medexp.config.targets import build
from medexp.data.cases import Case, Dataset
from medexp.runs.tables import write_table
from medexp.task import Fitted, Task


@dataclass(frozen=True, kw_only=True, eq=False)
class Item(Case):
    difficulty: float

    def labels(self):
        return self.difficulty


class ToyConfig(RunConfig):
    trainer: TrainerConfig


def write(folder, subjects=30, seed=0):
    difficulty = np.repeat(np.random.default_rng(seed).uniform(1, 3, subjects), 2)
    names = [f"s{n // 2}" for n in range(2 * subjects)]
    pd.DataFrame({"subject": names, "difficulty": difficulty}).to_csv(folder / "items.csv", index=False)


def constant(bias, fault=None, limits=None):
    return bias if limits is None else min(bias, limits[1])


class Toy(Task):
    config_type = ToyConfig
    headline = {"error": ".3f"}  # noqa: RUF012

    def read(self, root):
        rows = pd.read_csv(root / "items.csv").itertuples()
        return Dataset(
            [
                Item(name=f"c{r.Index}", file="", digest=f"d{r.Index}", subject=r.subject, difficulty=r.difficulty)
                for r in rows
            ]
        )

    def verify(self, dataset):
        build(self.config.model)

    def metric_names(self, cases):
        return ["error", "worst"]

    def fit(self, dataset, split, run):
        with (run.path / "attempts").open("a") as file:
            print(os.getpid(), len(run.history()), os.environ.get("CUDA_VISIBLE_DEVICES", "-"), file=file)
        for epoch in range(len(run.history()) + 1, self.config.trainer.max_epochs + 1):
            while epoch > 1 and Path("hold").exists():
                time.sleep(0.02)
            epochs = np.arange(1, epoch + 1)
            history = {"epoch": epochs, "train/loss": 1 / epochs, "val/loss": 2 / epochs, "lr": 1, "seconds": 0.1}
            write_table(run.history_file, pd.DataFrame(history))
        fault = self.config.model.get("fault") if Path("faults").exists() else None
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "memory":
            raise MemoryError("no room")
        return Fitted(
            self.score(split.select(dataset.cases, "val", "test"), [(self.config, run)], run.path),
            {"train/seconds": 0.2},
        )

    def score(self, cases, members, out):
        bias = build(self.config.model)
        random = np.random.default_rng([self.config.fold, self.config.seed, round(1000 * bias)])
        errors = np.array([case.difficulty for case in cases]) + bias + random.normal(0, 0.02, len(cases))
        if self.config.model.get("fault") == "diverge" and Path("faults").exists():
            errors[:] = np.nan
        return pd.DataFrame({"case": [case.name for case in cases], "error": errors + random.normal(0, 0.02)})

    def summarise(self, rows):
        return {"error": rows["error"].mean(), "worst": rows["error"].max()}

    def draw_labels(self, cases, folder, caption): ...

    def draw_results(self, cases, rows, folder, caption): ...

    @classmethod
    def predict(cls, members, inputs, out, caption): ...
