"""What a set of points means: its angles, its grade, and which arrangements are impossible."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import ClassVar

import numpy as np

from medexp.config.targets import build
from medexp.errors import UserError, some
from medexp.tasks.landmarks.config import LandmarksDataset
from medexp.tasks.landmarks.geometry import angle_deg, cross

Points = Mapping[str, np.ndarray]
"""By name, on a grid of square pixels; NaN where not visible."""
Segment = tuple[np.ndarray, np.ndarray]

_STEEPEST_ROOF_DEG = 90
_LEVEL_ROOF_DEG = 5
"""A roof that is nearly level may be labelled as sloping a little the wrong way."""


def on_square_grid(names: Sequence[str], points_px: np.ndarray, aspect: float) -> Points:
    return dict(zip(names, points_px * (1, aspect), strict=True))


class Anatomy:
    """Points without a meaning. `dataset.anatomy` names a subclass, which may be the user's own."""

    points: ClassVar[tuple[str, ...]] = ()

    def angles(self, at: Points) -> dict[str, float]:
        """In degrees; NaN where a point is missing."""
        return {}

    def grades(self, angles: Mapping[str, float]) -> dict[str, str | None]:
        return {}

    def lines(self, at: Points) -> list[Segment]:
        """The lines that the angles lie between, for overlays."""
        return []

    def faults(self, at: Points) -> list[str]:
        """Why these cannot be the points that they are named as. Refuses a label, and flags a prediction."""
        pairs = combinations(self.points, 2)
        return [f"{a} and {b} are the same point" for a, b in pairs if at[a].tolist() == at[b].tolist()]


class Pelvis(Anatomy):
    """An infant's pelvis from the front, with the patient's right on the image's left."""

    points = ("right_outer", "right_inner", "left_inner", "left_outer")

    def angles(self, at: Points) -> dict[str, float]:
        """The acetabular index: each roof against Hilgenreiner's line, which joins the inner points."""
        to_left = at["left_inner"] - at["right_inner"]
        return {
            "right_acetabular_index": angle_deg(-to_left, at["right_outer"] - at["right_inner"]),
            "left_acetabular_index": angle_deg(to_left, at["left_outer"] - at["left_inner"]),
        }

    def lines(self, at: Points) -> list[Segment]:
        roofs = [_longer(at[f"{side}_inner"], at[f"{side}_outer"], 0, 0.6) for side in ("right", "left")]
        return [_longer(at["right_inner"], at["left_inner"], 0.4, 0.4), *roofs]

    def faults(self, at: Points) -> list[str]:
        x = {name: at[name][0] for name in self.points}
        rights, lefts = self.points[:2], self.points[2:]
        if any(x[right] > x[left] for right in rights for left in lefts):
            width, height = (np.nanmax(axis) - np.nanmin(axis) for axis in np.array([at[n] for n in self.points]).T)
            if height > width:
                return ["the pelvis lies on its side; x is the column and y the row, so they may be swapped"]
            return ["the sides are the wrong way round: right_* is the patient's right, on the image's left"]
        faults, to_left = super().faults(at), at["left_inner"] - at["right_inner"]
        for (side, outward), angle in zip((("right", -1), ("left", 1)), self.angles(at).values(), strict=True):
            roof = at[f"{side}_outer"] - at[f"{side}_inner"]
            # The angle decides where both inner points are there, because it holds for a tilted pelvis too.
            if angle > _STEEPEST_ROOF_DEG or (np.isnan(angle) and outward * roof[0] < 0):
                faults.append(f"{side}_outer is nearer the midline than {side}_inner")
            elif angle > _LEVEL_ROOF_DEG and cross(to_left, roof) > 0:
                faults.append(f"{side}_outer is below the inner points; the head must be up, and y count from the top")
        return faults


class GrafPlane(Anatomy):
    """An infant's hip in Graf's coronal ultrasound plane."""

    points = ("ilium", "bony_rim", "lower_limb", "labrum")

    def angles(self, at: Points) -> dict[str, float]:
        """From the baseline to the bony roof (α) and to the cartilage roof (β)."""
        baseline = at["bony_rim"] - at["ilium"]
        return {
            "alpha": angle_deg(baseline, at["lower_limb"] - at["bony_rim"]),
            "beta": angle_deg(baseline, at["labrum"] - at["bony_rim"]),
        }

    def grades(self, angles: Mapping[str, float]) -> dict[str, str | None]:
        return {"graf_type": graf_type(angles["alpha"], angles["beta"])}

    def lines(self, at: Points) -> list[Segment]:
        roofs = [_longer(at["bony_rim"], at[end], 0, 0.6) for end in ("lower_limb", "labrum")]
        return [_longer(at["ilium"], at["bony_rim"], 0.4, 1.2), *roofs]

    def faults(self, at: Points) -> list[str]:
        baseline, faults = at["bony_rim"] - at["ilium"], super().faults(at)
        if (alpha := self.angles(at)["alpha"]) > _STEEPEST_ROOF_DEG:
            faults.append(f"α is {alpha:.0f}°, which no hip has: ilium must be on the wing, before bony_rim")
        if cross(baseline, at["lower_limb"] - at["bony_rim"]) * cross(baseline, at["labrum"] - at["bony_rim"]) > 0:
            faults.append("lower_limb and labrum are on the same side of the baseline")
        return faults


def graf_type(alpha_deg: float, beta_deg: float) -> str | None:
    """Angles alone do not tell IIa from IIb (that takes the age) or III from IV (the perichondrium)."""
    if alpha_deg > _STEEPEST_ROOF_DEG:
        return None
    if alpha_deg >= 60:
        return "I"
    if alpha_deg >= 50:
        return "IIa/b"
    if alpha_deg < 43:
        return "III/IV"
    if np.isnan(alpha_deg) or np.isnan(beta_deg):
        return None
    return "IIc" if beta_deg <= 77 else "D"


def anatomy_of(config: LandmarksDataset) -> Anatomy:
    anatomy: Anatomy = build(config.anatomy) if config.anatomy else Anatomy()
    if missing := [name for name in anatomy.points if name not in (config.points or [])]:
        raise UserError(
            f"dataset.points lacks {some(missing)}, which its angles need. Map your own names with "
            "dataset.names.POINT=YOURS, or use dataset=landmarks for any points without angles."
        )
    return anatomy


def _longer(start: np.ndarray, end: np.ndarray, before: float, after: float) -> Segment:
    return start - before * (end - start), end + after * (end - start)
