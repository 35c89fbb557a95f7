"""A whole epoch of each convolutional network of the studies, at its paper's width and resolution.

Each way keeps a process of its own, because medexp's memory settings hold for a whole process.
"""

import io
import logging
import multiprocessing
import shutil
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch

from benchmarks import inputs
from benchmarks.plain.runs import Run
from benchmarks.timing import head, ratio, row
from medexp.cli.main import main
from medexp.config.schema import TrainerConfig
from medexp.runs.folder import RunFolder
from medexp.training import hardware


class _Network(NamedTuple):
    overrides: str
    batch_size: int
    steps: int
    """So that an epoch takes the baseline 5 to 25 s on two cores."""


_DATA: dict[str, tuple[str, Callable[[], Path]]] = {
    "ddh": ("landmarks", partial(inputs.landmarks, 36, (512, 448), held=3)),
    "teeth": ("pipeline", partial(inputs.volumes, 6, 400, 1, held=1)),
    "echo": ("echo", partial(inputs.clips, 6, 320, ("4CH",), held=1)),
}
_PAPERS_LEAST_BATCH, _GPU_STEPS = 4, 40
_TEETH = "teeth_cbct task.score_training=false model.deep_supervision=true"
_NETWORKS = {
    "alexnet": _Network("ddh_xray model=alexnet", 32, 4),
    "vgg16": _Network("ddh_xray model=vgg16", 32, 1),
    "resnet18": _Network("ddh_xray model=resnet18", 32, 2),
    **{f"resnet{depth}": _Network(f"ddh_xray model=resnet{depth}", 32, 1) for depth in (34, 50, 101, 152)},
    "two_looks": _Network("ddh_xray_improved model.pretrained=false", 8, 4),
    "unet": _Network(f"{_TEETH} model=unet", 4, 1),
    "unetpp": _Network(f"{_TEETH} model=unetpp", 1, 2),
    "unet3plus": _Network(f"{_TEETH} model=unet3plus", 1, 1),
    "layered_unet, 1 conv": _Network(f"{_TEETH} model.convs=1", 1, 1),
    "layered_unet": _Network(_TEETH, 1, 1),
    "pretrained_unet": _Network("teeth_cbct_improved task.score_training=false model.pretrained=false", 4, 3),
    "clas": _Network("echo_clas task.first_stage=0", 1, 1),
    "temporal_unet": _Network("echo_clas_improved model.pretrained=false", 4, 3),
}


def train_here(*arguments: str) -> RunFolder:
    """`medexp train`, in this process."""
    with redirect_stdout(out := io.StringIO()), redirect_stderr(err := io.StringIO()):
        if main(["train", *arguments, "tracking.enabled=false"]):
            raise RuntimeError(err.getvalue())
    return RunFolder(Path(out.getvalue().splitlines()[-1]))


def _plain(module: str, path: Path, root: Path, mixed: bool) -> tuple[float, float]:
    """The epoch's seconds and operations. A training step is counted as three forward passes."""
    from benchmarks.plain.fitting import fit

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    run = Run(path)
    recipe = import_module(f"benchmarks.plain.{module}").recipe(run, root)
    *_, seconds = fit(lambda: recipe, run, mixed, keep_best=False)[1]
    return seconds, recipe.flops() * (3 * run.config["trainer"]["epoch_samples"] + len(recipe.val))


def _peak_flops(device: torch.device, precision: str) -> float:
    side, seconds = 2048 if device.type == "cpu" else 8192, []
    matrix = torch.rand(side, side, device=device, dtype=torch.bfloat16 if precision == "bf16" else torch.float32)
    for _ in range(8):
        began = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        seconds.append(time.perf_counter() - began)
    return 2 * side**3 / min(seconds)


def run(options: Namespace) -> None:
    device = hardware.pick_device("auto")
    precision = hardware.pick_precision(TrainerConfig(max_epochs=1, batch_size=1, lr=1.0), device)
    peak, kinds = _peak_flops(device, precision), [False, True][: 1 + (precision == "bf16")]
    print(f"\nmedexp in {precision} on {hardware.describe(device)}; a large product has {peak / 1e9:.0f} GFLOP/s")
    baselines = ["Against plain fp32", "Against bf16 and channels-last"][: len(kinds)]
    head("Network", "Steps × batch", "Samples a second", *baselines, "Plain operations a second, of the peak")
    # On a GPU, the first epoch would be mostly workers starting and cuDNN's trials.
    epochs = 2 if device.type == "cuda" else 1
    has_amx = torch.cpu._is_amx_tile_supported()
    ours, theirs = (ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in range(2))
    with ours, theirs:
        for name in (name for name in _NETWORKS if name in (options.only or _NETWORKS)):
            overrides, batch_size, steps = _NETWORKS[name]
            if device.type == "cuda":
                batch_size, steps = max(batch_size, _PAPERS_LEAST_BATCH), _GPU_STEPS
            (module, write), samples = _DATA[overrides.partition("_")[0]], batch_size * steps * options.scale
            words = [
                *f"+experiment={overrides} trainer.max_epochs={epochs}".split(),
                f"dataset.root={(root := write())}",
            ]
            words += [
                f"trainer.batch_size={batch_size}",
                f"trainer.epoch_samples={samples}",
            ]
            # oneDNN's gradient of a 3D convolution in bf16 hangs or crashes on Intel's AMX.
            usable = kinds[:1] if name == "clas" and device.type == "cpu" and has_amx else kinds
            seconds, others = [], []
            for seed in range(options.trials):
                trained = ours.submit(train_here, *words, f"seed={seed}").result()
                seconds.append(trained.history()["seconds"].iloc[-1])
                others.append([theirs.submit(_plain, module, trained.path, root, mixed).result() for mixed in usable])
                shutil.rmtree(trained.path)
            ratios = [ratio([one[0] for one in side], seconds) for side in zip(*others, strict=True)]
            share = others[0][0][1] / median(seconds) / peak
            row(
                name,
                f"{steps * options.scale} × {batch_size}",
                f"{samples / median(seconds):.3g}",
                *ratios,
                *["fails"] * (len(kinds) - len(usable)),
                f"{share:.0%}",
            )
