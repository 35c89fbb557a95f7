"""The cached slices that networks train on. They are memory maps, filled a volume at a time, so any size works."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from medexp.console import map_with_bar
from medexp.data.cache import cached, new_array
from medexp.masks.resizing import squared
from medexp.source import code_digest
from medexp.tasks.segmentation.config import SegmentationConfig
from medexp.tasks.segmentation.preprocessing import to_grey, to_input
from medexp.tasks.segmentation.reading import MaskCase, by_pair
from medexp.tasks.segmentation.threshold import histogram
from medexp.training.batches import Samples

_ARRAYS = ("images", "labels", "histograms")


class CachedSlices:
    """Grey values (slices, channels, size, size) and labels of all cases, shared by every model, fold and seed."""

    def __init__(self, cases: Sequence[MaskCase], config: SegmentationConfig) -> None:
        self._cases, self._config = cases, config
        self._numbers = {case.name: number for number, case in enumerate(cases)}
        self._starts = np.cumsum([0, *(case.n_slices for case in cases)])
        key = [[(case.digest, case.labels()) for case in cases], config.task.image.model_dump(), config.dataset.window]
        entry = cached(config.cache_dir, "slices", [key, code_digest([__name__])], self._fill)
        self._images, self._labels, self._histograms = (np.load(entry / f"{n}.npy", mmap_mode="r") for n in _ARRAYS)

    def samples(self, cases: Sequence[MaskCase]) -> Samples:
        """In a fixed shuffle: the IoU loss is over a batch, and neighbouring slices are often all empty."""
        rows = np.concatenate([np.arange(self._starts[n], self._starts[n + 1]) for n in self._numbers_of(cases)])
        return Samples((self._images, self._labels), np.random.default_rng(0).permutation(rows))

    def histogram(self, cases: Sequence[MaskCase]) -> np.ndarray:
        """(labels, 256), at the images' own resolution."""
        return np.asarray(sum(self._histograms[number] for number in self._numbers_of(cases)))

    def _numbers_of(self, cases: Sequence[MaskCase]) -> list[int]:
        return [self._numbers[case.name] for case in cases]

    def _fill(self, folder: Path) -> None:
        steps, n_labels = self._config.task.image, len(self._cases[0].pair.classes.names) + 1
        count, size = int(self._starts[-1]), steps.size
        images = new_array(folder / "images.npy", np.uint8, count, steps.channels, size, size)
        labels = new_array(folder / "labels.npy", np.uint8, count, size, size)
        histograms = new_array(folder / "histograms.npy", np.int64, len(self._cases), n_labels, 256)

        def store(cases: list[MaskCase]) -> None:
            stack, truth = cases[0].pair.load()
            grey = to_grey(stack.voxels, self._config.dataset.window)
            for case, number in zip(cases, self._numbers_of(cases), strict=True):
                rows = slice(*self._starts[number : number + 2])
                images[rows] = to_input(grey, case.slices, steps)
                labels[rows] = squared(truth[case.slices], size, labels=True)
                histograms[number] = histogram(grey[case.slices], truth[case.slices], n_labels)

        list(map_with_bar("Preprocessing", store, by_pair(self._cases)))
        for array in (images, labels, histograms):
            array.flush()
