"""A sweep of 24 short runs, from nothing and with MLflow, against Hydra's multirun of the plain script."""

import shutil
from argparse import Namespace
from pathlib import Path

from benchmarks import inputs
from benchmarks.timing import Timed, cost, head, in_turns, medexp, ratio, row, timed
from medexp.runs.folder import all_runs

_RECIPE = ["+experiment=ddh_xray", "budget=quick", "trainer.max_epochs=3", "trainer.epoch_samples=32"]


def run(options: Namespace) -> None:
    root, outputs = inputs.landmarks(100, (1024, 896)), Path("sweep")
    grid = ["trainer.lr=3e-4,1e-3,3e-3", f"seed=range({8 * options.scale})"]

    def ours() -> Timed:
        shutil.rmtree(outputs, ignore_errors=True)
        return medexp("train", "-m", *_RECIPE, f"dataset.root={root}", f"output_dir={outputs}", *grid)

    def theirs() -> Timed:
        Path("plain.db").unlink(missing_ok=True)
        first = all_runs(outputs.resolve())[0].path
        return timed("benchmarks.plain.sweep", "--config-dir", first, "-m", f"+run={first}", *grid)

    found = in_turns(options.trials, {"ours": ours, "theirs": theirs})
    head("Sweep", "medexp", "Baseline", "Ratio")
    row(f"{24 * options.scale} runs", cost(found["ours"]), cost(found["theirs"]), ratio(found["theirs"], found["ours"]))
