"""Drawing shapes that are given in millimetres, and writing a phantom's files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from medexp.console import map_with_bar
from medexp.data.phantoms import subject_numbers, write_dicom
from medexp.runs.tables import write_table

_FRACTION_BITS = 4


@dataclass(frozen=True)
class View:
    """How the anatomy's millimetres fall on an image's pixels."""

    shape: tuple[int, int]
    matrix: np.ndarray

    @classmethod
    def posed(cls, shape: tuple[int, int], origin_px: ArrayLike, angle_deg: float, px_per_mm: ArrayLike) -> "View":
        linear = cv2.getRotationMatrix2D((0, 0), angle_deg, 1)[:, :2] * np.asarray(px_per_mm)
        return cls(shape, np.column_stack([linear, origin_px]))

    def pixels(self, points_mm: ArrayLike) -> np.ndarray:
        return np.asarray(np.asarray(points_mm) @ self.matrix[:, :2].T + self.matrix[:, 2])

    def fill(self, *outlines_mm: np.ndarray, blur_mm: float = 0.0) -> np.ndarray:
        """How much of each pixel the outlines cover."""
        canvas = np.zeros(self.shape, np.uint8)
        for outline in outlines_mm:
            cv2.fillPoly(canvas, [self._fixed(outline)], 255, cv2.LINE_AA, _FRACTION_BITS)
        return self.blur(canvas / np.float32(255), blur_mm)

    def stroke(self, *paths_mm: np.ndarray, width_mm: float) -> np.ndarray:
        """Soft lines of about this width, whose peak is near 1."""
        canvas = np.zeros(self.shape, np.uint8)
        width_px = max(1, round(width_mm * self._px_per_mm))
        cv2.polylines(
            canvas, [self._fixed(path) for path in paths_mm], False, 255, width_px, cv2.LINE_AA, _FRACTION_BITS
        )
        return self.blur(canvas / np.float32(255), width_mm / 4)

    def blur(self, image: np.ndarray, sigma_mm: float) -> np.ndarray:
        return cv2.GaussianBlur(image, (0, 0), sigma_mm * self._px_per_mm) if sigma_mm else image

    @property
    def _px_per_mm(self) -> float:
        return float(np.sqrt(abs(np.linalg.det(self.matrix[:, :2]))))

    def _fixed(self, points_mm: np.ndarray) -> np.ndarray:
        return np.rint(self.pixels(points_mm) * 2**_FRACTION_BITS).astype(np.int32)


def curve(points: ArrayLike, closed: bool = False) -> np.ndarray:
    """A polygon with its corners rounded by Chaikin's method. An open one keeps its two ends."""
    line = np.asarray(points, dtype=float)
    for _ in range(3):
        starts, ends = (line, np.roll(line, -1, axis=0)) if closed else (line[:-1], line[1:])
        cut = np.stack([0.75 * starts + 0.25 * ends, 0.25 * starts + 0.75 * ends], axis=1).reshape(-1, 2)
        line = cut if closed else np.vstack([line[0], cut, line[-1]])
    return line


def ellipse(centre: ArrayLike, radii: ArrayLike, start_deg: float = 0, stop_deg: float = 360) -> np.ndarray:
    angles = np.radians(np.linspace(start_deg, stop_deg, 40))
    return np.asarray(np.asarray(centre) + np.asarray(radii) * np.column_stack([np.cos(angles), np.sin(angles)]))


def towards(angle_deg: float) -> np.ndarray:
    """A unit step at this angle from the x axis; positive angles point down the image."""
    return np.array([np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))])


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray
    spacing_mm: float
    points_px: Mapping[str, np.ndarray]


def write_phantom(
    folder: Path,
    draw: Callable[[np.random.Generator, np.random.Generator], Picture],
    modality: str,
    images: int,
    seed: int,
) -> None:
    """`draw` takes one generator for the subject's anatomy, and one for the image's pose, contrast and noise."""

    def write(item: tuple[int, int]) -> dict[str, object]:
        index, number = item
        picture = draw(np.random.default_rng([seed, 0, number]), np.random.default_rng([seed, 1, index]))
        image, subject = f"images/{index:04}.dcm", f"phantom{seed}-{number:04}"
        write_dicom(folder / image, picture.pixels, modality, subject, picture.spacing_mm)
        points = picture.points_px.items()
        coordinates = {f"{name}_{axis}": round(at[i], 2) for name, at in points for i, axis in enumerate("xy")}
        return {"image": image, "subject": subject, **coordinates}

    rows = list(map_with_bar("Drawing the phantom", write, list(enumerate(subject_numbers(images)))))
    write_table(folder / "landmarks.csv", pd.DataFrame(rows))
