"""What one run, or an ensemble, makes of an image: its points, and how sure it is of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from medexp.data.scan import Geometry
from medexp.tasks.landmarks.geometry import from_unit
from medexp.tasks.landmarks.metrics import distances

LEAST_CONFIDENCE = 0.7
"""Points that were covered up fell below this, and few others did."""
_MOST_DISAGREEMENT = 0.03
"""Of the image's longer side."""


@dataclass(frozen=True)
class Findings:
    points: np.ndarray
    """In the original image."""
    uncertainties: dict[str, np.ndarray]
    """For each point: its `confidence`, where all models give one, and an ensemble's `disagreement_px`."""
    doubts: dict[str, np.ndarray]
    """Each warning, with the points that it is for."""

    @classmethod
    def of(cls, votes: Sequence[np.ndarray], geometry: Geometry) -> Self:
        """The mean of what each `Locator` gave. Disagreement is their root mean square distance from it."""
        each = from_unit(np.array([vote[:, :2] for vote in votes]), geometry.size)
        points, uncertainties, doubts = each.mean(axis=0), {}, {}
        if all(vote.shape[1] > 2 for vote in votes):
            uncertainties["confidence"] = np.mean([vote[:, 2] for vote in votes], axis=0)
            doubts["is uncertain"] = uncertainties["confidence"] < LEAST_CONFIDENCE
        if len(votes) > 1:
            pixel = (1.0, geometry.aspect)
            apart = np.sqrt(np.mean([distances(points, one, pixel) ** 2 for one in each], axis=0))
            uncertainties["disagreement_px"] = apart
            doubts["differs between the runs"] = apart > _MOST_DISAGREEMENT * np.multiply(geometry.size, pixel).max()
        return cls(points, uncertainties, doubts)

    def columns(self, names: Sequence[str]) -> dict[str, float]:
        return {
            f"{name}_{kind}": float(value)
            for kind, values in self.uncertainties.items()
            for name, value in zip(names, values, strict=True)
        }

    def scores(self, visible: np.ndarray) -> dict[str, float]:
        """Means over the `visible` points, and the share of them that `predict` would flag."""
        each = self.uncertainties | ({"flagged": np.any([*self.doubts.values()], axis=0)} if self.doubts else {})
        return {kind: float(values[visible].mean()) for kind, values in each.items()}
