"""Overlays, contact sheets and score plots. As in the paper, a hit is green, a false alarm red and a miss yellow."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from medexp.console import map_with_bar
from medexp.data.figures import Tile, class_colours, contact_sheets, painted, ranks_to_show, save_sheet
from medexp.masks.export import mask_path
from medexp.masks.stacks import load_mask
from medexp.runs.figures import row_of_panels
from medexp.tasks.segmentation.classes import Classes
from medexp.tasks.segmentation.preprocessing import to_grey
from medexp.tasks.segmentation.reading import MaskCase, Pair, by_pair

_OUTCOMES = np.array([(0, 0, 0), (0, 220, 70), (255, 40, 40), (255, 225, 0)])


def outcomes(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """0 for background, 1 for a true positive, 2 for a false one or the wrong class, and 3 for a false negative."""
    return np.where(predicted > 0, np.where(predicted == truth, 1, 2), np.where(truth > 0, 3, 0)).astype(np.uint8)


def telling_slices(marked: np.ndarray, count: int) -> list[int]:
    """Up to `count` slices, spread evenly over those that have something marked."""
    candidates = np.flatnonzero(marked.any(axis=(1, 2))) if marked.any() else np.arange(len(marked))
    return sorted({int(candidates[int((n + 0.5) / count * len(candidates))]) for n in range(count)})


def draw_contact_sheets(cases: Sequence[MaskCase], folder: Path, caption: str) -> None:
    """The masks whose classes' shares lie furthest from the usual come first, as wrong ones tend to be among them."""
    pairs = [group[0].pair for group in by_pair(cases)]
    colours, legend = class_colours(pairs[0].classes.names)
    shares = pd.DataFrame(
        [
            np.log(1e-5 + sum(p.survey.counts.get(v, 0) for v in own) / np.prod(p.survey.shape))
            for own in p.classes.values
        ]
        for p in pairs
    )
    order = (shares - shares.median()).abs().max(axis=1).sort_values(ascending=False).index

    def tiles(pair: Pair) -> list[Tile]:
        stack, labels = pair.load()
        grey = to_grey(stack.voxels, pair.config.window)
        return [
            Tile(painted(grey[n], labels[n], stack.aspect, 240, colours), [pair.name, f"slice {n}" * (len(grey) > 1)])
            for n in telling_slices(labels, 4)
        ]

    each = 4 if any(pair.survey.shape[0] > 1 for pair in pairs) else 1
    contact_sheets([pairs[index] for index in order], tiles, each, folder, caption, legend)


def draw_examples(cases: Sequence[MaskCase], rows: pd.DataFrame, scored: Path, path: Path, caption: str) -> None:
    """From the predicted masks in the folder `scored`. A volume gets a row of slices."""
    by_name = {case.name: case for case in cases}
    ranked = rows.dropna(subset="iou").sort_values("iou", ascending=False).to_dict("records") or rows.to_dict("records")
    each = 4 if any(by_name[row["case"]].n_slices > 1 for row in ranked) else 1
    ranks = {by_name[ranked[rank]["case"]]: rank for rank in ranks_to_show(len(ranked), 4 // each)}

    def tiles(group: list[MaskCase]) -> list[tuple[int, Tile]]:
        pair = group[0].pair
        stack, truth = pair.load()
        grey = to_grey(stack.voxels, pair.config.window)
        as_written = Classes(pair.classes.names, tuple((value,) for value in pair.classes.written))
        predicted = as_written.labels(load_mask(mask_path(scored, pair.name, stack), stack))
        drawn = []
        for case in group:
            rank, start = ranks[case], case.slices.start
            for n in (start + n for n in telling_slices(truth[case.slices] | predicted[case.slices], each)):
                name = case.name + f", slice {n}" * (case.n_slices > 1)
                scores = (
                    f"rank {rank + 1} of {len(ranked)}: IoU {ranked[rank]['iou']:.3f}, Dice {ranked[rank]['dice']:.3f}"
                )
                picture = painted(grey[n], outcomes(truth[n], predicted[n]), stack.aspect, 400, _OUTCOMES)
                drawn.append((rank, Tile(picture, [name, scores])))
        return drawn

    drawn = [tile for part in map_with_bar("Drawing", tiles, by_pair(list(ranks))) for tile in part]
    legend = "Best, middle and worst. True positives are green, false positives red, and false negatives yellow."
    save_sheet(path, [tile for _, tile in sorted(drawn, key=lambda item: item[0])], 4, [caption, legend])


def draw_errors(rows: pd.DataFrame, path: Path, caption: str) -> None:
    """How IoU is spread over the cases, beside the threshold's, and the same for HD95."""
    unit = "mm" if "hd95_mm" in rows else "px"
    with row_of_panels(2, path, caption) as (overlap, distance):
        for axes, column, label, colour in (
            (overlap, "iou", "model", "tab:red"),
            (overlap, "threshold_iou", "best threshold", "grey"),
            (distance, f"hd95_{unit}", "model", "tab:red"),
        ):
            if rows[column].count():
                axes.ecdf(rows[column].dropna(), label=label, color=colour)
                axes.legend(frameon=False)
        overlap.set(xlabel="a case's IoU", ylabel="share of cases", xlim=(0, 1))
        distance.set(xlabel=f"a case's HD95 ({unit})", xlim=(0, None))
