"""The share of an epoch that goes to batches, fresh augmentation, logging and checkpoints, at the quick budget.

A checkpoint is written beside the next epoch. The processor time of that is counted in full, as if training waited.
"""

import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from benchmarks.networks import train_here
from benchmarks.timing import head, row
from medexp.tasks.echo import network as echo
from medexp.tasks.landmarks import network as landmarks
from medexp.tasks.segmentation import network as segmentation
from medexp.training.batches import Batches
from medexp.training.checkpoints import Checkpoints
from medexp.training.loop import _Epochs

_EPOCHS = 2
_RECIPES = {
    "ddh_xray": "dataset.phantom.images=40",
    "ddh_xray_improved": "dataset.phantom.images=40 model.pretrained=false",
    "teeth_cbct_improved": "dataset.phantom.patients=7 model.pretrained=false task.score_training=false",
    "echo_clas_improved": "dataset.phantom.patients=15 model.pretrained=false",
}


def run(options: Namespace) -> None:
    spent: dict[str, list[float]] = {}
    batches = Batches.__iter__

    def counted(kind: str, function: Callable[..., Any], clock: Callable[[], float] = time.perf_counter) -> Any:
        def call(*arguments: Any) -> Any:
            began, result = clock(), function(*arguments)
            spent.setdefault(kind, []).append(clock() - began)
            return result

        return call

    def each(own: Batches) -> Iterator[Any]:
        source = batches(own)
        return iter(lambda: counted("data", next)(source, None), None)

    head("Experiment", "An epoch", "Batches", "Augmentation", "Logging and checkpoint", "Together")
    with ExitStack() as patches:
        for owner, name, kind in (
            (landmarks, "jitter_points", "jitter"),
            (segmentation, "jitter", "jitter"),
            (echo, "jitter", "jitter"),
            (_Epochs, "on_train_epoch_end", "end"),
        ):
            patches.enter_context(patch.object(owner, name, counted(kind, getattr(owner, name))))
        patches.enter_context(
            patch.object(Checkpoints, "_write", counted("write", Checkpoints._write, time.thread_time))
        )
        patches.enter_context(patch.object(Batches, "__iter__", each))
        for name in (name for name in _RECIPES if name in (options.only or _RECIPES)):
            spent.clear()
            trained = train_here(f"+experiment={name}", f"trainer.max_epochs={_EPOCHS}", *_RECIPES[name].split())
            epoch = trained.metrics()["train/seconds"] / _EPOCHS
            means = Counter({kind: sum(seconds) / _EPOCHS for kind, seconds in spent.items()})
            parts = [means["data"], means["jitter"], spent["end"][0] + max(spent["write"])]  # the last saves less
            row(name, f"{epoch:.1f} s", *(f"{part / epoch:.1%}" for part in [*parts, sum(parts)]))
