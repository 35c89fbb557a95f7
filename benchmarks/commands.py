"""Each command that takes data, on a data set and on ten times as much, against a plain script.

Models are those of the quick budget. Training is a few steps, so that all that comes with it shows.
"""

import shutil
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import inputs
from benchmarks.timing import Timed, cost, head, medexp, plain, ratio, row

_SHORT = "trainer.max_epochs=1 trainer.epoch_samples=64"
_SLICES_TO_MAP = 50
"""One in so many."""


class _Data(NamedTuple):
    title: str
    cases: int
    write: Callable[[int], Path]
    overrides: str
    baseline: str


_SETS = {
    "xray": _Data(
        "{:,} X-rays of 3000×2500", 30, partial(inputs.landmarks, size=(3000, 2500)), f"ddh_xray {_SHORT}", "landmarks"
    ),
    "ultrasound": _Data(
        "{:,} ultrasounds of 384×320",
        1000,
        partial(inputs.landmarks, size=(384, 320), modality="US"),
        f"ddh_ultrasound {_SHORT}",
        "landmarks",
    ),
    "teeth": _Data(
        "{:,} volumes of 400×400×20",
        4,
        partial(inputs.volumes, side=400, slices=20),
        f"teeth_cbct {_SHORT} split.folds=3 task.score_training=false",
        "pipeline",
    ),
    "echo": _Data(
        "{:,} patients' two clips of 256²", 15, partial(inputs.clips, side=256), f"echo_clas {_SHORT}", "echo"
    ),
    "lung": _Data("{:,} ROIs in slices of 512²", 265, inputs.rois, "lung_texture", "texture"),
    "stress": _Data("{:,} femurs of 37,630 points", 794, inputs.loads, f"hip_stress {_SHORT}", "stress"),
}


def run(options: Namespace) -> None:
    head("Data", "Command", "medexp", "Baseline", "Ratio", "Ten times the data", "Growth")
    for name in (name for name in _SETS if name in (options.only or _SETS)):
        data, count = _SETS[name], _SETS[name].cases * options.scale
        roots, found = [data.write(count), data.write(10 * count)], defaultdict[str, list[list[Timed]]](list)
        for _ in range(options.trials):
            for command, times in _trial(data, roots).items():
                found[command].append(times)
        for number, (command, trials) in enumerate(found.items()):
            small, large, *theirs = zip(*trials, strict=True)
            baseline = (cost(theirs[0]), ratio(theirs[0], small)) if theirs else ("", "")
            row(
                "" if number else data.title.format(count),
                command,
                cost(small),
                *baseline,
                cost(large),
                ratio(large, small),
            )


def _trial(data: _Data, roots: list[Path]) -> dict[str, list[Timed]]:
    """For each command: medexp on both data sets, and the baseline on the smaller. Only one `train` has a cache."""
    recipe, found = [*f"+experiment={data.overrides}".split(), "budget=quick"], {}

    def cold(*arguments: object) -> Timed:
        shutil.rmtree("cold", ignore_errors=True)
        return medexp(*arguments, "output_dir=cold")

    def train(*more: str) -> list[Timed]:
        return [
            medexp("train", *recipe, f"dataset.root={root}", f"output_dir=warm/{root.name}", *more) for root in roots
        ]

    def baseline(command: str, given: Path = roots[0]) -> Timed:
        return plain(data.baseline, command, runs[0], given)

    first = train()
    runs = [one.last_line for one in first]
    checks = [cold("data", "check", *recipe, f"dataset.root={root}") for root in roots]
    found["`data check`"] = [*checks, baseline("check")]
    found["First `train`"] = [*first, trained := baseline("train")]
    found["Cached `train`"] = [*train("seed=1"), trained]
    others = zip(runs[::-1], roots, strict=True)
    found["`evaluate`"] = [
        *(cold("evaluate", run, f"dataset.root={root}") for run, root in others),
        baseline("evaluate"),
    ]
    found["`predict`"] = [cold("predict", runs[0], *_inputs(data, root), "--out", "cold/results") for root in roots]
    if data.baseline != "texture":
        found["`predict`"].append(baseline("predict", *_inputs(data, roots[0])))
    for folder in ("cold", "warm", "plain"):
        shutil.rmtree(folder)
    return found


def _inputs(data: _Data, root: Path) -> list[Path]:
    if data.baseline == "texture":
        return sorted(root.glob("images/*"))[_SLICES_TO_MAP - 1 :: _SLICES_TO_MAP]
    return [root if data.baseline in ("echo", "stress") else root / "images"]
