"""The cached clips that networks train on. They hold no label but those of ED and ES."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from medexp.console import map_with_bar
from medexp.data.cache import cached, new_array
from medexp.masks.resizing import squared
from medexp.source import code_digest
from medexp.tasks.echo.preprocessing import spread, to_input
from medexp.tasks.echo.reading import EchoCase, View, views_of
from medexp.training.batches import Samples


class CachedClips:
    """A clip for each view of all cases, as memory maps that every model, fold and seed shares."""

    def __init__(self, cases: Sequence[EchoCase], frames: int, size: int, cache_dir: Path) -> None:
        self._rows = {view: row for row, view in enumerate(views_of(cases))}
        self._frames, self._size = frames, size
        key = [[view.survey.content for view in self._rows], frames, size, code_digest([__name__])]
        entry = cached(cache_dir, "clips", key, self._fill)
        self._arrays = tuple(np.load(entry / f"{name}.npy", mmap_mode="r") for name in ("clips", "labels"))

    def samples(self, cases: Sequence[EchoCase]) -> Samples:
        return Samples(self._arrays, np.array([self._rows[view] for view in views_of(cases)]))

    def get_clips(self, cases: Sequence[EchoCase], limit: int) -> np.ndarray:
        """Return the clips (views, frames, size, size) of the first `limit` views of `cases`."""
        return np.asarray(self._arrays[0][[self._rows[view] for view in views_of(cases)[:limit]]])

    def _fill(self, folder: Path) -> None:
        clips, labels = (
            new_array(folder / f"{name}.npy", np.uint8, len(self._rows), count, self._size, self._size)
            for name, count in (("clips", self._frames), ("labels", 2))
        )

        def store(view: View) -> None:
            clip, row = view.load(middle_labels=False), self._rows[view]
            clips[row] = to_input(clip.frames[spread(len(clip.frames), self._frames)], self._size)
            labels[row] = squared(clip.ends, self._size, labels=True)

        list(map_with_bar("Preprocessing", store, list(self._rows)))
        clips.flush()
        labels.flush()
