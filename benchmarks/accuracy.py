"""Speed at the same accuracy: the quick `ddh_xray` run in full, against the plain script on the same cases."""

import json
from argparse import Namespace
from pathlib import Path
from statistics import mean

from benchmarks.timing import head, medexp, plain, ratio, row
from medexp.runs.folder import RunFolder


def run(options: Namespace) -> None:
    root = medexp("data", "phantom", "+experiment=ddh_xray", "dataset.phantom.seed=77", "--out", "xrays").last_line
    words, ours, theirs = ["+experiment=ddh_xray", "budget=quick", f"dataset.root={root}"], [], []
    for seed in range(options.trials):
        trained = RunFolder(Path(medexp("train", *words, f"seed={seed}").last_line))
        ours.append((trained.metrics()["train/seconds"], trained.metrics()["test/error_px"]))
        result = json.loads(plain("landmarks", "train", trained.path, Path(root)).last_line)
        theirs.append((sum(result["epoch_seconds"]), result["error_px"]))
    head("", "Training", "Test error of each seed", "Ratio")
    for title, side in (("medexp", ours), ("Plain", theirs)):
        errors = ", ".join(f"{error:.2f}" for _, error in side)
        row(
            title,
            f"{mean(s for s, _ in side):.0f} s",
            f"{errors} px",
            ratio([s for s, _ in theirs], [s for s, _ in side]),
        )
