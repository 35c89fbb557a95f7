"""`reproduce`, `sync` and `table` on each paper's study, from nothing, with one fold and seed at the smoke budget."""

import shutil
from argparse import Namespace
from pathlib import Path

from benchmarks.timing import cost, head, medexp, row
from medexp.runs.folder import all_runs

_STUDIES, _OUTPUTS = ("ddh", "teeth", "echo", "lung", "hip_stress"), Path("papers")


def run(options: Namespace) -> None:
    head("Study", "Runs", "`reproduce`", "`table`", "`sync`")
    for study in (study for study in _STUDIES if study in (options.only or _STUDIES)):
        words, trials = [study, "budget=smoke", "folds=[0]", "seeds=1", "tracking.enabled=false"], []
        for _ in range(options.trials):
            shutil.rmtree(_OUTPUTS, ignore_errors=True)
            commands = [["reproduce", *words], ["table", *words], ["sync"]]
            trials.append([medexp(*command, f"output_dir={_OUTPUTS}") for command in commands])
        row(study, len(all_runs(_OUTPUTS)), *map(cost, zip(*trials, strict=True)))
