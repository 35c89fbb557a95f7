"""All cases' femurs and stresses as memory maps, which every split and model shares."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from medexp.console import map_with_bar
from medexp.data.cache import cached, new_array
from medexp.source import code_digest
from medexp.tasks.stress.meshes import read_points
from medexp.tasks.stress.reading import Load


class CachedLoads:
    def __init__(self, cases: Sequence[Load], cache_dir: Path) -> None:
        self._cases, self._rows = cases, {case: row for row, case in enumerate(cases)}
        key = [[(case.survey.femur, case.labels()) for case in cases], code_digest([__name__])]
        entry = cached(cache_dir, "loads", key, self._fill)
        self.femurs, self.stresses = (np.load(entry / f"{name}.npy", mmap_mode="r") for name in ("femurs", "stresses"))
        self.forces = np.array([case.entry.force_kn for case in cases])

    def rows(self, cases: Sequence[Load]) -> np.ndarray:
        return np.array([self._rows[case] for case in cases])

    def _fill(self, folder: Path) -> None:
        first, count = self._cases[0], len(self._cases)
        femurs = new_array(folder / "femurs.npy", np.float32, count, 3 * first.survey.points)
        stresses = new_array(folder / "stresses.npy", np.float64, count, len(first.cartilage.points))

        def store(case: Load) -> None:
            femurs[self._rows[case]], stresses[self._rows[case]] = (
                read_points(case.entry.femur).ravel(),
                case.stress_mpa(),
            )

        list(map_with_bar("Caching", store, self._cases))
        femurs.flush()
        stresses.flush()
