"""A data set of our own: what its three points mean, and a phantom of it."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from medexp.tasks.landmarks.anatomy import Anatomy, Points, Segment
from medexp.tasks.landmarks.geometry import angle_deg

_SIDE = 128


class Arm(Anatomy):
    points = ("shoulder", "elbow", "wrist")

    def angles(self, at: Points) -> dict[str, float]:
        return {"flexion": angle_deg(at["elbow"] - at["shoulder"], at["wrist"] - at["elbow"])}

    def lines(self, at: Points) -> list[Segment]:
        return [(at["shoulder"], at["elbow"]), (at["elbow"], at["wrist"])]


def write_phantom(folder: Path, images: int, seed: int) -> None:
    """Arms in noise, in the layout that real ones would have: PNG files and a `landmarks.csv`."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(images):
        tilt, flexion = np.radians([rng.uniform(-20, 20), rng.uniform(10, 130)])
        upper, lower = (rng.uniform(32, 44) * np.array([np.sin(a), np.cos(a)]) for a in (tilt, tilt + flexion))
        shoulder, elbow, wrist = np.rint(rng.uniform(50, 70, 2) + [-upper, [0, 0], lower]).astype(int).tolist()
        pixels = np.zeros((_SIDE, _SIDE), np.uint8)
        cv2.line(pixels, shoulder, elbow, [140], 11)
        cv2.line(pixels, elbow, wrist, [110], 7)
        cv2.imwrite(str(folder / f"{number}.png"), pixels + rng.integers(0, 100, pixels.shape, np.uint8))
        rows.append([f"{number}.png", f"arm{seed}-{number}", *shoulder, *elbow, *wrist])
    columns = ["image", "subject", *(f"{point}_{axis}" for point in Arm.points for axis in "xy")]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "landmarks.csv", index=False)
