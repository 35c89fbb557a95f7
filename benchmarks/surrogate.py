"""The stress surrogate's prediction, a case in a batch, against a finite-element solve, both at the paper's size.

The solve is only that of the contact, with the layer already condensed. Both have their inputs in memory and
one thread, on which a solve is fastest.
"""

import time
from argparse import Namespace
from pathlib import Path
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.timing import head, medexp, ratio, row
from medexp.runs.folder import RunFolder
from medexp.runs.opening import open_task
from medexp.tasks.stress.network import Surrogate
from medexp.tasks.stress.phantom import hip

_BATCH, _SOLVES = 256, 10


def run(options: Namespace) -> None:
    words = ["+experiment=hip_stress", "budget=paper", "dataset.phantom.cases=100", "trainer.max_epochs=1"]
    trained = RunFolder(Path(medexp("train", *words).last_line))
    with threadpool_limits(1):
        _compare(trained, options)


def _compare(run: RunFolder, options: Namespace) -> None:
    rng = np.random.default_rng(1)
    config = open_task(run, [], trust=False).config
    surrogate, phantom = Surrogate(config, run), config.dataset.phantom
    layer, femur = hip.cartilage(*phantom["nodes"]), hip.femur(phantom["femur_points"])
    stances = [hip.stance(rng) for _ in range(_BATCH)]
    femurs = np.array([(femur @ pose.as_matrix().T).ravel() for pose, _ in stances], np.float32)
    forces_kn, solves, predictions = np.array([force / 1000 for _, force in stances]), [], []
    for _ in range(options.trials):
        began = time.perf_counter()
        for pose, force in stances[:_SOLVES]:
            layer.press(hip.gaps(layer, pose), force)
        solves.append((time.perf_counter() - began) / _SOLVES)
        began = time.perf_counter()
        surrogate.predict(femurs, forces_kn)
        predictions.append((time.perf_counter() - began) / _BATCH)
    head("A solve", "A prediction", "Ratio")
    row(f"{1000 * median(solves):.0f} ms", f"{1e6 * median(predictions):.0f} µs", ratio(solves, predictions))
