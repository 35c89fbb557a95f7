"""Mapping every lung pixel of a 512×512 slice, against a loop over its windows with scikit-image.

The loop is timed on a sample of the windows, and scaled to all of them. It does no filtering or classifying, and has
one thread, where medexp has one for each core.
"""

import time
from argparse import Namespace
from statistics import median

import numpy as np

from benchmarks.plain.features import features, gradients_of
from benchmarks.timing import head, ratio, row
from medexp.models.gaussian_bayes import GaussianBayes
from medexp.tasks.texture.classifier import Classifier, Learnt
from medexp.tasks.texture.config import Features
from medexp.tasks.texture.features import Filtered
from medexp.tasks.texture.maps import map_slice
from medexp.tasks.texture.phantom import COUNTS, Chest

_SIZE, _WINDOWS = 64, 500


def run(options: Namespace) -> None:
    rng = np.random.default_rng(1)
    learnt = Learnt(list(COUNTS), _SIZE, [], [0] * 13, [1] * 13, {})
    bayes = GaussianBayes().fit(rng.normal(size=(200, 13)), np.arange(200) % len(COUNTS))
    members = [(Features(), Classifier(learnt, bayes, list(range(13))))]
    head("Slice", "Lung pixels", "medexp", "Loop", "Ratio")
    for label in COUNTS:
        chest = Chest.of(label, rng)
        hu, spacing = chest.slice()[0], (chest.spacing_mm, chest.spacing_mm)
        pixels, image = np.argwhere(map_slice(hu, spacing, members).labels), Filtered(hu, Features())  # warms up
        planes = image.hu, image.mask, gradients_of(image.hu, image.mask)
        ours, theirs = [], []
        for _ in range(options.trials):
            began = time.perf_counter()
            map_slice(hu, spacing, members)
            ours.append(time.perf_counter() - began)
            corners, began = rng.choice(pixels, _WINDOWS) - _SIZE // 2, time.perf_counter()
            for y, x in corners:
                features(*(p[max(y, 0) : y + _SIZE, max(x, 0) : x + _SIZE] for p in planes))
            theirs.append((time.perf_counter() - began) * len(pixels) / _WINDOWS)
        row(label, f"{len(pixels):,}", f"{median(ours):.2f} s", f"{median(theirs):.0f} s", ratio(theirs, ours))
