"""Fields on the cartilage in 3D, as seen from the femoral head, and the paper's analyses."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from matplotlib import colormaps
from PIL import Image

from medexp.data.figures import Tile, contact_sheets, ranks_to_show, save_sheet
from medexp.runs.figures import row_of_panels
from medexp.runs.tables import read_table
from medexp.tasks.stress.meshes import Cartilage
from medexp.tasks.stress.reading import Load

_TILT = np.deg2rad(25)


class Camera:
    """It looks into the cup, a little from the side. Which point each pixel shows is worked out once."""

    def __init__(self, cartilage: Cartilage, side: int) -> None:
        centred = cartilage.points - cartilage.points.mean(axis=0)
        z, y, x = (centred @ np.linalg.eigh(centred.T @ centred)[1]).T
        y, z = y * np.sign((y * x**2).sum() or 1), z * np.sign((z * (x**2 + y**2)).sum() or 1)
        view = np.column_stack([x, np.cos(_TILT) * y - np.sin(_TILT) * z, np.sin(_TILT) * y + np.cos(_TILT) * z])
        view = (view - view.min(axis=0)) * ((side - 20) / np.ptp(view, axis=0)[:2].max()) + 10
        self._shown = np.full((int(view[:, 1].max()) + 34, side), -1, np.int32)
        light = np.ones(self._shown.shape, np.float32)
        faces = [face for kind in ("triangle", "quad") for face in cartilage.cells.get(kind, [])]
        self._faces = np.array([np.resize(face, 12) for face in faces] or np.arange(len(view))[:, None])
        for number in np.argsort(view[self._faces, 2].mean(axis=1)).tolist():
            corners = view[faces[number] if faces else [number]]
            if faces:
                normal = np.cross(corners[1] - corners[0], corners[2] - corners[0])
                shade = 0.55 + 0.45 * abs(normal[2]) / (np.linalg.norm(normal) or 1)
                for canvas, value in ((self._shown, number), (light, shade)):
                    cv2.fillConvexPoly(canvas, corners[:, :2].round().astype(np.int32), [value])
            else:
                cv2.circle(
                    self._shown, corners[0, :2].astype(int).tolist(), 1 + int(side / len(view) ** 0.5 / 2), [number], -1
                )
        self._light = light[..., None]

    def picture(self, field: np.ndarray, low: float, high: float, colours: str = "viridis") -> Image.Image:
        """With the scale from `low` to `high` along its foot."""
        shares = (field[self._faces].mean(axis=1) - low) / (high - low or 1)
        canvas = np.where(
            self._shown[..., None] < 0, 20, colormaps[colours](shares, bytes=True)[self._shown, :3] * self._light
        )
        canvas[-10:] = colormaps[colours](np.linspace(0, 1, canvas.shape[1]), bytes=True)[:, :3]
        return Image.fromarray(canvas.astype(np.uint8))


def draw_contact_sheets(cases: Sequence[Load], folder: Path, caption: str) -> None:
    """The cases whose peak for their force lies furthest from the usual come first."""
    ratios = np.log([case.survey.peak / (np.linalg.norm(case.entry.force_kn) or 1) for case in cases])
    camera, order = Camera(cases[0].cartilage, 240), np.argsort(-np.abs(ratios - np.median(ratios)))

    def tiles(case: Load) -> list[Tile]:
        stress, force_kn = case.stress_mpa(), np.linalg.norm(case.entry.force_kn)
        lines = [case.name, f"{stress.min():.3g} to {stress.max():.3g} MPa, {force_kn:.2f} kN"]
        return [Tile(camera.picture(stress, stress.min(), stress.max()), lines)]

    contact_sheets(
        [cases[n] for n in order], tiles, 1, folder, caption, "Speckle means that the points' order is wrong."
    )


def draw_examples(cases: Sequence[Load], rows: pd.DataFrame, fields: np.ndarray, path: Path, caption: str) -> None:
    """`rows` are indexed by their place in `fields`."""
    by_name, ranked, tiles = {case.name: case for case in cases}, rows.sort_values("nmae"), []
    camera = Camera(cases[0].cartilage, 400)
    for rank in ranks_to_show(len(ranked), 1):
        row, predicted = ranked.iloc[rank], fields[ranked.index[rank]]
        true = by_name[row["case"]].stress_mpa()
        low, high, worst = min(true.min(), 0), max(true.max(), 0), np.abs(predicted - true).max()
        about = f"rank {rank + 1} of {len(ranked)}: NMAE {row['nmae']:.2%}, MAE {row['mae_mpa']:.3f} MPa"
        tiles += [
            Tile(camera.picture(true, low, high), [f"true, {low:.3g} to {high:.3g} MPa", row["case"]]),
            Tile(camera.picture(predicted, low, high), ["predicted, on the same scale", about]),
            Tile(
                camera.picture(predicted - true, -worst, worst, "coolwarm"), [f"error, {-worst:.2g} to {worst:.2g} MPa"]
            ),
        ]
    save_sheet(path, tiles, 3, [caption, "Best, middle and worst, as seen from the femoral head."])


def draw_analyses(folder: Path, caption: str) -> None:
    clusters, spectra = (read_table(folder.parent / name) for name in ("clusters.csv", "spectra.csv"))
    titles = {
        "femur": "femurs by PCA, in k-means clusters",
        "pca": "their stress by PCA",
        "tsne": "their stress by t-SNE",
    }
    with row_of_panels(3, folder / "clusters.png", caption) as panels:
        for axes, (name, title) in zip(panels, titles.items(), strict=True):
            axes.scatter(clusters[f"{name}_1"], clusters[f"{name}_2"], 9, [f"C{n - 1}" for n in clusters["cluster"]])
            axes.set(title=title, xlabel="first", ylabel="second")
    with row_of_panels(2, folder / "spectra.png", caption) as panels:
        for axes, name, count in zip(panels, ("femur_eigenvalue", "stress_singular_value"), (18, 200), strict=True):
            shown = spectra[spectra[name] > 0].head(count)
            axes.semilogy(shown["rank"], shown[name], ".")
            axes.set(title=name.replace("_", " ") + "s", xlabel="rank")
            axes.locator_params("x", integer=True)
