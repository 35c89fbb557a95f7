"""`medexp predict` on large DICOMs and on a large volume, against a plain loop that writes the same, and MONAI."""

import shutil
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import SimpleITK as sitk

from benchmarks import inputs
from benchmarks.timing import Timed, cost, head, in_turns, medexp, plain, ratio, row

_OUT = Path("results")
_LANDMARKS = "+experiment=ddh_xray augmentation=simple dataset.phantom.images=40 trainer.max_epochs=1 split.folds=5"
_TEETH = "+experiment=teeth_cbct dataset.phantom.patients=7 trainer.max_epochs=1 task.score_training=false"


def _points_apart() -> str:
    ours = pd.read_csv(_OUT / "predictions.csv", index_col="image").filter(regex="_[xy]$")
    theirs = pd.read_csv("plain/predictions.csv", index_col=0).loc[ours.index]
    return f"{np.abs(ours.to_numpy() - theirs.to_numpy()).max():.2g} px at most"


def _masks_apart() -> str:
    (path,) = _OUT.glob("masks/*")
    ours, theirs = (sitk.GetArrayFromImage(sitk.ReadImage(file)) for file in (path, Path("plain", path.name)))
    return f"{np.count_nonzero(ours != theirs):,} of {np.count_nonzero(ours | theirs):,} marked voxels"


def _ours(run: str, images: Path) -> Timed:
    shutil.rmtree(_OUT, ignore_errors=True)
    return medexp("predict", run, images, "--out", _OUT)


def run(options: Namespace) -> None:
    xrays = partial(inputs.landmarks, 300 * options.scale, (3000, 2500))
    cases = {
        "resnet18": (
            f"{300 * options.scale} X-rays, ResNet18 at 96²",
            f"{_LANDMARKS} trainer.epoch_samples=1024",
            xrays,
        ),
        "resnet50": (
            f"{300 * options.scale} X-rays, ResNet50 at 224²",
            f"{_LANDMARKS} model=resnet50 task.image.size=224 trainer.epoch_samples=96 trainer.batch_size=4",
            xrays,
        ),
        "volume": ("512×512×400, the quick Layered UNet", _TEETH, partial(inputs.volumes, 1, 512, 400)),
    }
    head("Input and model", "medexp", "Baseline", "Its time", "Ratio", "Difference")
    for title, recipe, write in (cases[name] for name in cases if name in (options.only or cases)):
        trained, images = medexp("train", *recipe.split(), "tracking.enabled=false").last_line, write() / "images"
        baselines = {"Loop": "segmentation", "MONAI": "pipeline"} if recipe == _TEETH else {"Loop": "landmarks"}
        ways = {name: partial(plain, module, "predict", trained, images) for name, module in baselines.items()}
        found = in_turns(options.trials, {"": partial(_ours, trained, images), **ways})
        for name in baselines:
            apart = "" if name == "MONAI" else _masks_apart() if recipe == _TEETH else _points_apart()
            row(title, cost(found[""]), name, cost(found[name]), ratio(found[name], found[""]), apart)
        shutil.rmtree("plain")
