"""Classification of every lung pixel of a slice, each from its own window."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from medexp.tasks.texture.classifier import Classifier, majority
from medexp.tasks.texture.config import Features
from medexp.tasks.texture.features import find_regions
from medexp.tasks.texture.lungs import Selection, select_slice_lungs
from medexp.tasks.texture.resampling import ResampledSlice, choose_spacing


class Map(NamedTuple):
    labels: np.ndarray
    """0 outside the lungs, and otherwise the class's index in `Learnt.classes` plus 1."""
    lung_shares: np.ndarray
    """For each lung pixel: how much of its window is in the mask."""
    dissent: float
    """The sum over lung pixels of the share of an ensemble that votes for another class."""


def map_slice(
    hu: np.ndarray,
    spacing_mm: tuple[float, float] | None,
    members: Sequence[tuple[Features, Classifier]],
    selection: Selection | None = None,
) -> Map:
    """Return the majority vote of `members` for the axial slice `hu`. The first member's filter finds the regions.

    `selection` says which regions are lung, where adjacent slices took part in that decision.
    """
    region_map = find_regions(hu, members[0][0], spacing_mm)
    lungs, excluded = (selection or select_slice_lungs(region_map)).create_masks(region_map)
    ys, xs = np.nonzero(lungs)
    keys = [(config, choose_spacing(spacing_mm, one.learnt.pixel_mm), one.learnt.roi_size) for config, one in members]
    windows = {
        (config, target_mm, size): ResampledSlice(hu, excluded, config, spacing_mm, target_mm).compute_features(
            ys, xs, size
        )
        for config, target_mm, size in dict.fromkeys(keys)
    }
    votes = np.array([one.predict(windows[key][0]) for key, (_, one) in zip(keys, members, strict=True)])
    chosen, against = majority(votes)
    labels = np.zeros(hu.shape, np.uint8)
    labels[ys, xs] = 1 + chosen
    return Map(labels, windows[keys[0]][1], float(against.sum()))
