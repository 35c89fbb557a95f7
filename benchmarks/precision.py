"""Whether bf16 changes a result by more than a seed does: short runs of each task's networks in both precisions.

A CPU without bf16 instructions takes hours to emulate them. There, products are done as such hardware does them: on
inputs that are rounded to bf16, summed in fp32, and rounded again.
"""

import multiprocessing
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from statistics import mean, stdev
from typing import Any

import torch
from torch.utils._pytree import tree_any, tree_map_only

from benchmarks.networks import train_here
from benchmarks.timing import head, row
from medexp.machine import cores

_RECIPES = {
    "ddh_xray": (
        "test/error_px",
        "task.image.size=64 trainer.max_epochs=3 trainer.epoch_samples=1024 trainer.batch_size=16",
    ),
    "ddh_xray_improved": ("test/error_px", "trainer.max_epochs=2"),
    "teeth_cbct": ("test/iou", "task.image.size=64 trainer.max_epochs=2 task.score_training=false"),
    "teeth_cbct_improved": ("test/iou", "trainer.max_epochs=1 task.score_training=false"),
    "echo_clas": ("test/dice_endo", "trainer.max_epochs=2 task.first_stage=0.5"),
    "echo_clas_improved": ("test/dice_endo", "trainer.max_epochs=1"),
    "hip_stress": ("test/nmae", ""),
}


@cache
def _simulation() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")

    def widen(name: str) -> None:
        original = torch.library.get_kernel(f"aten::{name}", "CPU")

        def kernel(keys: Any, *arguments: Any, **options: Any) -> Any:
            if not tree_any(lambda one: torch.is_tensor(one) and one.dtype == torch.bfloat16, arguments):
                return original.call_boxed(keys, *arguments, **options)
            with torch.autocast("cpu", enabled=False):
                result = original.call_boxed(
                    keys, *tree_map_only(torch.Tensor, torch.Tensor.float, arguments), **options
                )
            return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)

        library.impl(name, kernel, "CPU", with_keyset=True, allow_override=True)

    for name in ("convolution", "convolution_backward", "mm", "addmm", "bmm", "baddbmm"):
        widen(name)
    return library


def _score(name: str, precision: str, seed: int) -> float:
    torch.set_num_threads(1)
    if not (torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported()):
        _simulation()
    key, overrides = _RECIPES[name]
    words = [f"+experiment={name}", *overrides.split(), f"trainer.precision={precision}", f"seed={seed}"]
    return train_here(*words).metrics()[key]


def run(options: Namespace) -> None:
    names, seeds = [name for name in _RECIPES if name in (options.only or _RECIPES)], range(max(2, options.trials))
    head("Experiment", "Metric", "fp32, mean ± SD", "bf16", "Difference, in SDs")
    with ProcessPoolExecutor(min(cores(), 4), multiprocessing.get_context("spawn")) as pool:
        runs = {n: [[pool.submit(_score, n, p, seed) for seed in seeds] for p in ("fp32", "bf16")] for n in names}
        for name, sides in runs.items():
            full, half = ([future.result() for future in side] for side in sides)
            apart = (mean(half) - mean(full)) / ((stdev(full) ** 2 + stdev(half) ** 2) / 2) ** 0.5
            row(name, _RECIPES[name][0], *(f"{mean(s):.4g} ± {stdev(s):.2g}" for s in (full, half)), f"{apart:+.1f}")
