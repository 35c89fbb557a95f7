"""`coders.npz`: all that a run has fitted beside its network, and the range of what it was fitted on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from medexp.errors import UserError
from medexp.files import replacing
from medexp.runs.folder import RunFolder
from medexp.tasks.stress.coding import StressCode
from medexp.tasks.stress.meshes import Cartilage
from medexp.tasks.stress.shapes import ShapeCode

_FAR = 0.25
"""Of the training range, beyond either of its ends."""
_LEAST_MOVE = 0.05
"""Of the femurs' range along their first component."""
_MAX_SIZE_RATIO = 2.0
"""Between a femur's radius and that of the training femurs. Length units differ by at least 2.54."""
_MAX_EXCESS_MISFIT = 0.1
"""A misfit beyond twice the largest in training, as a fraction of the femur's radius."""
_MAX_UNIT_RATIO = 100.0
"""Between a force or stress and its size in training. The supported units differ by at least 1,000."""


def _compute_radius(femur: np.ndarray) -> float:
    """Return the root mean square distance of a flattened `femur`'s points from their centroid."""
    return float(np.sqrt(femur.reshape(-1, 3).var(axis=0).sum()))


@dataclass(frozen=True)
class Coders:
    shape: ShapeCode
    stress: StressCode | None
    cartilage: Cartilage
    mean_field: np.ndarray
    ranges: np.ndarray
    """(2, code + 4): the least and the most of the shape code, the force and the femur's misfit."""

    def traits(self, femurs: np.ndarray, forces_kn: np.ndarray) -> np.ndarray:
        return np.column_stack([self.shape.encode(femurs), forces_kn, self.shape.misfit(femurs)])

    @cached_property
    def _size(self) -> float:
        return _compute_radius(self.shape.mean)

    def find_input_problems(self, femur: np.ndarray, traits: np.ndarray) -> list[str]:
        """Return the reasons why no prediction is valid for one flattened `femur` and its row of `traits`."""
        problems = []
        # The mean of rotated femurs is smaller than each of them, by at most their variance about it.
        variance = np.square(np.nan_to_num(self.shape.scales, posinf=0)).sum() / (femur.size // 3)
        radius, max_radius = _compute_radius(femur), np.sqrt(self._size**2 + variance + self.ranges[1, -1] ** 2)
        if not self._size / _MAX_SIZE_RATIO < radius < max_radius * _MAX_SIZE_RATIO:
            problems.append(
                f"the femur's radius is {radius:.3g}, but about {self._size:.3g} in training; use that unit"
            )
        elif traits[-1] > 2 * self.ranges[1, -1] + _MAX_EXCESS_MISFIT * self._size:
            problems.append("the femur is unlike any in training; give it in their frame and point order")
        force_kn, (low_kn, high_kn) = traits[-4:-1], self.ranges[:, -4:-1]
        size_kn, max_kn = np.abs(force_kn).max(), np.abs([low_kn, high_kn]).max()
        is_outside_range = ((force_kn < low_kn) | (force_kn > high_kn)).any()
        if is_outside_range and size_kn and not max_kn / _MAX_UNIT_RATIO < size_kn < max_kn * _MAX_UNIT_RATIO:
            problems.append(
                f"the force is read as {size_kn:.3g} kN, and training had up to {max_kn:.3g} kN; "
                "give its unit as dataset.force_unit=N or kN"
            )
        return problems

    def check_stress_unit(self, median_peak_mpa: float, unit: str) -> None:
        """Reject labels, read in `unit`, whose `median_peak_mpa` is on another scale than the training stresses."""
        training_peak_mpa = np.abs(self.mean_field).max()
        if not 1 / _MAX_UNIT_RATIO < median_peak_mpa / training_peak_mpa < _MAX_UNIT_RATIO:
            raise UserError(
                f"With dataset.stress_unit={unit}, the median peak stress is {median_peak_mpa:.3g} MPa, but the mean "
                f"training field peaks at {training_peak_mpa:.3g} MPa. Give the unit of this data: MPa, kPa or Pa."
            )

    def doubts(self, traits: np.ndarray) -> list[str]:
        """Of one case. A force of NaN is not judged."""
        low, high = self.ranges
        margins = _FAR * (high - low) + 1e-6
        # A minor component is a product of major ones, with long tails, and moves the bone little.
        slack = _LEAST_MOVE * (high - low)[0] * np.nan_to_num(self.shape.scales[0], posinf=0) / self.shape.scales
        margins[:-4] = np.maximum(margins[:-4], slack)
        is_far = (traits < low - margins) | (traits > high + margins)
        doubts = ["the femur's pose or shape is far outside the training range"] * bool(is_far[:-4].any())
        doubts += ["the force is far outside the training range"] * bool(is_far[-4:-1].any())
        is_alien = traits[-1] > 2 * high[-1] + 1e-3 * self._size
        return doubts + ["the femur is unlike any in training: is it in the same frame, unit and order?"] * bool(
            is_alien
        )

    def save(self, run: RunFolder) -> None:
        arrays = {
            **self.shape._asdict(),
            **(self.stress._asdict() if self.stress else {}),
            "points": self.cartilage.points,
        }
        arrays |= {f"cells/{kind}": cells for kind, cells in self.cartilage.cells.items()}
        with replacing(run.path / "coders.npz") as draft, draft.open("wb") as file:
            np.savez(file, mean_field=self.mean_field, ranges=self.ranges, **arrays)

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        try:
            with np.load(run.path / "coders.npz", allow_pickle=False) as file:
                cells = {name.removeprefix("cells/"): file[name] for name in file if name.startswith("cells/")}
                shape = ShapeCode(*(file[name] for name in ShapeCode._fields))
                stress = StressCode(*(file[name] for name in StressCode._fields)) if "decoder" in file else None
                return cls(shape, stress, Cartilage(file["points"], cells), file["mean_field"], file["ranges"])
        except Exception as error:
            raise UserError(f"{run.path / 'coders.npz'} is damaged: {error!s:.200}") from None
