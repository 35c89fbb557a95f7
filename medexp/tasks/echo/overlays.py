"""The pictures that `medexp predict` draws of a clip."""

import threading
from pathlib import Path

import numpy as np
import pandas as pd

from medexp.data.figures import Tile, save_sheet
from medexp.runs.figures import row_of_panels
from medexp.tasks.echo.figures import animate, outlined

_ONE_PLOT = threading.Lock()
"""Matplotlib is not safe on threads."""


def draw_frames(
    path: Path, frames: np.ndarray, labels: np.ndarray, aspect: float, ends: list[int], title: list[str]
) -> None:
    """ED and ES with Simpson's axis, and an animation of all frames."""
    shown = zip(("ED, ", "ES, "), ends, strict=True) if ends else [("", 0)]
    tiles = [Tile(outlined(frames[n], labels[n], aspect, 480, with_axis=True), [f"{p}frame {n}"]) for p, n in shown]
    save_sheet(Path(f"{path}.png"), tiles, 2, title)
    if len(frames) > 2:
        animate([outlined(*pair, aspect, 400) for pair in zip(frames, labels, strict=True)], Path(f"{path}.gif"), 50)


def draw_curve(path: Path, areas: pd.Series, ends: list[int], unit: str, caption: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with _ONE_PLOT, row_of_panels(1, path, caption) as (axes,):
        axes.plot(areas, ".-", color="tab:red")
        for phase, frame in zip(("ED", "ES"), ends, strict=False):
            axes.axvline(frame, color="grey", linewidth=1, linestyle="--" if phase == "ES" else "-", label=phase)
            axes.legend(frameon=False)
        axes.set(xlabel="frame", ylabel=f"cavity ({unit.replace('2', '²')})", ylim=(0, 1.08 * areas.max() or 1))
        axes.locator_params("x", integer=True)
