"""Where a volume's voxels lie in the patient, and turning a volume without resampling it.

Arrays are (slices, rows, columns). Positions are DICOM's and ITK's: x to the patient's left, y to the back, z up.
"""

from dataclasses import dataclass, replace
from itertools import permutations, product
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from nibabel import Nifti1Header

Plane = Literal["axial", "coronal", "sagittal"]
Shape = tuple[int, ...]

_UPRIGHT: dict[Plane, np.ndarray] = {
    "axial": np.array([[0, 0, 1], [0, 1, 0], [1, 0, 0]]),
    "coronal": np.array([[0, 1, 0], [0, 0, -1], [1, 0, 0]]),
    "sagittal": np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]),
}
"""The way that slices, rows and columns run in each plane, as a radiologist sees it."""
_THICK = 1.5
"""Slices count as thick where they are this many times as far apart as the pixels in them."""


class Turn(NamedTuple):
    """A new order of an array's axes, and those of the new axes that are then reversed."""

    order: tuple[int, ...] = (0, 1, 2)
    flipped: tuple[int, ...] = ()

    def apply(self, array: np.ndarray) -> np.ndarray:
        return np.flip(array.transpose(self.order), self.flipped)

    def undo(self, array: np.ndarray) -> np.ndarray:
        return np.flip(array, self.flipped).transpose(np.argsort(self.order))


@dataclass(frozen=True, eq=False)
class Placement:
    origin: np.ndarray
    """The centre of the first voxel."""
    steps: np.ndarray
    """(3, 3): the vectors to the next slice, row and column."""
    in_mm: bool = True
    """Otherwise the lengths of the steps are a filler."""
    axes: int = 3
    """2 for a file that has no third axis at all."""
    alternative: "Placement | None" = None
    """The other transform of a NIfTI file that has both a qform and a sform. A mask of this image may use either."""
    nifti_header: "Nifti1Header | None" = None
    """The header of the NIfTI file that this was read from, whose transforms are copied to written masks."""

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.steps, axis=1)

    @property
    def directions(self) -> np.ndarray:
        return self.steps / self.spacing[:, None]

    @property
    def is_sheared(self) -> bool:
        return not np.allclose(self.directions @ self.directions.T, np.eye(3), atol=1e-4)

    @property
    def is_axis_aligned(self) -> bool:
        return np.count_nonzero(np.abs(self.directions) > 1e-4) == 3

    def positions(self, indices: np.ndarray) -> np.ndarray:
        return self.origin + indices @ self.steps

    def corners(self, shape: Shape) -> np.ndarray:
        return self.positions(np.array(list(product(*((0, length - 1) for length in shape)))))

    def turned(self, turn: Turn, shape: Shape) -> "Placement":
        """That of `turn.apply(array)`, where this is the placement of an array of `shape`."""
        steps, origin = self.steps[list(turn.order)], self.origin
        for axis in turn.flipped:
            origin = origin + (shape[turn.order[axis]] - 1) * steps[axis]
            steps[axis] *= -1
        alternative = self.alternative and self.alternative.turned(turn, shape)
        return replace(self, origin=origin, steps=steps, alternative=alternative)

    def turn_towards(self, directions: np.ndarray, slice_axis: int | None = None) -> Turn:
        """The turn after which the axes run most nearly along `directions`."""
        cosines = directions @ self.directions.T
        orders = (order for order in permutations(range(3)) if slice_axis in (None, order[0]))
        order = max(orders, key=lambda order: np.abs(cosines[range(3), order]).sum())
        return Turn(order, tuple(axis for axis in range(3) if cosines[axis, order[axis]] < 0))

    def upright(self, plane: Plane | Literal["auto"]) -> tuple[Turn, Plane]:
        """The turn to slices in the nearest stored plane. `auto` keeps thick slices whole, and is otherwise axial."""
        _, middle, coarse = np.argsort(self.spacing)
        if plane == "auto" and self.spacing[coarse] >= _THICK * self.spacing[middle]:
            plane = max(_UPRIGHT, key=lambda name: abs(_UPRIGHT[name][0] @ self.steps[coarse]))
            return self.turn_towards(_UPRIGHT[plane], int(coarse)), plane
        plane = "axial" if plane == "auto" else plane
        return self.turn_towards(_UPRIGHT[plane]), plane


UNPLACED = Placement(np.zeros(3), _UPRIGHT["axial"].astype(float), in_mm=False)
