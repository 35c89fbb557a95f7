"""ROIs and maps in the paper's window (level −850, width 400), and the confusion matrix."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from medexp.data.figures import Tile, contact_sheets, save_sheet, true_to_shape
from medexp.runs.figures import row_of_panels
from medexp.tasks.texture.reading import Roi

_LEVEL_HU, _WIDTH_HU = -850, 400
_EXAMPLES = 3


def windowed(hu: np.ndarray) -> np.ndarray:
    return np.asarray(np.clip((hu - _LEVEL_HU) * (255 / _WIDTH_HU) + 128, 0, 255), np.uint8)


def _tile(case: Roi, *lines: str) -> Tile:
    picture = true_to_shape(windowed(case.pixels()), 1, 200, smooth=False)
    return Tile(Image.fromarray(picture), [case.name, *lines])


def draw_contact_sheets(cases: Sequence[Roi], folder: Path, caption: str) -> None:
    """The ROIs whose features lie furthest from those of their class come first."""
    features = pd.DataFrame([case.survey.features for case in cases])
    apart = features - features.groupby([case.stratum for case in cases]).transform("median")
    order = (apart / apart.abs().median().clip(lower=1e-9)).abs().mean(axis=1).sort_values(ascending=False).index

    def tiles(case: Roi) -> list[Tile]:
        return [_tile(case, case.entry.label, f"{case.survey.features[0]:.0f} HU, {case.survey.lung:.0%} lung")]

    contact_sheets([cases[n] for n in order], tiles, 1, folder, caption, "Level −850 HU, width 400.")


def draw_examples(cases: Sequence[Roi], rows: pd.DataFrame, path: Path, caption: str) -> None:
    """A row for each of the first classes: ROIs that were classified rightly, and then wrongly."""
    by_name, tiles = {case.name: case for case in cases}, []
    for name, own in list(rows.groupby("true_class"))[:8]:
        right, wrong = (part.drop_duplicates("subject") for part in (own[own["accuracy"] == n] for n in (1, 0)))
        shown = pd.concat([right.head(2 * _EXAMPLES - min(len(wrong), _EXAMPLES)), wrong]).head(2 * _EXAMPLES)
        for case, guess in zip(shown["case"], shown["predicted_class"], strict=True):
            tiles.append(_tile(by_name[case], str(name), "right" if guess == name else f"taken for {guess}"))
        tiles += [Tile(Image.new("L", (1, 1), 20), [])] * (2 * _EXAMPLES - len(shown))
    save_sheet(path, tiles, 2 * _EXAMPLES, [caption, "Some ROIs of each class. Level −850 HU, width 400."])


def draw_confusion(matrix: pd.DataFrame, path: Path, caption: str) -> None:
    shares, places = matrix.div(matrix.sum(axis=1).clip(lower=1), axis=0).to_numpy(), range(len(matrix))
    with row_of_panels(1, path, caption) as (axes,):
        axes.set_position((0.42, 0.14, 0.5, 0.74))
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for (row, column), count in np.ndenumerate(matrix) if len(matrix) <= 16 else ():
            axes.text(
                column,
                row,
                str(count),
                ha="center",
                va="center",
                color="white" if shares[row, column] > 0.5 else "black",
            )
        axes.set_yticks(places, [f"{name:.30} ({n + 1})" for n, name in enumerate(matrix.index)])
        axes.set_xticks(places, [str(n + 1) for n in places])
        axes.set(xlabel="predicted class", ylabel="true class")
