"""Overlays, contact sheets and error plots. As in the paper, truth is a blue dot and a prediction a red cross."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image

from medexp.data.figures import Tile, contact_sheets, ranks_to_show, save_sheet, thumbnail
from medexp.data.images import read_image
from medexp.data.scan import Geometry
from medexp.runs.figures import row_of_panels
from medexp.tasks.landmarks.anatomy import Anatomy, on_square_grid
from medexp.tasks.landmarks.geometry import rescaled
from medexp.tasks.landmarks.reading import LandmarkCase

if TYPE_CHECKING:
    import pandas as pd

_TRUTH, _PREDICTION = (70, 170, 255), (255, 70, 60)
_POINT_COLOURS = {
    "blue": _TRUTH,
    "orange": (255, 160, 30),
    "green": (70, 220, 110),
    "pink": (255, 110, 200),
    "yellow": (250, 240, 70),
    "violet": (170, 130, 255),
}
_FRACTION_BITS = 4


@dataclass(frozen=True)
class Overlay:
    """A thumbnail to draw on, with points given in the original image."""

    canvas: np.ndarray
    geometry: Geometry
    names: Sequence[str]
    anatomy: Anatomy

    def truth(self, points: np.ndarray, coloured: bool = False) -> "Overlay":
        colours = list(_POINT_COLOURS.values()) if coloured else [_TRUTH]
        for index, place in enumerate(self._lines(points, _TRUTH)):
            if np.isfinite(place).all():
                radius, colour = 3 << _FRACTION_BITS, colours[index % len(colours)]
                cv2.circle(self.canvas, _fixed(place), radius, colour, -1, cv2.LINE_AA, _FRACTION_BITS)
        return self

    def prediction(self, points: np.ndarray) -> "Overlay":
        for place in self._lines(points, _PREDICTION):
            for arm in np.array([[5, 5], [5, -5]]):
                self._segment(place - arm, place + arm, _PREDICTION, 2)
        return self

    def picture(self) -> Image.Image:
        return Image.fromarray(self.canvas)

    def _lines(self, points: np.ndarray, colour: tuple[int, int, int]) -> np.ndarray:
        """Draw the anatomy's lines, and return the points' places on the canvas."""
        places = rescaled(points, self.geometry.size, self.canvas.shape[1::-1])
        for start, end in self.anatomy.lines(on_square_grid(self.names, places, 1)):
            self._segment(start, end, colour, 1)
        return places

    def _segment(self, start: np.ndarray, end: np.ndarray, colour: tuple[int, int, int], width: int) -> None:
        if np.isfinite([start, end]).all():
            cv2.line(self.canvas, _fixed(start), _fixed(end), colour, width, cv2.LINE_AA, _FRACTION_BITS)


def draw_contact_sheets(cases: Sequence[LandmarkCase], anatomy: Anatomy, folder: Path, caption: str) -> None:
    """The cases whose points lie furthest from the usual come first, as wrong labels tend to be among them."""
    coordinates = np.ma.masked_invalid([case.unit_points.ravel() for case in cases])
    order = np.argsort(-abs(coordinates - np.ma.median(coordinates, axis=0)).max(axis=1).filled(0))

    def tiles(case: LandmarkCase) -> list[Tile]:
        angles = anatomy.angles(on_square_grid(case.point_names, case.points, case.geometry.aspect))
        degrees = "  ".join(f"{angle:.0f}°" for angle in angles.values() if np.isfinite(angle))
        return [Tile(_overlay(case, anatomy, 240).truth(case.points, coloured=True).picture(), [case.name, degrees])]

    colours = list(_POINT_COLOURS)
    legend = ", ".join(f"{name} {colours[i % len(colours)]}" for i, name in enumerate(cases[0].point_names))
    contact_sheets([cases[index] for index in order], tiles, 1, folder, caption, legend)


def draw_examples(
    cases: Sequence[LandmarkCase], rows: "pd.DataFrame", anatomy: Anatomy, path: Path, caption: str
) -> None:
    by_name = {case.name: case for case in cases}
    ranked = rows.sort_values("error_px").to_dict("records")
    count, tiles = len(ranked), []
    for rank in ranks_to_show(count, 4):
        row = ranked[rank]
        case = by_name[row["case"]]
        predicted = np.array([[row[f"predicted_{name}_{axis}"] for axis in "xy"] for name in case.point_names])
        angles = [f"{row[f'predicted_{key}']:.0f}° (true {row[f'true_{key}']:.0f}°)" for key in _angle_keys(rows)]
        lines = [
            case.name,
            f"rank {rank + 1} of {count}: {row['error_px']:.1f} px, OKS {row['oks']:.2f}",
            "  ".join(angles),
        ]
        tiles.append(Tile(_overlay(case, anatomy, 400).truth(case.points).prediction(predicted).picture(), lines))
    legend = "Best, middle and worst. Blue dots are the truth, red crosses the prediction."
    save_sheet(path, tiles, 4, [caption, legend])


def draw_errors(rows: "pd.DataFrame", path: Path, caption: str) -> None:
    """The cumulative error beside the mean shape's, and each angle against its truth."""
    unit = "mm" if "error_mm" in rows and rows["error_mm"].notna().all() else "px"
    angles = _angle_keys(rows)
    with row_of_panels(1 + len(angles), path, caption) as (first, *panels):
        first.ecdf(rows[f"error_{unit}"], label="model", color="tab:red")
        first.ecdf(rows[f"mean_shape_error_{unit}"], label="mean shape", color="grey")
        first.set(xlabel=f"a case's mean error ({unit})", ylabel="share of cases", xlim=(0, None))
        first.legend(frameon=False, loc="lower right")
        for key, axes in zip(angles, panels, strict=True):
            both = rows[[f"true_{key}", f"predicted_{key}"]].dropna().to_numpy()
            limits = (both.min() - 2, both.max() + 2) if len(both) else (0, 90)
            axes.plot(limits, limits, color="grey", linewidth=1)
            axes.scatter(both[:, 0], both[:, 1], s=14, color="tab:red")
            axes.set(title=key.removesuffix("_deg").replace("_", " "), xlabel="true (°)", ylabel="predicted (°)")


def _angle_keys(rows: "pd.DataFrame") -> list[str]:
    return [name.removeprefix("true_") for name in rows if name.startswith("true_") and name.endswith("_deg")]


def _overlay(case: LandmarkCase, anatomy: Anatomy, side: int) -> Overlay:
    canvas = thumbnail(read_image(case.path, case.frame), case.geometry.aspect, side)
    return Overlay(canvas, case.geometry, case.point_names, anatomy)


def _fixed(place: np.ndarray) -> tuple[int, int]:
    """OpenCV draws between pixels by taking coordinates with fraction bits."""
    x, y = np.rint(np.clip(place, -1e5, 1e5) * 2**_FRACTION_BITS)
    return int(x), int(y)
