"""The commands on a finished study, with 240 runs and with ten times as many, against plain scripts.

The runs are copies of one, which take as long to find, read and mirror.
"""

import os
import shutil
from argparse import Namespace
from collections import defaultdict
from pathlib import Path

from benchmarks.timing import Timed, cost, head, medexp, plain, ratio, row
from medexp.runs.folder import RunFolder
from medexp.studies.loading import StudyRequest
from medexp.studies.planning import plan_study

_RECIPE = "budget=smoke dataset.phantom.images=100 split.folds=10 trainer.max_epochs=10 augmentation=none"
_STUDY = """\
experiment: ddh_xray
overrides: {recipe}
metrics: [test/error_px, test/oks]
tables:
  rates:
    rows: trainer.lr={rates}
    columns: trainer.weight_decay=0,0.01,0.1,1
"""


def _finished(original: RunFolder, rates: int) -> tuple[Path, Path]:
    """A study's file, and its outputs."""
    study, outputs = Path(f"study{rates}.yaml"), Path(f"study{rates}").resolve()
    shutil.rmtree(outputs, ignore_errors=True)
    shutil.copytree(original.output_dir / "cache", outputs / "cache")
    study.write_text(_STUDY.format(recipe=_RECIPE, rates=",".join(f"{n + 1}e-4" for n in range(rates))))
    for key, recipe in plan_study(study, StudyRequest.from_overrides([f"output_dir={outputs}"])).plan.recipes.items():
        for repeat in recipe.repeats:
            copy = repeat.get_directory(outputs)
            shutil.copytree(original.path, copy.path, copy_function=os.link)
            copy.write_provenance(original.provenance().model_copy(update={"identity": f"{key}/{repeat.fold}"}))
    shutil.rmtree(outputs / "cache/configs")
    return study, outputs


def run(options: Namespace) -> None:
    trained = medexp("train", "+experiment=ddh_xray", *_RECIPE.split(), "tracking.enabled=false")
    original, found = RunFolder(Path(trained.last_line)), defaultdict[str, list[list[Timed]]](list)
    for _ in range(options.trials):
        studies = [_finished(original, rates * options.scale) for rates in (6, 60)]
        for title, command in {
            "`status`, after a config has changed": "status",
            "`status`": "status",
            "`table`": "table",
            "`reproduce`, with nothing to train": "reproduce",
            "`sync`": "sync",
            "`sync` again": "sync",
        }.items():
            words = [[] if command == "sync" else [file, "tracking.enabled=false"] for file, _ in studies]
            times = [medexp(command, *own, f"output_dir={out}") for own, (_, out) in zip(words, studies, strict=True)]
            if title in ("`table`", "`sync`"):
                times.append(plain("study", command, original.path, studies[0][1] / "runs"))
            found[title].append(times)
        for folder in [Path("plain"), Path("mlruns"), *(outputs for _, outputs in studies)]:
            shutil.rmtree(folder)
    head("Command", f"{240 * options.scale:,} runs", "Baseline", "Ratio", f"{2400 * options.scale:,} runs", "Growth")
    for title, trials in found.items():
        small, large, *theirs = zip(*trials, strict=True)
        baseline = (cost(theirs[0]), ratio(theirs[0], small)) if theirs else ("", "")
        row(title, cost(small), *baseline, cost(large), ratio(large, small))
