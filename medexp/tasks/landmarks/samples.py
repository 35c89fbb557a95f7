"""The cached arrays that networks train on: each case preprocessed once, and its augmented copies.

Entries cover all cases and do not depend on the model, the fold, the split or `seed`, so every run on a
data set shares them. Each pipeline has its own, so `simple` also serves the options that build on it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from medexp.config.targets import targets_in
from medexp.console import map_with_bar, progress_bar
from medexp.data.cache import cached, new_array
from medexp.data.images import read_image
from medexp.errors import UserError
from medexp.files import digest
from medexp.source import code_digest
from medexp.tasks.landmarks.config import LandmarksConfig, Pipeline
from medexp.tasks.landmarks.geometry import from_unit, to_unit
from medexp.tasks.landmarks.preprocessing import preprocess
from medexp.tasks.landmarks.reading import LandmarkCase
from medexp.training.batches import Samples


class CachedSamples:
    """Images (n, size, size) in 8 bits, with points (n, k, 2) in the unit frame."""

    def __init__(self, cases: Sequence[LandmarkCase], config: LandmarksConfig) -> None:
        self._cases, self._config = cases, config
        self._rows = {case.name: row for row, case in enumerate(cases)}
        self._key = [[case.digest for case in cases], config.task.image.model_dump(), code_digest([__name__])]
        self._images = np.load(self._entry("images", [], self._preprocess) / "images.npy", mmap_mode="r")
        self._points = np.array([case.unit_points for case in cases], dtype=np.float32)

    def originals(self, cases: Sequence[LandmarkCase]) -> Samples:
        return Samples((self._images, self._points), np.array([self._rows[case.name] for case in cases]))

    def images(self, cases: Sequence[LandmarkCase]) -> list[np.ndarray]:
        return [self._images[self._rows[case.name]] for case in cases]

    def with_copies(self, cases: Sequence[LandmarkCase]) -> list[Samples]:
        """The paper's training set: the originals, and a fixed number of copies of each from every pipeline."""
        parts = [self.originals(cases)]
        for name, pipeline in sorted(self._config.copies.pipelines.items()):
            if pipeline.copies:
                key = [_key_of(pipeline), self._config.copies.seed, self._points.tolist(), self._mirror_order()]
                entry = self._entry("copies", key, partial(self._augment, name, pipeline))
                arrays = np.load(entry / "images.npy", mmap_mode="r"), np.load(entry / "points.npy")
                rows = parts[0].rows[:, None] * pipeline.copies + np.arange(pipeline.copies)
                parts.append(Samples(arrays, rows.ravel()))
        return parts

    def _entry(self, kind: str, key: object, fill: Callable[[Path], None]) -> Path:
        return cached(self._config.cache_dir, kind, [self._key, key], fill)

    def _mirror_order(self) -> list[int] | None:
        return mirror_order(self._cases[0].point_names, self._config.dataset.pairs)

    def _preprocess(self, folder: Path) -> None:
        def load(case: LandmarkCase) -> np.ndarray:
            return preprocess(read_image(case.path, case.frame), self._config.task.image)

        size = self._config.task.image.size
        images = new_array(folder / "images.npy", np.uint8, len(self._cases), size, size)
        for row, image in enumerate(map_with_bar("Preprocessing", load, self._cases)):
            images[row] = image
        images.flush()

    def _augment(self, name: str, pipeline: Pipeline, folder: Path) -> None:
        from medexp.tasks.landmarks.augmentation import Augmenter

        augmenter = Augmenter(name, pipeline, self._mirror_order())
        total, size = len(self._cases) * pipeline.copies, self._config.task.image.size
        images = new_array(folder / "images.npy", np.uint8, total, size, size)
        points = np.empty((total, *self._points.shape[1:]), np.float32)
        stream = int(digest([self._config.copies.seed, pipeline.transforms]), 16)
        with progress_bar(f"Augmenting ({name})", total) as advance:
            for row, (case, copy) in enumerate((c, n) for c in self._cases for n in range(pipeline.copies)):
                original = np.array(self._images[self._rows[case.name]]), from_unit(case.unit_points, size)
                try:
                    images[row], moved = augmenter.draw(*original, seed=[stream, int(case.digest, 16), copy])
                except UserError as error:
                    raise UserError(f"{case.name}: {error}") from None
                points[row] = to_unit(moved, size)
                advance()
        images.flush()
        np.save(folder / "points.npy", points)


def verify_pipelines(config: LandmarksConfig, names: Sequence[str]) -> None:
    """One that has passed is remembered, as an empty entry: albumentations is then not even imported."""
    order, size = mirror_order(names, config.dataset.pairs), config.task.image.size

    def verify(name: str, pipeline: Pipeline, _: Path) -> None:
        from medexp.tasks.landmarks.augmentation import Augmenter

        Augmenter(name, pipeline, order).verify(size)

    for name, pipeline in config.copies.pipelines.items():
        key = [_key_of(pipeline), order, size, code_digest([__name__])]
        cached(config.cache_dir, "pipelines", key, partial(verify, name, pipeline))


def _key_of(pipeline: Pipeline) -> object:
    return [spec := pipeline.model_dump(), code_digest(targets_in(spec)), version("albumentations")]


def mirror_order(names: Sequence[str], pairs: Sequence[tuple[str, str]] | None) -> list[int] | None:
    """For each point, the one that takes its name in a mirrored image."""
    if pairs is None:
        return None
    partner = dict(pairs) | {second: first for first, second in pairs}
    return [names.index(partner.get(name, name)) for name in names]
